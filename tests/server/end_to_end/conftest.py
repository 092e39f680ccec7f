import pytest

from tests.server.end_to_end.host import Host


@pytest.fixture
def anyio_backend():
    return "asyncio"  # test_shell_parent.py runs on trio too


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)
