"""The process port's contract."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import anyio

from ...errors import AgentError
from ...events import Abilities, Exited, Outcome, Spent, Started, ToolCall, ToolStarted, TurnEnded
from ...jobs import Job
from ...ports import ProcessPort
from ...tiers import Tier
from .runner import PATIENCE_SECONDS, Contract, expect, needs, opened
from .trial import QUIET_SECONDS, Trial


async def check_process(
    new_port: Callable[[], ProcessPort],
    job: Job,
    *,
    shell: Callable[[str], str] | None = None,
    endless: str | None = None,
    only: str | None = None,
    patience: float = PATIENCE_SECONDS,
) -> list[str]:
    """Check a process port, by really running agents on it. It is held to the abilities it claims.

    - `new_port`: makes the port, as each new host would.
    - `job`: one whose turn soon ends well.
    - `shell`: gives the prompt that makes the agent run a POSIX shell command on this computer.
      Without it, nothing checks that processes really end.
    - `endless`: where there is no `shell`, a prompt whose turn lasts until it is interrupted.
    """

    @asynccontextmanager
    async def trial() -> AsyncIterator[Trial]:
        async with opened(new_port()) as port:
            yield Trial(port, new_port, job, shell, endless)

    return await CONTRACT.run(trial, only, patience)


CONTRACT = Contract[Trial]()


@CONTRACT.check
async def started_comes_first(it: Trial) -> None:
    """The prompt is sent only after `Started`: report it first, without waiting for one."""
    async with it.launched() as run:
        expect(isinstance(first := await run.next(object), Started), f"First came {first!r}.")


@CONTRACT.check
async def check_promises_no_more_than_a_run_gives(it: Trial) -> None:
    """Jobs are accepted on what `check` returns: give `Abilities` that say, as `Started` does,
    where the agent runs, whether it can be confined and what spending it reports."""
    promised = await it.port.check(it.job)
    expect(isinstance(promised, Abilities), f"check() gave {promised!r}.")
    async with it.launched() as run:
        real = (await run.next(Started)).abilities
    for ability in ("restrict", "sandbox", "local", "counts_tokens", "counts_usd"):
        is_kept = getattr(real, ability) or not getattr(promised, ability)
        expect(is_kept, f"check() claims {ability}, and Started does not.")


@CONTRACT.check
async def nothing_runs_before_the_prompt_is_sent(it: Trial) -> None:
    """Work begun before the conversation is saved could be rerun after a crash: act on the text
    given to `send`, never on `Start.prompt`."""
    with it.witness() as (witness, prompt):
        async with it.launched(prompt) as run:
            await run.next(Started)
            await anyio.sleep(QUIET_SECONDS)
            expect(not witness.is_running, "The prompt's command ran before send().")


@CONTRACT.check
async def a_turn_ends_once(it: Trial) -> None:
    """Follow each `send` with exactly one `TurnEnded`, or else with `Exited`."""
    async with it.launched() as run:
        await run.next(Started)
        await run.turn()
        await anyio.sleep(QUIET_SECONDS)
    ends = sum(isinstance(event, TurnEnded) for event in run.events)
    expect(ends <= 1, f"{ends} TurnEnded came.")


@CONTRACT.check
async def a_finished_turn_leaves_nothing_open(it: Trial) -> None:
    """A job waits for what is `still_running`, and an open command puts the idle rule off. End
    each `ToolStarted` with a `ToolCall`, and name only what really goes on."""
    async with it.launched(it.shell("true") if it.shell else None) as run:
        await run.next(Started)
        await run.turn()
    kinds = [type(event) for event in run.events]
    expect(kinds.count(ToolStarted) <= kinds.count(ToolCall), "A call began and never ended.")
    left = [name for end in run.events if isinstance(end, TurnEnded) for name in end.still_running]
    expect(not left, f"It says that {left} still runs.")


@CONTRACT.check
async def events_end_only_with_exited(it: Trial) -> None:
    """Events that just stop count as a crash. Wait for more while the process lives, and then
    report one `Exited` and nothing after it."""
    async with it.launched() as run:
        await run.next(Started)
        await run.turn()
        await anyio.sleep(QUIET_SECONDS)
    expect(not any(isinstance(e, Exited) for e in run.events[:-1]), "Events came after Exited.")
    last = run.events[-1]
    expect(not run.is_over or isinstance(last, Exited), f"They ended with {last!r}.")


@CONTRACT.check
async def a_second_prompt_is_taken(it: Trial) -> None:
    """Stay open between turns, or report ``Abilities(message=False)``."""
    async with it.launched() as run:
        needs((await run.next(Started)).abilities.message)
        await run.turn()
        await run.agent.send(it.job.prompt)
        await run.next(TurnEnded)


@CONTRACT.check
async def send_does_not_wait_for_the_turn(it: Trial) -> None:
    """Controls come one at a time, so no interrupt could follow: return once the text is out."""
    async with it.in_an_endless_turn():
        pass


@CONTRACT.check
async def interrupt_ends_the_turn(it: Trial) -> None:
    """A redirect is sent only once the looping turn has ended. Report ``TurnEnded("interrupted")``
    or ``Abilities(interrupt=False)``."""
    async with it.in_an_endless_turn() as (run, started):
        needs(started.abilities.interrupt)
        await run.agent.interrupt()
        end = await run.next(TurnEnded)
        expect(end.outcome is Outcome.INTERRUPTED, f"The turn ended with {end!r}.")


@CONTRACT.check
async def interrupt_ends_the_command(it: Trial) -> None:
    """End the command that the turn is running, and its children, along with the turn."""
    with it.witness() as (witness, prompt):
        async with it.at_work(witness, prompt) as (run, started):
            needs(started.abilities.interrupt)
            await run.agent.interrupt()
            await witness.until(running=False)


@CONTRACT.check
async def late_controls_are_ignored(it: Trial) -> None:
    """They can cross with the end of a turn. With no turn open, `interrupt` does nothing, nor
    does `answer` for a request that is not open."""
    async with it.launched() as run:
        if (await run.next(Started)).abilities.interrupt:
            await run.agent.interrupt()
        await run.agent.answer("no-such-request", True)
        await run.turn()


@CONTRACT.check
async def the_conversation_goes_on_after_a_switch(it: Trial) -> None:
    """Switch, or raise `AgentError`, and take the next prompt either way. Or report
    ``Abilities(switch_model=False)``."""
    async with it.launched() as run:
        needs((await run.next(Started)).abilities.switch_model)
        with suppress(AgentError):
            await run.agent.switch_model(Tier.HARD, None)
        await run.turn()


@CONTRACT.check
async def a_new_host_resumes_the_conversation(it: Trial) -> None:
    """Continue the conversation named by `Start.resume`, or report ``Abilities(resume=False)``."""
    async with it.launched() as run:
        needs((started := await run.next(Started)).abilities.resume)
        await run.turn()
    conversation = started.conversation or run.start.run_id
    async with it.next_host() as host, host.launched(resume=conversation) as run:
        resumed = (await run.next(Started)).conversation
        expect(resumed in (None, conversation), f"It opened {resumed!r} for {conversation!r}.")
        await run.turn()


@CONTRACT.check
async def a_resume_spends_nothing_again(it: Trial) -> None:
    """`Spent` is an increment. Where a CLI repeats its totals at a resume, count from those."""
    async with it.launched() as run:
        needs((started := await run.next(Started)).abilities.resume)
        await run.turn()
    async with it.launched(resume=started.conversation or run.start.run_id) as run:
        await run.next(Started)
        await anyio.sleep(QUIET_SECONDS)
    again = [each for each in run.events if isinstance(each, Spent) and (each.tokens or each.usd)]
    expect(not again, f"It reported {again} before any prompt.")


@CONTRACT.check
async def leaving_ends_all_that_the_agent_started(it: Trial) -> None:
    """Its slot is freed when the context is left: end its children too, and wait for them."""
    with it.witness() as (witness, prompt):
        async with it.at_work(witness, prompt):
            pass
        expect(not witness.is_running, "A child of the agent's command still runs.")


@CONTRACT.check
async def cancelling_ends_all_that_the_agent_started(it: Trial) -> None:
    """End them in a ``finally``, inside ``anyio.CancelScope(shield=True)``."""
    with it.witness() as (witness, prompt):
        with anyio.CancelScope() as scope:
            async with it.at_work(witness, prompt):
                scope.cancel()
                await anyio.sleep_forever()
        expect(not witness.is_running, "A child of the agent's command still runs.")


@CONTRACT.check
async def a_new_host_reaps_the_run(it: Trial) -> None:
    """Or after a crash the job runs twice at once. Keep `Start.run_id` outside the host's memory,
    and have `reap` find the run by it, end it, and wait until it is gone."""
    with it.witness() as (witness, prompt):
        async with it.at_work(witness, prompt) as (run, _), it.next_host() as host:
            await host.port.reap(run.start.run_id)
            expect(not witness.is_running, "Its command still ran when reap() returned.")


@CONTRACT.check
async def a_killed_agent_is_no_success(it: Trial) -> None:
    """When the process dies in mid-turn, report `Exited` with its code or an error."""
    with it.witness() as (witness, prompt):
        async with it.at_work(witness, prompt) as (run, _), it.next_host() as host:
            await host.port.reap(run.start.run_id)
            needs(not witness.is_running)
            exited = await run.next(Exited)
            expect(exited.code or exited.error, f"It reported {exited!r}.")


@CONTRACT.check
async def reap_spares_other_runs(it: Trial) -> None:
    """Match the whole run id, and return quietly if nothing is left of that run."""
    with it.witness() as (witness, prompt):
        async with it.at_work(witness, prompt) as (run, _), it.next_host() as host:
            await host.port.reap(run.start.run_id[:-1])
            expect(witness.is_running, "Reaping a run with a similar id ended this one.")


@CONTRACT.check
async def a_command_gives_its_code_and_output(it: Trial) -> None:
    """Give `run_command`'s exit code as it is, and its output and errors as one text."""
    code, output = result = await it.run_command("echo one; echo two >&2; exit 3")
    expect((code, output.split()) == (3, ["one", "two"]), f"It gave {result!r}.")


@CONTRACT.check
async def a_command_takes_its_children_with_it(it: Trial) -> None:
    """Return when the command itself exits, though a child holds its output, and end that child."""
    with it.witness() as (witness, _):
        await it.run_command(witness.command_that_exits)
        expect(not witness.is_running, "A child of the command still runs.")


@CONTRACT.check
async def a_command_ends_when_its_time_runs_out(it: Trial) -> None:
    """End it and its children after `seconds`, and give None for its code."""
    with it.witness() as (witness, _):
        result = await it.run_command(witness.command, seconds=QUIET_SECONDS)
        expect(result.code is None, f"It gave {result!r}.")
        expect(not witness.is_running, "A child of the command still runs.")


@CONTRACT.check
async def cancelling_ends_a_command(it: Trial) -> None:
    """End it and its children in a ``finally``, inside ``anyio.CancelScope(shield=True)``."""
    with it.witness() as (witness, _):
        async with it.command_at_work(witness):
            pass
        expect(not witness.is_running, "A child of the command still runs.")


@CONTRACT.check
async def a_new_host_reaps_a_command(it: Trial) -> None:
    """Have `reap` find a command by `Start.run_id`, as it finds an agent."""
    with it.witness() as (witness, _):
        async with it.command_at_work(witness) as start, it.next_host() as host:
            await host.port.reap(start.run_id)
            expect(not witness.is_running, "The command still ran when reap() returned.")
