"""The process port for agent CLIs."""

import math
import os
import secrets
import shutil
import socket
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, Self

import anyio
import attrs

from ..._secrets import secret_values
from ...effects import Start
from ...errors import AgentError, JobError
from ...events import Abilities, UsageRead
from ...helpers import HelperTools
from ...jobs import Access, Job
from ...ports import AgentProcess, CommandResult, Workspace
from ...server import HelperServer
from ...text import did_you_mean
from ..git import GitWorkspace
from ..temporary import temporary_folder
from .acp import Acp
from .acp_flavours import Gemini, OpenCode
from .catalogue import CATALOGUE
from .claude import Claude
from .cli import AgentCli
from .codex import Codex
from .command import Command
from .dialect import Dialect, remember
from .plan import Plan
from .sandbox import SandboxProbe

try:
    from .connection import Connection, connect
    from .kept import run_kept
    from .placeholders import clearing_placeholders
    from .recovery import clear_leftovers, reap
    from .remote import through_prefix
    from .tree import new_mark
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"Running agents needs {error.name}, from the agents extra. "
        'In a clone of agentvera_core, run: pip install ".[agents]"',
        name=error.name,
    ) from None

_DIALECTS: Mapping[str, type[Dialect]] = {
    "acp": Acp,
    "claude": Claude,
    "codex": Codex,
    "command": Command,
    "gemini": Gemini,
    "opencode": OpenCode,
}
_USAGE_SECONDS = 20
# A host that a git hook started has these, and its agents would commit to the hook's repository.
_GIT_PLACES = (
    *("GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_QUARANTINE_PATH"),
)


class LocalAgents:
    """Runs agent CLIs as child processes. Enter it before use; an `Orchestrator` does.

    - `clis`: more CLIs. One with a name from the catalogue takes that entry's place.
    - `accounts`: for each `Job.account`, the variables that select it. None removes a variable.
    - `environment`: what every agent starts from, by default the host's own.
    """

    def __init__(
        self,
        *clis: AgentCli,
        accounts: Mapping[str, Mapping[str, str | None]] | None = None,
        environment: Mapping[str, str] | None = None,
        workspace: Workspace | None = None,
    ) -> None:
        self.clis: Mapping[str, AgentCli] = {**CATALOGUE, **{cli.name: cli for cli in clis}}
        self.workspace = workspace or GitWorkspace()
        self.server = HelperServer()
        self._accounts = accounts or {}
        self._base = os.environ if environment is None else environment
        self._sandbox = SandboxProbe()
        self._protected: set[str] = set()
        self._ports: dict[str, int] = {}  # of the latest runs
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        await clear_leftovers()
        await self._stack.enter_async_context(self.server)
        return self

    async def __aexit__(self, *exception: Any) -> bool | None:
        return await self._stack.__aexit__(*exception)

    def installed(self) -> list[str]:
        """The names of the CLIs whose program, or prefix, is on the PATH."""
        return [name for name, cli in self.clis.items() if self._program(cli, name)]

    @property
    def secrets(self) -> set[str]:
        """The values of the secrets among the variables that agents may be given."""
        own = (cli.environment for cli in self.clis.values())
        return {
            value
            for variables in (self._base, *self._accounts.values(), *own)
            for value in secret_values(variables)
        }

    def protect(self, paths: Sequence[str]) -> None:
        """Hide these files or folders from every job that has less than full access."""
        self._protected.update(map(os.path.abspath, paths))

    async def check(self, job: Job) -> Abilities:
        cli = self._cli(job.agent, job.account)
        if not cli.prefix and not _is_folder(job.cwd):
            raise JobError(f"The folder {job.cwd!r} does not exist.")
        dialect = _DIALECTS[cli.protocol]
        dialect.check(cli, job)
        abilities = await self._abilities(cli, job.account)
        if not abilities.restrict and job.access is not Access.FULL:
            vouch = " If it always asks before acting, add it with asks=True."
            raise JobError(
                f"{cli.name} cannot be held to {job.access} access. Give the job "
                f'access="full", or choose another CLI.{vouch if dialect.talks else ""}'
            )
        return abilities

    @asynccontextmanager
    async def launch(self, start: Start, tools: HelperTools | None) -> AsyncIterator[AgentProcess]:
        job = start.job
        abilities = await self.check(attrs.evolve(job, cwd=start.folder))
        cli = self.clis[job.agent]
        async with AsyncExitStack() as stack:
            helpers = None
            if tools is not None and abilities.local:
                helpers = await stack.enter_async_context(self.server.grant(tools))
            plan = Plan(
                cli=cli,
                folder=start.folder if cli.prefix else os.path.abspath(start.folder),  # noqa: ASYNC240, PTH100
                abilities=abilities,
                access=job.access,
                network=job.network,
                model=cli.model_for(start.tier, start.model),
                resume=start.resume,
                worktree=start.worktree,
                helpers=helpers,
                own_subagents=not start.supervised and tools is None,
            )
            if _DIALECTS[cli.protocol].leaves_placeholders and abilities.local:
                stack.enter_context(clearing_placeholders(start.run_id, plan.folder, plan.worktree))
            yield await self._connect(stack, plan, job.account, start.run_id)

    async def run_command(
        self, start: Start, command: str, *, network: bool, seconds: float = math.inf
    ) -> CommandResult:
        job = start.job
        cli = self._cli(job.agent, job.account)
        if cli.prefix:
            raise AgentError(f"{cli.name} runs on another machine, where no command can be run.")
        if job.access is not Access.FULL and not job.trust_project:
            raise AgentError("A command cannot be confined here. Give the job trust_project=True.")
        variables = _present({**self._base, **self._own(cli, job.account)})
        variables |= {"PORT": str(self._port(start.run_id)), "PWD": start.folder}
        environment = self.server.environment(variables, None)
        words = ["/bin/sh", "-c", command]
        return await run_kept(words, start.folder, environment, new_mark(start.run_id), seconds)

    async def reap(self, run_id: str) -> None:
        await reap(run_id)

    async def read_usage(self, agent: str, account: str) -> Sequence[UsageRead]:
        cli = self._cli(agent, account)
        if not _DIALECTS[cli.protocol].tells_usage:
            return ()
        with anyio.move_on_after(_USAGE_SECONDS):
            async with AsyncExitStack() as stack:
                plan = Plan(cli=cli, folder="/", usage_only=True)
                process = await self._connect(stack, plan, account, "usage")
                return [event async for event in process.events() if isinstance(event, UsageRead)]
        return ()

    async def _connect(
        self, stack: AsyncExitStack, plan: Plan, account: str, run_id: str
    ) -> Connection:
        cli, mark = plan.cli, new_mark(run_id)
        own = self._own(cli, account)
        inside = _present(own if cli.prefix else {**self._base, **own})
        if cli.prefix:
            scratch = f"/tmp/agentvera-run-{secrets.token_hex(8)}"
        else:
            scratch = str(await stack.enter_async_context(temporary_folder()))
        dialect = _DIALECTS[cli.protocol](attrs.evolve(plan, environment=inside, scratch=scratch))
        if cli.prefix:
            command, script = through_prefix(dialect, own | dialect.variables(), mark)
            dialect.output.append(script)
            folder, environment = None, self.server.environment(self._base, None)
        else:
            command, folder = dialect.command(), plan.folder
            environment = self.server.environment(inside, plan.helpers) | dialect.variables()
            environment["PWD"] = folder  # some CLIs trust this more than their working directory
            environment["PORT"] = str(self._port(run_id))
            _write_files(Path(scratch), dialect.files())
        return await stack.enter_async_context(connect(dialect, command, folder, environment, mark))

    def _port(self, run_id: str) -> int:
        """One that was free when the run first asked, and that no other recent run has."""
        while run_id not in self._ports:
            with socket.create_server(("127.0.0.1", 0)) as server:
                port = server.getsockname()[1]
            if port not in self._ports.values():
                remember(self._ports, run_id, port)
        return self._ports[run_id]

    def _cli(self, name: str, account: str) -> AgentCli:
        if (cli := self.clis.get(name)) is None:
            raise JobError(
                f"There is no agent {name!r}.{did_you_mean(name, self.clis)} "
                f"Installed: {', '.join(self.installed()) or 'none'}. "
                "To add one: LocalAgents(AgentCli(name, command))."
            )
        # Once accounts are set up, a misspelt one must not quietly spend the default login.
        if self._accounts and account not in self._accounts and account not in self.clis:
            raise JobError(
                f"There is no account {account!r}; LocalAgents has {', '.join(self._accounts)}."
                + did_you_mean(account, self._accounts)
            )
        if not self._program(cli, account):
            advice = f"Run `{cli.install}`" if cli.install and not cli.prefix else "Install it"
            raise JobError(
                f"{name} needs the program {(cli.prefix or cli.command)[0]!r}, which is not on the "
                f"PATH. {advice}, or give its full path in an AgentCli."
            )
        return cli

    async def _abilities(self, cli: AgentCli, account: str) -> Abilities:
        dialect = _DIALECTS[cli.protocol]
        talks, needs = dialect.talks, dialect.own_sandbox_needs
        # On another machine there is no telling; there, a CLI without its sandbox says so itself.
        sandbox = needs is not None and (
            bool(cli.prefix) or await self._sandbox.available(needs, self._path(cli, account))
        )
        return Abilities(
            message=talks,
            interrupt=talks,
            switch_model=talks,
            resume=talks,
            tool_calls=talks,
            restrict=dialect.asks(cli),
            sandbox=sandbox,
            local=not cli.prefix,
        )

    def _own(self, cli: AgentCli, account: str) -> dict[str, str | None]:
        return {**dict.fromkeys(_GIT_PLACES), **cli.environment, **self._accounts.get(account, {})}

    def _path(self, cli: AgentCli, account: str) -> str:
        own = None if cli.prefix else self._own(cli, account).get("PATH")
        return own or self._base.get("PATH", os.defpath)

    def _program(self, cli: AgentCli, account: str) -> str | None:
        return shutil.which((cli.prefix or cli.command)[0], path=self._path(cli, account))


def _is_folder(path: str) -> bool:
    return os.path.isdir(os.path.expanduser(path))  # noqa: PTH111, PTH112 - these never raise


def _present(variables: Mapping[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if value is not None}


def _write_files(folder: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
