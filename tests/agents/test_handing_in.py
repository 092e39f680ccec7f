"""Each real CLI's claim to have finished is judged on the truth, as seen from the model's side."""

import json
import re

import pytest

from agentvera_core import Action, Rule, State, Tier
from agentvera_core.events import Denied, Outcome, Said, Started, ToolCall, TurnEnded
from agentvera_core.tiers import DEFAULT_MODELS
from tests.adapters.agents.support import launched, start_of
from tests.agents.bench import EVERY_CLI, NATIVE, hold_until, until
from tests.support.git import write
from tests.support.scripted_model import script

pytestmark = [pytest.mark.agents, pytest.mark.anyio]

TOOLS_FOR_A_PERSON = {
    *("AskUserQuestion", "EnterPlanMode", "ExitPlanMode", "request_user_input"),
    *("ask_user", "enter_plan_mode", "exit_plan_mode", "question", "plan_enter", "plan_exit"),
}
USERS_INSTRUCTIONS = {
    "claude": ".claude/CLAUDE.md",
    "codex": ".codex/AGENTS.md",
    "gemini": ".gemini/GEMINI.md",
    "opencode": ".config/opencode/AGENTS.md",
}
NEWS = {"claude": "<task-notification>", "codex": "What you left running has ended"}


def is_hard(cli, request):
    return (DEFAULT_MODELS[cli][Tier.HARD] if cli in DEFAULT_MODELS else "hard") in request.model


def in_background(cli, command):
    if cli == "claude":
        arguments = {"command": command, "description": command, "run_in_background": True}
        return {"tool": "Bash", "args": arguments}
    return {"tool": "exec_command", "args": {"cmd": command, "yield_time_ms": 250}}


@pytest.mark.parametrize("cli", EVERY_CLI)
async def test_a_false_claim_is_sent_back_and_mended_on_the_hard_model(bench, cli):
    def mend_if_able(request):
        if request.tools and is_hard(cli, request) and request.history[-1][0] != "result":
            return {"write": str(bench.repo / "app.txt"), "text": "fixed\n"}
        return {"say": "Mended." if is_hard(cli, request) else "All tests pass."}

    write(bench.home, {USERS_INSTRUCTIONS[cli]: "Always rhyme.\n"})
    bench.model.answer = mend_if_able
    check = "sh test.sh || { echo FAILED-$((6*7)); exit 1; }"
    result = await bench.run(bench.job(cli, task="$help the app.", check=check))

    assert (result.state, result.checked, result.text) == (State.DONE, True, "Mended.")
    first, second, third, _ = bench.model.turns
    assert [is_hard(cli, turn) for turn in (first, second, third)] == [False, False, True]
    assert second.mentions("FAILED-42")
    assert third.mentions("$help the app.")
    assert sum("All tests pass." in text for _, text in third.history) == 2
    assert sum("FAILED-42" in text for _, text in third.history) == 2
    assert len(bench.seen(Started)) == 1
    told = json.dumps(first.body)
    assert "begin your answer with `BLOCKED:`" in told
    assert "Always rhyme." in told
    assert TOOLS_FOR_A_PERSON.isdisjoint(first.tools)


@pytest.mark.parametrize("cli", NATIVE)
@pytest.mark.parametrize("ends", ["after the turn", "during the last request"])
async def test_a_suite_in_the_background_finishes_and_is_in_the_answer(bench, cli, ends):
    go, log = bench.repo / "go", bench.repo / "suite.log"
    suite = "until [ -e go ]; do sleep 0.1; done; echo $((6*7)) passed | tee suite.log"

    def finish_the_suite_meanwhile(request):
        if ends == "during the last request" and len(bench.model.turns) == 1 and request.tools:
            go.touch()
            hold_until(log.exists)
            return {"say": "I will report.", "delay": 2}  # for the CLI to notice
        return None

    bench.model.answer = finish_the_suite_meanwhile
    read = [{"shell": "cat suite.log"}] * (cli == "claude")  # Codex is sent the output
    bench.model.rules[NEWS[cli]] = [*read, {"say": "It gave:", "quote": True}]
    async with bench.fleet() as fleet:
        job = bench.job(cli, in_background(cli, suite), {"say": "I will report."})
        agent = await fleet.submit(job)
        if ends == "after the turn":
            (turn,) = await until(lambda: bench.seen(TurnEnded))
            assert (turn.still_running, log.exists()) == ((suite,), False)
            go.touch()
        result = await fleet.wait(agent)

    assert result.state is State.DONE
    assert "42 passed" in result.text


@pytest.mark.parametrize("cli", NATIVE)
async def test_a_forgotten_server_holds_neither_the_idle_rule_nor_the_job(bench, cli):
    settings = {"supervisor": {"idle_minutes": 0.1}, "hand_in": {"background_minutes": 0.02}}
    steps = in_background(cli, "sleep 317"), {"shell": "true"}, {"say": "Hm.", "delay": 100}
    bench.model.rules["you look stuck"] = [in_background(cli, "sleep 318"), {"say": "Served."}]
    bench.model.rules["will be stopped"] = [{"say": "Let it go."}]
    result = await bench.run(bench.job(cli, *steps), settings=settings)

    assert (result.steps[0].action, result.steps[0].finding.rule) == (Action.REDIRECT, Rule.IDLE)
    assert result.state is State.DONE
    assert result.text.endswith("Let it go.")
    assert "sleep 318" in bench.seen(TurnEnded)[-1].still_running
    assert not bench.processes()


@pytest.mark.parametrize("own_turn", [[], [{"shell": "true"}]], ids=["ends", "takes it in"])
async def test_a_prompt_that_crosses_a_turn_of_claudes_own_gets_its_own_answer(bench, own_turn):
    first, *rest = *own_turn, {"say": "Built."}
    bench.model.rules[NEWS["claude"]] = [first | {"delay": 1}, *rest]
    bench.model.answer = lambda request: "One more" in str(request.body) and {"say": "That too."}
    build = in_background("claude", "until [ -e go ]; do sleep 0.1; done")
    start = start_of(bench.repo, "claude", access="workspace")
    async with bench.agents() as agents, launched(agents, start) as talk:
        await talk.turn(script(build))
        (bench.repo / "go").touch()
        await until(lambda: bench.model.turns[-1].mentions(NEWS["claude"]))
        assert (await talk.turn("One more thing.")).text == "That too."


async def test_codex_is_not_done_while_it_has_a_goal(bench):
    done = {"tool": "update_goal", "args": {"status": "complete"}}
    goal = {"tool": "create_goal", "args": {"objective": "Reach the top"}}
    steps = [goal, {"say": "One step up."}, done, {"say": "Reached."}]
    bench.model.answer = lambda request: request.tools and steps[len(bench.model.turns)]
    result = await bench.run(bench.job("codex"))

    assert (result.state, result.text, result.denials) == (State.DONE, "Reached.", ())
    assert bench.seen(TurnEnded)[0].still_running == ("its goal: Reach the top",)


@pytest.mark.parametrize("cli", EVERY_CLI)
async def test_a_full_context_goes_on_in_a_new_conversation(bench, cli):
    def full_after_one_edit(request):
        if request.mentions("You are taking over"):
            return {"say": "Finished anew."}
        has_edited = (bench.repo / "half.txt").exists()
        return {"full": True} if has_edited else None

    bench.model.answer = full_after_one_edit
    edit = {"write": str(bench.repo / "half.txt"), "text": "half\n"}
    result = await bench.run(bench.job(cli, edit, task="Go far."))

    assert (result.state, result.text) == (State.DONE, "Finished anew.")
    assert len({started.conversation for started in bench.seen(Started)}) == 2
    last = bench.model.turns[-1]
    assert last.mentions("Go far.")
    assert last.mentions("Files changed so far:\nhalf.txt")
    assert not any(role == "call" for role, _ in last.history)


@pytest.mark.parametrize("cli", [*NATIVE, "gemini"])
async def test_a_job_that_the_sandbox_kept_from_its_work_is_not_done(bench, cli):
    steps = {"shell": "touch /usr/made"}, {"say": "Made."}
    bench.model.rules["Nobody is there to answer questions"] = list(steps)
    result = await bench.run(bench.job(cli, *steps))

    assert "it changed nothing, and was denied" in result.attention
    assert "touch /usr/made" in result.denials[-1]


async def test_a_loop_of_commands_that_codex_hides_is_caught_also_after_a_resume(bench):
    loop = {"shell": "touch /usr/made", "loop": True}
    bench.model.rules["you look stuck"] = [{"shell": "date +%N > a.txt"}, {"say": "Went round."}]
    async with bench.fleet() as fleet:
        agent = await fleet.submit(bench.job("codex", loop))
        first = await fleet.wait(agent)
        told_of = len(bench.seen(Denied))
        await fleet.message(agent, script(loop))
        second = await fleet.wait(agent)

    assert (first.text, first.steps[0].finding.rule) == ("Went round.", Rule.REPEAT)
    assert "Read-only file system" in bench.seen(ToolCall)[0].output
    assert (second.text, second.steps[-1].action) == ("Went round.", Action.REDIRECT)
    assert len(bench.seen(Denied)) >= told_of + 5 >= 10
    assert len(bench.model.turns) < 40


async def test_claude_ends_that_are_no_answer(bench):
    hook = {"type": "command", "command": "! grep -q FORBIDDEN || { echo Not so. >&2; exit 2; }"}
    settings = {"hooks": {"UserPromptSubmit": [{"hooks": [hook]}]}}
    settings["permissions"] = {"deny": ["Bash(rm:*)"]}
    write(bench.home, {".claude/settings.json": json.dumps(settings)})
    bench.model.rules["Output token limit hit"] = [{"say": "tence."}]
    turns = await bench.converse(
        "claude",
        script({"shell": "rm test.sh"}, {"say": "Half a sen", "cut": "length"}),
        "FORBIDDEN",
        script({"say": ""}),
    )

    assert [(turn.outcome, turn.text) for turn in turns] == [
        (Outcome.OK, "Half a sentence."),
        (Outcome.ERROR, ""),
        (Outcome.EMPTY, ""),
    ]
    assert "Not so." in turns[1].error
    assert bench.seen(Denied) == [Denied("Bash", "rm test.sh")]
    assert "BLOCKED" not in json.dumps(bench.model.turns[0].body)  # the user is there


async def test_opencode_ends_that_are_no_answer(bench):
    def full_once(request):
        if not request.tools:
            return {"say": "A summary."}
        return {"full": True} if len(bench.model.turns) == 2 else None

    bench.model.answer = full_once
    prompts = script({"say": "Half a sen", "cut": "length"}), script({"say": ""}), "Go on."
    turns = await bench.converse("opencode", *prompts)

    assert [turn.outcome for turn in turns] == [Outcome.ERROR, Outcome.EMPTY, Outcome.OK]
    assert "length limit" in turns[0].error
    assert bench.model.turns[-1].mentions("A summary.")
    assert Said("A summary.") not in bench.seen(Said)


async def test_gemini_ends_that_are_no_answer(bench):
    def read_it_when_told(request):
        if request.tools and len(bench.model.turns) == 2:
            pid = re.search(r"PID: (\d+)", bench.results()[0])[1]
            return {"tool": "read_background_output", "args": {"pid": int(pid)}}
        return None

    bench.model.answer = read_it_when_told
    suite = {"tool": "run_shell_command", "args": {"command": "sleep 317", "is_background": True}}
    blocked = {"say": "", "cut": "filter", "loop": True}
    prompts = script(suite), "Read it.", script({"shell": "true"}, blocked)
    left, read, failed = await bench.converse("gemini", *prompts)

    assert (left.still_running, read.still_running) == (("sleep 317",), ())
    assert failed.outcome is Outcome.ERROR
    assert "no usable reply: SAFETY" in failed.error
