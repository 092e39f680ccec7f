"""Days of work and faults, then no more faults, all drawn from one seed."""

from collections.abc import Callable, Mapping
from datetime import datetime, time
from functools import partial
from random import Random
from typing import Any
from zoneinfo import ZoneInfo

import attrs

from ... import updates
from ...decisions import Reason
from ...events import Checkout
from ...jobs import Job, Source
from ...settings import Settings
from ...spend import Spend
from ...status import State
from .choices import (
    ACCOUNTS,
    CHECKOUTS,
    CLIS,
    DAYS_BEFORE_CLOCK_CHANGES,
    NO_BUDGET,
    ZONES,
    any_budget,
    any_fallback,
    any_job,
    any_reading,
    any_reset,
    other_settings,
)
from .computer import Computer
from .host import CheckedHost
from .oracle import Violation, require
from .oracle.fleet import Agent
from .oracle.folders import awaited_jobs

_DAY = 86400
_DAYS_TO_FINISH = 30
_STEPS_TO_FINISH = 10_000
_AUDIT_STEPS = 200
_MAX_STEPS_AT_ONE_INSTANT = 2000


@attrs.frozen
class Report:
    """`seen` counts inputs, effects and notices by type; `digest` sums up the effects."""

    seed: int
    steps: int
    days: float
    seen: Mapping[str, int]
    digest: int


def simulate(seed: int, steps: int = 5000) -> Report:
    """Run the engine through this many steps with faults, then without until all work has ended.

    A broken rule raises `Violation`, with the seed and the agent's history as a note.

    >>> simulate(seed=1, steps=200) == simulate(seed=1, steps=200)
    True
    """
    simulator = _Simulator(seed)
    host, began = simulator.host, simulator.host.clock.now()
    with host.explaining(f"simulate(seed={seed}, steps={steps})"):
        while host.steps < steps:
            simulator.step()
        simulator.finish()
    days = (host.clock.now() - began) / _DAY
    return Report(seed, host.steps, days, dict(host.seen), simulator.computer.digest)


class _Simulator:
    """Each seed has a mix of its own: some faults are common, and others never happen."""

    def __init__(self, seed: int) -> None:
        self._random = random = Random(seed)
        settings = Settings.from_mapping({"scheduler": {"timezone": random.choice(ZONES)}})
        for _ in range(random.choice([0, 0, 1, 4])):
            settings = other_settings(random, settings)
        start = random.choice(DAYS_BEFORE_CLOCK_CHANGES) + random.random() * _DAY
        self.host = CheckedHost(settings, start, host_checks=random.random() < 0.2)
        self._fleet = self.host.oracle.fleet
        self.computer = Computer(random, self.host, loss_chance=random.choice([0, 0.01, 0.05, 0.2]))
        self.computer.broken_cli = random.choice([None] * 5 + ["claude"])
        self._crash_chance = random.choice([0, 0.0005, 0.002, 0.01])
        self._pace_seconds = random.choice([10, 60, 300])
        # Each step costs time for each agent, so most fleets are small.
        self._size = random.choice([2, 2, 3, 3, 3, 4, 4, 4, 6, 12])
        self._names_checkouts = random.random() < 0.7
        self._after_chance = random.choice([0, 0.1, 0.5])
        self._check_chance = random.choice([0, 0.3, 0.9])
        self._budget_chance = random.choice([0, 0.2, 0.8])
        self._fallback_chance = random.choice([0, 0.2, 0.8])
        self._upset_chance = random.choice([0, 0.03, 0.15])
        usual: dict[Callable[[], None], float] = {
            self._spawn: 10,
            self._message: 6,
            self._answer: 5,
            self._collect: 3,
            self._unblock: 3,
            self._set_budget: 2,
            self._enter: 2,
            self._stop: 2,
            self._open_own: 2,
            self._report_usage: 2,
            self._configure: 1,
            self._pause: 1,
            self._break_a_cli: 1,
            self._jump: 1,
            self._sleep_until_late: 1,
            self._close: 0.2,
        }
        self._actions = [self._submit, *usual]
        self._weights = [15, *(weight * random.choice([0, 1, 1, 3]) for weight in usual.values())]
        self._next_action = 0.0
        self._steps_at_this_instant = 0
        self._messages = self._next_audit = 0
        self._save_and_act()

    def step(self) -> None:
        """Do the next thing that is due: the engine's tick, what a process does, or a person."""
        host, random = self.host, self._random
        if self._advance(self._next_action):
            self._next_action = host.clock.awake() + random.expovariate(1 / self._pace_seconds)
            random.choices(self._actions, self._weights)[0]()
        # Changes are saved in groups, so a crash can take several with it.
        if random.random() < 0.1 and self.computer.next_due() == host.clock.awake():
            self.computer.run_next()
        while random.random() < self._crash_chance:  # before the save
            self._crash()
        self._save_and_act()
        self._upset()

    def finish(self) -> None:
        """No more faults. The user leaves, answers, and closes their own agents; the rest is the
        engine's to finish."""
        host, fleet = self.host, self._fleet
        self.computer.stop_faults()
        self._crash_chance, limit = 0, host.clock.awake() + _DAYS_TO_FINISH * _DAY
        last_step = host.steps + _STEPS_TO_FINISH
        host.request(updates.Paused(False))
        self._run_for(3600)  # for the last late events
        self.computer.repeat_turn_ends()
        while unfinished := [agent for agent in fleet.agents.values() if not agent.has_ended]:
            if host.clock.awake() > limit or host.steps > last_step:
                raise Violation("All work ends once faults stop", unfinished[0].id)
            for agent in list(fleet.agents.values()):
                self._look_after(agent)
            self._run_for(3600)
        for agent_id in self.computer.agents_with_a_process():
            raise Violation("No process outlives its agent", agent_id)
        host.restart()
        self._save_and_act()

    def _look_after(self, agent: Agent) -> None:
        if agent.id not in self._fleet.agents:
            return
        while self.host.engine.agent(agent.id).entered:
            self.host.request(updates.Entered(False), agent.id)
        for asked in agent.status.approvals:
            self.host.request(updates.Answered(asked.request, True), agent.id)
        if any(wait.reason is Reason.BUDGET for wait in agent.status.waits) and agent.is_job:
            self.host.request(updates.BudgetChanged(NO_BUDGET), agent.id)
            self._save_and_act()
        failed = [earlier for earlier in awaited_jobs(agent) if earlier.has_ended]
        if failed and not agent.has_ended:
            self._revive_or_give_up(agent, failed[0])
        elif agent.is_users or (agent.is_stuck and not agent.can.message):
            self.host.request(updates.StopAsked(), agent.id)
        elif agent.is_stuck:
            self.host.request(updates.Messaged("Try again."), agent.id)
        self._save_and_act()

    def _revive_or_give_up(self, job: Agent, earlier: Agent) -> None:
        if earlier.id in self._fleet.agents and self._random.random() < 0.7:
            self.host.request(updates.Messaged("Try again."), earlier.id)
        else:
            self.host.request(updates.StopAsked(), job.id)

    def _run_for(self, seconds: float) -> None:
        until = self.host.clock.awake() + seconds
        self._save_and_act()
        while not self._advance(until):
            self._save_and_act()

    def _advance(self, until: float) -> bool:
        """Go on to the next tick or scheduled action and do it. True if `until` comes first."""
        host, clock = self.host, self.host.clock
        deadline, due = host.engine.next_deadline(), self.computer.next_due()
        to_tick = _DAY if deadline is None else deadline - clock.now()
        to_action = _DAY if due is None else due - clock.awake()
        seconds = min(to_tick, to_action, until - clock.awake())
        self._steps_at_this_instant = 0 if seconds > 0 else self._steps_at_this_instant + 1
        require(self._steps_at_this_instant < _MAX_STEPS_AT_ONE_INSTANT, "Time moves on")
        clock.advance(max(0.0, seconds))
        if seconds == to_action and due is not None:
            self.computer.run_next()
        elif seconds == to_tick:
            host.tick()
        else:
            return True
        return False

    def _save_and_act(self) -> None:
        if not self.host.has_unsaved:
            return
        effects = self.host.save()
        while effects:
            if self._random.random() < self._crash_chance:  # between the save and its effects
                self._crash()
                effects = self.host.save()
            else:
                self.computer.carry_out(effects.pop(0))
        for agent_id, process in list(self.computer.processes.items()):
            agent = self._fleet.agents.get(agent_id)
            if process.run_id is None and not (agent and agent.is_live):
                del self.computer.processes[agent_id]  # the host's own, now detached
        if self.host.steps >= self._next_audit:
            self._next_audit += _AUDIT_STEPS
            self.host.audit()

    # What people, parents and the computer do

    def _pick(self, agents: list[Agent]) -> Agent | None:
        return self._random.choice(agents) if agents else None

    def _anyone(self) -> Agent | None:
        fleet = self._fleet
        return self._pick(fleet.live() if self._random.random() < 0.7 else [*fleet.agents.values()])

    def _submit(self) -> None:
        self._make_room()
        for _ in range(self._random.choice([1, 1, 1, 5])):
            if self._has_room():
                source = self._random.choice(list(Source)[:3])
                job = any_job(self._random, source, self._check_chance)
                job = attrs.evolve(job, after=self._earlier_jobs(), **self._spending())
                self.host.submit(job, checkout=self._checkout_of(job))

    def _spending(self) -> dict[str, Any]:
        random = self._random
        return {
            "budget": any_budget(random) if random.random() < self._budget_chance else {},
            "fallback": any_fallback(random) if random.random() < self._fallback_chance else None,
        }

    def _set_budget(self) -> None:
        if agent := self._pick([a for a in self._fleet.queued() if a.is_stuck]) or self._anyone():
            self.host.request(updates.BudgetChanged(any_budget(self._random)), agent.id)

    def _has_room(self, extra: int = 0) -> bool:
        return sum(not a.has_ended for a in self._fleet.agents.values()) < self._size + extra

    def _make_room(self) -> None:
        """Forget the older of the ended jobs, and now and then clear a fleet that stands still."""
        if not (self._has_room() or self._fleet.live()) and self._random.random() < 0.3:
            self._stop()
            self._save_and_act()
        agents = self._fleet.agents.values()
        for agent in [a for a in agents if a.has_ended and not a.parent][: -(self._size // 2)]:
            self.host.request(updates.ForgetAsked(), agent.id)

    def _earlier_jobs(self) -> list[str]:
        """Often the newest, so that chains grow; now and then a key, or a name that nobody has."""
        random, names = self._random, [a.id for a in self._fleet.agents.values() if a.is_job]
        if random.random() >= self._after_chance:
            return []
        names += [*names[-1:] * len(names), "nightly", random.choice(["a1", "unknown"])]
        return random.choices(names, k=random.choice([1, 1, 2, 3]))

    def _checkout_of(self, job: Job) -> Checkout | None:
        return CHECKOUTS[job.cwd] if self._names_checkouts else None

    def _open_own(self) -> None:
        own = [agent for agent in self._fleet.live() if agent.is_users]
        job = any_job(self._random, Source.USER)
        if len(own) > self._size // 4:
            self.host.request(updates.StopAsked(), own[0].id)
        elif self._random.random() < 0.6:
            self.host.submit(job, checkout=self._checkout_of(job))
        elif agent_id := self.host.attach(attrs.evolve(job, key=None), CLIS[job.agent]):
            self.computer.attach(agent_id, job.agent)

    def _spawn(self) -> None:
        if self._has_room(extra=1) and (parent := self._anyone()):
            for helper in [helper for helper in parent.helpers if helper.has_ended][:-1]:
                if helper.id in self._fleet.agents:
                    self.host.request(updates.ForgetAsked(), helper.id)
            for _ in range(self._random.choice([1, 1, 1, 4])):
                job = any_job(self._random, parent.job.source, self._check_chance / 3)
                self.host.spawn(parent.id, job)

    def _message(self) -> None:
        random, self._messages = self._random, self._messages + 1
        stuck = [agent for agent in self._fleet.agents.values() if agent.status.attention]
        if agent := (random.random() < 0.5 and self._pick(stuck)) or self._anyone():
            by_parent = agent.parent is not None and random.random() < 0.7
            message = updates.Messaged(f"Note {self._messages}.", random.random() < 0.3, by_parent)
            self.host.request(message, agent.id)

    def _upset(self) -> None:
        """Left to chance, few checks or fresh failures would meet a stop, a message or a crash."""
        fleet, random = self._fleet, self._random
        agent = fleet.agents.get(fleet.call.agent_id or "")
        if (
            agent
            and (agent.is_near_a_check or agent.status.state is State.FAILED)
            and random.random() < self._upset_chance
        ):
            self._messages += 1
            message = updates.Messaged(f"Note {self._messages}.", random.random() < 0.5)
            stop = partial(self.host.request, updates.StopAsked(), agent.id)
            tell = partial(self.host.request, message, agent.id)
            upsets: list[Callable[[], None]] = [stop, tell, tell, self._crash, self._close]
            random.choice(upsets)()
            self._save_and_act()

    def _unblock(self) -> None:
        for job in self._fleet.queued():
            if failed := [earlier for earlier in awaited_jobs(job) if earlier.has_ended]:
                self._revive_or_give_up(job, failed[0])
                return

    def _answer(self) -> None:
        for agent in self._fleet.live():
            if agent.approvals:
                answer = updates.Answered(min(agent.approvals), self._random.random() < 0.5)
                self.host.request(answer, agent.id)
                if answer.request.endswith("1"):  # a second person thinks otherwise
                    self.host.request(updates.Answered(answer.request, not answer.allow), agent.id)

    def _collect(self) -> None:
        if (parent := self._anyone()) and parent.status.helpers:
            self.host.request(updates.Collected(), self._random.choice(parent.status.helpers).id)

    def _enter(self) -> None:
        inside = [agent for agent in self._fleet.agents.values() if agent.status.entered]
        if agent := self._pick(inside) or self._anyone():
            self.host.request(updates.Entered(not agent.status.entered), agent.id)

    def _stop(self) -> None:
        if agent := self._anyone():
            self.host.request(updates.StopAsked(), agent.id)

    def _report_usage(self) -> None:
        random, now, account = self._random, self.host.clock.now(), self._random.choice(ACCOUNTS)
        reading = updates.UsageReported(account, any_reading(random, now))
        limit = updates.LimitReported(account, any_reset(random, now))
        reports: list[updates.Request] = [reading, reading, limit, updates.UsageCleared(account)]
        self.host.request(random.choice(reports))
        if reading.reading.percent > 90:  # now and then, other machines have been at work too
            spent = Spend(tokens=int(now) % 20_000, usd=int(now) % 5) if int(now) % 7 else None
            self.host.request(updates.SpendReported(spent, now + 900))

    def _configure(self) -> None:
        self.host.request(updates.Configured(other_settings(self._random, self._fleet.settings)))

    def _pause(self) -> None:
        self.host.request(updates.Paused(not self._fleet.is_paused and self._random.random() < 0.3))

    def _break_a_cli(self) -> None:
        is_mended = self.computer.broken_cli or self._random.random() < 0.5
        self.computer.broken_cli = None if is_mended else self._random.choice(["claude", "codex"])

    def _jump(self) -> None:
        """A suspend, or a clock set either way: the wall clock moves, and awake time does not."""
        seconds = self._random.choice([-_DAY, -3600, -45, 45, 3600, 8 * 3600, _DAY])
        self.host.clock.jump(seconds)
        if seconds < 0:  # no deadline can foresee that, so a host also ticks now and then
            self.host.tick()

    def _sleep_until_late(self) -> None:
        """Wake just before the working hours end, or else the day, with the agents at work."""
        hours, zone = self._fleet.settings.budget.hours, self._fleet.settings.scheduler.timezone
        end = time() if hours == "always" else time.fromisoformat(hours[-5:])
        now = datetime.fromtimestamp(self.host.clock.now(), ZoneInfo(zone))
        seconds = datetime.combine(now, end, now.tzinfo).timestamp() - now.timestamp()
        self.host.clock.jump((seconds - 20) % _DAY)

    def _close(self) -> None:
        self.host.request(updates.Closed(cancel=self._random.random() < 0.2))
        self._run_for(self._random.choice([1, 10, 100]))
        self._crash()

    def _crash(self) -> None:
        self.computer.host_died()
        self.host.restart(off_seconds=self._random.choice([0, 1, 60, 10 * 3600, -600]))
        self._next_action = 0.0
