"""A live terminal view of a fleet: a line for each thing that happens, above a dashboard.

Agents' text goes into `Text` objects, so it is never read as markup.
"""

import codecs
import io
import sys
from collections.abc import AsyncIterator, Iterable
from datetime import datetime

import anyio
from rich.console import Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from agentvera_core import (
    AgentStatus,
    FleetStatus,
    Orchestrator,
    Reason,
    Source,
    Spend,
    State,
    Step,
    Wait,
)
from agentvera_core.effects import Check, Interrupt, Notify, Start, SwitchModel
from agentvera_core.events import Checked, TurnEnded
from agentvera_core.spend import cost
from agentvera_core.text import excerpt
from agentvera_core.updates import (
    AttentionChanged,
    DeliveryFailed,
    HandedIn,
    Messaged,
    Moved,
    PortFailed,
    StateChanged,
    Update,
    UsageReported,
)

COLOURS = {State.QUEUED: "yellow", State.CHECKING: "blue", State.FAILED: "red"}
MAX_ROWS = 20
STAND_INS = {"→": ">", "└": "`", "·": "|", "…": "~"}


def stand_in(error: UnicodeError) -> tuple[str, int]:
    """For a character that the terminal's encoding lacks."""
    assert isinstance(error, UnicodeEncodeError)
    return STAND_INS.get(error.object[error.start], "?"), error.start + 1


def colour_of(agent: AgentStatus) -> str:
    if agent.state is State.DONE:
        return "green" if agent.checked else ""
    return COLOURS.get(agent.state, "cyan")


def clock_time(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment):%H:%M:%S}"


def reasons(waits: Iterable[Wait]) -> str:
    return "; ".join(w.detail + (f" until {clock_time(w.until)}" if w.until else "") for w in waits)


def sentence(update: Update, fleet: Orchestrator, answer: str) -> tuple[str, str] | None:
    """What to say of an update, and in which colour. `answer` ended its agent's last turn."""
    match update.what:
        case StateChanged(State.QUEUED, waits) if any(w.reason is not Reason.PAUSED for w in waits):
            return f"waits: {reasons(waits)}", "yellow"
        case StateChanged(state) if state.ended and update.agent_id:
            agent = fleet.agent(update.agent_id)
            if agent.state is not state:  # it has been resumed since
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
            return f"ALERT {alert.title}. {alert.body}", "bold red"
        case Messaged(text):
            return f"is told: {text.splitlines()[0]}", "cyan"
        case UsageReported(account, reading):
            return f"account {account} is at {reading.percent:g} %", "yellow"
        case DeliveryFailed(channel=what, error=error) | PortFailed(what, error):
            return f"failed: {what}: {error}", "red"
    return None


def branch(agent: AgentStatus) -> str:
    tree = agent.worktree
    return f" [{', '.join(tree.changed_files)} on {tree.branch}]" if tree and tree.kept else ""


def outcome(agent: AgentStatus) -> str:
    return agent.attention or reasons(agent.waits) or agent.error or agent.text


def dashboard(status: FleetStatus) -> Group:
    usage = [
        f"{account} {reading.percent:g} % of {reading.window_minutes / 60:g} h"
        for account, readings in status.usage.items()
        for reading in readings
    ]
    counted = (job for job in status.agents if job.job.source is not Source.USER)
    worked = (agent for job in counted for agent in (job, *job.helpers) if agent.spent.minutes)
    is_partial = any(agent.spent.usd is None for agent in worked)
    summary = [
        f"slots {status.running}/{status.max_running}",
        f"today {status.started_today}/{status.daily_limit}",
        f"spent {cost(status.spent_today, is_partial=is_partial)}",
        f"usage {', '.join(usage) or 'unknown'}",
        *["paused"] * status.paused,
    ]
    table = Table("agent", "job", "tier", "state", "spent", "", box=None, header_style="dim")
    jobs = sorted(status.agents, key=lambda job: (job.state.ended, job.jobs_ahead or 0))
    for job in jobs[:MAX_ROWS]:
        for agent in (job, *job.helpers):
            table.add_row(
                f"└ {agent.id} {agent.badge}" if agent.badge else agent.id,
                Text(agent.job.name),
                agent.tier,
                Text(agent.verdict, style=colour_of(agent)),
                cost(agent.spent) if agent.spent != Spend() else "",
                Text(excerpt(outcome(agent), 200), style="red" if agent.attention else "dim"),
            )
    if len(jobs) > MAX_ROWS:
        table.caption = f"and {len(jobs) - MAX_ROWS} more"
    return Group(Text("\n" + " · ".join(summary), style="bold"), table)


def line(update: Update, fleet: Orchestrator, answer: str) -> Text | None:
    if (said := sentence(update, fleet, answer)) is None:
        return None
    who = f"{update.agent_id:>3} {fleet.agent(update.agent_id).job.name}" if update.agent_id else ""
    words, colour = said
    return Text.assemble(
        (clock_time(update.at), "dim"), f" {who[:38]:38} ", (excerpt(words, 400), colour)
    )


async def show(fleet: Orchestrator, updates: AsyncIterator[Update]) -> None:
    """Follow the stream until the orchestrator closes."""

    async def redraw() -> None:
        while True:
            live.update(dashboard(fleet.status()), refresh=True)
            await anyio.sleep(0.5)

    codecs.register_error("stand_in", stand_in)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="stand_in")
    answers: dict[str | None, str] = {}
    with Live(auto_refresh=False) as live:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(redraw)
            async for update in updates:
                if isinstance(update.what, TurnEnded):
                    answers[update.agent_id] = excerpt(update.what.text, 100)
                if text := line(update, fleet, answers.get(update.agent_id, "")):
                    live.console.print(text, soft_wrap=True)
            tasks.cancel_scope.cancel()
        live.update(dashboard(fleet.status()))
    live.console.print()
