import pytest

from tests.support.cluster import new_cluster


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def cluster(tmp_path):
    async with new_cluster(tmp_path) as cluster:
        yield cluster
