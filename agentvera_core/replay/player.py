"""Running the real `Engine` on the inputs of a recording, under any settings."""

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from statistics import median
from typing import Any

import attrs

from .. import updates as u
from ..effects import Effect
from ..policy.heap import Heap
from ..recording.rerun import Input, Rerun
from ..settings import Settings
from ..status import State
from ..updates import Update
from .inputs import split_inputs
from .replayed_agent import ReplayedAgent

_TICK_GRACE_SECONDS = 1  # a host's own tick comes a little after its deadline
_OVERTIME_SECONDS = 8 * 86400  # with no agent acting: enough for a weekly window to reset
_UNKNOWN_WORK_SECONDS = 15 * 60
_NEVER = (math.inf, math.inf)


def play(
    run: Sequence[Update], change: Callable[[Settings], Settings] = lambda same: same
) -> list[Update]:
    """All that happens with each recorded `Settings` changed. Agents keep their recorded ids."""
    return _Player(run, change).play()


class _Player:
    def __init__(self, run: Sequence[Update], change: Callable[[Settings], Settings]) -> None:
        self._change = change
        self._updates: list[Update] = []
        self._rerun = Rerun(run, self._updates.append)
        self._has_restart = any(isinstance(update.what, u.Opened) for update in run[1:])
        self._inputs = split_inputs(run)
        self._ticks = deque(
            (entry.time - entry.update.what.late, entry.time)
            for entry in self._inputs.in_order
            if entry.update and isinstance(entry.update.what, u.Ticked)
        )
        done = [w.worked(0) for w in self._inputs.work_times.values() if w.state is State.DONE]
        self._typical_work = median(done) if done else _UNKNOWN_WORK_SECONDS
        entries = (entry for agent in self._inputs.agents.values() for entry in agent)
        self._typical_check = median([e.seconds_in_state for e in entries if e.check] or [0])
        self._clock = self._rerun.clock
        self._last_input = self._inputs.in_order[0]  # the clock is set by its readings
        self._time = self._last_act_at = 0.0
        self._tick_at = math.inf
        self._ids: dict[str, str] = {}  # in this replay, by recorded id: helpers may swap theirs
        self._agents: dict[str, ReplayedAgent] = {}  # by the id in this replay
        # By time and order. Of two agents that are due together, the one scheduled first acts.
        self._due: Heap[str, tuple[tuple[float, float], int]] = Heap()
        self._serials = count()

    def play(self) -> list[Update]:
        inputs = self._inputs.in_order
        while True:
            seen = len(self._updates)
            next_id, (next_act, _) = self._due.first() or ("", (_NEVER, 0))
            next_input = (inputs[0].time, inputs[0].order) if inputs else _NEVER
            if self._tick_at < min(
                next_input[0], next_act[0], self._last_act_at + _OVERTIME_SECONDS
            ):
                self._set_clock(self._tick_at)
                self._give(Update(0, 0, u.Ticked()))
            elif inputs and next_input <= next_act:
                self._last_input = inputs.popleft()
                self._set_clock(next_input[0])
                self._give(self._inputs.fleet.get(self._last_input.order))
                self._last_act_at = self._time
            elif next_id:
                self._set_clock(next_act[0])
                self._give(self._agents[next_id].act(self._time, self._clock.now()))
                self._schedule(next_id)
                self._last_act_at = self._time
            else:
                return [self._with_recorded_ids(update) for update in self._updates]
            self._follow(self._updates[seen:])

    def _set_clock(self, time: float) -> None:
        assert self._last_input.update
        self._time, passed = time, time - self._last_input.time
        self._clock.at = self._last_input.update.at + passed
        self._clock.awake_at = self._last_input.update.awake + passed

    def _give(self, update: Update | None) -> None:
        if update is None or not isinstance(what := update.what, Input):
            return
        if isinstance(what, u.Opened | u.Configured):
            what = attrs.evolve(what, settings=self._change(what.settings))
        is_first = self._last_input.order == 0 and isinstance(what, u.Opened)
        if isinstance(what, u.Opened) and not is_first:
            what = attrs.evolve(what, records=_with_last_minutes(self._rerun.records, what.records))
        if isinstance(what, u.Submitted) and what.job.after:
            after = tuple(map(self._earlier_job, what.job.after))
            what = attrs.evolve(what, job=attrs.evolve(what.job, after=after))
        name, parent = update.agent_id or "", update.parent_id
        added = self._rerun.give(what, self._ids.get(name, ""), parent and self._ids.get(parent))
        if self._has_restart:
            self._rerun.save()
        if added and added not in self._agents:
            self._add_agent(name, added)
        if is_first:
            for restored in self._rerun.engine.status().walk():
                self._add_agent(restored.id, restored.id)

    def _earlier_job(self, name: str) -> str:
        """A key stays, and a recorded id becomes this replay's."""
        return name if self._rerun.engine.find(name) else self._ids.get(name, name)

    def _add_agent(self, name: str, agent_id: str) -> None:
        state = self._inputs.work_times[name].state
        work = 0 if state and state.ended else self._typical_work
        self._ids[name] = agent_id
        self._agents[agent_id] = ReplayedAgent(
            name, self._inputs.agents[name], work, self._typical_check
        )
        self._schedule(agent_id)

    def _follow(self, news: Sequence[Update]) -> None:
        for update in news:
            if (agent_id := update.agent_id) is None:
                continue
            if agent_id not in self._agents and isinstance(update.what, u.Submitted):
                self._add_agent(f"extra {agent_id}", agent_id)  # the recorded ceiling refused it
            if (agent := self._agents.get(agent_id)) is None:
                continue  # an unsent alert can outlive its agent
            if isinstance(update.what, u.StateChanged):
                agent.work_time = agent.work_time.after_move(update.what.state, self._time)
            elif isinstance(update.what, Effect):
                agent.receive(update.what)
            self._schedule(agent_id)
        self._plan_tick(self._rerun.engine.next_deadline())

    def _schedule(self, agent_id: str) -> None:
        self._due.discard(agent_id)
        if due := self._agents[agent_id].next_act(self._time):
            self._due.set(agent_id, (due, next(self._serials)))

    def _plan_tick(self, deadline: float | None) -> None:
        """Tick after each deadline, but not while the real host was late for one of its own."""
        left = math.inf if deadline is None else deadline - self._clock.now()
        if left > 0 or not self._time < self._tick_at < math.inf:
            self._tick_at = self._time + max(0, left) + _TICK_GRACE_SECONDS
        while self._ticks and self._ticks[0][1] < self._time:
            self._ticks.popleft()
        for was_due, came in self._ticks:
            if came >= self._tick_at:
                if was_due <= self._tick_at:
                    self._tick_at = came
                break

    def _with_recorded_ids(self, update: Update) -> Update:
        agent = self._agents.get(update.agent_id or "")
        parent = self._agents.get(update.parent_id or "")
        ids = agent.name if agent else update.agent_id, parent.name if parent else None
        return Update(update.at, update.awake, update.what, *ids)


def _with_last_minutes(own: Mapping[str, Any], recorded: Mapping[str, Any]) -> dict[str, Any]:
    """A host that crashed had gone on saving its runs' active time after its last input."""
    records = dict(own)
    for key, record in own.items():
        real = recorded.get(key, {})
        is_same_run = record.get("run_id") and record["run_id"] == real.get("run_id")
        if is_same_run and (minutes := real.get("spent", {}).get("minutes")):
            records[key] = record | {"spent": record.get("spent", {}) | {"minutes": minutes}}
    return records
