"""The computer around the host: processes that outlive it, and an unreliable line from them."""

import heapq
import itertools
import zlib
from collections.abc import Callable, Iterable
from functools import partial
from random import Random

import attrs

from ... import effects, events
from ...events import Event, Exited, TurnEnded, Worktree
from ...updates import AlertsSent
from .choices import CHECKOUTS
from .host import CheckedHost
from .oracle import Violation
from .process import Process, any_mix

_SETUP_SECONDS = 900


class Computer:
    """Carries out effects. `loss_chance` is the chance that an event is lost, late or repeated."""

    def __init__(self, random: Random, host: CheckedHost, loss_chance: float) -> None:
        self.loss_chance = loss_chance
        self.has_faults = True
        self.digest = 0  # of every effect carried out
        self.broken_cli: str | None = None
        self._pass_chance = random.choice([0.2, 0.6, 0.9])  # of a check
        self._mix = any_mix(random)
        self.processes: dict[str, Process] = {}  # by agent
        self._random = random
        self._host = host
        self._scheduled: list[tuple[float, int, Callable[[], None]]] = []  # in awake time
        self._order = itertools.count()
        self._leftovers: dict[str, Process] = {}
        self._last_runs: dict[str, str] = {}  # by agent

    def next_due(self) -> float | None:
        return self._scheduled[0][0] if self._scheduled else None

    def run_next(self) -> None:
        heapq.heappop(self._scheduled)[2]()

    def host_died(self) -> None:
        """Its agents live on unheard, until a later host stops them."""
        self._leftovers |= {name: p for name, p in self.processes.items() if p.run_id}
        self.processes, self._scheduled = {}, []

    def agents_with_a_process(self) -> list[str]:
        return [*self.processes, *self._leftovers]

    def stop_faults(self) -> None:
        self.has_faults, self.loss_chance, self.broken_cli = False, 0.0, None
        for process in self.processes.values():
            process.has_faults = False

    def repeat_turn_ends(self) -> None:
        """Make up for lost events: each agent between turns says so once more."""
        for process in self.processes.values():
            if process.is_ready and not process.turn_open:
                self.report(process, [TurnEnded(text="done")])

    def attach(self, agent_id: str, cli: str) -> None:
        process = self.processes[agent_id] = Process(self._random, agent_id, None, cli, self._mix)
        process.is_ready = True
        self._later(5, partial(self._run, process))

    def carry_out(self, effect: effects.Effect) -> None:
        self.digest = zlib.crc32(repr(effect).encode(), self.digest)
        match effect:
            case effects.Start():
                self._launch(effect)
            case effects.Check():
                self._begin_check(effect)
            case effects.Stop():
                self._later(self._delay(70), partial(self._stop, effect))
            case effects.Release() if self._random.random() >= self.loss_chance:
                is_empty = not effect.commit and self._random.random() < 0.5
                released = events.WorktreeReleased(attrs.evolve(effect.worktree, removed=is_empty))
                self._later(self._delay(70), partial(self._host.observe, effect.agent_id, released))
            case effects.Notify() if self._random.random() < 0.7:
                self._later(1, partial(self._host.request, AlertsSent(effect.alert.id)))
            case effects.Release() | effects.Prune() | effects.Notify() | effects.ReadUsage():
                pass
            case _ if process := self.processes.get(effect.agent_id):
                self.report(process, process.take(effect))

    def report(self, process: Process, happened: Iterable[Event]) -> None:
        for event in happened:
            deliver = partial(self._host.observe, process.agent_id, event, process.run_id)
            fault = self._random.randrange(3) if self._random.random() < self.loss_chance else None
            # A lost exit is only a late one: the next liveness check finds it.
            if fault != 0 or isinstance(event, Exited):
                self._later(0 if fault in (None, 1) else self._random.expovariate(1 / 40), deliver)
            if fault == 1:
                self._later(self._random.expovariate(1 / 20), deliver)

    def _launch(self, start: effects.Start) -> None:
        process = self._open_run(start)
        process.model = start.model
        self._later(self._delay(700), partial(self._finish_launch, process, start))

    def _open_run(self, effect: effects.Start | effects.Check) -> Process:
        if effect.agent_id in self.agents_with_a_process():
            raise Violation("No agent runs twice at once", effect.agent_id)
        process = Process(self._random, effect.agent_id, effect.run_id, effect.job.agent, self._mix)
        process.has_faults = self.has_faults
        self.processes[effect.agent_id], self._last_runs[effect.agent_id] = process, effect.run_id
        return process

    def _begin_check(self, check: effects.Check) -> None:
        is_new_run = self._last_runs.get(check.agent_id) != check.run_id
        process = self._open_run(check) if is_new_run else self.processes.get(check.agent_id)
        if process:  # or else its exit is on the way
            if self.loss_chance and self._random.random() < 0.5:
                self.report(process, process.results)  # once more, at the worst moment
            seconds = self._delay(check.seconds + 400) + self._random.choice([0, 5, 100])
            self._later(seconds, partial(self._finish_check, process, check))

    def _finish_check(self, process: Process, check: effects.Check) -> None:
        if self.processes.get(process.agent_id) is not process:
            return
        roll = self._random.random()
        if roll < self._pass_chance or not self.has_faults:
            has_opinion = check.job.check or self._random.random() < 0.7
            checked = events.Checked(check.check_id, True if has_opinion else None)
        else:
            checked = events.Checked(check.check_id, False, f"{check.check_id} failed", roll < 0.97)
        process.results.append(checked)
        self.report(process, [checked])

    def _finish_launch(
        self, process: Process, start: effects.Start, is_set_up: bool = False
    ) -> None:
        random = self._random
        if self.processes.get(process.agent_id) is not process:
            return
        if self.has_faults and random.random() < 0.05:
            self.report(process, [events.Delayed("The disk is full.")])
            self._later(400, partial(self._finish_launch, process, start))
            return
        if start.builds_on and not start.worktree and self.has_faults and random.random() < 0.2:
            self._exit(process, Exited(1, "merge conflict", launched=False, needs_person=True))
            return
        if start.wants_worktree or (start.wants_worktree is None and CHECKOUTS[start.job.cwd].head):
            path = f"/worktrees/{start.agent_id}"
            worktree = Worktree(path, path, f"oto/{start.agent_id}", "base", "/repo/.git")
            self.report(process, [events.WorktreeReady(worktree)])
        if start.job.setup and not is_set_up:
            self.report(process, [events.SettingUp(_SETUP_SECONDS)])
            seconds = self._delay(_SETUP_SECONDS + random.choice([300, 700]))
            self._later(seconds, partial(self._finish_launch, process, start, is_set_up=True))
        elif start.job.agent == self.broken_cli or (self.has_faults and random.random() < 0.05):
            is_made, is_fatal = random.random() < 0.5, random.random() < 0.05
            self._exit(process, Exited(1, "not logged in", launched=is_made, fatal=is_fatal))
        else:
            self.report(process, process.begin(start.resume))
            self._later(1, partial(self._run, process))

    def _run(self, process: Process) -> None:
        random = self._random
        if self.processes.get(process.agent_id) is not process:
            return
        if self.has_faults and (luck := random.random()) < (0.004 if process.turn_open else 0.01):
            self._exit(process, random.choice([Exited(), Exited(139, blameless=luck < 0.001)]))
            return
        now = self._host.clock.now()
        self.report(process, process.act(now) if process.turn_open else process.rest())
        self._later(random.expovariate(1 / 30), partial(self._run, process))

    def _stop(self, stop: effects.Stop) -> None:
        for group in (self.processes, self._leftovers):
            if (process := group.get(stop.agent_id)) and process.run_id == stop.run_id:
                del group[stop.agent_id]
        if self._random.random() >= self.loss_chance:
            self._host.observe(stop.agent_id, Exited(), stop.run_id)

    def _exit(self, process: Process, exited: Exited) -> None:
        del self.processes[process.agent_id]
        self.report(process, [exited])

    def _delay(self, slow_seconds: float) -> float:
        is_slow = self.has_faults and self._random.random() < 0.03
        return slow_seconds if is_slow else self._random.random() * 3

    def _later(self, seconds: float, action: Callable[[], None]) -> None:
        due = self._host.clock.awake() + seconds
        heapq.heappush(self._scheduled, (due, next(self._order), action))
