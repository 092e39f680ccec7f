"""The one judge of a hand-in. A turn that ends well is only a claim to have finished."""

from enum import Enum, auto

from .agent import Agent


class Verdict(Enum):
    ACCEPT = auto()  # the only way to `DONE`
    WAIT = auto()  # for its helpers
    SEND_BACK = auto()  # for another turn, with what is in its mailbox and its helpers' news


def judge(agent: Agent) -> Verdict:
    """Asked again after each input, for as long as the agent is idle on its claim."""
    if agent.mailbox.waiting and (agent.can_be_prompted or not agent.is_attached):
        return Verdict.SEND_BACK
    can_resume = agent.is_background_job and agent.is_resumable and not agent.result.is_accepted
    if agent.is_unattended and (agent.can_be_prompted or can_resume):
        if agent.has_helper_news:
            return Verdict.SEND_BACK
        if agent.has_helper_at_work:
            return Verdict.WAIT
    return Verdict.ACCEPT
