"""What needs the person, why, and the commands that answer it."""

import math
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from itertools import groupby

import attrs

from ..decisions import Action, Reason
from ..status import AgentStatus, FleetStatus, State
from ..text import excerpt
from .markup import Html, code, folded, tag

_WHY_CHARS, _REQUEST_CHARS = 500, 4000
_MAX_UNFOLDED = 3


class Kind(StrEnum):
    """In the order in which they are shown. An approval comes first, since it expires."""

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
    kind: Kind
    why: str
    commands: tuple[str, ...]  # for a shell; any one of them answers it


def find_needs(status: FleetStatus, store: str | None) -> tuple[Need, ...]:
    latest: dict[str | None, AgentStatus] = {
        agent.job.key: agent for agent in status.agents if agent.job.key
    }
    # A job that was submitted again under its key has had its answer.
    agents = (a for a in status.walk() if not a.state.ended or latest.get(a.job.key, a) is a)
    needs = (need for agent in agents for need in _needs_of(agent, store))
    return tuple(sorted(needs, key=lambda need: list(Kind).index(need.kind)))


def _needs_of(agent: AgentStatus, store: str | None) -> Iterator[Need]:
    def command(verb: str, *words: str) -> str:
        options = ["--store", store] if store else []
        end_of_options = ["--"] * any(word.startswith("-") for word in words)
        return shlex.join(["agentvera", verb, *options, *end_of_options, agent.id, *words])

    for asked in agent.approvals:
        why = code(f"{asked.name or asked.kind}: {asked.input}".removesuffix(": "), _REQUEST_CHARS)
        answers = tuple(command("answer", asked.request, word) for word in ("allow", "deny"))
        yield Need(agent.id, agent.job.name, Kind.APPROVAL, why, answers)

    commands: tuple[str, ...]
    match kind := _kind(agent):
        case None:
            return
        case Kind.OVER_BUDGET:
            commands = command("budget", *_doubled_limits(agent)), command("stop")
        case Kind.FAILED:
            commands = (command("say", "Try again"),)
        case Kind.INTERRUPTED:  # no message can resume it, so the person looks at what it left
            folder = agent.worktree.folder if agent.worktree else agent.job.cwd
            commands = (shlex.join(["git", "-C", folder, "status"]),)
        case Kind.CANNOT_START:
            commands = (command("stop"),)
        case _:
            commands = command("say", "YOUR ANSWER"), command("stop")
    why = excerpt(agent.attention or agent.error or "it gave no reason", _WHY_CHARS)
    yield Need(agent.id, agent.job.name, kind, why, commands)


def _kind(agent: AgentStatus) -> Kind | None:
    if agent.state in (State.FAILED, State.INTERRUPTED):
        return None if agent.parent_id else Kind(agent.state)  # a helper's end goes to its parent
    reasons, step = {wait.reason for wait in agent.waits}, agent.steps[-1] if agent.steps else None
    if step and step.action is Action.NOTIFY and step.finding.all_evidence == agent.attention:
        return Kind.STUCK
    if not agent.attention or agent.approvals:
        return None
    if Reason.BUDGET in reasons:
        return Kind.OVER_BUDGET
    if Reason.EARLIER_JOBS in reasons:
        return Kind.CANNOT_START
    return Kind.CHECK_FAILING if agent.checked is False else Kind.BLOCKED


def _doubled_limits(agent: AgentStatus) -> list[str]:
    """Twice what it has spent, of the amount that its reason names."""
    name = next((name for name in ("tokens", "minutes") if name in agent.attention), "usd")
    return [f"{name}={math.ceil(2 * (getattr(agent.spent, name) or 1))}"]


def needs_section(needs: Sequence[Need]) -> Html:
    """Only the first few of a kind are unfolded, so that a hundred of one hide no other."""
    parts = []
    for kind, of_kind in groupby(needs, lambda need: need.kind):
        cards = list(_cards(of_kind))
        if len(rest := cards[_MAX_UNFOLDED:]) > 1:
            cards[_MAX_UNFOLDED:] = [folded(f"{len(rest):,} more: {kind}", *rest)]
        parts += cards
    return tag("section", "", tag("h2", "", "Needs you"), *parts, id="needs")


def _cards(needs: Iterable[Need]) -> Iterator[Html]:
    """Those with one reason share a card."""
    by_reason = defaultdict[str, list[Need]](list)
    for need in needs:
        by_reason[need.why].append(need)
    for first, *alike in by_reason.values():
        more = folded(f"{len(alike):,} more for the same reason", *map(_card_body, alike))
        yield tag("article", "need", _card_body(first), more if alike else "")


def _card_body(need: Need) -> Html:
    name = tag("a", "", tag("small", "", need.agent_id), " ", need.name, href=f"#{need.agent_id}")
    heading = tag("h3", "", tag("span", "pill bad", need.kind), name)
    why = tag("pre" if need.kind is Kind.APPROVAL else "p", "why", need.why)
    commands = tag("div", "commands", *(tag("code", "", line) for line in need.commands))
    return tag("div", "ask", heading, why, commands)
