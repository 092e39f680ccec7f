"""What needs the person, why, and the commands that answer it."""

import math
import shlex
from collections.abc import Iterator
from enum import StrEnum
from functools import partial

import attrs

from .decisions import Action, Reason
from .status import AgentStatus, FleetStatus, State
from .text import excerpt

__all__ = ["Need", "NeedKind", "command_line", "find_needs", "needs_of"]

_WHY_CHARS = 500


class NeedKind(StrEnum):
    """The most urgent first, which is an approval, since it expires."""

    APPROVAL = "approval"
    BLOCKED = "blocked"
    STUCK = "stuck"
    CHECK_FAILING = "check failing"
    OVER_BUDGET = "over budget"
    FAILED = "failed"
    INTERRUPTED = "interrupted"
    CANNOT_START = "cannot start"


@attrs.frozen
class Need:
    agent_id: str
    name: str
    kind: NeedKind
    why: str  # for an approval the action, uncut, since what is cut could do anything
    commands: tuple[str, ...]  # for a shell; any one of them answers it


def find_needs(status: FleetStatus, store: str | None = None) -> tuple[Need, ...]:
    """Those of the whole fleet, the most urgent first. `store` is put into the commands."""
    latest: dict[str | None, AgentStatus] = {
        agent.job.key: agent for agent in status.agents if agent.job.key
    }
    # A job that was submitted again under its key has had its answer.
    agents = (a for a in status.walk() if not a.state.ended or latest.get(a.job.key, a) is a)
    needs = (need for agent in agents for need in needs_of(agent, store))
    return tuple(sorted(needs, key=lambda need: list(NeedKind).index(need.kind)))


def needs_of(agent: AgentStatus, store: str | None = None) -> Iterator[Need]:
    """Those of one agent, without its helpers'."""
    for asked in agent.approvals:
        action = f"{asked.name or asked.kind}: {asked.input}".removesuffix(": ")
        action = "(not the whole action) " * bool(asked.input and not asked.is_whole) + action
        answer = partial(command_line, store, "answer", agent.id, asked.request)
        answers = answer("allow"), answer("deny")
        yield Need(agent.id, agent.job.name, NeedKind.APPROVAL, action, answers)
    if kind := _kind(agent):
        why = excerpt(agent.attention or agent.error or "it gave no reason", _WHY_CHARS)
        yield Need(agent.id, agent.job.name, kind, why, tuple(_commands(agent, kind, store)))


def command_line(store: str | None, verb: str, *words: str) -> str:
    """A call of the ``agentvera`` command, in which each of the words stays one word."""
    options = ["--store", store] if store else []
    end_of_options = ["--"] * any(word.startswith("-") for word in words)
    return shlex.join(["agentvera", verb, *options, *end_of_options, *words])


def _kind(agent: AgentStatus) -> NeedKind | None:
    if agent.state in (State.FAILED, State.INTERRUPTED):
        return None if agent.parent_id else NeedKind(agent.state)  # its parent is told instead
    if not agent.attention or agent.state is State.STOPPING:  # then its reason may be about to pass
        return None
    step = agent.steps[-1] if agent.steps else None
    if step and step.action is Action.NOTIFY and step.finding.all_evidence == agent.attention:
        return NeedKind.STUCK
    if agent.approvals:
        return None
    if agent.limits_reached:
        return NeedKind.OVER_BUDGET
    if any(wait.reason is Reason.EARLIER_JOBS for wait in agent.waits):
        return NeedKind.CANNOT_START
    return NeedKind.CHECK_FAILING if agent.checked is False else NeedKind.BLOCKED


def _commands(agent: AgentStatus, kind: NeedKind, store: str | None) -> Iterator[str]:
    stop = command_line(store, "stop", agent.id)
    if kind is NeedKind.OVER_BUDGET:
        yield from (command_line(store, "budget", agent.id, *_doubled_limits(agent)), stop)
    elif kind is NeedKind.CANNOT_START:
        yield from (stop, command_line(store, "say", "EARLIER-JOB", "Try again"))
    elif not agent.state.ended:
        yield from [command_line(store, "say", agent.id, "YOUR ANSWER")] * agent.takes_messages
        yield stop
    elif agent.takes_messages:
        yield command_line(store, "say", agent.id, "Try again")
    else:  # nothing can resume it, so the person looks at what it left
        tree = agent.worktree
        folder = tree.folder if tree and not tree.removed else agent.job.cwd
        yield shlex.join(["git", "-C", folder, "status"])


def _doubled_limits(agent: AgentStatus) -> Iterator[str]:
    """Twice what it has spent, for each limit that it has reached."""
    for name in agent.limits_reached:
        doubled = 2 * getattr(agent.spent, name)
        yield f"usd={max(doubled, 0.01):.2f}" if name == "usd" else f"{name}={math.ceil(doubled)}"
