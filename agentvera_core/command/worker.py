"""``agentvera worker``: one machine of a fleet on Temporal, as a TOML file describes it."""

import os
import socket
from argparse import Namespace
from contextlib import AsyncExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import anyio
import attrs

from .. import Settings
from ..control import offer_control
from ..errors import AgentveraError, ConfigError
from . import terminal
from .exits import Exit
from .host_tables import HostSetup, in_full, read_host
from .hosting import Hosting, first_of
from .tables import Problems, checked, read_toml

if not find_spec("temporalio"):
    raise AgentveraError('A worker needs the temporal extra: pip install ".[cli,temporal]"')

from temporalio.client import Client
from temporalio.envconfig import ClientConfig

from ..temporal import Machine, run_worker

_WORKER: dict[str, Any] = {"name": str, "fleet": str, "accepts": list, "lost_minutes": int | float}


@attrs.frozen
class WorkerFile:
    settings: Settings
    host: HostSetup
    machine: Machine
    fleet: str


def worker(options: Namespace) -> int:
    file = read_worker_file(options.file)
    hosting = Hosting(options.file, file.settings, file.host, options.store)
    try:
        anyio.run(_serve, file, hosting, options)
    except* AgentveraError as errors:
        raise first_of(errors) from None
    terminal.complain("Closed. Its jobs are parked, and go on when it is started again.")
    return Exit.SIGNAL + hosting.signal


async def _serve(file: WorkerFile, hosting: Hosting, options: Namespace) -> None:
    client = await _connect()
    async with AsyncExitStack() as stack:
        host = await hosting.make_fleet(stack, file.host.agents())
        updates = stack.enter_context(host.updates())
        async with anyio.create_task_group() as showing, host:
            showing.start_soon(hosting.show, host, updates, options.json)
            async with offer_control(host, options.store), anyio.create_task_group() as tasks:
                tasks.start_soon(hosting.cancel_on_signal, tasks.cancel_scope)
                await hosting.save_description()
                terminal.complain(f"{file.machine.name} is joining the fleet {file.fleet!r}.")
                await run_worker(client, host, file.machine, fleet=file.fleet)


async def _connect() -> Client:
    """As the SDK's own variables and profile say."""
    try:
        options = ClientConfig.load_client_connect_config()
        options.setdefault("target_host", "localhost:7233")
        return await Client.connect(**options)
    except (RuntimeError, ValueError, OSError) as error:
        raise AgentveraError(f"Cannot connect to Temporal. {error}") from None
    finally:  # whoever has these can run jobs on every machine, so no agent may inherit them
        for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
            del os.environ[name]


def read_worker_file(path: Path) -> WorkerFile:
    """Raises one `ConfigError` for all that is wrong with it."""
    document, problems = read_toml(path), Problems(path)
    folder = Path(os.path.realpath(path.parent))
    own, clones = document.pop("worker", {}), document.pop("repositories", {})
    host = read_host(document, folder, problems)
    with problems.of():
        own = {"name": socket.gethostname(), "fleet": "default", **checked("worker", own, _WORKER)}
        checked("repositories", clones, dict.fromkeys(checked("repositories", clones), str))
        fleet, clones = own.pop("fleet"), {name: in_full(to, folder) for name, to in clones.items()}
        machine = Machine(repositories=clones, **own)
    with problems.of():
        if "job" in document:
            raise ConfigError("A worker's file has no jobs. Submit them with FleetClient.")
        settings = Settings.from_mapping(document)
    problems.raise_if_any()
    return WorkerFile(settings, host, machine, fleet)
