"""A real CLI's requests, answered from the loopback Bot API."""

import pytest

from agentvera_core import Orchestrator, Settings, State
from agentvera_core.effects import Answer
from tests.adapters.notify.chat import ME, buttons
from tests.adapters.notify.conftest import chat  # noqa: F401
from tests.adapters.notify.support import KEY
from tests.agents.bench import NATIVE, until

pytestmark = [pytest.mark.agents, pytest.mark.anyio]


@pytest.mark.parametrize("cli", NATIVE)
@pytest.mark.parametrize("button", ["Allow", "Deny"])
async def test_a_button_settles_a_request_and_a_reply_is_read(bench, chat, cli, button):  # noqa: F811
    job = bench.job(cli, {"write": str(bench.home / "note"), "text": "x\n"}, access="edit")
    notifier = chat.notifier(answer_from=[ME])
    ports = {"process": bench.agents(), "notifier": notifier, "listener": bench.updates.append}
    async with Orchestrator(Settings(), **ports) as fleet:
        agent_id = await fleet.submit(job)
        await until(lambda: chat.messages)
        (asked,), (alert,) = fleet.agent(agent_id).approvals, chat.messages
        assert asked.input in alert["text"]
        assert "the request of" in await chat.press(alert, buttons(alert)[button])
        result = await fleet.wait(agent_id)
        assert result.state is State.DONE
        assert [answer.allow for answer in bench.seen(Answer)] == [button == "Allow"]
        chat.reply(alert, "Use the marker 7f3e.")
        await until(lambda: "marker 7f3e" in bench.told())
    assert KEY not in bench.told()
