"""The scripted agent, alone and under an orchestrator."""

import pytest

from agentvera_core import Action, Job, JobError, Orchestrator, Settings, State, Tier
from agentvera_core.events import (
    Outcome,
    PermissionAsked,
    ToolCall,
    TurnEnded,
    TurnStarted,
    UsageRead,
)
from agentvera_core.testing import script
from tests.adapters.agents.support import alive, launched, local_agents, pids_in, start_of

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("allow", [False, True])
async def test_it_edits_unasked_and_runs_a_command_only_if_allowed(agents, folder, allow):
    async with launched(agents, start_of(folder, access="workspace")) as talk:
        await talk.process.send(script({"write": "a", "text": "hi"}, {"shell": "cp a b"}))
        asked = await talk.until(PermissionAsked)
        await talk.process.answer(asked.request, allow)
        await talk.until(TurnEnded)

    assert asked.input == "cp a b"
    assert [call.failed for call in talk.all(ToolCall)] == [False, not allow]
    assert {path.name for path in folder.iterdir()} == ({"a", "b"} if allow else {"a"})


async def test_an_interrupt_kills_its_command(agents, folder):
    async with launched(agents, start_of(folder)) as talk:
        await talk.process.send(script({"shell": "echo $$ > pid; exec sleep 300"}, {"say": "On."}))
        (pid,) = await pids_in(folder / "pid")
        await talk.process.interrupt()
        assert (await talk.until(TurnEnded)).outcome is Outcome.INTERRUPTED
        assert not alive(pid)
        assert await talk.turn("Go on") == TurnEnded(text="On.")
    assert not talk.all(ToolCall)


async def test_after_sigkill_it_continues_and_repeats_nothing(agents, folder):
    prompt = script(
        {"shell": "echo 1 >> log"}, {"shell": "kill -9 $PPID"}, {"shell": "echo 2 >> log"}
    )
    async with launched(agents, start_of(folder)) as talk:
        assert "killed by signal 9" in (await talk.turn(prompt)).error
    async with launched(agents, start_of(folder, resume=talk.first.conversation)) as talk:
        assert await talk.turn(prompt) == TurnEnded()
    assert (folder / "log").read_text() == "1\n2\n"


async def test_a_conversation_that_is_gone_is_an_error(agents, folder):
    async with launched(agents, start_of(folder, resume="gone")) as talk:
        assert "could not resume gone" in talk.first.error


async def test_a_loop_ends_on_what_it_names(agents, folder):
    prompt = script(
        {"loop": [{"say": "one"}, {"end_turn": True}], "until": "message"},
        {"loop": [{"say": "two"}, {"end_turn": True}], "until": "switch"},
        {"loop": [{"shell": "echo x >> log"}], "times": 3},
        {"say": "three"},
    )
    async with launched(agents, start_of(folder, tier=Tier.SIMPLE)) as talk:
        answers = [(await talk.turn(text)).text for text in (prompt, "Again", "Again")]
        await talk.process.switch_model(Tier.HARD, None)
        answers.append((await talk.turn("Again")).text)

    assert answers == ["one", "two", "two", "three"]
    assert [t.model for t in talk.all(TurnStarted)] == ["scripted-small"] * 3 + ["scripted-large"]
    assert (folder / "log").read_text() == "x\n" * 3


async def test_it_reports_usage_limits_and_errors(agents, folder):
    prompt = script(
        {"usage": 90, "resets_at": 1_800_000_000},
        {"limit": True, "resets_at": 1_800_000_060},
        {"error": "boom"},
        {"error": "boom", "status": 503},
    )
    async with launched(agents, start_of(folder)) as talk:
        turns = [await talk.turn(text) for text in (prompt, "Again", "Again")]

    assert talk.all(UsageRead)[0] == UsageRead(90, 1_800_000_000)
    assert [t.outcome for t in turns] == [Outcome.LIMIT, Outcome.ERROR, Outcome.PROVIDER_FAULT]
    assert turns[0].resets_at == 1_800_000_060


def test_a_misspelt_step_is_refused():
    with pytest.raises(JobError, match="Did you mean 'shell'"):
        script({"loop": [{"shel": "ls"}]})


async def run(tmp_path, folder, prompt):
    job = Job(prompt, source="automation", agent="scripted", cwd=folder, access="full")
    async with Orchestrator(Settings(), process=local_agents(tmp_path)) as fleet:
        return await fleet.wait(await fleet.submit(job))


async def test_a_stubborn_script_climbs_the_ladder(tmp_path, folder):
    result = await run(tmp_path, folder, script({"loop": [{"shell": "false"}]}, task="Fix a typo"))
    assert [(step.action, step.obstacle) for step in result.steps] == [(a, "") for a in Action]


async def test_it_uses_the_helper_tools(tmp_path, folder):
    prompt = script(
        {"helper": "spawn_agent", "args": {"prompt": script({"write": "a"}, {"say": "Wrote."})}},
        {"helper": "wait_agent", "args": {"ids": ["$helper"]}},
        {"shell": "agentvera-agents status > status"},
    )
    result = await run(tmp_path, folder, prompt)

    assert (result.state, result.helpers[0].text) == (State.DONE, "Wrote.")
    assert "Wrote." in (folder / "status").read_text()
