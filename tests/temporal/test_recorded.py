"""These need no server."""

import pytest
from temporalio.workflow import NondeterminismError

from agentvera_core.policy import UsageGate
from tests.temporal import histories

pytestmark = pytest.mark.anyio

RECORDINGS = sorted(histories.FOLDER.glob("*.json.gz"))


async def replay_all():
    recorded = [history for path in RECORDINGS for history in histories.read(path)]
    assert len(recorded) > 5
    for history in recorded:
        await histories.replayer().replay_workflow(history)


async def test_every_recorded_history_replays():
    """If not, keep the old way behind `workflow.patched`. Never record them again."""
    await replay_all()


async def test_a_policy_that_decides_otherwise_is_noticed(monkeypatch):
    monkeypatch.setattr(UsageGate, "check", lambda *_: None)
    with pytest.raises(NondeterminismError):
        await replay_all()
