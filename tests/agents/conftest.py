import pytest

from tests.agents.bench import new_bench


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def bench():
    with new_bench() as bench:
        yield bench
