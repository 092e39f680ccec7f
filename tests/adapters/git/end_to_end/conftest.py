import pytest

from tests.adapters.git.end_to_end.host import Host


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def host(repo, root, tmp_path):
    return Host(repo, root, tmp_path)
