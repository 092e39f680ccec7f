import pytest

from tests.agents.bench import FLEET_SECONDS, new_bench


def pytest_itemcollected(item):
    """The bench's own limit comes first, since it says more about the cause."""
    if not item.get_closest_marker("timeout"):
        item.add_marker(pytest.mark.timeout(FLEET_SECONDS + 60))


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def bench():
    with new_bench() as bench:
        yield bench
