"""What an agent needs of the person, and the command lines that give it."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from ..decisions import Reason
from ..status import AgentStatus, State
from ..text import excerpt
from .arguments import DEFAULT_STORE


def command_line(store: Path, *words: str) -> str:
    """One that works from any folder, unless the store is the default."""
    place = [] if store == DEFAULT_STORE else ["--store", os.path.abspath(store)]  # noqa: PTH100
    return shlex.join(["agentvera", words[0], *place, *words[1:]])


def needs_person(agent: AgentStatus) -> bool:
    """Not while it is stopping, when its reason may be about to pass."""
    return bool(agent.approvals or agent.attention) and agent.state is not State.STOPPING


def how_to_help(agent: AgentStatus, store: Path) -> Iterator[str]:
    def line(verb: str, *words: str) -> str:
        return "  " + command_line(store, verb, agent.id, *words)

    reasons = {wait.reason for wait in agent.waits}
    name = f"{agent.id} ({agent.job.name})"
    for asked in agent.approvals:  # whole, since what is cut could do anything
        yield f"{name} asks to use: {asked.name or asked.kind} {asked.input}"
        yield line("answer", asked.request, "allow") + "   # or deny"
    if agent.approvals:
        return
    yield f"{name} needs you: {excerpt(agent.attention, 600)}"
    if Reason.BUDGET in reasons:
        yield line("budget", _doubled(agent))
    elif Reason.EARLIER_JOBS in reasons:
        yield "  " + command_line(store, "say", "EARLIER-JOB", "What to do") + "   # or run --retry"
    else:
        yield line("say", "What to do")
    yield line("stop")


def _doubled(agent: AgentStatus) -> str:
    """The limit that it has met, at twice what it has spent."""
    spent, why = agent.spent, " ".join(w.detail for w in agent.waits if w.reason is Reason.BUDGET)
    if "$" in why and spent.usd:
        return f"usd={max(0.01, round(2 * spent.usd, 2)):g}"
    if "token" in why and spent.tokens:
        return f"tokens={2 * spent.tokens}"
    return f"minutes={max(1, round(2 * spent.minutes))}"
