"""The engine's public face."""

import math
from collections.abc import Callable, Mapping, Sequence

import attrs

from .. import updates
from ..effects import Effect
from ..errors import ConfigError, JobError
from ..events import FIVE_HOURS, Abilities, Checkout, Event, UsageRead
from ..jobs import Job, Source, check_job
from ..policy import rate_difficulty
from ..ports import Changes, Clock, Record
from ..settings import Settings
from ..status import AgentStatus, FleetStatus, State
from ..tiers import Rater
from ..updates import Update
from . import records as saved
from .accounts import Accounts
from .agent import Agent
from .family import Family
from .lifecycle import Lifecycle
from .messaging import deliver
from .reactions import Reactions
from .recovery import restore, suspend
from .status import agent_status, fleet_status
from .timers import Timer
from .world import World

MAX_UNFINISHED_JOBS = 250_000
_WORKING = State.WORKING


class Engine:
    """Scheduling, supervision and helpers with no I/O, for hosts that have their own loop.

    After each call: save `take_changes()` if the state is to outlive the process, carry out
    `take_effects()` in order, and arrange to call `tick()` at `next_deadline()`. The same inputs
    give the same effects. It is not thread-safe.

    - `records`: all the saved changes, merged, to go on from.
    - `rater`: replaces `rate_difficulty`.
    - `run_prefix`: makes run ids unique among engines on one computer.
    - `listener`: is shown every input and decision as it is made, and must not call back.

    >>> from agentvera_core.testing import ManualClock
    >>> engine = Engine(Settings(), clock=ManualClock())
    >>> engine.submit(Job("Fix a typo in the README", source=Source.AUTOMATION, agent="claude"))
    'a1'
    >>> [(type(effect).__name__, effect.model) for effect in engine.take_effects()]
    [('Start', 'haiku')]
    """

    def __init__(
        self,
        settings: Settings,
        *,
        clock: Clock,
        records: Mapping[str, Record] | None = None,
        rater: Rater = rate_difficulty,
        run_prefix: str = "",
        listener: Callable[[Update], None] | None = None,
        paused: bool | None = None,
    ) -> None:
        self._world = world = World(_checked(settings), clock, listener)
        self._lifecycle = Lifecycle(world, rater, run_prefix)
        self._accounts = Accounts(world)
        self._reactions = Reactions(world, self._lifecycle, self._accounts)
        self._family = Family(world)
        agents = saved.load(world, records or {})
        world.tell(updates.Opened(settings, dict(records or {}), run_prefix, paused))
        if paused is not None:
            self._set_paused(paused)
        restore(world, self._lifecycle, agents)
        self._accounts.watch_blocks()
        self._lifecycle.dispatch()

    # The host's loop

    def take_changes(self) -> Changes:
        """The JSON-safe records that changed since the last call, by key. None deletes."""
        return saved.take_changes(self._world)

    def take_effects(self) -> list[Effect]:
        effects, self._world.effects = self._world.effects, []
        return effects

    def observe(self, agent_id: str, event: Event, run_id: str | None = None) -> None:
        """Report an event. A late or repeated one is harmless; with `run_id`, even one that is so
        late that the agent has been started again."""
        world = self._world
        agent = world.roster.agents.get(agent_id)
        if agent is None:
            if world.roster.once_had(agent_id):
                return
            agent = world.roster[agent_id]
        if run_id is not None and run_id != agent.run_id:
            return
        if world.listener:
            world.tell(event, agent)
        self._reactions.to_event(agent, event)
        # Most events are a job's tool calls, and those leave nothing to follow up.
        if agent.state is not _WORKING or agent.parent_id or world.gates_changed:
            self._after(agent)

    def next_deadline(self) -> float | None:
        """The Unix time at which `tick` has something to do, if any."""
        world = self._world
        deadline = None if world.closed else world.scheduler.opens_at
        if (due := world.timers.earliest()) is not None:
            now, left = world.clock.now(), due - world.clock.awake()
            # Rounding must not turn "very soon" into "now", or a manual clock never gets there.
            soonest = max(now + left, math.nextafter(now, math.inf)) if left > 0 else now
            deadline = soonest if deadline is None else min(deadline, soonest)
        return deadline

    def tick(self) -> None:
        """Act on the time that has passed. Harmless at any moment."""
        self._world.tell(updates.Ticked(self._world.overdue_seconds()))
        for timer, agent_id in self._world.timers.expired():
            if timer is Timer.USAGE:
                self._accounts.ask_for_readings()
            else:
                agent = self._world.roster.agents[agent_id]
                self._reactions.to_timer(agent, timer)
                self._lifecycle.follow_up(agent)
        self._lifecycle.dispatch()

    def alerts_sent(self, through_id: int) -> None:
        """The alerts up to this id have gone out, and need not survive a restart."""
        world = self._world
        world.tell(updates.AlertsSent(through_id))
        world.unsent_alerts = [alert for alert in world.unsent_alerts if alert.id > through_id]
        world.alerts_changed = True

    def close(self, *, cancel: bool = False) -> None:
        """Stop every run and start no more. Jobs stay queued, unless `cancel` is true."""
        world = self._world
        world.tell(updates.Closed(cancel))
        world.closed = True
        for agent in list((world.roster.agents if cancel else world.roster.live).values()):
            if cancel:
                self._lifecycle.cancel(agent)
            else:
                suspend(self._lifecycle, agent)

    # Jobs

    def submit(self, job: Job, *, checkout: Checkout | None = None) -> str:
        """Accept a job and return its agent's id; for a key still unfinished, that job's id."""
        roster = self._world.roster
        check_job(job)
        if (twin := roster.with_key(job.key)) and not twin.state.ended:
            return twin.id
        if roster.unfinished_jobs >= MAX_UNFINISHED_JOBS and job.source is not Source.USER:
            raise JobError(f"The queue is full: its limit is {MAX_UNFINISHED_JOBS:,} jobs.")
        agent = self._add(job)
        self._lifecycle.enqueue(agent)
        self._lifecycle.dispatch()
        return agent.id

    def attach(self, job: Job, abilities: Abilities) -> str:
        """Take on an agent that the host runs itself, between turns. It never gets a `Stop`."""
        agent = self._add(attrs.evolve(job, source=Source.USER), attached=abilities)
        self._lifecycle.open_run(agent)
        self._lifecycle.move(agent, State.IDLE)
        return agent.id

    def message(
        self, agent_id: str, text: str, *, interrupt: bool = False, by_parent: bool = False
    ) -> None:
        """Deliver at the next turn, or at once with `interrupt`. An ended agent is resumed."""
        agent, message = self._world.roster[agent_id], updates.Messaged(text, interrupt, by_parent)
        deliver(self._world, self._lifecycle, self._family, agent, message)
        self._after(agent)

    def stop(self, agent_id: str) -> None:
        """Cancel an agent, waiting or running, and its helpers. Harmless once it has ended."""
        agent = self._request(agent_id, updates.StopAsked())
        self._lifecycle.cancel(agent)
        self._after(agent)

    def forget(self, agent_id: str) -> None:
        """Drop an ended job before its retention is over."""
        agent = self._world.roster[agent_id]
        if not agent.state.ended:
            raise JobError(f"Agent {agent_id} is {agent.state}; stop it first.")
        self._world.tell(updates.ForgetAsked(), agent)
        self._world.forget(agent)

    def answer(self, agent_id: str, request: str, *, allow: bool) -> None:
        """Settle a `PermissionAsked`. Harmless if it is no longer open."""
        agent = self._request(agent_id, updates.Answered(request, allow))
        self._lifecycle.approvals.answer(agent, request, allow=allow)
        self._after(agent)

    def enter(self, agent_id: str, inside: bool = True) -> None:
        """The user enters the conversation, or leaves it. Automatic stop and redirects pause."""
        agent = self._request(agent_id, updates.Entered(inside))
        agent.entered = max(0, agent.entered + (1 if inside else -1))
        self._lifecycle.supervision.run_idle_clock(agent)
        self._lifecycle.supervision.restart_attention_clock(agent)
        self._after(agent)

    # Helpers

    def spawn(self, parent_id: str, job: Job) -> str:
        """Start a helper at once and return its id, or raise `Refused`."""
        parent = self._world.roster[parent_id]
        self._family.check_new(parent, job)
        job = attrs.evolve(job, source=parent.job.source, worktree=bool(job.worktree), key=None)
        helper = self._add(job, parent_id=parent_id)
        self._family.take_place(parent, helper)
        self._lifecycle.enqueue(helper)
        self._after(helper)
        return helper.id

    def helpers(self, parent_id: str, ids: Sequence[str] = ()) -> list[AgentStatus]:
        """These helpers of the parent, or all of them. Another agent's raises `Refused`."""
        own = self._family.own_helpers(self._world.roster[parent_id], ids)
        return [agent_status(self._world, helper) for helper in own]

    def collect(self, helper_id: str) -> None:
        """The parent has read this helper's `news`, so it needs no extra turn for it."""
        helper = self._world.roster[helper_id]
        self._family.collect(helper)
        self._after(helper)

    # The whole fleet

    def report_usage(
        self,
        account: str,
        percent: float,
        *,
        resets_at: float | None = None,
        window_minutes: float = FIVE_HOURS,
    ) -> None:
        """Take a reading from 0 to 100. A bad one raises `ConfigError` and changes nothing."""
        reading = UsageRead(percent, resets_at, window_minutes)
        self._accounts.read(account, reading)
        self._world.tell(updates.UsageReported(account, reading))
        self._lifecycle.dispatch()

    def report_limit(self, account: str, *, resets_at: float | None = None) -> None:
        """Block an account that has hit a hard limit."""
        self._accounts.limit(account, resets_at)
        self._world.tell(updates.LimitReported(account, resets_at))
        self._lifecycle.dispatch()  # an earlier reset time brings the deadline forward

    def clear_usage(self, account: str) -> None:
        """Lift an account's blocks and back-offs by hand."""
        self._world.tell(updates.UsageCleared(account))
        self._accounts.clear(account)
        self._lifecycle.dispatch()

    def pause(self) -> None:
        """Start no background job until `resume`. Those running go on."""
        self._set_paused(True)

    def resume(self) -> None:
        self._set_paused(False)
        self._lifecycle.dispatch()

    def configure(self, settings: Settings) -> None:
        """Change the settings. Raising a limit acts at once; lowering one stops nobody."""
        world = self._world
        world.settings = _checked(settings)
        world.tell(updates.Configured(settings))
        world.scheduler.configure(settings.scheduler)
        world.spawn_limits.configure(settings.helpers.per_agent, settings.helpers.total)
        self._accounts.watch_blocks()
        for agent in list(world.roster.live.values()):
            self._lifecycle.supervision.watch(agent)
            self._lifecycle.supervision.run_attention_clock(agent)
            self._lifecycle.approvals.review(agent)
            self._lifecycle.follow_up(agent)
        self._lifecycle.dispatch()

    @property
    def settings(self) -> Settings:
        return self._world.settings

    def status(self) -> FleetStatus:
        """Every agent, with the reasons for waiting and the places in the queue. O(agents)."""
        return fleet_status(self._world)

    def agent(self, agent_id: str) -> AgentStatus:
        """One agent and its helpers, without `jobs_ahead`. O(1)."""
        return agent_status(self._world, self._world.roster[agent_id])

    def find(self, key: str) -> AgentStatus | None:
        """The latest job with this key, finished or not."""
        agent = self._world.roster.with_key(key)
        return agent_status(self._world, agent) if agent else None

    def _add(
        self, job: Job, *, parent_id: str | None = None, attached: Abilities | None = None
    ) -> Agent:
        world, now = self._world, self._world.clock.now()
        agent = Agent(world.roster.new_id(), job, now, now, parent_id=parent_id)
        if attached:
            agent.attached, agent.began, agent.abilities = True, True, attached
        world.roster.add(agent)
        world.tell(updates.Submitted(job, attached), agent)
        return agent

    def _request(self, agent_id: str, request: updates.Request) -> Agent:
        agent = self._world.roster[agent_id]
        self._world.tell(request, agent)
        return agent

    def _set_paused(self, paused: bool) -> None:
        self._world.tell(updates.Paused(paused))
        self._world.scheduler.paused = paused
        self._world.fleet_changed = True

    def _after(self, agent: Agent) -> None:
        self._lifecycle.follow_up(agent)
        self._lifecycle.dispatch()


def _checked(settings: Settings) -> Settings:
    if not isinstance(settings, Settings):
        raise ConfigError(f"Expected Settings, as from Settings.from_mapping; got {settings!r}.")
    return settings
