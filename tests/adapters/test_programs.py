"""Running a short program from inside someone else's event loop."""

import anyio
import pytest

from agentvera_core.adapters.programs import run_program
from tests.adapters.agents.support import alive, pids_in

pytestmark = pytest.mark.anyio


async def test_it_gives_the_exit_code_and_both_outputs():
    command = ["sh", "-c", "cat; echo out; echo err >&2; exit 3"]
    assert await run_program(command) == (3, b"out\n", b"err\n")


@pytest.mark.parametrize("then", ["wait", "exit"])
async def test_cancelling_ends_its_children_too(tmp_path, then):
    command = ["sh", "-c", f'sleep 300 & echo $! > "$0"; {then}', str(tmp_path / "pid")]
    with anyio.fail_after(60):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(run_program, command)
            (child,) = await pids_in(tmp_path / "pid")
            await anyio.sleep(0.05)  # room for the shell to exit
            tasks.cancel_scope.cancel()
        while alive(child):  # noqa: ASYNC110
            await anyio.sleep(0.01)


async def test_cancelling_it_as_it_exits_puts_nothing_in_the_log(caplog):
    for step in range(100):
        with anyio.move_on_after(step / 20_000):
            await run_program(["true"])
    assert not caplog.records
