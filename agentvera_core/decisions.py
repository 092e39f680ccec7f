"""What the policies answer with."""

from enum import StrEnum

import attrs

__all__ = ["Action", "Finding", "Reason", "Rule", "Step", "Wait"]


class Reason(StrEnum):
    """What can hold a job, or refuse a helper."""

    PAUSED = "paused"
    SLOTS = "slots"
    DAILY_QUOTA = "daily_quota"
    USAGE = "usage"  # above a threshold
    EXHAUSTED = "exhausted"  # a hard limit, or a window at 100 %
    BACK_OFF = "back_off"
    ATTENTION = "attention"
    HELPERS = "helpers"
    FOLDER = "folder"  # another job has its turn in the checkout
    EARLIER_JOBS = "earlier_jobs"  # those in `Job.after`
    BUDGET = "budget"  # the job's own
    DAILY_BUDGET = "daily_budget"
    HOURS = "hours"  # it is outside the working hours


@attrs.frozen
class Wait:
    """A refusal: why, in a word and in a phrase, and the Unix time it ends where known."""

    reason: Reason
    detail: str
    until: float | None = None


class Rule(StrEnum):
    REPEAT = "repeat"
    ERROR = "error"
    IDLE = "idle"
    NOWHERE = "nowhere"
    WORDS_ONLY = "words_only"  # a step was answered with no tool call
    CHECK = "check"  # its check keeps failing


@attrs.frozen
class Finding:
    """Why an agent looks stuck. `evidence` is a short phrase with no subject and no secret, such
    as "ran `pytest -x` 5 times in 2 minutes with the same result".

    If other rules tripped at the same moment, `more_evidence` has such a phrase for each.
    """

    rule: Rule
    evidence: str
    more_evidence: tuple[str, ...] = ()

    @property
    def all_evidence(self) -> str:
        """Every reason, as one phrase."""
        return "; and ".join((self.evidence, *self.more_evidence))

    @property
    def looping(self) -> bool:
        """Whether the agent is spending tokens on it, as opposed to standing still."""
        return self.rule not in (Rule.IDLE, Rule.WORDS_ONLY)


class Action(StrEnum):
    """The rungs of the ladder, lowest first."""

    REDIRECT = "redirect"
    SWITCH_MODEL = "switch_model"
    NOTIFY = "notify"


@attrs.frozen
class Step:
    """A rung that was reached at Unix time `at`. `obstacle` says why it could not be taken."""

    action: Action
    finding: Finding
    at: float
    obstacle: str = ""
