"""The engine's host: it hands each effect to the task that carries it out."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from functools import partial

import anyio
import attrs
from anyio.abc import TaskGroup

from ..effects import Notify, Prune, ReadUsage, Release, Start, Stop
from ..engine import Engine
from ..events import Abilities, Event, Exited, PermissionAsked, WorktreeReleased
from ..jobs import Access, Job
from ..ports import AsyncClock, Notifier, ProcessPort, Record, Store, Workspace
from ..status import AgentStatus
from .alerts import Alerts
from .bell import Bell
from .faults import calling_port, describe
from .journal import Journal
from .link import Link
from .run import Run
from .stream import Stream
from .timer import Timer

Approver = Callable[[AgentStatus, PermissionAsked], Awaitable[bool] | bool]

_CHORE_SECONDS = 120  # for a reap, a release or a reading
_LAST_ALERTS_SECONDS = 5


@attrs.frozen(kw_only=True)
class Ports:
    clock: AsyncClock
    process: ProcessPort
    workspace: Workspace | None
    store: Store | None
    notifiers: Sequence[Notifier]
    approve: Approver | None

    async def open(self, stack: AsyncExitStack) -> Mapping[str, Record]:
        """Enter those that are context managers, and return the saved records."""
        for port in (self.store, self.process, *self.notifiers):
            if isinstance(port, AbstractAsyncContextManager):
                await stack.enter_async_context(port)
        return {} if self.store is None else await self.store.load()


class Driver:
    def __init__(
        self,
        engine: Engine,
        ports: Ports,
        stream: Stream,
        records: Mapping[str, Record],
        tasks: TaskGroup,
    ) -> None:
        self.engine, self.stream = engine, stream
        self.process, self.workspace, self.approve = ports.process, ports.workspace, ports.approve
        self.journal = Journal(ports.store, engine.take_changes, stream)
        self.links: dict[str, Link] = {}
        self._has_store = ports.store is not None
        self._tasks = tasks
        self._runs: dict[str, Run] = {}
        self._busy: set[object] = set()  # runs and chores, which closing waits for
        self._less_busy = Bell()
        self._timer = Timer(ports.clock, engine.next_deadline)
        self._alerts = Alerts(
            ports.notifiers,
            records,
            clock=ports.clock,
            journal=self.journal,
            stream=stream,
            on_sent=engine.alerts_sent,
        )
        self.act()
        tasks.start_soon(self.journal.run)
        tasks.start_soon(self._timer.run, self._tick)
        tasks.start_soon(self._alerts.run)

    def act(self) -> None:
        """Follow any call to the engine. Nothing here waits, so no caller can be held up."""
        for effect in self.engine.take_effects():
            match effect:
                case Start():
                    self._runs[effect.agent_id] = run = Run(self, effect)
                    self._begin(effect.run_id, partial(self._live, effect.agent_id, run))
                case Stop() if effect.agent_id in self._runs:
                    self._runs[effect.agent_id].stop()
                case Stop():
                    self._begin(effect, partial(self._end_leftover, effect))
                case Release():
                    self._begin(effect, partial(self._release, effect))
                case Prune():
                    pass
                case ReadUsage():
                    self._tasks.start_soon(self._read_usage, effect)
                case Notify():
                    self._alerts.add(effect.alert)
                case _ if link := self.links.get(effect.agent_id):
                    link.command(effect)
        self.journal.note()
        self._timer.reconsider()

    def observe(self, agent_id: str, event: Event) -> None:
        self.engine.observe(agent_id, event)
        self.act()

    async def until(self, agent_id: str, test: Callable[[AgentStatus], bool]) -> AgentStatus:
        """The agent's status once it passes the test, or has ended."""
        while not ((status := self.engine.agent(agent_id)).state.ended or test(status)):
            await self.stream.next_change(agent_id)
        return status

    def would_deny_commands(self, job: Job, abilities: Abilities) -> bool:
        return job.access is Access.WORKSPACE and not abilities.sandbox and self.approve is None

    async def reap(self, run_id: str) -> Exited:
        """End what is left of a run. If that cannot be confirmed, its job must not run again."""
        try:
            with calling_port(_CHORE_SECONDS):
                await self.process.reap(run_id)
        except Exception as error:
            return Exited(1, f"Its process may still be running: {describe(error)}", fatal=True)
        return Exited()

    async def close(self) -> None:
        """Stop every run, save, and give the last alerts a moment."""
        # With no store nothing could resume them, and ending them frees their empty worktrees.
        self.engine.close(cancel=not self._has_store)
        self.act()
        while self._busy:
            await self._less_busy.wait()
        with anyio.move_on_after(_LAST_ALERTS_SECONDS):
            await self._alerts.finish()
        await self.journal.save_if_possible()

    def _tick(self) -> None:
        self.engine.tick()
        self.act()

    def _begin(self, key: object, work: Callable[[], Awaitable[None]]) -> None:
        """Start some work, unless the engine is only asking for it again."""

        async def carry_out() -> None:
            await work()
            self._busy.remove(key)
            self._less_busy.ring()

        if key not in self._busy:
            self._busy.add(key)
            self._tasks.start_soon(carry_out)

    async def _live(self, agent_id: str, run: Run) -> None:
        exited = await run.live()
        del self._runs[agent_id]
        self.links.pop(agent_id, None)
        self.observe(agent_id, exited)

    async def _end_leftover(self, stop: Stop) -> None:
        self.engine.observe(stop.agent_id, await self.reap(stop.run_id), stop.run_id)
        self.act()

    async def _release(self, release: Release) -> None:
        worktree = attrs.evolve(release.worktree, kept="there is no workspace to look at it with")
        await self.journal.save_if_possible()
        try:
            if self.workspace:
                with calling_port(_CHORE_SECONDS):
                    worktree = await self.workspace.release(release.worktree)
        except Exception as error:
            worktree = attrs.evolve(worktree, kept=f"it could not be checked: {describe(error)}")
        self.observe(release.agent_id, WorktreeReleased(worktree))

    async def _read_usage(self, request: ReadUsage) -> None:
        try:
            with calling_port(_CHORE_SECONDS):
                readings = await self.process.read_usage(request.agent, request.account)
            for reading in readings:
                self.engine.report_usage(request.account, **attrs.asdict(reading))
        except Exception as error:
            self.stream.port_failed(f"reading the usage of {request.account}", error)
        self.act()
