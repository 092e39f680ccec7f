import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from agentvera_core import Job, JobError, Orchestrator, Settings, State
from examples import custom_port
from examples.custom_port import Programs

WITHOUT_EXTRAS = """
import runpy, sys
sys.modules.update(dict.fromkeys(["mcp", "anycorn", "psutil", "pytest", "hypothesis"]))
runpy.run_path(sys.argv[1], run_name="__main__")
"""


def test_it_passes_its_checks_and_runs_a_job_with_no_extra():
    command = [sys.executable, "-c", WITHOUT_EXTRAS, custom_port.__file__]
    lines = subprocess.check_output(command, text=True).splitlines()
    assert "ok  a_new_host_reaps_the_run" in lines
    assert "ok  cancelling_ends_all_that_the_agent_started" in lines
    assert lines[-1] == "done: Hello"


@pytest.mark.anyio
async def test_a_program_is_refused_less_than_full_access_and_can_be_stopped(tmp_path):
    (runs := tmp_path / "runs").mkdir()
    fields = {"source": "automation", "agent": "sh", "cwd": tmp_path}
    async with Orchestrator(Settings(), process=Programs(["sh"], runs)) as fleet:
        with pytest.raises(JobError, match="cannot be confined"):
            await fleet.submit(Job("ls", **fields))
        agent_id = await fleet.submit(Job("touch began; sleep 600", access="full", **fields))
        while not Path(tmp_path, "began").exists():  # noqa: ASYNC110, ASYNC240
            await anyio.sleep(0.01)
        assert (await fleet.stop(agent_id)).state is State.STOPPED
    assert list(runs.iterdir()) == []
