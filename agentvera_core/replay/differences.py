"""Where a replay under the recorded settings does not decide as the recording did."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import Any, get_args

import attrs

from .. import updates as u
from ..decisions import Step
from ..effects import Effect, Notify
from ..events import Event
from ..recording.wording import STEPS
from ..text import excerpt
from ..updates import Update

_HOSTS_OWN = u.DeliveryFailed | u.PortFailed | u.Missed
_DECISIONS = set(get_args(Effect | u.Notice)) - set(get_args(_HOSTS_OWN))
_SAME_MOMENT_SECONDS = 2


@attrs.frozen
class Difference:
    at: float
    agent_id: str | None
    words: str


def decisions(run: Iterable[Update]) -> list[tuple[str | None, object]]:
    """Every effect and notice of the engine, in order, without the times inside them."""
    return [(update.agent_id, update.what) for update in _decided(run)]


def count_matching(recorded: Sequence[Update], replayed: Sequence[Update]) -> int:
    """How many of the recorded decisions are made again before the first that is not."""
    pairs = zip(decisions(recorded), decisions(replayed), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def differences(recorded: Sequence[Update], replayed: Sequence[Update]) -> list[Difference]:
    """In order of time. What the replay does from the recording's last input on is no news."""
    alike = defaultdict[tuple[str | None, str], tuple[deque[Update], deque[Update]]](
        lambda: (deque(), deque())
    )
    for side, run in enumerate((recorded, replayed)):
        for update in _decided(run):
            agent_id = update.what.agent_id if isinstance(update.what, Notify) else update.agent_id
            alike[agent_id, _name(update.what)][side].append(update)
    # Not its last update: a real clock has moved on by then, and a kill leaves agents at work.
    end = next(each.at for each in reversed(recorded) if isinstance(each.what, u.Request | Event))
    found = []
    for (agent_id, name), (then, now) in alike.items():
        while then or now:
            if then and now and abs(then[0].at - now[0].at) <= _SAME_MOMENT_SECONDS:
                old, new = then.popleft(), now.popleft()
                if fields := ", ".join(_unequal_fields(old.what, new.what)):
                    found.append(
                        Difference(old.at, agent_id, f"{name}, with a change in: {fields}")
                    )
            elif then and (not now or then[0].at < now[0].at):
                found.append(Difference(then.popleft().at, agent_id, f"no longer {name}"))
            elif (at := now.popleft().at) < end:
                found.append(Difference(at, agent_id, f"now also {name}"))
    return sorted(found, key=lambda difference: difference.at)


def _decided(run: Iterable[Update]) -> Iterator[Update]:
    """A real clock moves on by microseconds during a call, and a replay's does not. Alerts lose
    their numbers, or one new alert would make all the later ones differ."""
    for update in run:
        if type(what := update.what) not in _DECISIONS:
            continue
        if isinstance(what, Step):
            what = attrs.evolve(what, at=0)
        elif isinstance(what, u.StateChanged):
            what = attrs.evolve(what, waits=tuple(attrs.evolve(w, until=None) for w in what.waits))
        elif isinstance(what, Notify):
            what = attrs.evolve(what, alert=attrs.evolve(what.alert, id=0))
        yield attrs.evolve(update, what=what)


def _name(what: object) -> str:
    match what:
        case Notify(alert=alert):
            return f"alerts: {excerpt(alert.title)}"
        case u.StateChanged(state):
            return f"becomes {state}"
        case Step(action):
            return STEPS[action]
    return type(what).__name__


def _unequal_fields(old: Any, new: Any) -> list[str]:
    return [
        name for name in attrs.fields_dict(type(old)) if getattr(old, name) != getattr(new, name)
    ]
