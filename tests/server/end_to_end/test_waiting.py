"""Waiting, messages, stops, and what becomes of helpers when their parent pauses or ends."""

import time
from datetime import UTC, datetime

import anyio
import psutil
import pytest

from agentvera_core import Action, State
from agentvera_core.effects import Interrupt, Send, Start
from agentvera_core.events import Said, ToolCall, ToolStarted, TurnEnded, TurnStarted
from agentvera_core.server import answers
from agentvera_core.testing import ManualClock, script
from tests.server.end_to_end.host import BUSY, says
from tests.server.support import over_http

pytestmark = pytest.mark.anyio

END_TURN = {"end_turn": True}


async def test_a_long_wait_returns_still_running_before_the_client_gives_up(host, monkeypatch):
    monkeypatch.setattr(answers, "MAX_WAIT_SECONDS", 0.2)
    async with host.open():
        parent = await host.parent()
        async with over_http(parent.grant) as client:
            spawned = await client.call_tool("spawn_agent", {"prompt": script(BUSY)})
            waited = await client.call_tool("wait_agent", {"timeout": 600})
            listed = await client.call_tool("agent_status", {})
        [helper] = host.fleet.agent(parent.id).helpers
    for result in spawned, waited, listed:
        assert not result.is_error
        assert f"Helper {helper.id} " in result.content[0].text
    assert "Still running" in waited.content[0].text


async def test_each_change_wakes_one_wait_and_results_can_be_read_again(host):
    async with host.open():
        parent, gate = await host.parent(), host.gate()
        slow = await parent.spawn(gate.step, {"say": "Slow."})
        quick = await parent.spawn({"say": "Quick."})
        first = await parent.call("wait_agent")
        assert (first.helper["id"], first.helper["text"]) == (quick, "Quick.")
        assert f"Still working: {slow}" in first.text

        again = await parent.call("wait_agent", ids=[quick, slow], timeout=0.1)
        assert (again.result, again.helper["id"]) == ("still_working", slow)
        gate.open()
        assert (await parent.call("wait_agent")).helper["text"] == "Slow."
        await host.ended(slow)
        last = await parent.call("wait_agent", ids=quick)
    assert "No helper is working" in last.text
    assert last.helper["text"] == "Quick."


async def test_a_wait_that_was_given_up_does_not_use_up_the_news(host):
    async with host.open():
        parent, gate = await host.parent(), host.gate()
        helper = await parent.spawn(gate.step, {"say": "Done."})
        with anyio.move_on_after(0.2):
            await parent.call("wait_agent")
        gate.open()
        assert (await host.ended(helper)).news


async def test_a_wait_returns_when_a_helper_fails(host):
    async with host.open():
        parent = await host.parent()
        prompt = "echo No such tool >&2; exit 7"
        await parent.call("spawn_agent", prompt=prompt, agent="shell")
        reply = await parent.call("wait_agent")
    assert reply.result == "helper_in_trouble"
    assert "No such tool" in reply.text


async def test_a_looping_helper_is_redirected_and_then_wakes_its_parents_wait(host):
    async with host.open():
        parent = await host.parent()
        reply = await parent.delegate({"loop": [{"shell": "grep project README.md"}]})
    assert reply.result == "helper_in_trouble"
    assert "Supervisor: redirect" in reply.text
    assert "It needs attention" in reply.text


async def test_waiting_on_a_working_helper_is_no_loop_but_waiting_on_none_is(host):
    waits = {"loop": [{"shell": "agentvera-agents wait --timeout 0"}], "times": 6}
    async with host.open() as fleet:
        first, second = host.gate(), host.gate()
        parent = await host.parent(first.step, waits, {"say": "Waited."}, second.step, waits, BUSY)
        helper = await parent.spawn(BUSY)
        first.open()
        await host.until(lambda: Said("Waited.") in host.seen(Said, parent.id))
        assert fleet.agent(parent.id).steps == ()
        await parent.call("stop_agent", id=helper)
        second.open()
        steps = await host.until(lambda: fleet.agent(parent.id).steps)
    assert steps[0].action is Action.REDIRECT


async def test_a_background_parent_that_ends_its_turn_gets_one_more_with_the_result(host):
    clock = ManualClock()
    async with host.open(clock=clock) as fleet:
        gate = host.gate()
        spawn = {"helper": "spawn_agent", "args": {"prompt": script(gate.step, {"say": "Found."})}}
        parent = await fleet.submit(host.job(script(spawn, END_TURN, {"say": "All done."})))
        await host.until(lambda: host.seen(TurnEnded, parent))
        [helper] = fleet.agent(parent).helpers
        await host.until(lambda: host.seen(ToolStarted, helper.id))
        clock.advance(21 * 60)
        await anyio.wait_all_tasks_blocked()
        assert (fleet.agent(parent).state, host.seen(Send, parent)) == (State.IDLE, [])
        gate.open()
        result = await fleet.wait(parent)
    [follow_up] = host.seen(Send, parent)
    assert "Result:\nFound." in follow_up.text
    assert (result.state, result.text, result.steps) == (State.DONE, "All done.", ())


async def test_a_parent_that_has_read_the_result_gets_no_extra_turn(host):
    spawn = {"helper": "spawn_agent", "args": {"prompt": says("Found.")}}
    async with host.open() as fleet:
        prompt = script(spawn, {"helper": "wait_agent"}, {"say": "All done."})
        result = await fleet.wait(await fleet.submit(host.job(prompt)))
    assert "Result:\nFound." in host.seen(ToolCall, result.id)[-1].output
    assert (result.text, len(host.seen(TurnStarted, result.id))) == ("All done.", 1)


async def test_a_message_waits_for_the_turn_to_end_and_puts_off_handing_in(host):
    async with host.open():
        parent, gate = await host.parent(), host.gate()
        helper = await parent.spawn(gate.step, {"say": "First."})
        await host.until(lambda: host.seen(ToolStarted, helper))
        await parent.call("message_agent", id=helper, text=says("Second."))
        assert host.seen(Send | Interrupt, helper) == []
        gate.open()
        assert (await parent.call("wait_agent")).helper["text"] == "Second."
    assert host.seen(Said, helper) == [Said("First."), Said("Second.")]


async def test_a_message_with_interrupt_is_delivered_at_once(host):
    async with host.open():
        parent = await host.parent()
        helper = await parent.spawn(host.gate().step)
        await host.until(lambda: host.seen(ToolStarted, helper))
        await parent.call("message_agent", id=helper, text=says("Changed."), interrupt=True)
        assert (await parent.call("wait_agent")).helper["text"] == "Changed."


async def test_a_message_resumes_a_stopped_helper_in_its_conversation_if_there_is_room(host):
    async with host.open(settings={"helpers": {"per_agent": 1}}):
        parent = await host.parent()
        steps = {"say": "Asked."}, END_TURN, {"write": "late.txt"}, {"say": "Remembered."}
        helper = (await parent.delegate(*steps, worktree=True)).helper["id"]
        rival = await parent.spawn(BUSY)
        assert (await parent.call("message_agent", id=helper, text="Go on.")).result == "refused"
        await parent.call("stop_agent", id=rival)
        await parent.call("message_agent", id=helper, text="Go on.")
        resumed = (await parent.call("wait_agent")).helper
    assert (resumed["text"], resumed["worktree"]["changed_files"]) == ("Remembered.", ["late.txt"])


async def test_a_message_straight_after_a_result_resumes_the_helper_even_at_the_limit(host):
    async with host.open(settings={"helpers": {"per_agent": 1}}):
        parent = await host.parent()
        helper = (await parent.delegate({"say": "First."})).helper["id"]
        assert (await parent.call("message_agent", id=helper, text=says("Second."))).result == "ok"
        assert (await parent.call("wait_agent")).helper["text"] == "Second."


async def test_a_helper_that_ignores_the_polite_stop_is_killed_and_its_place_freed(host):
    async with host.open(settings={"helpers": {"per_agent": 1}}):
        parent = await host.parent()
        stubborn = "trap '' TERM; echo $$; while :; do sleep 1; done"
        helper = (await parent.call("spawn_agent", prompt=stubborn, agent="shell")).helper["id"]
        [said] = await host.until(lambda: host.seen(Said, helper))
        process = psutil.Process(int(said.text))
        for _ in range(2):
            reply = await parent.call("stop_agent", id=helper)
            assert (reply.result, reply.helper["state"]) == ("ok", "stopped")
        assert not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        await parent.spawn(BUSY)


async def test_a_helper_with_no_final_text_is_reported_with_its_last_output_and_branch(host):
    async with host.open():
        parent = await host.parent()
        reply = await parent.delegate({"shell": "echo 3 passed | tee log.txt"}, worktree=True)
    assert "finished without a result. Last output: 3 passed" in reply.text
    assert "Branch oto/" in reply.text


async def test_a_helper_at_a_usage_limit_is_stopped_reported_and_resumable(host):
    reset = int(time.time()) + 7200
    async with host.open() as fleet:
        parent = await host.parent()
        steps = {"shell": "true"}, {"limit": True, "resets_at": reset}, {"say": "Resumed."}
        helper = await parent.spawn(*steps, agent="other")
        reply = await parent.call("wait_agent")
        assert (reply.result, reply.helper["state"]) == ("helper_in_trouble", "stopped")
        assert f"{datetime.fromtimestamp(reset, UTC):%F %R}" in reply.text
        assert (await parent.call("message_agent", id=helper, text="Go on.")).result == "refused"
        await fleet.clear_usage("other")
        await parent.call("message_agent", id=helper, text="Go on.")
        assert (await parent.call("wait_agent")).helper["text"] == "Resumed."


async def test_a_parked_parents_helper_goes_on_and_the_parent_resumes_with_its_result(host):
    async with host.open() as fleet:
        parking, finishing = host.gate(), host.gate()
        parent = await host.parent(
            parking.step, {"limit": True, "resets_in": 7200}, {"say": "Back."}
        )
        helper = await parent.spawn(finishing.step, {"say": "Found."}, agent="other")
        parking.open()
        await host.until(lambda: fleet.agent(parent.id).state is State.QUEUED)
        finishing.open()
        assert (await host.ended(helper)).state is State.DONE
        await fleet.clear_usage("scripted")
        assert (await fleet.wait(parent.id)).text == "Back."
    assert "Result:\nFound." in host.seen(Start, parent.id)[1].prompt


async def test_the_user_enters_a_helper_reads_follows_and_writes_and_it_stays_open(host):
    async def next_words(conversation):
        async for update in conversation:
            if isinstance(update.what, Said):
                return update.what.text
        return None

    async with host.open() as fleet:
        parent, gate = await host.parent(), host.gate()
        helper = await parent.spawn({"say": "Before."}, gate.step, {"say": "Live."})
        await host.until(lambda: host.seen(ToolStarted, helper))
        tree = [(each.id, each.parent_id, each.badge) for each in fleet.status().walk()]
        assert tree == [(parent.id, None, None), (helper, parent.id, "oto")]

        with fleet.enter(helper) as conversation:
            assert await next_words(conversation) == "Before."
            gate.open()
            assert await next_words(conversation) == "Live."
            assert (await parent.call("wait_agent")).helper["state"] == "idle"
            await fleet.message(helper, says("Answered."))
            assert await next_words(conversation) == "Answered."
        assert (await host.ended(helper)).text == "Answered."
    assert len(host.seen(Start, helper)) == 1


async def test_an_attached_agent_is_supervised_from_its_hosts_reports_and_never_killed(host):
    async with (
        await anyio.open_process(["cat"]) as own,
        host.open(settings={"supervisor": {"watch": "all"}}) as fleet,
        fleet.attach(host.job("The user's terminal")) as agent,
    ):
        agent.report(TurnStarted())
        for _ in range(5):
            agent.report(ToolCall("shell", input="make", output="No rule.", failed=True))
        assert (await fleet.wait(agent.id)).attention
        helper = (await agent.tools.spawn(script(BUSY))).helpers[0].id
        await fleet.stop(agent.id)
        assert fleet.agent(helper).state is State.STOPPED
        await own.stdin.send(b"alive")
        assert await own.stdout.receive() == b"alive"
        await own.stdin.aclose()
    assert [alert.agent_id for alert in host.notifier.alerts] == [agent.id]


@pytest.mark.parametrize("options", ["", "--json", "--quiet", "> /dev/null"])
async def test_waiting_again_and_again_for_no_helper_is_a_loop_whatever_is_printed(host, options):
    waits = [{"shell": f"agentvera-agents wait {options}"}] * 10
    async with host.open() as fleet:
        parent = await fleet.submit(host.job(script(*waits, BUSY)))
        step, *_ = await host.until(lambda: fleet.agent(parent).steps)
    assert step.finding.evidence.startswith("ran `agentvera-agents wait")


async def test_waiting_again_and_again_for_no_helper_is_a_loop_through_mcp(host):
    async with (
        host.open(settings={"supervisor": {"watch": "all"}}) as fleet,
        fleet.attach(host.job("Watched")) as agent,
        host.agents.server.grant(agent.tools) as grant,
        over_http(grant) as client,
    ):
        for _ in range(5):
            assert not fleet.agent(agent.id).steps
            await client.call_tool("wait_agent", {})
            agent.report(ToolCall("other", "mcp__agentvera-agents__wait_agent", "{}"))
        assert fleet.agent(agent.id).steps[0].finding.evidence.startswith("ran `wait_agent` 5")
