"""Telling a person of jobs that cannot go on. Those with one cause are told together."""

import attrs

from ..detectors.compare import steady
from ..effects import Alert
from ..ports import Clock
from ..text import excerpt
from .agent import Agent
from .outbox import Outbox

_GATHER_SECONDS = 300
_MAX_NAMED, _WHY_CHARS = 10, 500


@attrs.frozen
class Trouble:
    """Jobs with one cause, of which nobody has been told."""

    what: str  # such as "failed"
    why: str
    named: tuple[tuple[str, str], ...] = ()  # the id and label of the first few
    count: int = 0


class Troubles:
    """The first of a cause is told at once. Any more are gathered for five minutes."""

    def __init__(self, clock: Clock, outbox: Outbox) -> None:
        self._clock, self._outbox = clock, outbox
        self.untold: dict[str, Trouble] = {}  # by cause
        self.next_at: float | None = None  # awake time
        self._quiet_until: dict[str, float] = {}  # by cause, the soonest first

    def add(self, agent: Agent, what: str, why: str) -> None:
        new = Trouble(what, excerpt(why, _WHY_CHARS))
        old = self.untold.get(_cause(new), new)
        named = (*old.named, (agent.id, agent.label))[:_MAX_NAMED]
        self.restore(attrs.evolve(old, named=named, count=old.count + 1))

    def restore(self, trouble: Trouble) -> None:
        self.untold[cause := _cause(trouble)] = trouble
        at = self._quiet_until.get(cause, self._clock.awake())
        self.next_at = at if self.next_at is None else min(at, self.next_at)

    def tell(self, *, everything: bool) -> None:
        """Alert for those whose time has come, or for all."""
        awake, quiet = self._clock.awake(), self._quiet_until
        if self.next_at is None or (awake < self.next_at and not everything):
            return
        while quiet and quiet[oldest := next(iter(quiet))] <= awake:
            del quiet[oldest]
        for cause in [cause for cause in self.untold if everything or cause not in quiet]:
            self._outbox.alert(_alert(self.untold.pop(cause)))
            quiet.setdefault(cause, awake + _GATHER_SECONDS)
        self.next_at = min((quiet[cause] for cause in self.untold), default=None)


def _cause(trouble: Trouble) -> str:
    return trouble.what + steady(trouble.why)


def _alert(trouble: Trouble) -> Alert:
    if trouble.count == 1:
        ((agent_id, label),) = trouble.named
        return Alert(f"{label} {trouble.what}", f"Why: {trouble.why}", agent_id)
    lines = [f"Why: {trouble.why}", *(label for _, label in trouble.named)]
    if unnamed := trouble.count - len(trouble.named):
        lines.append(f"and {unnamed:,} more")
    return Alert(f"{trouble.count:,} jobs {trouble.what}", "\n".join(lines))
