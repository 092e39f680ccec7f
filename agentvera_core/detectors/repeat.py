"""The first rule: one command, again and again."""

from ..decisions import Finding, Rule
from ..settings import SupervisorSettings
from ..text import excerpt
from .evidence import duration
from .history import Call
from .recent import Recent


class RepeatRule:
    """Counts each command's runs inside the window, since it last got anywhere."""

    def __init__(self) -> None:
        self._runs: Recent[list[float]] = Recent()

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
