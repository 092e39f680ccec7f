"""The first rule: one command, again and again."""

from ..decisions import Finding, Rule
from ..settings import SupervisorSettings
from ..text import excerpt
from .evidence import duration
from .history import Call
from .recent import Recent

_RUNS_LOOKED_AT = 3  # before the one that fires: the first look cannot tell when a change was made


class RepeatRule:
    """Counts each command's runs inside the window, since it last got anywhere."""

    def __init__(self) -> None:
        self._runs: Recent[list[float]] = Recent()
        self._one_short_until = float("-inf")  # a command's next run would fire, but for an edit

    def progressed(self) -> None:
        self._one_short_until = float("-inf")

    def is_close(self, call: Call, now: float, settings: SupervisorSettings) -> bool:
        """After this call: whether only an edit would soon keep the rule from firing."""
        if call.command and not (call.event.failed or settings.repeat_literal):
            times = self._runs.get(call.key, ())
            if len(times) >= settings.repeat_count - 1:
                self._one_short_until = now + settings.repeat_minutes * 60
            if len(times) >= settings.repeat_count - _RUNS_LOOKED_AT:
                return True
        return now < self._one_short_until

    def call(self, call: Call, now: float, settings: SupervisorSettings) -> Finding | None:
        times = [now]
        earlier = self._runs.swap(call.key, times)
        in_vain = call.same_result and (call.event.failed or not call.edited_since)
        if not earlier or not (in_vain or settings.repeat_literal):
            return None
        count = settings.repeat_count
        times[:0] = earlier[1 - count :]  # in place: this list is the one just stored
        if len(times) < count or now - times[0] > settings.repeat_minutes * 60:
            return None
        evidence = f"ran `{excerpt(call.command)}` {count} times in {duration(now - times[0])}"
        how = "" if settings.repeat_literal else " with the same result"
        return Finding(Rule.REPEAT, evidence + how)
