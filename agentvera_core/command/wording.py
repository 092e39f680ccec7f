"""Updates and statuses in words, each with its colour."""

import time
from collections.abc import Iterable
from datetime import datetime

from ..decisions import Reason, Step, Wait
from ..effects import Answer, Check, Interrupt, Notify, Start, SwitchModel
from ..events import Checked, Exited, TurnEnded
from ..status import AgentStatus, State
from ..updates import (
    AttentionChanged,
    DeliveryFailed,
    HandedIn,
    Messaged,
    Missed,
    Moved,
    PortFailed,
    StateChanged,
    Update,
    UsageReported,
)

_HALF_A_DAY = 12 * 3600
_COLOURS = {State.QUEUED: "yellow", State.CHECKING: "blue", State.FAILED: "red"}


def colour_of(agent: AgentStatus) -> str:
    if agent.state is State.DONE:
        return "green" if agent.checked else ""
    return _COLOURS.get(agent.state, "cyan")


def clock_time(moment: float) -> str:
    """With its date, if a time of day alone could mislead."""
    day = "%d %b " if abs(moment - time.time()) > _HALF_A_DAY else ""
    return datetime.fromtimestamp(moment).strftime(f"{day}%H:%M:%S")


def reasons(waits: Iterable[Wait]) -> str:
    return "; ".join(w.detail + (f" until {clock_time(w.until)}" if w.until else "") for w in waits)


def sentence(update: Update, agent: AgentStatus | None, answer: str) -> tuple[str, str] | None:
    """What to say of an update, and in which colour. `answer` ended its agent's last turn."""
    match update.what:
        case StateChanged(State.QUEUED, waits) if any(w.reason is not Reason.PAUSED for w in waits):
            own = (wait for wait in waits if wait.reason is not Reason.PAUSED)
            return f"waits: {reasons(own)}", "yellow"
        case StateChanged(state) if state.ended:
            if not agent or agent.state is not state:  # it has been resumed since
                return state, ""
            why = f": {agent.error}" if agent.error else ""
            return f"{agent.verdict}{why}{branch(agent)}", colour_of(agent)
        case Check(job=job):
            return f'claims "{answer}" → checking: {job.check or "the host decides"}', "blue"
        case Checked(passed=False, output=output):
            return f"its check fails: {' '.join(output.splitlines()[-2:])}", "red"
        case HandedIn(text):
            return f"hands in: {text}", ""
        case AttentionChanged(why) if why:
            return f"needs you: {why}", "red"
        case Start(job=job, tier=tier, resume=resume, parent_id=parent):
            role = f"helper of {parent}" if parent else job.source.replace("_", " ")
            model = f"{tier} tier" if tier else update.what.model or "its own model"
            return f"{'resumes' if resume else 'starts'} ({role}, {model})", "cyan"
        case Step(action, finding, _, obstacle):
            skipped = f" (not taken: {obstacle})" if obstacle else ""
            return f"stuck: {finding.all_evidence} → {action.replace('_', ' ')}{skipped}", "magenta"
        case Interrupt():
            return "is interrupted", "magenta"
        case SwitchModel(model=model):
            return f"moves to {model or 'the hard model'}, in the same conversation", "magenta"
        case Moved(cli, account):
            return f"falls back on {cli}, account {account}", "yellow"
        case Notify(alert=alert):
            return f"ALERT {alert.title}. {' · '.join(alert.body.splitlines())}", "bold red"
        case Messaged(text):
            return f"is told: {text.strip().splitlines()[0]}", "cyan"
        case Answer(allow=allow):  # not `Answered`, which may have come too late to count
            return f"is {'allowed' if allow else 'denied'} what it asked", "cyan"
        case Missed(count):
            return f"{count:,} updates came faster than they could be shown", "dim"
        case UsageReported(account, reading):
            return f"account {account} is at {reading.percent:g} %", "yellow"
        case TurnEnded(error=error) | Exited(error=error) if error:
            return f"meets an error: {error}", "red"
        case DeliveryFailed(channel=channel, error=error):
            return f"an alert did not get through {channel}: {error}", "yellow"
        case PortFailed(what, error):
            return f"the host failed at {what}: {error}", "red"
    return None


def branch(agent: AgentStatus) -> str:
    """Where an ended job's work is."""
    if not (tree := agent.worktree):
        return ""
    files, places = ", ".join(tree.changed_files), []
    # Changed files include uncommitted ones, so only the closing commit vouches for the branch.
    if tree.kept and tree.committed and agent.state is State.DONE:
        places.append(f"{files or 'nothing'} on {tree.branch}")
    elif tree.kept:
        places.append(f"{files or 'work'} in its worktree, kept because {tree.kept}")
    if tree.elsewhere:
        places.append(f"work left in {', '.join(tree.elsewhere)}")
    return "".join(f" [{place}]" for place in places)


def hindrance(agent: AgentStatus) -> str:
    asks = agent.approvals and f"asks to use: {agent.approvals[0].input}"
    return asks or agent.attention or reasons(agent.waits) or agent.error


def outcome(agent: AgentStatus) -> str:
    return hindrance(agent) or agent.text
