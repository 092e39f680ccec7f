"""What the judge of a hand-in needs to remember of an agent."""

from enum import StrEnum

import attrs

from ..decisions import Step


class Reminder(StrEnum):
    """What an agent is told at most once, until somebody messages it."""

    NOBODY_IS_THERE = "nobody_is_there"
    COMMANDS_WILL_BE_STOPPED = "commands_will_be_stopped"  # once in each run
    COMMANDS_WERE_STOPPED = "commands_were_stopped"


@attrs.define
class Claim:
    """An agent's claim to have finished, and what bears on it."""

    is_made: bool = False  # its last turn ended well, so the judge is asked
    answer: str = ""  # of that turn alone
    # What it did
    has_changed_files: bool = False
    first_fingerprint: str | None = None
    was_denied: bool = False  # since it was last told that nobody is there
    # What it has been told
    reminders: tuple[Reminder, ...] = ()
    keeps_last_answer: bool = False  # the next only answers a reminder, so the result has both
    # Its check
    is_check_due: bool = False  # from when the judge asks for one until its result
    has_passed_check: bool = False  # this claim has, so the judge asks for no other
    checked: bool | None = None
    failed_checks: int = 0
    failure: str = ""  # what it was told of the last, for a hand-over
    step: Step | None = None  # the move to the hard model that those called for

    def make(self, answer: str) -> None:
        self.is_made, self.answer, self.keeps_last_answer = True, answer, False

    def withdraw(self) -> None:
        """It works on, or stops for good, so no check of the last claim counts."""
        self.is_made = self.is_check_due = self.has_passed_check = False
        self.answer, self.checked = "", None if self.checked else self.checked

    def note_change(self) -> None:
        self.has_changed_files, self.first_fingerprint = True, None

    def note_look(self, fingerprint: str | None) -> None:
        if fingerprint is None or self.first_fingerprint not in (None, fingerprint):
            self.note_change()
        elif not self.has_changed_files:
            self.first_fingerprint = fingerprint

    def note_denial(self) -> None:
        self.was_denied = True

    def note_reminder(self, reminder: Reminder) -> None:
        self.reminders += (reminder,)
        self.keeps_last_answer = reminder is not Reminder.COMMANDS_WERE_STOPPED
        self.was_denied &= reminder is not Reminder.NOBODY_IS_THERE

    def note_message(self) -> None:
        """Somebody has stepped in, so it has all its chances again."""
        self.reminders, self.failed_checks = (), 0
        self.was_denied = self.keeps_last_answer = False

    def note_revival(self, *, was_done: bool) -> None:
        """A message to a job that was done is a new task, for which it has changed nothing."""
        self.withdraw()
        if was_done:
            self.has_changed_files, self.first_fingerprint = False, None

    def note_exit(self) -> None:
        told = Reminder.COMMANDS_WILL_BE_STOPPED
        self.reminders = tuple(each for each in self.reminders if each is not told)

    def note_acceptance(self) -> None:
        """A check that failed may have been taken away since, with the host's."""
        self.checked, self.failure = self.checked or None, ""

    def note_step(self, step: Step) -> None:
        self.step = step

    def await_check(self) -> None:
        self.is_made = self.is_check_due = True

    def note_check(self, passed: bool | None, failure: str) -> None:
        self.failure = failure if passed is False else ""
        self.is_check_due, self.has_passed_check, self.checked = False, passed is not False, passed
        self.failed_checks += passed is False
