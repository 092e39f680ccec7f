"""The live view: a line for each thing that happens, and on a terminal a dashboard below them.

All text goes through `visible` into `Text` objects, so none is read as markup or as a control code.
"""

import sys
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import IO, TYPE_CHECKING, cast

import anyio
import anyio.to_thread
from rich.cells import cell_len
from rich.console import Console
from rich.live import Live
from rich.text import Text

from ..errors import AgentveraError
from ..events import TurnEnded
from ..jobs import Source
from ..spend import Spend, cost
from ..status import AgentStatus, FleetStatus
from ..text import excerpt
from ..updates import DeliveryFailed, Update
from .overview import count_jobs, overview
from .terminal import Output, visible
from .wording import clock_time, colour_of, outcome, sentence

if TYPE_CHECKING:  # `status` has no use for it
    from .. import Orchestrator

__all__ = ["View"]

_REDRAW_SECONDS = 0.5
_PLAIN_WIDTH = 10_000  # so that no line is cut or wrapped in a file


class View:
    """Shows a fleet on standard output. It writes from a thread, as a terminal can block."""

    def __init__(self) -> None:
        output = Output(sys.stdout)
        is_terminal = output.isatty()
        self._console = Console(
            file=cast("IO[str]", output),
            force_terminal=is_terminal,
            width=None if is_terminal else _PLAIN_WIDTH,
        )
        self._one_at_a_time = anyio.CapacityLimiter(1)

    async def follow(self, fleet: "Orchestrator", updates: AsyncIterator[Update]) -> None:
        """Until the stream ends, which is when the orchestrator has closed."""
        async with anyio.create_task_group() as tasks:
            if self._console.is_interactive:
                tasks.start_soon(self._redraw, fleet)
            answers: dict[str | None, str] = {}
            lasting_faults = set()  # such as having no desktop, which every alert would repeat
            async for update in updates:
                if isinstance(update.what, DeliveryFailed) and not update.what.will_retry:
                    if update.what.error in lasting_faults:
                        continue
                    lasting_faults.add(update.what.error)
                if isinstance(update.what, TurnEnded):
                    answers[update.agent_id] = excerpt(update.what.text, 100)
                if text := _line(update, fleet, answers.get(update.agent_id, "")):
                    await self._in_thread(partial(self._print, text))
            tasks.cancel_scope.cancel()

    async def tell(self, lines: Iterable[str], style: str = "bold") -> None:
        """Lines of the host's own, among those of the updates."""
        await self._in_thread(partial(self._print, Text("\n".join(map(visible, lines)), style)))

    def show(self, status: FleetStatus, *, has_host: bool = True) -> None:
        """The dashboard, once and with every job that the status has."""
        width = self._console.width
        self._console.print(dashboard(status, width, has_host=has_host), soft_wrap=True)

    async def _redraw(self, fleet: "Orchestrator") -> None:
        console = self._console
        live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
        await self._in_thread(live.start)
        try:
            await self._in_thread(console.show_cursor)  # or a kill would leave it hidden
            while True:
                with suppress(AgentveraError):  # it has yet to open
                    rows = max(1, min(20, console.height - 8))
                    board = dashboard(overview(fleet.status), console.width, max_jobs=rows)
                    await self._in_thread(partial(live.update, board, refresh=True))
                await anyio.sleep(_REDRAW_SECONDS)
        finally:
            with anyio.CancelScope(shield=True):
                await self._in_thread(live.stop)

    def _print(self, text: Text) -> None:
        self._console.print(text, soft_wrap=True)

    async def _in_thread(self, write: Callable[[], object]) -> None:
        await anyio.to_thread.run_sync(write, limiter=self._one_at_a_time)


def dashboard(
    status: FleetStatus, width: int, *, max_jobs: int | None = None, has_host: bool = True
) -> Text:
    """Those that need a person come first, and those that have ended last."""
    jobs = sorted(
        status.agents,
        key=lambda job: (job.state.ended, not job.attention, job.jobs_ahead or 0),
    )
    rows = [[Text(word, "dim") for word in ("agent", "job", "tier", "state", "spent", "")]]
    rows += [_row(agent, width) for job in jobs[:max_jobs] for agent in (job, *job.helpers)]
    widths = [max(cell_len(cell.plain) for cell in column) for column in zip(*rows, strict=True)]
    lines = [Text(), Text(visible(_summary(status, has_host=has_host)), "bold")]
    for row in rows:
        for cell, cell_width in zip(row, widths, strict=True):
            cell.align("left", cell_width)
        lines.append(line := Text("  ").join(row))
        line.rstrip()
        line.truncate(width, overflow="ellipsis")
    if more := count_jobs(status) - len(jobs[:max_jobs]):
        lines.append(Text(f"and {more} more", "dim"))
    return Text("\n").join(lines)


def _summary(status: FleetStatus, *, has_host: bool) -> str:
    usage = [
        f"{account} {reading.percent:g} % of {reading.window_minutes / 60:g} h"
        for account, readings in status.usage.items()
        for reading in readings
    ]
    counted = (job for job in status.agents if job.job.source is not Source.USER)
    worked = (agent for job in counted for agent in (job, *job.helpers) if agent.spent.minutes)
    is_partial = any(agent.spent.usd is None for agent in worked)
    limits = [
        f"slots {status.running}/{status.max_running}",
        f"today {status.started_today}/{status.daily_limit}",
    ]
    return " · ".join(
        [
            *(limits if has_host else [f"today {status.started_today}"]),
            f"spent {cost(status.spent_today, is_partial=is_partial)}",
            f"usage {', '.join(usage) or 'unknown'}",
            *["paused"] * status.paused,
        ]
    )


def _row(agent: AgentStatus, width: int) -> list[Text]:
    name = Text(visible(agent.job.name))
    name.truncate(max(12, width // 4), overflow="ellipsis")
    return [
        Text(f"└ {agent.id} {agent.badge}" if agent.badge else agent.id),
        name,
        Text(agent.tier or ""),
        Text(agent.verdict, colour_of(agent)),
        Text(cost(agent.spent) if agent.spent != Spend() else ""),
        Text(visible(excerpt(outcome(agent), 200)), "red" if agent.attention else "dim"),
    ]


def _line(update: Update, fleet: "Orchestrator", answer: str) -> Text | None:
    agent = None
    with suppress(AgentveraError):  # it has been forgotten since
        agent = fleet.agent(update.agent_id) if update.agent_id else None
    if (said := sentence(update, agent, answer)) is None:
        return None
    who = visible(f"{update.agent_id or '':>3} {agent.job.name if agent else ''}")
    words, colour = said
    return Text.assemble(
        (clock_time(update.at), "dim"), f" {who[:38]:38} ", (visible(excerpt(words, 400)), colour)
    )
