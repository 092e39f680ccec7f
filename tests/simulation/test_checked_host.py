import pytest

from agentvera_core import Job, Reason, Settings
from agentvera_core.events import Exited, Outcome, Started, ToolCall, TurnEnded
from agentvera_core.testing import CheckedHost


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
