"""The looks at the folder that the engine cannot ask for."""

import anyio
import pytest

from agentvera_core import Orchestrator, Settings, State
from agentvera_core.events import Denied, Exited, ToolCall
from agentvera_core.testing import FakeProcesses
from tests.support.scenario import job

pytestmark = pytest.mark.anyio


class Folder:
    def __init__(self, failures=0):
        self.content, self.failures, self.was_seen = "", failures, anyio.Event()

    async def fingerprint(self, folder):
        if self.failures:
            self.failures -= 1
            raise OSError("Too many open files")
        self.was_seen.set()
        return self.content


async def test_a_first_look_that_fails_is_tried_again_after_a_command():
    folder = Folder(failures=1)
    process = FakeProcesses(lambda agent, _: agent.emit(ToolCall("shell", "Bash", "ls", "app.py")))
    async with Orchestrator(Settings(), process=process, workspace=folder) as fleet:
        await fleet.submit(job())
        with anyio.fail_after(30):
            await folder.was_seen.wait()


async def test_a_shell_edit_counts_when_an_exit_is_the_hand_in():
    def play(agent, prompt):
        folder.content = "edited"
        edit = ToolCall("shell", "Bash", "sed -i s/a/b/ app.py")
        agent.emit(edit, Denied("Bash", "git push"), Exited())

    folder = Folder()
    process = FakeProcesses(play)
    async with Orchestrator(Settings(), process=process, workspace=folder) as fleet:
        result = await fleet.wait(await fleet.submit(job()))
    assert result.state is State.DONE
    assert len(process.agents[result.id].prompts) == 1
    assert process.agents[result.id].start.resume is None
