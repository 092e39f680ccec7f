"""``agentvera run``: the host of a jobs file, for as long as one of its jobs has not ended."""

import math
from argparse import Namespace
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, suppress

import anyio
import anyio.to_thread
import attrs

from .. import Access, AgentStatus, FleetStatus, Orchestrator, Reason, Source, State
from ..adapters import LocalAgents
from ..control import offer_control
from ..errors import AgentveraError, StoreError
from ..events import Said, Spent, ToolCall, ToolStarted
from ..text import excerpt
from . import ledger, terminal
from .advice import command_line, how_to_help, needs_person
from .exits import Exit
from .hosting import Hosting, first_of
from .jobs_file import JobsFile, read_jobs_file
from .overview import is_whole, overview
from .plan import Plan, is_done
from .wording import hindrance

_LOOK_SECONDS, _QUIET_SECONDS = 0.2, 5  # the least and the most between two looks at the status
_STEPS_OF_A_TURN = (ToolStarted, ToolCall, Said, Spent)


def run(options: Namespace) -> int:
    file = read_jobs_file(options.file)
    night = _Night(file, options)
    if not options.store.exists():  # so that a bad file leaves no store behind
        anyio.run(rehearse, file)
    try:
        anyio.run(night.host)
    except* AgentveraError as errors:
        raise first_of(errors) from None
    return night.conclude()


async def rehearse(file: JobsFile) -> None:
    """Raises `ConfigError` unless each of the file's jobs could run here. Nothing starts."""
    fleet = Orchestrator(file.settings, process=file.host.agents(), approve=file.host.approve)
    async with fleet:
        await Plan(file, fleet, {}, retry=False).check()


class _Night:
    def __init__(self, file: JobsFile, options: Namespace) -> None:
        self._file, self._options = file, options
        self._hosting = Hosting(file.path, file.settings, file.host, options.store)
        self._store, self._view = self._hosting.store, self._hosting.view
        self._noted: dict[str, ledger.Noted] = {}
        self._keys: dict[str, str] = {}  # of those, by agent id
        self._others: set[str] = set()  # the ids of unfinished jobs that the file lacks
        self._last: FleetStatus | None = None  # as the night ended, before closing parks its jobs

    async def host(self) -> None:
        agents = self._file.host.agents()
        async with AsyncExitStack() as stack:
            # It is paused until the whole file is in, so that the order is by class.
            fleet = await self._hosting.make_fleet(stack, agents)
            updates = stack.enter_context(fleet.updates())
            async with anyio.create_task_group() as showing, fleet:
                showing.start_soon(self._hosting.show, fleet, updates, self._options.json)
                async with offer_control(fleet, self._options.store):
                    async with anyio.create_task_group() as tasks:
                        tasks.start_soon(self._hosting.cancel_on_signal, tasks.cancel_scope)
                        await self._take_in(fleet, agents)
                        await self._watch(fleet)
                        tasks.cancel_scope.cancel()
                    self._last = await fleet.whole_status()
                    await self._note_verdicts(self._last)

    async def _take_in(self, fleet: Orchestrator, agents: LocalAgents) -> None:
        store, file = self._store, self._file
        records = await store.load()
        plan = Plan(file, fleet, ledger.noted_in(records), retry=self._options.retry)
        await plan.check()
        await plan.recall_secrets()
        await self._hosting.save_description()
        await plan.carry_out(store)
        self._noted = {entry.key: plan.noted[entry.key] for entry in file.entries}
        self._keys = {noted.agent_id: key for key, noted in self._noted.items()}
        left = [agent for agent in (await fleet.whole_status()).agents if not agent.state.ended]
        self._others = {agent.id for agent in left} - self._keys.keys()
        warnings = [
            f"{cli} cannot sandbox commands here, so each one will wait for your answer. "
            "`agentvera doctor` says why."
            for cli in await _without_sandbox(left, agents)
        ]
        await self._tell([*plan.notes, *warnings])
        await fleet.resume()

    async def _watch(self, fleet: Orchestrator) -> None:
        """Until every job has ended, or with --no-wait until only a person could help."""
        told: set[tuple[str, ...]] = set()
        # A stuck job gives its slot up after this long, if it ever does.
        minutes = fleet.settings.supervisor.attention_minutes
        patience, deadline = 0 if minutes == "never" else minutes * 60 + 60, math.inf
        async for _ in _whenever_it_may_have_changed(fleet):
            status = overview(fleet.status)
            goes_on = any(_goes_on_by_itself(a) for a in status.agents if not _is_over(a))
            if self._options.no_wait and not (goes_on or is_whole(status)):
                status = await fleet.whole_status()  # one that it leaves out may yet go on
            await self._note_verdicts(status)
            if not (left := [agent for agent in status.agents if not _is_over(agent)]):
                return
            waiting = filter(needs_person, status.walk())
            advice = dict.fromkeys(tuple(how_to_help(a, self._options.store)) for a in waiting)
            await self._tell(line for lines in advice if lines not in told for line in lines)
            told = set(advice)
            if self._options.no_wait:
                going_on = list(filter(_goes_on_by_itself, left))
                if not all(_waits_for(agent, Reason.SLOTS) for agent in going_on):
                    deadline = math.inf
                elif not going_on or anyio.current_time() > deadline:
                    return
                else:
                    deadline = min(deadline, anyio.current_time() + patience)

    async def _note_verdicts(self, status: FleetStatus) -> None:
        found = ((self._keys[a.id], is_done(a)) for a in status.agents if a.id in self._keys)
        changes = {
            key: attrs.evolve(self._noted[key], is_done=verdict)
            for key, verdict in found
            if verdict != self._noted[key].is_done
        }
        if changes:
            with suppress(StoreError):  # the fleet says so itself, and this is tried again
                await self._store.commit(ledger.job_records(changes))
                self._noted |= changes

    async def _tell(self, lines: Iterable[str]) -> None:
        if (lines := list(lines)) and self._options.json:
            text = "\n".join(map(terminal.visible, lines))
            await anyio.to_thread.run_sync(terminal.complain, text)
        elif lines:
            await self._view.tell(lines)

    def conclude(self) -> int:
        """Say how the night ended, and return that as an exit code."""
        status, store = self._last, self._options.store
        assert status
        agents = {agent.id: agent for agent in status.agents}
        ids = self._others | {noted.agent_id for noted in self._noted.values()}
        left = [agent for agent in status.agents if agent.id in ids and not is_done(agent)]
        lost = [n for n in self._noted.values() if n.agent_id not in agents and not n.is_done]
        lines = [
            *(f"Not done: {a.id} {a.job.name}: {excerpt(hindrance(a) or a.verdict)}" for a in left),
            *(f"Not done: {noted.agent_id}, which ended long ago" for noted in lost),
        ]
        goes_on = any(not agent.state.ended for agent in left)
        if self._hosting.signal and (goes_on or not self._noted):
            code = Exit.SIGNAL + self._hosting.signal
            lines.append("Closed, with the queue kept. Run the same command to go on.")
        elif goes_on:
            code = Exit.NEEDS_PERSON
            lines.append("The rest needs you. Answer, and run the same command to go on.")
        elif lines:
            code = Exit.FAILED
            resume = command_line(store, "say", "AGENT", "What to do")
            lines.append(f"To start these anew, run with --retry. To resume one, first: {resume}")
        else:
            code = Exit.OK
            verdict = "Every job is done"
            if off := [a.id for a in status.agents if a.id in ids and _has_work_off_branch(a)]:
                verdict = f"Every job has ended, but {', '.join(off)} left work off the branch"
            lines.append(f"{verdict}. For the report: {command_line(store, 'report')}")
        if self._options.json:
            terminal.write_json(status.to_mapping())
        else:
            self._view.show(status)
        write = terminal.complain if self._options.json else terminal.say
        write("\n".join(["", *map(terminal.visible, lines)]))
        return code


def _has_work_off_branch(agent: AgentStatus) -> bool:
    tree = agent.worktree
    return tree is not None and bool(tree.elsewhere or (tree.kept and not tree.committed))


async def _whenever_it_may_have_changed(fleet: Orchestrator) -> AsyncIterator[None]:
    while True:
        with fleet.updates() as updates:
            yield
            with anyio.move_on_after(_QUIET_SECONDS):
                async for update in updates:
                    if not isinstance(update.what, _STEPS_OF_A_TURN):
                        break
        await anyio.sleep(_LOOK_SECONDS)


async def _without_sandbox(left: list[AgentStatus], agents: LocalAgents) -> list[str]:
    """The CLIs of these jobs that would ask about every command."""
    found = set()
    confined = (agent.job for agent in left if agent.job.access is Access.WORKSPACE)
    for job in {(job.agent, job.network): job for job in confined}.values():
        with suppress(AgentveraError):
            if not (await agents.check(job)).sandbox:
                found.add(job.agent)
    return sorted(found)


def _is_over(agent: AgentStatus) -> bool:
    has_answered = agent.job.source is Source.USER and agent.state is State.IDLE
    return agent.state.ended or has_answered


def _goes_on_by_itself(agent: AgentStatus) -> bool:
    """One that waits for another job does not: it is that job which must go on."""
    return not (needs_person(agent) or _waits_for(agent, Reason.FOLDER, Reason.EARLIER_JOBS))


def _waits_for(agent: AgentStatus, *reasons: Reason) -> bool:
    return any(wait.reason in reasons for wait in agent.waits)
