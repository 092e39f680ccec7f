"""The fourth rule: busy, and going nowhere."""

from ..decisions import Finding, Rule
from ..settings import SupervisorSettings
from ..text import excerpt
from .compare import key
from .history import Call, Recent


class NowhereRule:
    def __init__(self) -> None:
        self._score = 0.0
        self._last = -1
        self._results: Recent[bool] = Recent()

    def edited(self) -> None:
        self._score = max(0.0, self._score - 2)

    def call(self, call: Call, settings: SupervisorSettings) -> Finding | None:
        last, self._last = self._last, call.key
        seen = self._results.swap(key(call.output), True)
        if call.command and call.key == last:
            return None
        if call.same_result:
            points = 0.25 if call.edited_since else 1.0
        elif call.new_edit:
            points = -2
        elif seen:
            points = 1.5 if call.failed else 0.75
        else:
            points = 0.5 if call.failed else -0.5
        self._score = max(0.0, self._score + points)
        if self._score < settings.nowhere_score:
            return None
        return Finding(Rule.NOWHERE, f"kept getting nothing new, last from `{excerpt(call.text)}`")
