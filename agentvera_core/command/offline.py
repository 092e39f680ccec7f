"""Changing the store of a night whose host is not running, through a fleet that starts nothing."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import anyio

from .. import Job, Orchestrator
from .._secrets import secret_values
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
    agents = _AnyAgents(host)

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

    def __init__(self, host: ledger.LastHost) -> None:
        accounts: dict[str, dict[str, str | None]] = {name: {} for name in host.accounts}
        super().__init__(accounts=accounts, workspace=GitWorkspace(host.worktrees))
        self._files_secrets: set[str] = set()
        with suppress(ConfigError):
            self._files_secrets.update(_secrets_in(read_toml(Path(host.file))))

    @property
    def secrets(self) -> set[str]:
        return super().secrets | self._files_secrets

    async def check(self, job: Job) -> Abilities:
        return Abilities()


def _secrets_in(table: Table) -> Iterator[str]:
    """Those in its `environment` tables, whatever else is wrong with it."""
    for name, inner in table.items():
        if isinstance(inner, dict):
            yield from _secrets_in(inner)
            if name == "environment":
                yield from secret_values({k: v for k, v in inner.items() if isinstance(v, str)})


class _Printer:
    """Alerts that the last host could not send are shown here, where the person is."""

    async def notify(self, alert: Alert) -> None:
        terminal.complain(f"Alert: {alert.title}. {alert.body}")
