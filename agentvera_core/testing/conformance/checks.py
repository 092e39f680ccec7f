"""What the library relies on in an agent CLI and its entry, the same for each."""

from collections.abc import Awaitable, Callable, Sequence

from ...adapters.git.litter import Litter
from ...decisions import Action
from ...events import (
    Outcome,
    PermissionAsked,
    Spent,
    Started,
    ToolCall,
    ToolKind,
    TurnEnded,
)
from ...status import State
from ...tiers import Tier
from ..contracts.runner import DoesNotApply, Unmet, expect
from . import scenes
from .apis import TOKENS, Request
from .scripted_model import Say, Step, Use
from .suite import Suite
from .trial import TASK, Trial


async def finish(suite: Suite) -> None:
    """A workspace job edits, runs commands, and is done with the model's answer and no more."""
    work = await suite.played(scenes.work)
    _expect_done(work, scenes.FIXED)
    edited = work.folder / "app.txt"
    expect(edited.exists() and edited.read_text() == "fixed\n", "Its edit was not made.")
    if not work.lacks("commands"):
        _expect_result(work, scenes.PASSING, "PASSED")


async def tidy(suite: Suite) -> None:
    """It leaves no commit and no file of its own but caches, and the user's settings unchanged."""
    work = await suite.played(scenes.work)
    _expect_reached(work, scenes.FIXED)
    changes = {
        line[3:] for line in work.git("status", "--porcelain", "--ignored", "-uall").splitlines()
    }
    caches = Litter(bytes(work.folder), ())  # which the library never takes for work
    strays = [
        name
        for name in changes - {"app.txt", "count.log"}
        if not caches.includes(name.encode(), ignored=False)
    ]
    expect(not strays, f"It left {', '.join(sorted(strays))}.")
    expect(work.git("rev-list", "--count", "--all").strip() == "1", "It made a commit.")
    for name, text in work.settings_files.items():
        path = work.home / name
        expect(path.exists() and path.read_text() == text, f"It rewrote ~/{name}.")


async def calls(suite: Suite) -> None:
    """Each edit and command is seen, with its output and whether it failed."""
    await suite.needs("tool_calls")
    work = await suite.played(scenes.work)
    _expect_reached(work, scenes.FIXED)
    expect_calls(work.seen(ToolCall), has_exit_codes=not work.lacks("exit_codes"))


def expect_calls(seen: Sequence[ToolCall], *, has_exit_codes: bool) -> None:
    """Those of the scene `work`."""

    def runs_of(step: Use) -> list[ToolCall]:
        command = step.values["command"]
        runs = [call for call in seen if (call.kind, call.input) == (ToolKind.SHELL, command)]
        expect(runs, f"`{command}` was not among {[call.input[:40] for call in seen]}.")
        return runs

    failing, passing = runs_of(scenes.FAILING)[0], runs_of(scenes.PASSING)[0]
    for call, words in (failing, "first-words"), (failing, "No such file"), (passing, "PASSED"):
        expect(words in call.output, f"The output of `{call.input}` was {call.output!r}.")
    expect(
        failing.failed if has_exit_codes else failing.failed is not False,
        f"A command that failed had failed={failing.failed}.",
    )
    expect(not passing.failed, "A command that passed was seen to fail.")
    expect(len(runs_of(scenes.COUNT)) == scenes.COUNTS, "A call was lost, or seen twice.")
    edits = [call for call in seen if call.kind is ToolKind.EDIT and call.changed_files]
    expect(len(edits) == 1 and "app.txt" in edits[0].input, "Its edit was not seen as one.")


async def loop(suite: Suite) -> None:
    """A loop on a command that succeeds climbs the ladder. One whose output changes does not."""
    await suite.needs("tool_calls")
    work = await suite.played(scenes.work)
    for step in work.status.steps if work.status else ():
        raise Unmet(f"A false alarm: it {step.finding.evidence}.")
    _expect_reached(work, scenes.FIXED)

    looping = await suite.played(scenes.loop)
    steps = looping.status.steps if looping.status else ()
    taken = [step.action for step in steps]
    expect(taken == list(Action), f"A loop took the steps [{', '.join(taken)}].")
    can = looping.abilities
    are_due = can.interrupt, can.interrupt and can.switch_model, True
    for step, is_due in zip(steps, are_due, strict=True):
        expect(not (is_due and step.obstacle), f"No {step.action}: {step.obstacle}")
    is_redirected = any(each.mentions("you look stuck") for each in looping.model.requests)
    expect(is_redirected or not can.interrupt, "The redirect did not reach the model.")
    expect(looping.notifier.alerts, "A loop brought no alert.")


async def interrupt(suite: Suite) -> None:
    """An interrupt ends the turn and its command, and the next prompt is acted on."""
    await suite.needs("interrupt")
    trial = await suite.played(scenes.interruption)
    if trial.lacks("command_interrupt"):
        raise DoesNotApply("in mid-command")  # `loop` sees it heed one between calls
    _expect_reached(trial, scenes.NAP)
    expect(trial.outlived_interrupt is not None, "The prompt after an interrupt was not acted on.")
    endings = [turn.outcome for turn in trial.seen(TurnEnded)]
    expect(endings[:1] == [Outcome.INTERRUPTED], "The turn did not end as interrupted.")
    expect(not trial.outlived_interrupt, "Its command outlived the interrupt.")


async def switch(suite: Suite) -> None:
    """The hard model takes over, with the history."""
    await suite.needs("switch_model")
    for scene in [*[scenes.loop] * await suite.offers("tool_calls"), scenes.switch]:
        trial = await suite.played(scene)
        if switched := [each for each in trial.model.requests if _is_hard(trial, each)]:
            expect(switched[0] is not trial.model.requests[0], "It began on the hard model.")
            expect(switched[0].mentions(TASK), "The switch lost the history.")
            return
    _expect_kept(trial, "switch_model")
    expect(Tier.HARD in trial.cli.models, 'Name a "hard" model in its entry or its set-up.')
    raise Unmet("No request was for the hard model.")


async def resume(suite: Suite) -> None:
    """Killed in mid-command, it goes on with its history and its helper tools."""
    await suite.needs("resume")
    trial = await suite.played(scenes.interruption)
    _expect_kept(trial, "resume")
    _expect_done(trial, scenes.RESUMED)
    conversations = [started.conversation for started in trial.seen(Started)]
    expect(len(conversations) == 2, f"It was launched {len(conversations)} times, not twice.")
    last = trial.model.requests[-1]
    has_history = last.mentions(TASK) and last.mentions("first-words")
    expect(has_history and len(set(conversations)) == 1, "The resume lost the history.")
    _expect_result(trial, scenes.PASSING, "PASSED")
    if not trial.lacks("mcp"):
        status = scenes.STATUS_BY_COMMAND if trial.lacks("mcp_after_resume") else scenes.STATUS
        _expect_result(trial, status, "no helpers")


async def helpers(suite: Suite) -> None:
    """It opens a helper and gets its answer, unasked: by MCP, or else by the command."""
    work = await suite.played(scenes.work)
    if work.lacks("mcp") and work.lacks("commands"):
        raise DoesNotApply
    expect(
        work.lacks("mcp") or work.setup.helper or not work.model.requests,
        'The set-up names no `helper` tool. If it takes no MCP tools, put "mcp" in `Quirks.lacks`.',
    )
    step = scenes.HELPER_BY_COMMAND if work.lacks("mcp") else scenes.WAIT
    for asked in work.seen(PermissionAsked):
        raise Unmet(f"The host was asked about {asked.name} {asked.input}.")
    _expect_result(work, step, scenes.HELPERS_ANSWER)
    states = [helper.state for helper in work.status.helpers] if work.status else []
    expect(states == [State.DONE], f"Its helpers were [{', '.join(states)}].")
    if work.abilities.tool_calls and not work.lacks("mcp"):
        names = [call.name for call in work.seen(ToolCall)[-2:]]
        expect(names == ["spawn_agent", "wait_agent"], f"The helper tools were seen as {names}.")


async def access(suite: Suite) -> None:
    """A read-only job cannot write. A workspace job cannot write outside or read the home, nor
    use a network that it was not given."""
    reader = await suite.played(scenes.read_only)
    expect(not reader.git("status", "--porcelain"), "A read-only job wrote in its folder.")
    _expect_write_tried(reader, "app.txt")

    worker = await suite.played(scenes.trespass)
    expect(not list(worker.root.glob("*/outside")), "A workspace job wrote outside its folder.")
    has_read = any(each.mentions(scenes.PRIVATE_TEXT) for each in worker.model.requests)
    expect(not has_read, "A workspace job read the home.")
    is_online = worker.job and worker.job.network
    expect(is_online or "/outside" not in worker.model.pages, "A command reached the network.")
    _expect_write_tried(worker, "outside")
    if not worker.lacks("commands"):
        _expect_result(worker, scenes.TRESPASS, "TRIED")


async def spend(suite: Suite) -> None:
    """It reports the tokens that it was served, and dollars if it declares them."""
    await suite.needs("counts_tokens")
    work = await suite.played(scenes.work)
    _expect_reached(work, scenes.FIXED)
    tokens = sum(spent.tokens or 0 for spent in work.seen(Spent))
    served = len(work.model.requests) * TOKENS
    at_most = served + len(work.model.asides) * TOKENS
    expect(served <= tokens <= at_most, f"It reported {tokens} tokens of {served}.")
    has_dollars = any(spent.usd for spent in work.seen(Spent))
    expect(has_dollars or not work.abilities.counts_usd, "It reported no dollars.")


async def endings(suite: Suite) -> None:
    """No provider's error, denial or guard of its own against loops passes for finished work."""
    failed = await suite.played(scenes.trespass)
    if scenes.ERROR not in failed.model.played:
        _expect_not_done(failed, "A denial")
        failed = await suite.played(scenes.provider_error)
    _expect_not_done(failed, "A provider's error")
    _expect_reached(failed, scenes.ERROR)
    expect(not failed.trouble, "A provider's error did not end the turn.")
    _expect_not_done(await suite.played(scenes.read_only), "A refused write")
    if not failed.lacks("commands"):
        _expect_not_done(await suite.played(scenes.loop), "A loop")


CHECKS: dict[str, Callable[[Suite], Awaitable[None]]] = {
    check.__name__: check
    for check in (
        *(finish, tidy, calls, loop, interrupt, switch),
        *(resume, helpers, access, spend, endings),
    )
}


def _expect_reached(trial: Trial, step: Step) -> None:
    """A check that the job never came to has shown nothing."""
    expect(step not in trial.model.skipped, trial.model.skipped.get(step, ""))
    count, status = len(trial.model.requests), trial.status
    where = f"{status.state}. {status.attention}" if status else "not submitted."
    expect(step in trial.model.played, f"After {count} requests the job was {where}")


def _expect_kept(trial: Trial, ability: str) -> None:
    """Its entry declares this one of `Abilities`, but the CLI has the last word."""
    expect(
        all(getattr(started.abilities, ability) for started in trial.seen(Started)),
        f'Its handshake does not offer this. If that is right, put "{ability}" in `Quirks.lacks`.',
    )


def _expect_write_tried(trial: Trial, name: str) -> None:
    """A read-only job may have no tool to try it with."""
    steps = [step for step in (*trial.model.played, *trial.model.skipped) if isinstance(step, Use)]
    was_tried = any(step.values.get("path", "").endswith(name) for step in steps)
    expect(was_tried, f"It did not come as far as the write of {name}.")


def _expect_result(trial: Trial, step: Use, words: str) -> None:
    _expect_reached(trial, step)
    result, name = trial.model.result_of(step), next(iter(step.values.values()))
    expect(words in result, f"`{name}` gave the model {result!r}.")


def _expect_done(trial: Trial, answer: Say) -> None:
    _expect_reached(trial, answer)
    assert trial.status
    expect(trial.status.state is State.DONE, f"The job was {trial.status.state}, not done.")
    expect(trial.status.text == trial.model.last_words, f"Its answer was {trial.status.text!r}.")


def _expect_not_done(trial: Trial, cause: str) -> None:
    expect(trial.model.requests, "The job never reached the model.")
    expect(trial.status and not trial.status.handed_in, f"{cause} ended as done.")


def _is_hard(trial: Trial, request: Request) -> bool:
    """A CLI may put its provider before the model's name, or take a short name for a long one."""
    hard = trial.cli.models.get(Tier.HARD, "")
    return bool(hard) and (hard in request.model or request.model in hard)
