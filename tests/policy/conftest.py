import pytest

from agentvera_core.testing import ManualClock


@pytest.fixture
def clock():
    return ManualClock(start=1000)
