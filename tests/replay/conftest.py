import pytest


@pytest.fixture
def path(tmp_path):
    """Where a night is recorded."""
    return tmp_path / "night.jsonl"
