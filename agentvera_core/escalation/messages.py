"""What a stuck agent, and then its user, is told."""

from collections.abc import Sequence

from ..decisions import Action, Finding, Step
from ..effects import Alert

_TRIED = {Action.REDIRECT: "Redirect", Action.SWITCH_MODEL: "Move to the hard model"}


def redirect_text(finding: Finding) -> str:
    return (
        f"The supervisor stopped you because you look stuck. What it saw: {finding.all_evidence}.\n"
        "Do not do the same again. Work out why it has not helped, choose a different approach, "
        "and act on it now. If the task is finished, run one check that shows it. If it cannot "
        "be done, say what is missing."
    )


def stuck_alert(name: str, episode: Sequence[Step]) -> Alert:
    """Why the agent needs a person, and what was tried before."""
    tried = [
        f"{_TRIED[step.action]}: "
        + (f"not taken, {step.obstacle}." if step.obstacle else "did not help.")
        for step in episode
        if step.action in _TRIED
    ]
    why = f"Why: {episode[-1].finding.all_evidence}."
    return Alert(f"{name} is stuck", "\n".join([why, *tried]))
