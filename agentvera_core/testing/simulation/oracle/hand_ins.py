""" "Done" means done: no hand-in is accepted in doubt, or without a pass of its check."""

from ....decisions import Rule, Step
from ....effects import Check, Send, Start, Stop
from ....events import Checked, Exited, Outcome, TurnEnded
from ....jobs import Access
from ....status import State
from ....updates import HandedIn, Messaged, StateChanged
from .fleet import NEW_TURN, Agent, Fleet, Phase
from .history import Tag
from .promise import on, require

MAX_HAND_OVERS = 2


def is_in_doubt(agent: Agent) -> bool:
    """Whether its last hand-in may call for a person."""
    answer = getattr(agent.last(TurnEnded).what, "text", "")
    is_unsure = answer.startswith("BLOCKED:") or answer.endswith("?")
    is_checked = agent.find(Check, since=NEW_TURN)
    has_left_work = agent.find(Tag.LEFT_RUNNING, since=NEW_TURN) and not agent.is_live
    return bool(
        is_unsure or is_checked or has_left_work or agent.find(Tag.DENIAL, since=(Messaged,))
    )


@on(HandedIn, Tag.ENDED)
def nothing_is_done_unchecked(fleet: Fleet, agent: Agent, what: HandedIn | StateChanged) -> None:
    if isinstance(what, StateChanged) and what.state is not State.DONE:
        return
    results = [e.what.passed for e in agent.find(Checked, since=(*NEW_TURN, Check, Tag.INTRUSION))]
    if agent.job.check or (fleet.host_checks and agent.is_job):
        require(results and results[-1] is not False, "No job is done without a pass on its work")
    require(agent.status.checked == (results[-1] if results else None), "`checked` is true")


@on(HandedIn, Check)
def a_doubtful_claim_is_not_taken(fleet: Fleet, agent: Agent, what: HandedIn | Check) -> None:
    claim = agent.last(Tag.GOOD_END)
    if agent.is_users or not isinstance(claim.what, TurnEnded):
        return
    require(not claim.what.text.startswith("BLOCKED:"), "A blocked agent is not done")
    if claim.what.still_running and agent.can.message:
        told = [e.number for e in agent.find(Messaged) if e.number < claim.number]
        is_warned = agent.last(Tag.WARNED).number > max(told, default=0)
        require(is_warned, "No job is done with work left running, unless it was told")
    if agent.job.access is not Access.READ_ONLY and not agent.last(Tag.EDIT).what:
        denials = agent.find(Tag.DENIAL, since=(*NEW_TURN, Messaged))
        is_held_up = claim.what.text.endswith("?") or any(e.number < claim.number for e in denials)
        require(not is_held_up, "A question or a denial, with nothing changed, is not done")


@on(Check)
def a_check_has_the_work_to_itself(fleet: Fleet, agent: Agent, check: Check) -> None:
    require(agent.job.check or (fleet.host_checks and agent.is_job), "Only a job's check is run")
    require(agent.find(Tag.GOOD_END, since=(Start, Send)), "Only a hand-in is checked")
    require(
        all(e.what.check_id != check.check_id for e in agent.find(Check)), "A check's id is new"
    )
    folder = agent.status.worktree.folder if agent.status.worktree else agent.job.cwd
    require(check.folder == folder, "A job is checked in its folder")
    if agent.is_live:
        is_quiet = not agent.find(Tag.LEFT_RUNNING, since=(Tag.LEFT_NOTHING, Tag.RUN))
        require(agent.phase is Phase.BETWEEN_TURNS and is_quiet, "Nothing runs beside a check")
        require(check.run_id == agent.run_id, "A check runs in its job's slot")
    elif not agent.find(State.QUEUED, since=(Exited,)):
        require(agent.last(Exited).call == fleet.calls, "A check runs in its job's slot")


@on(Tag.FAILED_CHECK)
def failed_checks_lead_somewhere(fleet: Fleet, agent: Agent, result: Checked) -> None:
    if agent.find(Messaged, since=(Start, Send)):
        return  # somebody has stepped in
    failures = 1 + len(agent.find(Tag.FAILED_CHECK, since=(Messaged,)))
    if failures >= fleet.settings.hand_in.check_attempts or not result.could_start:
        is_retried = fleet.call.led_to(agent.id, Send, Step)
        require(not is_retried, "A check that keeps failing, or cannot start, needs a person")


@on(Start, Send)
def a_setback_reaches_the_agent(fleet: Fleet, agent: Agent, prompt: Start | Send) -> None:
    text = prompt.text if isinstance(prompt, Send) else prompt.prompt
    for failure in agent.find(Tag.FAILED_CHECK, since=(Start, Send, Messaged, Tag.ENDED)):
        require(failure.what.output in text, "A failed check's output goes back to the agent")
    full = agent.find(Outcome.CONTEXT_FULL, since=(Tag.REVIVED,))
    if full and not agent.is_users and agent.can.message:
        require(len(full) <= MAX_HAND_OVERS, "A full context is handed over twice at most")
        is_new = isinstance(prompt, Start) and prompt.takes_over and not prompt.resume
        require(is_new or full[-1].number < agent.last(Start).number, "A full context is left")


@on(Rule.CHECK)
def one_failure_buys_no_dearer_model(fleet: Fleet, agent: Agent, _: object) -> None:
    ends = agent.find(Tag.FAILED_CHECK, Stop, since=(Messaged,))  # one that is too slow is stopped
    failures = len(ends) + (agent.phase is Phase.CHECKING)
    require(failures >= 2, "The hard model comes after two failed checks")
