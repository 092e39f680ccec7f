"""The one judge of a hand-in. A turn that ends well is only a claim to have finished."""

import attrs

from ..events import Checked
from ..jobs import Access
from ..settings import HandInSettings
from ..text import excerpt
from .agent import Agent
from .answers import admits_failure, ends_on_question, gives_up, reason_blocked
from .claim import Reminder
from .prompts import REMINDERS

_FAILED_CHECKS_FOR_HARD_MODEL = 2


@attrs.frozen
class Accept:
    """The only way to `DONE`."""


@attrs.frozen
class NotOver:
    """Its helpers or its own commands are still at work, or the user is inside."""


@attrs.frozen
class SendBack:
    """For another turn, with this text, its mail and its helpers' news."""

    text: str = ""
    reminder: Reminder | None = None
    wants_hard_model: bool = False


@attrs.frozen
class RunCheck:
    pass


@attrs.frozen
class NeedsPerson:
    why: str


Verdict = Accept | NotOver | SendBack | RunCheck | NeedsPerson


def judge(agent: Agent, *, host_checks: bool) -> Verdict:
    """Asked again after each input, for as long as the agent is idle on its claim."""
    if agent.mailbox.waiting and (agent.can_be_prompted or not agent.is_attached):
        return SendBack()
    if not agent.is_unattended:
        return Accept()
    can_resume = agent.is_background_job and agent.is_resumable and not agent.result.is_accepted
    if agent.can_be_prompted or can_resume:
        if agent.has_helper_news:
            return SendBack()
        if agent.has_helper_at_work:
            return NotOver()
    if agent.result.is_accepted or agent.claim.has_passed_check:
        return Accept()
    if doubt := _blocked(agent) or _still_running(agent) or _did_nothing(agent):
        return NotOver() if agent.entered and agent.can_be_prompted else doubt
    has_check = agent.job.check or (host_checks and agent.is_background_job)
    return RunCheck() if has_check else Accept()


def after_failed_check(agent: Agent, check: Checked, settings: HandInSettings) -> Verdict:
    """Once the failure is counted."""
    failures, end = agent.claim.failed_checks, excerpt(check.output)
    text = agent.claim.failure
    if agent.mailbox.waiting:  # somebody has stepped in meanwhile
        return SendBack(text)
    if not check.could_start:
        return NeedsPerson(f"its check could not start: {end}")
    if failures >= settings.check_attempts or not agent.conversation.abilities.message:
        times = f" {failures} times" if failures > 1 else ""
        return NeedsPerson(f"its check failed{times}: {end or 'it printed nothing'}")
    return SendBack(text, wants_hard_model=failures == _FAILED_CHECKS_FOR_HARD_MODEL)


def after_exit(agent: Agent) -> Verdict | None:
    """Its process is exiting by itself, and takes along what it had left running."""
    if not (agent.current_run.still_running and agent.can_be_prompted):
        return None
    if agent.result.is_accepted or Reminder.COMMANDS_WILL_BE_STOPPED in agent.claim.reminders:
        return None
    if Reminder.COMMANDS_WERE_STOPPED in agent.claim.reminders:
        return NeedsPerson("its process keeps exiting while its commands still run")
    return _remind(Reminder.COMMANDS_WERE_STOPPED)


def depends_on_changes(agent: Agent, answer: str) -> bool:
    """Whether the verdict on this answer could differ if the agent were known to have edited."""
    claim = agent.claim
    if claim.has_changed_files or agent.job.access is Access.READ_ONLY or not agent.is_unattended:
        return False
    return claim.was_denied or ends_on_question(answer) or gives_up(answer)


def _blocked(agent: Agent) -> Verdict | None:
    why = reason_blocked(agent.claim.answer)
    return NeedsPerson(f"it says that it is blocked: {excerpt(why)}") if why else None


def _still_running(agent: Agent) -> Verdict | None:
    run = agent.run
    if not (run and run.still_running and agent.can_be_prompted):
        return None
    if Reminder.COMMANDS_WILL_BE_STOPPED in agent.claim.reminders:
        return None
    return _remind(Reminder.COMMANDS_WILL_BE_STOPPED) if run.has_waited_enough else NotOver()


def _did_nothing(agent: Agent) -> Verdict | None:
    claim = agent.claim
    if not depends_on_changes(agent, claim.answer):
        return None
    is_told = Reminder.NOBODY_IS_THERE in claim.reminders
    if ends_on_question(claim.answer):
        why = f"it changed nothing, and asks: {excerpt(claim.answer)}"
    elif claim.was_denied:
        why = f"it changed nothing, and was denied: {agent.result.denials[-1]}"
    elif admits_failure(claim.answer) or (is_told and gives_up(claim.answer)):
        why = f"it changed nothing, and says: {excerpt(claim.answer)}"
    else:
        return None
    if is_told or not agent.conversation.abilities.message:
        return NeedsPerson(why)
    return _remind(Reminder.NOBODY_IS_THERE)


def _remind(reminder: Reminder) -> SendBack:
    return SendBack(REMINDERS[reminder], reminder)
