"""The asynchronous public face."""

import os
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    contextmanager,
)
from functools import partial
from typing import Any, Concatenate, Literal, ParamSpec, Self
from weakref import WeakValueDictionary

import anyio
import anyio.lowlevel
import attrs

from .._groups import ungrouped
from ..clock import SystemClock
from ..engine import Engine
from ..errors import AgentveraError, StoreLost
from ..events import FIVE_HOURS, Worktree
from ..jobs import Job, with_budget
from ..policy import rate_difficulty
from ..ports import (
    AgentControls,
    AsyncClock,
    Notifier,
    ProcessPort,
    Record,
    Store,
    TranscriptStore,
    Workspace,
)
from ..settings import Settings
from ..spend import Spend
from ..status import AgentStatus, FleetStatus, State
from ..tiers import Rater
from ..updates import Update
from .attached import Attached, attach
from .ctrl_c import defer_ctrl_c, deferring_second_ctrl_c
from .driver import Driver
from .host_ports import HostPorts
from .masking import Masker
from .opening import open_engine
from .services import Approver, HostCheck, Services
from .stream import UpdateStream
from .submissions import Submissions, with_absolute_paths

_P = ParamSpec("_P")
_REPEAT_SECONDS = 1
_TRANSCRIPT_SECONDS = 1  # for so long a result waits for its conversation to be saved
_FEW_AGENTS = 500


class Orchestrator(anyio.AsyncContextManagerMixin):
    """Queues, runs and supervises agents, inside an ``async with``, on asyncio or trio.

    Leaving it, in any way, ends every process that it started. With a store, running jobs are
    parked and the queue is kept; with none, they are stopped.

    A call that changes something returns once that is saved, or raises `StoreError`. A job is then
    not accepted; any other change holds, and is saved as soon as the store works again. If the
    store loses its lock, the block is ended, and it and such calls raise `StoreLost`.

    - `notifier`: one channel, or several.
    - `approve`: answers what a job's access does not cover; ``"later"`` leaves that open for
      `answer`. By default it is ``"later"`` if a notifier takes answers, and else ``"deny"``.
    - `transcripts`: where conversations are saved; by default in the store, if it can keep them.
    - `check`: a function, async or not, that is asked about each background job's hand-in, once
      the job's own `check` has passed. True passes it; False, or text for the agent, sends it
      back; None has no opinion.
    - `workspace`: by default the process port's own.
    - `rater`: replaces `rate_difficulty`.
    - `listener`: is called with every update as it happens, on the event loop but maybe in no
      task. It must be quick, and not call back.
    - `paused`: true holds this opening only; false also lifts a saved `pause()`.
    """

    def __init__(
        self,
        settings: Settings,
        *,
        process: ProcessPort,
        notifier: Notifier | Sequence[Notifier] | None = None,
        store: Store | None = None,
        transcripts: TranscriptStore | None = None,
        clock: AsyncClock | None = None,
        approve: Approver | Literal["later", "deny"] | None = None,
        check: HostCheck | None = None,
        workspace: Workspace | None = None,
        rater: Rater = rate_difficulty,
        listener: Callable[[Update], None] | None = None,
        paused: bool | None = None,
    ) -> None:
        notifier = () if notifier is None else notifier
        if transcripts is None and isinstance(store, TranscriptStore):
            transcripts = store
        self._ports = HostPorts(
            clock=clock or SystemClock(),
            process=process,
            workspace=workspace or getattr(process, "workspace", None),
            store=store,
            transcripts=transcripts,
            notifiers=notifier if isinstance(notifier, Sequence) else [notifier],
            approve=approve,
            check=check,
            listener=listener,
        )
        self._masker = Masker()
        self._stream = UpdateStream(self._ports.clock, self._masker, listener)
        self._rater = rater
        self._make_engine = partial(
            Engine,
            settings,
            run_prefix=os.urandom(8).hex() + "-",
            paused=paused,
            host_checks=check is not None,
        )
        self._opened: Driver | None = None
        self._closing: anyio.Event | None = None
        self._loaded: list[Mapping[str, Record]] = []  # until the engine is made from them
        # The stream lets go of each event as it sets it, and it then goes from here too.
        self._changed_since_wait: WeakValueDictionary[str, anyio.Event] = WeakValueDictionary()
        self._submissions = Submissions(lambda: self._driver.services)

    # Jobs

    async def submit(self, job: Job) -> str:
        """Accept a job, durably if there is a store, and return its agent's id.

        `JobError` and `StoreError` mean that it was not accepted, and nothing has changed.
        """
        return await self._submissions.submit(job)

    async def check_job(self, job: Job) -> None:
        """Raise `JobError` if this job could not run here, as `submit` would. Nothing changes,
        but a key that is pasted in it is known again, to a saved job that lost it in a restart."""
        await self._submissions.check(job)

    async def wait(
        self, agent_id: str, *, until_idle: bool = False, until_ended: bool = False
    ) -> AgentStatus:
        """The agent's status once it has ended or, unless `until_ended`, needs attention.

        The user's own agent stays open between turns; `until_idle` returns at those too. What it
        has returned once it returns again only after a second, so a loop on it does not spin.
        """

        def is_over(status: AgentStatus) -> bool:
            if status.state is State.STOPPING:  # its slot is not free yet, nor its result whole
                return False
            needs_attention = bool(status.attention) and not until_ended
            return needs_attention or (until_idle and status.state is State.IDLE)

        await anyio.lowlevel.checkpoint()  # or a host that waits in a loop could freeze its agents
        self._check_store_is_held()
        if (change := self._changed_since_wait.get(agent_id)) and is_over(self.agent(agent_id)):
            with anyio.move_on_after(_REPEAT_SECONDS):
                await change.wait()
        status = await self._services.until(agent_id, is_over)
        if not status.state.ended:
            self._changed_since_wait[agent_id] = self._stream.watch(agent_id)
        await self._services.saver.save_if_possible()
        await self._last_driver.transcript_saver.save_if_possible(_TRANSCRIPT_SECONDS)
        self._check_store_is_held()
        return status

    async def message(self, agent_id: str, text: str, *, interrupt: bool = False) -> None:
        """Deliver at the next turn, or at once with `interrupt`. An ended agent is resumed."""
        await self._change(Engine.message, agent_id, text, interrupt=interrupt)

    async def stop(self, agent_id: str) -> AgentStatus:
        """Cancel an agent and its helpers, and return once they are gone. Their work is kept."""
        services = self._driver.services
        services.engine.call(Engine.stop, agent_id)
        status = await services.until(agent_id, lambda now: now.state is not State.STOPPING)
        await services.saver.save_change()
        return status

    async def answer(self, agent_id: str, request: str, *, allow: bool) -> bool:
        """Settle one of the agent's `approvals`, by its `request`. The first answer wins.

        False, and nothing has changed, if it is not open: answered, withdrawn, or from an earlier
        run. An `approve` callback that is still at it is cancelled.
        """
        if not (isinstance(request, str) and isinstance(allow, bool)):
            got = f"{type(request).__name__} and {type(allow).__name__}"
            raise TypeError(f"answer takes an approval's .request and a bool; got {got}.")
        driver = self._driver
        if not driver.can_answer(agent_id):
            raise AgentveraError(f"{agent_id} is attached with no controls: answer it directly.")
        was_open = driver.services.engine.call(Engine.answer, agent_id, request, allow=allow)
        await driver.services.saver.save_if_possible()  # an approval itself is never saved
        return was_open

    async def set_budget(self, agent_id: str, budget: Mapping[str, Any]) -> None:
        """Change these limits of a job, as in ``{"usd": 10}``. If it was at one, it goes on."""
        await self._submissions.check_can_run(with_budget(self.agent(agent_id).job, budget))
        await self._change(Engine.set_budget, agent_id, budget)

    def attach(
        self, job: Job, controls: AgentControls | None = None
    ) -> AbstractAsyncContextManager[Attached]:
        """Give an agent that the host runs itself the helper tools and, under ``watch = "all"``,
        supervision: alerts alone, or with `controls` the whole ladder. It is never killed."""
        return attach(self._driver, with_absolute_paths(job), controls)

    # Looking

    def status(
        self,
        *,
        states: Iterable[State | str] | None = None,
        attention: bool = False,
        limit: int | None = None,
    ) -> FleetStatus:
        """Every agent as a tree, with the reasons for waiting. O(agents).

        Or only some, at a cost that the others do not add to: those in these `states`; with
        `attention`, those that need a person or have an approval open, themselves or in a helper;
        at most `limit`, taking first those that need a person, then those that run, then the
        queue from its front, then the latest to end. One far back may lack its `jobs_ahead`.
        """
        return self._services.engine.view.status(states=states, attention=attention, limit=limit)

    async def whole_status(self) -> FleetStatus:
        """As `status()`, but if there are many agents, other tasks run while it reads them."""
        view, agents = self._services.engine.view, list[AgentStatus]()
        if sum((summary := view.status(limit=0)).counts.values()) <= _FEW_AGENTS:
            return view.status()
        for part in view.status_in_parts():
            agents += part
            await anyio.lowlevel.checkpoint()
        return attrs.evolve(summary, agents=tuple(agents))

    def agent(self, agent_id: str) -> AgentStatus:
        """One agent and its helpers, without `jobs_ahead`. O(1)."""
        return self._services.engine.view.agent(agent_id)

    def find(self, key: str) -> AgentStatus | None:
        """The latest job with this key, finished or not."""
        return self._services.engine.view.find(key)

    def updates(self) -> AbstractContextManager[AsyncIterator[Update]]:
        """All that happens from the ``with`` on. A reader that falls far behind gets `Missed`."""
        return self._stream.read()

    def conversation(self, agent_id: str) -> list[Update]:
        """The agent's recent prompts, words and tool calls, from before a restart too."""
        self.agent(agent_id)
        return self._stream.transcripts.read(agent_id)

    def waiting_messages(self, agent_id: str) -> tuple[str, ...]:
        """What the agent will be told at its next turn, with placeholders for secrets."""
        return self._services.engine.view.waiting_messages(agent_id)

    @contextmanager
    def enter(self, agent_id: str) -> Iterator[AsyncIterator[Update]]:
        """The conversation so far, then live. Automatic stop and redirects pause meanwhile."""
        engine = self._driver.services.engine
        engine.call(Engine.enter, agent_id)
        try:
            with self._stream.read(agent_id) as conversation:
                yield conversation
        finally:
            engine.call(Engine.enter, agent_id, inside=False)

    # Worktrees

    async def worktrees(self) -> list[Worktree]:
        """Every worktree that the workspace has on disk, those of forgotten jobs too."""
        return await self._services.worktrees.on_disk()

    async def discard_worktree(
        self, worktree: Worktree, *, with_branch: bool = False, abandoned: bool = False
    ) -> None:
        """Delete a worktree, whatever it holds; a branch with unmerged commits only `with_branch`.

        Raises `WorkspaceError` if it is in use, or if its job has not ended, whichever host has
        that. `abandoned` says that the job never will, since its store is gone for good.
        """
        if not isinstance(worktree, Worktree):
            raise TypeError(
                f"discard_worktree takes a Worktree, not {worktree!r}. "
                "Pass a result's .worktree, or one from worktrees()."
            )
        await self._driver.services.worktrees.discard(
            worktree, with_branch=with_branch, abandoned=abandoned
        )

    # The whole fleet

    @property
    def settings(self) -> Settings:
        return self._services.engine.view.settings

    async def configure(self, settings: Settings) -> None:
        """Change the settings at once. Lowering a limit stops nobody, unless it is a budget."""
        await self._change(Engine.configure, settings)

    async def pause(self) -> None:
        """Start no background job until `resume`. Those running go on."""
        await self._change(Engine.pause)

    async def resume(self) -> None:
        await self._change(Engine.resume)

    async def report_usage(
        self,
        account: str,
        percent: float,
        *,
        resets_at: float | None = None,
        window_minutes: float = FIVE_HOURS,
    ) -> None:
        """Take a reading from 0 to 100. A bad one raises `ConfigError` and changes nothing."""
        await self._change(
            Engine.report_usage,
            account,
            percent,
            resets_at=resets_at,
            window_minutes=window_minutes,
        )

    async def report_limit(self, account: str, *, resets_at: float | None = None) -> None:
        """Block an account that has hit a hard limit."""
        await self._change(Engine.report_limit, account, resets_at=resets_at)

    async def report_spend(self, spent: Spend | None, *, until: float) -> None:
        """Count what was spent elsewhere toward the day's budget, until that Unix time. It takes
        the place of the last report, is not saved, and is no part of `spent_today`.

        None is an unknown amount: if the day has a budget, jobs are parked."""
        await self._change(Engine.report_spend, spent, until=until)

    async def clear_usage(self, account: str) -> None:
        """Lift an account's blocks and back-offs by hand."""
        await self._change(Engine.clear_usage, account)

    # Opening and closing

    @asynccontextmanager
    async def __asynccontextmanager__(self) -> AsyncIterator[Self]:
        if self._closing is not None:
            raise AgentveraError("An Orchestrator opens once; make a new one.")
        defer_ctrl_c()
        opened, self._closing = anyio.Event(), anyio.Event()
        with ungrouped(), ExitStack() as while_closing:
            async with anyio.create_task_group() as tasks:
                # Not `tasks.start`: cancelled, it would wait for ever for the shielded task.
                tasks.start_soon(self._serve, opened, self._closing)
                try:
                    await opened.wait()
                    yield self
                finally:
                    self._closing.set()
                    while_closing.enter_context(deferring_second_ctrl_c())

    async def _serve(self, opened: anyio.Event, closing: anyio.Event) -> None:
        """Keep the ports open until the driver has closed."""
        with anyio.CancelScope() as scope, ungrouped():
            async with AsyncExitStack() as stack:
                stack.callback(self._end_stream)
                try:
                    with self._masker.masking_errors():
                        self._loaded.append(await self._ports.open(stack, self._masker))
                        await self._stream.transcripts.restore(self._ports.transcripts)
                finally:
                    # From here a cancelled host closes in order, as one that leaves the block does.
                    scope.shield = True
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(self._drive, opened, closing)
                    try:
                        await closing.wait()
                    finally:
                        closing.set()  # a task of a port's own has failed, and cancelled this one
        if failure := self._last_driver.failure:
            raise failure

    async def _drive(self, opened: anyio.Event, closing: anyio.Event) -> None:
        with anyio.CancelScope(shield=True):
            async with anyio.create_task_group() as tasks:
                ports, stream = self._ports, self._stream
                opening = await open_engine(
                    self._make_engine, self._loaded, ports.clock, self._rater, stream.publish
                )
                self._opened = Driver(opening, ports, stream, self._masker, tasks, closing)
                del opening  # its changes may be large, and this task lasts all night
                opened.set()
                await closing.wait()
                await self._opened.close()
                tasks.cancel_scope.cancel()

    def _end_stream(self) -> None:
        self._stream.end(self._opened.services.saver.lost if self._opened else None)

    def _check_store_is_held(self) -> None:
        if lost := self._services.saver.lost:
            raise StoreLost(*lost.args) from lost

    @property
    def _last_driver(self) -> Driver:
        if self._opened is None:
            raise AgentveraError("The orchestrator is not open: use `async with Orchestrator(…)`.")
        return self._opened

    @property
    def _services(self) -> Services:
        """For looking, which still works after closing."""
        return self._last_driver.services

    @property
    def _driver(self) -> Driver:
        """For changing."""
        if self._closing and self._closing.is_set():
            if self._opened:
                self._check_store_is_held()
            raise AgentveraError("The orchestrator has closed.")
        return self._last_driver

    async def _change(
        self, method: Callable[Concatenate[Engine, _P], None], *args: _P.args, **kwargs: _P.kwargs
    ) -> None:
        services = self._driver.services
        services.engine.call(method, *args, **kwargs)
        await services.saver.save_change()
