"""What an agent needs of the person, as lines for the terminal."""

import os
from collections.abc import Iterator
from pathlib import Path

from ..needs import NeedKind, needs_of
from ..needs import command_line as any_command_line
from ..status import AgentStatus
from .arguments import DEFAULT_STORE


def command_line(store: Path, verb: str, *words: str) -> str:
    return any_command_line(_as_option(store), verb, *words)


def needs_person(agent: AgentStatus) -> bool:
    """Whether it waits for one. A job that has failed does not."""
    return bool(agent.approvals or agent.attention) and any(needs_of(agent))


def how_to_help(agent: AgentStatus, store: Path) -> Iterator[str]:
    for need in needs_of(agent, _as_option(store)):
        verb = "asks to use" if need.kind is NeedKind.APPROVAL else "needs you"
        yield f"{agent.id} ({need.name}) {verb}: {need.why}"
        yield from (f"  {line}" for line in need.commands)
        if need.kind is NeedKind.CANNOT_START:
            yield "  # or start the earlier job anew, with run --retry"


def _as_option(store: Path) -> str | None:
    """So that a line works from any folder, unless the store is the default."""
    return None if store == DEFAULT_STORE else os.path.abspath(store)  # noqa: PTH100
