"""Cutting a recording into one tape for the fleet and one for each agent.

The fleet's tape is tied to the clock: jobs arrive, usage is read and the host restarts when they
really did. An agent's tape is tied to its own working time, so it runs whenever the engine lets
that agent work. Times here are seconds for which a host was up and awake.
"""

from collections import defaultdict, deque
from collections.abc import Sequence

import attrs

from agentvera_core import State
from agentvera_core import updates as u
from agentvera_core.effects import Start
from agentvera_core.events import Event, UsageRead
from agentvera_core.updates import Update


@attrs.frozen
class Stopwatch:
    """An agent's state, since when, and how much of the time before was not work."""

    state: State | None = None  # unknown until a restored agent first moves
    since: float = 0.0
    rest: float = 0.0

    def moved(self, state: State, time: float) -> "Stopwatch":
        if state is self.state:
            return self
        rested = 0.0 if self.state is State.WORKING else time - self.since
        return Stopwatch(state, time, self.rest + rested)

    def worked(self, time: float) -> float:
        return (time if self.state is State.WORKING else self.since) - self.rest


@attrs.frozen
class Entry:
    """An input, or with no `update`, the fact that nothing came until `time`."""

    time: float
    order: int = -1
    update: Update | None = None
    watch: Stopwatch = Stopwatch()  # of the tape's agent, when it came


@attrs.define
class Tapes:
    times: deque[Entry] = attrs.Factory(deque)  # every input, to set the clock by
    fleet: dict[int, Update] = attrs.Factory(dict)  # by order
    agents: defaultdict[str, deque[Entry]] = attrs.Factory(lambda: defaultdict(deque))
    watches: defaultdict[str, Stopwatch] = attrs.Factory(lambda: defaultdict(Stopwatch))

    def note_silence(self, agent: str, time: float) -> None:
        tape, watch = self.agents[agent], self.watches[agent]
        if watch.state and time > max(watch.since, tape[-1].time if tape else 0):
            tape.append(Entry(time, watch=watch))


def cut(history: Sequence[Update]) -> Tapes:
    """Of the recorded decisions, only the states are used: to know what each input answered."""
    tapes, time, shift = Tapes(), 0.0, 0.0
    accounts: dict[str | None, str] = {}
    for order, update in enumerate(history):
        what, agent = update.what, update.agent_id
        if isinstance(what, u.Opened):
            shift = time - update.awake
        if isinstance(what, Start | u.Submitted):
            accounts[agent] = what.job.account
        if isinstance(what, u.StateChanged) and agent:
            tapes.note_silence(agent, time)
            tapes.watches[agent] = tapes.watches[agent].moved(what.state, time)
        elif isinstance(what, u.Request | Event):
            time = max(time, update.awake + shift)
            tapes.times.append(Entry(time, order, update))
            if isinstance(what, UsageRead) and agent in accounts:
                tapes.fleet[order] = attrs.evolve(
                    update, what=u.UsageReported(accounts[agent], what), agent_id=None
                )
            elif owner := _owner(update):
                tapes.agents[owner].append(Entry(time, order, update, tapes.watches[owner]))
            else:
                tapes.fleet[order] = update
    for agent in tapes.watches:
        tapes.note_silence(agent, time)
    return tapes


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
