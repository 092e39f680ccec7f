import pytest

from agentvera_core import Engine, Job, Reason, Settings
from agentvera_core.events import Exited, Outcome, Started, ToolCall, TurnEnded
from agentvera_core.testing import CheckedHost, Violation, simulate


@pytest.mark.parametrize("command", ["pytest test_approval.py", "echo it is stuck"])
def test_words_in_a_looping_command_mean_nothing_to_the_oracle(command):
    host = CheckedHost(Settings.from_mapping({"scheduler": {"max_running": 1}}))
    job = Job("Fix it", source="automation", agent="claude", model="normal")
    looping, waiting = host.submit(job), host.submit(job)
    host.observe(looping, Started())
    for _ in range(3):
        for _ in range(5):
            host.observe(looping, ToolCall("shell", "Bash", command, "1 failed"))
        host.observe(looping, TurnEnded(Outcome.INTERRUPTED))
    host.clock.advance(30 * 60)
    host.tick()
    host.observe(looping, Exited())
    host.save()

    parked = host.engine.agent(looping)
    assert command in parked.attention
    assert Reason.ATTENTION in [wait.reason for wait in parked.waits]
    assert host.engine.agent(waiting).state == "starting"


def test_engine_that_fails_its_own_validation_is_a_violation_with_the_history(monkeypatch):
    def validate(engine):
        assert not engine.status().running, "a slot is lost"

    monkeypatch.setattr(Engine, "validate", validate)
    with pytest.raises(Violation, match="a slot is lost") as caught:
        simulate(seed=2, steps=100)
    assert " Start(" in caught.value.__notes__[0]
