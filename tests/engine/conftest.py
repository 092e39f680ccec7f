import pytest

from tests.support.scenario import Scenario


@pytest.fixture
def scenario():
    return Scenario()
