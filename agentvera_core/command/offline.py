"""Changing the store of a night whose host is not running, through a fleet that starts nothing."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import anyio

from .. import Job, Orchestrator
from ..adapters import GitWorkspace, LocalAgents, SqliteStore
from ..control import NoHost
from ..effects import Alert
from ..errors import ConfigError
from ..events import Abilities
from ..recording import Recorder
from ..updates import Messaged, Update
from . import ledger, terminal
from .recorder import recording
from .tables import Table, read_toml


def change_store(path: Path, change: Callable[[Orchestrator], Awaitable[None]]) -> None:
    """It needs no jobs file, which may be half edited, or name variables of another terminal."""
    records = (store := SqliteStore(path)).peek()
    # Only its own host knows what another's jobs run on, and so whether their processes are gone.
    if (settings := ledger.settings_in(records)) is None:
        raise NoHost(
            f"No host answers for {path}, and it is not a store of `agentvera run`. "
            "Start its host, which must use offer_control."
        )
    host = ledger.host_in(records)
    agents = _AnyAgents(
        accounts={name: {} for name in host.accounts}, workspace=GitWorkspace(host.worktrees)
    )
    with suppress(ConfigError):
        agents.files_secrets = _secrets_in(read_toml(Path(host.file)))

    async def open_and_change() -> None:
        async with (
            recording(store, path, is_wanted=host.records) as recorder,
            Orchestrator(
                settings,
                process=agents,
                notifier=_Printer(),
                store=store,
                listener=partial(_listen, recorder),
                paused=True,
            ) as fleet,
        ):
            await change(fleet)

    anyio.run(open_and_change)


def _listen(recorder: Recorder | None, update: Update) -> None:
    if recorder:
        recorder(update)
    # What a placeholder stands for is forgotten when this command ends.
    if isinstance(update.what, Messaged) and "[secret:" in update.what.text:
        terminal.complain(
            "The message holds a secret, which is never saved. Unless the next `run` has that in "
            "a variable or in the job, start it without --no-wait and say this again."
        )


class _AnyAgents(LocalAgents):
    """Only `run` has the file's CLIs and prices. It alerts if a limit then does not hold."""

    files_secrets: frozenset[str] = frozenset()

    @property
    def secrets(self) -> set[str]:
        return super().secrets | self.files_secrets

    async def check(self, job: Job) -> Abilities:
        return Abilities()


def _secrets_in(jobs_file: Table) -> frozenset[str]:
    """Those in its `environment` tables, whatever else is wrong with it."""
    accounts = {str(number): each for number, each in enumerate(_environments_in(jobs_file))}
    return frozenset(LocalAgents(accounts=accounts).secrets)


def _environments_in(table: Table) -> Iterator[dict[str, str]]:
    for name, inner in table.items():
        if isinstance(inner, dict):
            yield from _environments_in(inner)
            if name == "environment":
                yield {key: value for key, value in inner.items() if isinstance(value, str)}


class _Printer:
    """Alerts that the last host could not send are shown here, where the person is."""

    async def notify(self, alert: Alert) -> None:
        terminal.complain(f"Alert: {alert.title}. {alert.body}")
