"""Joins a run to its sandbox: what its dialect is told, and what its process starts with."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import attrs

from ..._own_files import control_folder
from ...effects import Start
from ...jobs import Access
from ..temporary import temporary_folder
from .catalogue import footprint_of
from .cli import AgentCli
from .dialect import Dialect
from .environment import Environment, Environments
from .plan import Confinement, Plan
from .planted import disarming_planted
from .sandbox import Bubblewrap, CliSandbox, Sandbox, SandboxProbe


@attrs.frozen
class Launch:
    dialect: Dialect
    command: list[str]
    variables: dict[str, str]  # to add to the CLI's environment


class Sandboxes:
    """Those of one host. `protected` has the library's own files, which each of them hides."""

    def __init__(self, environments: Environments) -> None:
        self.probe = SandboxProbe()
        self.protected: list[Path] = []
        self.guarded: list[Path] = []  # which the host obeys, so that no job may change them
        self.secrets: set[str] = set()  # in the files that any of them has shown
        self.undone: dict[str, list[str]] = {}  # by run, until the orchestrator has taken it
        self._environments = environments

    async def bubblewrap(self, cli: AgentCli, account: str) -> Bubblewrap | None:
        if cli.prefix:
            return None
        return await self.probe.bubblewrap(self._environments.path(cli, account))

    @asynccontextmanager
    async def open(
        self,
        start: Start,
        cli: AgentCli,
        environment: Environment,
        access: Access,
        litter: Sequence[str] = (),
    ) -> AsyncIterator[Sandbox]:
        """Leave only when all that ran in it is gone."""
        bubblewrap = await self.bubblewrap(cli, start.job.account)
        protected = list(self.protected)
        with suppress(OSError):  # then no host has a socket there
            protected.append(control_folder())  # also for a host that has yet to start
        async with temporary_folder() as scratch:
            sandbox = Sandbox(start, environment, Path(os.path.realpath(scratch)), bubblewrap)  # noqa: ASYNC240
            await sandbox.draw_up(
                footprint_of(cli),
                access=access,
                logins=self._environments.logins(),
                protected=protected,
                obeyed=self.guarded,
                litter=litter,
            )
            self.secrets |= sandbox.secrets

            def tell(sentence: str) -> None:
                self.undone.setdefault(start.run_id, []).append(sentence)

            with disarming_planted(start.run_id, sandbox, tell), sandbox.upkeep:
                yield sandbox


def unconfined(dialect: Dialect) -> Launch:
    for name, text in dialect.files().items():
        Path(dialect.plan.scratch, name).write_text(text, encoding="utf-8")
    plan = dialect.plan
    moved = footprint_of(plan.cli).move_home(plan.environment.for_cli, Path(plan.scratch, "home"))
    return Launch(dialect, dialect.command(), dialect.variables() | moved)


def confined(
    protocol: type[Dialect], plan: Plan, sandbox: Sandbox, program: str, path: str
) -> Launch:
    """- `program`: the CLI's, in full.
    - `path`: the PATH that its commands should have.
    """
    footprint = footprint_of(plan.cli)
    around = CliSandbox(sandbox, footprint, [program, *plan.cli.command[1:]])
    has_shell = footprint.uses_shell and sandbox.bubblewrap is not None
    confinement = Confinement(
        rules=sandbox.rules,
        inner_rules=around.inner_rules(),
        in_bubblewrap=sandbox.bubblewrap is not None,
        shell=str(around.shell) if has_shell else "",
        command_variables=sandbox.variables | sandbox.temporary_variables(),
        without_filters=sandbox.without_filters,
        instructions=around.read_instructions(),
    )
    dialect = protocol(attrs.evolve(plan, scratch=str(around.own), confinement=confinement))
    bare = unconfined(dialect)
    variables = sandbox.variables | bare.variables
    if has_shell:
        around.install_shell(path, also_hidden=bare.variables)
        variables |= {"SHELL": confinement.shell, "PATH": f"{around.shell.parent}:{path}"}
        if footprint.hook_mark:  # it is set, so a trusted project's .env cannot set it
            variables[footprint.hook_mark] = ""
    stand_ins = {place: around.own / name for place, name in dialect.stand_ins().items()}
    return Launch(dialect, [*around.command(stand_ins), *bare.command], variables)
