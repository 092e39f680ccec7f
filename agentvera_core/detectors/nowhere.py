"""The fourth rule: busy, and going nowhere.

A score rises with each call that brings nothing, and loses a share of itself with each that brings
something. Losing a share, not a fixed amount, keeps ordinary slips from adding up over a long run.
docs/measurements.md says how the numbers were chosen.
"""

import re

from ..decisions import Finding, Rule
from ..settings import SupervisorSettings
from ..text import excerpt
from .compare import hash_without_digits
from .history import Call
from .recent import Recent

DEAD_END = 2.5  # points for reaching for what is not there
NOTHING_NEW = 1.0
LITTLE_NEW = 0.5
HARMLESS = 0.25
KEPT_AFTER_NEWS = 0.9  # share of the score
KEPT_AFTER_EDIT = 0.8

_CLOSE_SHARE = 0.5
_BRIEF_CHARS = 200
_DENIALS = frozenset(("no", "not", "cannot"))
_HUNT_CALLS = 6  # an empty search this soon after a dead end is a hunt for the missing thing
_SAME_REPLY_SECONDS = 0.5  # too short for a model to read one answer and make the next call
_PLACE_IN_SOURCE = re.compile(r"^\S+\.\w+[:(]\d", re.MULTILINE)  # app.py:12 or app.ts(12,5)


class NowhereRule:
    def __init__(self) -> None:
        self._score = 0.0
        self._in_doubt = 0.0  # the part of it that goes if the next look confirms edits by shell
        self._calls = 0  # since the score was last next to nothing
        self._wasted = 0
        self._hunting_for = 0
        self._missed_at = float("-inf")
        self._previous: Call | None = None
        self._results: Recent[bool] = Recent()

    def progressed(self) -> None:
        self._keep(KEPT_AFTER_EDIT)

    def looked(self, *, changed: bool) -> None:
        """One look can stand for many edits by shell, each of which would have taken its share."""
        if changed:
            self._score = min(self._score * KEPT_AFTER_EDIT, self._score - self._in_doubt)
        self._in_doubt = 0.0

    def is_close(self, settings: SupervisorSettings) -> bool:
        """Whether edits that nobody has seen could be all that keeps the rule from firing."""
        return self._score > settings.nowhere_score * _CLOSE_SHARE

    def call(self, call: Call, now: float, settings: SupervisorSettings) -> Finding | None:
        previous, self._previous = self._previous, call
        if call.command and call.same_result and previous and previous.key == call.key:
            return None  # one plainly repeated command is the first rule's, however that is set
        if self._score < HARMLESS:
            self._calls = self._wasted = 0
        self._calls += 1
        self._hunting_for -= 1
        if call.wrote and not call.known and not call.event.failed:
            self.progressed()
        elif points := self._points(call, previous):
            self._score += HARMLESS if self._missed_along_with_another(call, now) else points
            self._wasted += 1
            if self._score > settings.nowhere_score:
                return self._finding(call)
        else:
            self._keep(KEPT_AFTER_NEWS)
        if call.seems_shell_edit:
            self._in_doubt += (self._score - self._in_doubt) * (1 - KEPT_AFTER_EDIT)
        return None

    def _keep(self, share: float) -> None:
        self._score *= share
        self._in_doubt *= share

    def _missed_along_with_another(self, call: Call, now: float) -> bool:
        """Look-ups sent in one reply are one wrong guess: the model had seen none of them fail."""
        if call.command or call.known or not _denies(call):
            return False
        missed_at, self._missed_at = self._missed_at, now
        return now - missed_at < _SAME_REPLY_SECONDS

    def _points(self, call: Call, previous: Call | None) -> float:
        if call.event.failed and call.output:
            return self._points_for_error(call)
        seen = self._results.swap(call.output_key, True)
        if not call.command and _denies(call):
            return DEAD_END if self._hunting_for >= 0 else NOTHING_NEW
        if call.same_result:
            return HARMLESS if call.edited_since else NOTHING_NEW
        if not call.output:
            return LITTLE_NEW
        if previous and previous.output_key == call.output_key:
            return NOTHING_NEW
        return HARMLESS if seen else 0

    def _points_for_error(self, call: Call) -> float:
        # An error that comes back often has another line number.
        seen = self._results.swap(hash_without_digits(call.output), True)
        edit_had_effect = call.edited_since and not call.same_result
        if not edit_had_effect and _denies(call):
            self._hunting_for = _HUNT_CALLS
            return DEAD_END
        return NOTHING_NEW if seen else LITTLE_NEW

    def _finding(self, call: Call) -> Finding:
        return Finding(
            Rule.NOWHERE,
            f"got nowhere with {self._wasted} of its last {self._calls} calls, "
            f"such as `{excerpt(call.text, 120)}`, "
            f"which gave: {excerpt(call.output, 120) or 'no output'}",
        )


def _denies(call: Call) -> bool:
    """Whether the answer is a brief no: "command not found", "No such file", "No matches".

    A compiler's "cannot find name" at a line of the source is none: it says what to mend.
    """
    return (
        len(call.output) < _BRIEF_CHARS
        and not call.wrote
        and not _DENIALS.isdisjoint(call.output.lower().split())
        and not _PLACE_IN_SOURCE.search(call.output)
    )
