"""Splitting a recording's inputs into those of the fleet and those of each agent.

The fleet's are tied to the clock: jobs arrive, usage is read and the host restarts when they
really did. An agent's are tied to its own working time, so they come whenever the engine lets
that agent work. Times here are seconds for which a host was up and awake.
"""

from collections import defaultdict, deque
from collections.abc import Sequence

import attrs

from .. import updates as u
from ..effects import Check, Start
from ..events import Checked, UsageRead
from ..recording.rerun import Input
from ..status import State
from ..updates import Update


@attrs.frozen
class WorkTime:
    """An agent's state, since when, and how much of the time before was not work."""

    state: State | None = None  # unknown until a restored agent first moves
    since: float = 0.0
    rest: float = 0.0

    def after_move(self, state: State, time: float) -> "WorkTime":
        if state is self.state:
            return self
        rested = 0.0 if self.state is State.WORKING else time - self.since
        return WorkTime(state, time, self.rest + rested)

    def worked(self, time: float) -> float:
        return (time if self.state is State.WORKING else self.since) - self.rest


@attrs.frozen
class RecordedInput:
    """An input, or with no `update`, the fact that nothing came until `time`."""

    time: float
    order: int = -1
    update: Update | None = None
    work_time: WorkTime = WorkTime()  # of its agent, when it came
    check: Check | None = None  # of which it is the result
    account: str | None = None  # that its agent was on

    @property
    def seconds_in_state(self) -> float:
        return self.time - self.work_time.since


@attrs.define
class Inputs:
    in_order: deque[RecordedInput] = attrs.Factory(deque)  # every input, to set the clock by
    fleet: dict[int, Update] = attrs.Factory(dict)  # by order
    agents: defaultdict[str, deque[RecordedInput]] = attrs.Factory(lambda: defaultdict(deque))
    work_times: defaultdict[str, WorkTime] = attrs.Factory(lambda: defaultdict(WorkTime))

    def note_silence(self, agent: str, time: float) -> None:
        entries, work_time = self.agents[agent], self.work_times[agent]
        if work_time.state and time > max(work_time.since, entries[-1].time if entries else 0):
            entries.append(RecordedInput(time, work_time=work_time))


def split_inputs(run: Sequence[Update]) -> Inputs:
    """Of the recorded decisions, only states and checks are used: to know what inputs answered."""
    inputs, time, shift = Inputs(), 0.0, 0.0
    accounts: dict[str | None, str] = {}
    checks: dict[str | None, Check] = {}  # that are running
    for order, update in enumerate(run):
        what, agent = update.what, update.agent_id
        if isinstance(what, u.Opened):
            shift = time - update.awake
        if isinstance(what, Start | u.Submitted):
            accounts[agent] = what.job.account
        if isinstance(what, Check):
            checks[agent] = what
        elif isinstance(what, u.StateChanged) and agent:
            checks.pop(agent, None)
            inputs.note_silence(agent, time)
            inputs.work_times[agent] = inputs.work_times[agent].after_move(what.state, time)
        elif isinstance(what, Input):
            time = max(time, update.awake + shift)
            inputs.in_order.append(RecordedInput(time, order, update))
            if isinstance(what, UsageRead) and agent in accounts:
                inputs.fleet[order] = attrs.evolve(
                    update, what=u.UsageReported(accounts[agent], what), agent_id=None
                )
            elif owner := _owner(update):
                check = checks.get(agent)
                is_answer = check and isinstance(what, Checked) and what.check_id == check.check_id
                work_time, answered = inputs.work_times[owner], check if is_answer else None
                inputs.agents[owner].append(
                    RecordedInput(time, order, update, work_time, answered, accounts.get(agent))
                )
            else:
                inputs.fleet[order] = update
    for agent in inputs.work_times:
        inputs.note_silence(agent, time)
    return inputs


def _owner(update: Update) -> str | None:
    """The agent whose progress this input depends on."""
    what = update.what
    if isinstance(what, u.Submitted):
        return update.parent_id
    if isinstance(what, u.Collected | u.StopAsked) or (
        isinstance(what, u.Messaged) and what.by_parent
    ):
        return update.parent_id or update.agent_id
    return update.agent_id
