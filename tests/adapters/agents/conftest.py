import tempfile

import pytest

from tests.adapters.agents.support import local_agents


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "job").mkdir()
    return tmp_path / "job"


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """Any host that opens clears up after the dead ones whose notes are in its TMPDIR."""
    (path := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(path))
    monkeypatch.setattr(tempfile, "tempdir", None)
    return path


@pytest.fixture
async def agents(tmp_path):
    async with local_agents(tmp_path) as agents:
        yield agents
