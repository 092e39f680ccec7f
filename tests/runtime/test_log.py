"""What the host's log is told, and what it never is."""

import importlib
import logging

import pytest
from anyio import wait_all_tasks_blocked as settled

from agentvera_core import Orchestrator, Settings
from agentvera_core.errors import DeliveryError
from agentvera_core.events import Said, ToolCall, TurnEnded
from agentvera_core.testing import FakeNotifier, FakeProcesses
from tests.support.scenario import job

pytestmark = pytest.mark.anyio

SECRET = "made-up-value-0123456789"


@pytest.fixture
def run(caplog):
    caplog.set_level(logging.DEBUG, "agentvera_core")

    async def run(*events, fields=None, **options):
        process = FakeProcesses(lambda agent, prompt: agent.emit(*events))
        async with Orchestrator(Settings(), process=process, **options) as fleet:
            await fleet.wait(await fleet.submit(job("A private prompt", **fields or {})))
            await settled()
        return [(record.levelname, record.getMessage()) for record in caplog.records]

    return run


async def test_a_good_job_is_a_start_a_check_and_an_end_whatever_it_does(run, caplog, tmp_path):
    calls = [ToolCall("shell", "Bash", f"step {n}", changed_files=True) for n in range(50)]
    fields = {"model": "opus", "cwd": tmp_path, "check": "make test"}

    assert await run(*calls, Said("Private"), TurnEnded(text="Private."), fields=fields) == [
        ("INFO", f"a1: starts on 'claude' with model 'opus' in '{tmp_path}'"),
        ("INFO", "a1: its check passed"),
        ("INFO", "a1: done"),
    ]
    first = caplog.records[0]
    assert (first.name, first.agent_id, first.kind) == ("agentvera_core", "a1", "Start")
    assert logging.getLogger("agentvera_core").handlers == []


async def test_steps_and_undelivered_alerts_are_logged(run):
    notifier = FakeNotifier(failures=[DeliveryError("No network")])
    lines = await run(*[ToolCall("shell", "Bash", "pytest -x", "1 failed")] * 5, notifier=notifier)
    text = "\n".join(f"{level} {message}" for level, message in lines)

    assert "INFO a1: step redirect: 'ran `pytest -x` 5 times" in text
    assert "INFO a1: needs attention: " in text
    assert (
        "WARNING a1: an alert was not delivered by 'FakeNotifier', and will be sent again: "
        "'No network'"
    ) in text


async def test_an_agents_text_forges_no_line_and_shows_no_secret(run, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", SECRET)
    error = f"%s %(x)d {SECRET} password=hunter22\r\nINFO a2: done\u2028\x85\x1b[2J\u202e\ud800"

    def listener(update):
        raise ValueError(error)

    lines = await run(
        TurnEnded("fatal", error=error + "x" * 9000), fields={"model": SECRET}, listener=listener
    )

    assert {level for level, message in lines if "%s %(x)d ***" in message} == {
        *("INFO", "WARNING", "ERROR")
    }
    assert any(message.startswith("a1: failed: ") for _, message in lines)
    for _, message in lines:
        assert message.isprintable()
        assert len(message) < 700
        assert SECRET not in message
        assert "hunter22" not in message


@pytest.mark.parametrize(
    "module",
    ["server.answers", "server.connections", "control.server", "adapters.sqlite.store"],
)
async def test_a_traceback_that_a_port_logs_is_masked_with_its_causes(module, caplog):
    process, shaped = FakeProcesses(), "sk-ant-" + "A1b2" * 8
    process.secrets = [SECRET]
    log = importlib.import_module(f"agentvera_core.{module}")._log
    async with Orchestrator(Settings(), process=process):
        error = KeyError(f"outer {shaped}")
        error.__cause__ = ExceptionGroup("group", [OSError(f"inner {SECRET}")])
        log.error("100%% failed: %s", SECRET, exc_info=error)

    assert all(text in caplog.text for text in ("100% failed: ***", "outer ***", "inner ***"))
    assert [record.exc_info for record in caplog.records] == [None]
