"""Repeating one agent's inputs, for an engine that may treat it differently this time."""

import math
import sys
from collections import deque
from itertools import takewhile

import attrs

from .. import updates as u
from ..effects import Check, Effect, Interrupt, Release, Start, Stop
from ..events import (
    Checked,
    Event,
    Exited,
    FilesChanged,
    Outcome,
    Overage,
    Started,
    TurnEnded,
    WorktreeReleased,
)
from ..status import State
from ..updates import Update
from .inputs import RecordedInput, WorkTime

_AWAITING_REPLY = (State.STARTING, State.INTERRUPTING, State.CHECKING, State.STOPPING)
_GUESSED_EDIT_SECONDS = 60


@attrs.define
class ReplayedAgent:
    """`work_seconds` is how long it works in all, should its recording end before it does.
    `check_seconds` is how long its checks take, should none of them be recorded."""

    name: str
    entries: deque[RecordedInput]
    work_seconds: float
    check_seconds: float
    work_time: WorkTime = WorkTime()
    _reply: Event | None = None  # to the latest effect, should none be recorded
    _edited_at: float = 0.0
    _account: str | None = None
    _check: Check | None = None  # the latest
    _last_result: RecordedInput | None = None

    def receive(self, effect: Effect) -> None:
        match effect:
            case Start():
                self._reply, self._account = Started(), effect.job.account
            case Interrupt():
                self._reply = TurnEnded(Outcome.INTERRUPTED)
            case Check():
                self._check = effect
            case Stop():
                self._reply = Exited()
            case Release():
                self._reply = WorktreeReleased(effect.worktree)

    def next_act(self, time: float) -> tuple[float, float] | None:
        """When it next acts, and its order among all that happens then. None while it waits."""
        if self._must_make_up_reply() or self._lacks_check_result():
            return time, math.inf
        if not self.entries:
            if self.work_time.state is not State.WORKING:
                return None
            edit_at = max(self._edited_at, self.work_time.since) + _GUESSED_EDIT_SECONDS
            return max(time, min(edit_at, self.work_time.rest + self.work_seconds)), math.inf
        head = self.entries[0]
        due = self._time_in_replay(head)
        # Whatever else happens at that moment may yet bring it into the recorded state.
        order = head.order if self._is_in_recorded_state(head) else math.inf
        return None if due is None else (max(time, due), order)

    def act(self, time: float, now: float) -> Update | None:
        """What it does when it is due, if anything."""
        if self._must_make_up_reply():
            reply, self._reply = self._reply, None
            return None if reply is None else Update(now, time, reply, self.name)
        if self._lacks_check_result():
            self.entries.appendleft(self._guess_check_result())
            return None
        if not self.entries:
            self._edited_at = time
            is_done = time >= self.work_time.rest + self.work_seconds
            return Update(now, time, TurnEnded() if is_done else FilesChanged(), self.name)
        entry = self.entries.popleft()
        if entry.update and isinstance(entry.update.what, Checked):
            return attrs.evolve(entry.update, what=self._check_result(entry, entry.update.what))
        return None if self._no_longer_applies(entry, now) else entry.update

    def _is_in_recorded_state(self, entry: RecordedInput) -> bool:
        return entry.work_time.state in (self.work_time.state, None)

    def _is_from_shorter_rest(self, entry: RecordedInput) -> bool:
        """Such as a wait in the queue, which is already over this time."""
        if self._is_in_recorded_state(entry) or entry.work_time.state in (
            State.WORKING,
            *_AWAITING_REPLY,
        ):
            return False
        return entry.update is None or self.work_time.state is State.STARTING

    def _must_make_up_reply(self) -> bool:
        state = self.work_time.state
        if self._reply is None or state not in _AWAITING_REPLY or state is State.CHECKING:
            return False
        return not self.entries or not (
            self._is_in_recorded_state(head := self.entries[0]) or self._is_from_shorter_rest(head)
        )

    def _time_in_replay(self, entry: RecordedInput) -> float | None:
        then, now = entry.work_time, self.work_time
        if then.state is None:
            return entry.time
        if now.state is State.WORKING:
            worked_until = entry.time if then.state is State.WORKING else then.since
            return worked_until + _lag(now.rest, then.rest)
        if then.state is State.WORKING:
            return None
        if self._is_from_shorter_rest(entry):
            return 0.0
        is_request = entry.update and isinstance(entry.update.what, u.Request)
        if then.state not in _AWAITING_REPLY and (is_request or then.state is not now.state):
            return entry.time  # a person comes to a resting agent when they really came
        if then.state is now.state:
            if self._check and self._is_too_slow(entry):
                return now.since + self._check.seconds
            return entry.time + _lag(now.since, then.since)
        if entry.check and now.state and not now.state.ended:
            return None  # its check is cut short or put off this time, and will come
        has_not_moved = now.state is None  # restored from a store, and not yet started again
        return None if then.state is State.STARTING or has_not_moved else 0.0

    def _lacks_check_result(self) -> bool:
        """It is being checked, and in the recording it worked on first, or came no further."""
        if self.work_time.state is not State.CHECKING:
            return False
        if self.entries and self._is_in_recorded_state(self.entries[0]):
            return False
        at_work = (State.STARTING, State.WORKING)
        resting = takewhile(lambda entry: entry.work_time.state not in at_work, self.entries)
        return not any(entry.check for entry in resting)

    def _guess_check_result(self) -> RecordedInput:
        """As its last check went, or else its first. Only with none recorded does it pass."""
        passes = Update(0, 0, Checked("", True), self.name)
        guess = RecordedInput(self.check_seconds, 0, passes, WorkTime(State.CHECKING), self._check)
        known = self._last_result or next((each for each in self.entries if each.check), guess)
        return attrs.evolve(known, order=sys.maxsize)

    def _is_too_slow(self, entry: RecordedInput) -> bool:
        """For a time limit that is lower this time."""
        if not (entry.check and self._check):
            return False
        return self._check.seconds < min(entry.seconds_in_state, entry.check.seconds)

    def _check_result(self, entry: RecordedInput, recorded: Checked) -> Checked:
        """For the check that is running now, whose id may be another. A late one stays late."""
        if not (entry.check and self._check and self._is_in_recorded_state(entry)):
            return attrs.evolve(recorded, check_id="")
        self._last_result = entry
        if self._is_too_slow(entry):
            return Checked(self._check.check_id, False, "The check took too long, and was stopped.")
        return attrs.evolve(recorded, check_id=self._check.check_id)

    def _no_longer_applies(self, entry: RecordedInput, now: float) -> bool:
        """An end that nobody asked for this time, or a limit that is over or another account's."""
        if entry.update is None:
            return False
        what = entry.update.what
        if isinstance(what, TurnEnded | Overage):
            is_limit = isinstance(what, Overage) or what.outcome is Outcome.LIMIT
            if entry.update.at < (what.resets_at or 0) <= now:
                return True
            if is_limit and self._account and entry.account not in (None, self._account):
                return True
        return isinstance(what, TurnEnded | Exited) and not self._is_in_recorded_state(entry)


def _lag(replayed: float, recorded: float) -> float:
    # Rounded, so that a parent and its helper that move together keep their order.
    return round(replayed - recorded, 6)
