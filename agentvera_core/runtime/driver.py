"""Hands each of the engine's effects to the task that carries it out."""

from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from itertools import islice

import anyio
import anyio.lowlevel
import attrs
from anyio.abc import TaskGroup

from ..effects import Alert, Check, Effect, Notify, Prune, ReadUsage, Release, Start, Stop
from ..engine import Engine
from ..errors import StoreLost, UnknownAgent
from ..events import Exited
from ..status import State
from .alerts import Alerts
from .awake import AwakeWhileBusy
from .checks import CheckRun
from .exceptions import calling_port, describe
from .gateway import EngineGateway
from .host_ports import HostPorts
from .masking import Masker
from .opening import Opening
from .relay import Relay
from .rounds import Rounds
from .run import Run
from .saver import Saver
from .services import Services
from .stream import UpdateStream
from .ticker import Ticker
from .transcript_saver import TranscriptSaver
from .wakeup import Wakeup
from .worktrees import Worktrees

_READ_USAGE_SECONDS = 120
_LAST_ALERTS_SECONDS = 5
_LAST_TRANSCRIPTS_SECONDS = 10
_TIDY_EVERY_SECONDS = 600
_LIVE_HOST_SECONDS = 20
_STOPPED_AT_ONCE = 100

# The runs of all orchestrators in this process, where a port cannot tell one host from another.
_live_run_ids: set[str] = set()


def _stop_each(engine: Engine, agent_ids: list[str]) -> None:
    for agent_id in agent_ids:
        with suppress(UnknownAgent):
            engine.stop(agent_id)


class Driver:
    """Sets `closing` itself if it cannot go on, and `failure` then says why."""

    def __init__(
        self,
        opening: Opening,
        ports: HostPorts,
        stream: UpdateStream,
        masker: Masker,
        tasks: TaskGroup,
        closing: anyio.Event,
    ) -> None:
        engine = opening.engine
        stream.log.error_of = lambda agent_id: engine.agent(agent_id).error
        self._take_effects = engine.take_effects
        self._engine = EngineGateway(engine, masker, self._follow_up)
        self._saver = Saver(ports.store, engine.take_changes, masker, self)
        self._ticker = Ticker(ports.clock, engine.next_deadline)
        self._rounds = Rounds()
        self._awake = AwakeWhileBusy(
            lambda: engine.has_work_due and engine.settings.scheduler.keep_awake
        )
        self._alerts = Alerts(
            ports.notifiers,
            opening.channels,
            clock=ports.clock,
            saver=self._saver,
            stream=stream,
            masker=masker,
            engine=self._engine,
            can_answer=self.can_answer,
        )
        self.services = Services(
            engine=self._engine,
            masker=masker,
            saver=self._saver,
            stream=stream,
            worktrees=Worktrees(ports.workspace, self._engine),
            process=ports.process,
            workspace=ports.workspace,
            approve=ports.approver,
            host_check=ports.check,
        )
        self.transcript_saver = TranscriptSaver(ports.transcripts, self.services)
        self.relays: dict[str, Relay] = {}  # by agent id: of each run, and each attached agent
        self.failure: StoreLost | KeyboardInterrupt | None = None
        self._closing = closing
        self._has_stopped_runs = False
        self._has_store = ports.store is not None
        self._tasks = tasks
        self._effects: deque[Effect] = deque()
        self._runs: dict[str, Run | CheckRun] = {}
        self._under_way: set[object] = set()  # the work that closing waits for
        self._work_ended = Wakeup()
        self._tidy_due = Wakeup()
        self._saver.note(opening.unsaved)
        self._follow_up()
        tasks.start_soon(self._saver.run)
        tasks.start_soon(self.transcript_saver.run)
        tasks.start_soon(self._ticker.run, partial(self._engine.call, Engine.tick))
        tasks.start_soon(self._rounds.run, self._save_progress)
        tasks.start_soon(self._alerts.run)
        if keep_awake := getattr(ports.process, "keep_awake", None):
            on_error = partial(stream.port_failed, "keeping the computer awake")
            tasks.start_soon(self._awake.run, keep_awake, on_error)
        if ports.workspace:
            tasks.start_soon(self._keep_tidy)

    async def close(self) -> None:
        """Stop every run, save, and give the last alerts a moment."""
        if not self._has_store:
            await self._cancel_long_queue()
        self._stop_runs()
        while self._under_way:
            await self._work_ended.wait()
        await self._tidy()
        await self.transcript_saver.save_if_possible(_LAST_TRANSCRIPTS_SECONDS)
        self._saver.ask_for_commit()
        await self._saver.save_if_possible()
        if self._saver.problem:
            body = f"{self._saver.problem}\nThe next opening goes on from what was last saved."
            self.tell_user("The store could not be written at closing", body)
        with anyio.move_on_after(_LAST_ALERTS_SECONDS):
            await self._alerts.finish()
        await self._saver.save_if_possible()

    def can_answer(self, agent_id: str) -> bool:
        """No answer reaches an agent that is attached with no controls."""
        return agent_id not in self.relays or self.relays[agent_id].can_answer

    async def _cancel_long_queue(self) -> None:
        """Closing would cancel a long queue in one step. The latest go first, since stopping a job
        brings an alert for any that comes after it."""
        view = self._engine.view
        if (before := view.status(limit=0)).counts.get(State.QUEUED, 0) <= _STOPPED_AT_ONCE:
            return
        self._engine.call(Engine.pause)
        ids = view.queued_ids()
        while some := list(islice(ids, _STOPPED_AT_ONCE)):
            self._engine.call(_stop_each, some)
            await anyio.lowlevel.checkpoint()
        self._stop_runs()
        if not before.paused:  # nothing starts any more, and the pause was not the host's
            self._engine.call(Engine.resume)

    def _stop_runs(self) -> None:
        if not self._has_stopped_runs:
            self._has_stopped_runs = True
            self._alerts.stop_receiving()
            # With no store nothing could resume them, and ending them frees their empty worktrees.
            self._engine.call(Engine.close, cancel=not self._has_store)

    def _give_up(self, failure: StoreLost | KeyboardInterrupt) -> None:
        self.failure = self.failure or failure
        self._stop_runs()
        self._closing.set()

    def _save_progress(self) -> bool:
        """One round of saving. True if agents still run, and so another is needed."""
        if has_runs := bool(self.relays or self._runs):
            self._saver.save_minutes()  # which also shows whether the store is still this host's
        self.transcript_saver.save_soon()
        return has_runs

    # What the saver tells

    def saving_failed(self, error: Exception) -> None:
        self.services.stream.port_failed("saving; nothing starts until it works again", error)

    def tell_user(self, title: str, body: str) -> None:
        self._alerts.add_unsaved(Alert(title, self.services.masker.mask(body)))

    def store_lost(self, error: StoreLost) -> None:
        self._give_up(error)
        self.services.stream.port_failed("saving; the orchestrator stops", error)
        body = f"{describe(error)}\nIts agents are being ended, and nothing more is saved."
        self.tell_user("The orchestrator has lost its store, and stops", body)

    # Effects

    def _follow_up(self) -> None:
        # One queue keeps the order when handing an effect on is itself an input to the engine.
        self._effects.extend(self._take_effects())
        while self._effects:
            self._hand_on(self._effects.popleft())
        self._saver.note()
        self._rounds.begin()
        self._ticker.reconsider()
        self._awake.reconsider()

    def _hand_on(self, effect: Effect) -> None:
        match effect:
            case Start():
                self._runs[effect.agent_id] = run = Run(self.services, effect)
                self.relays[effect.agent_id] = run.relay
                self._begin(effect.run_id, partial(self._run, effect, run))
            case Check() if isinstance(alive := self._runs.get(effect.agent_id), Run):
                alive.check(effect)
            case Check():
                self._runs[effect.agent_id] = check_run = CheckRun(self.services, effect)
                self._begin(effect.run_id, partial(self._run, effect, check_run))
            case Stop() if effect.agent_id in self._runs:
                self._runs[effect.agent_id].stop()
            case Stop():
                self._begin(effect, partial(self._end_leftover, effect))
            case Release() | Prune():
                self._begin(effect, partial(self._release_or_prune, effect))
            case ReadUsage():
                self._tasks.start_soon(self._read_usage, effect)
            case Notify():
                self._alerts.add(effect.alert)
            case _ if relay := self.relays.get(effect.agent_id):
                relay.command(effect)

    def _begin(self, key: object, work: Callable[[], Awaitable[None]]) -> None:
        """Start some work, unless the engine is only asking for it again."""
        if key not in self._under_way:
            self._under_way.add(key)
            self._tasks.start_soon(self._carry_out, key, work)

    async def _carry_out(self, key: object, work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        except* KeyboardInterrupt:
            # Trio raised it in a port's own task. Only this piece of work ends as in a crash.
            self._give_up(KeyboardInterrupt())
        self._under_way.remove(key)
        self._work_ended.set()
        self._tidy_due.set()

    async def _run(self, start: Start | Check, run: Run | CheckRun) -> None:
        _live_run_ids.add(start.run_id)
        try:
            exited = await run.until_exit()
        finally:
            _live_run_ids.discard(start.run_id)
        del self._runs[start.agent_id]
        self.relays.pop(start.agent_id, None)
        self._engine.observe(start.agent_id, self.services.with_undone(exited, start.run_id))
        self.services.masker.forget(start.run_id)

    async def _end_leftover(self, stop: Stop) -> None:
        """A copy of a store names runs that are no leftovers. They are left to their host."""
        with anyio.move_on_after(_LIVE_HOST_SECONDS):
            while stop.run_id in _live_run_ids:  # noqa: ASYNC110 - it may be in another thread
                await anyio.sleep(0.1)
        if stop.run_id in _live_run_ids:
            why = "Its process may still be running: another orchestrator of this program has it."
            exited = Exited(1, why, fatal=True)
        else:
            exited = await self.services.reap(stop.run_id)
        self._engine.observe(stop.agent_id, exited, stop.run_id)

    async def _release_or_prune(self, effect: Release | Prune) -> None:
        worktrees = self.services.worktrees
        await self._saver.save_if_possible()
        if self._saver.lost:
            return  # the host that has the store now may be using this worktree
        if isinstance(effect, Release):
            self._engine.observe(effect.agent_id, await worktrees.release(effect))
            return
        try:
            with calling_port():
                await worktrees.prune(effect)
        except Exception as error:
            self.services.stream.port_failed(f"pruning {effect.worktree.path}", error)

    async def _keep_tidy(self) -> None:
        while True:
            await self._tidy()
            await self._tidy_due.wait(_TIDY_EVERY_SECONDS)

    async def _tidy(self) -> None:
        try:
            if not self._saver.lost:
                await self.services.worktrees.tidy()
        except Exception as error:
            self.services.stream.port_failed("removing merged worktrees", error)

    async def _read_usage(self, request: ReadUsage) -> None:
        try:
            with calling_port(_READ_USAGE_SECONDS):
                readings = await self.services.process.read_usage(request.agent, request.account)
            for reading in readings:
                self._engine.call(Engine.report_usage, request.account, **attrs.asdict(reading))
        except Exception as error:
            self.services.stream.port_failed(f"reading the usage of {request.account}", error)
