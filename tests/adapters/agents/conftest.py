import pytest

from tests.adapters.agents.support import local_agents


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "job").mkdir()
    return tmp_path / "job"


@pytest.fixture
async def agents(tmp_path):
    async with local_agents(tmp_path) as agents:
        yield agents
