"""The process port for agent CLIs."""

import math
import os
import secrets
import shutil
import socket
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, Self

import anyio
import attrs

from ...effects import Start
from ...errors import AgentError, JobError
from ...events import Abilities, UsageRead
from ...helpers import HelperTools
from ...jobs import Access, Job
from ...ports import AgentProcess, CommandResult, Workspace
from ...server import Grant, HelperServer
from ...text import did_you_mean
from ...tiers import AUTOMATIC, tiers_for
from ..awake import keep_awake
from ..git import GitWorkspace
from ..temporary import temporary_folder
from . import refusals
from .acp import Acp
from .acp_flavours import Gemini, OpenCode
from .catalogue import CATALOGUE, completed, footprint_of
from .claude import Claude
from .cli import AgentCli
from .codex import Codex
from .command import Command
from .dialect import Dialect
from .environment import Environments
from .footprint import names
from .plan import Plan
from .prices import Prices
from .sandbox import Sandbox, network_hint, path_hint
from .turns import remember

try:
    from .confining import Sandboxes, confined, unconfined
    from .connection import Connection, connect
    from .kept import run_kept
    from .placeholders import PLACEHOLDER_NAMES, clearing_placeholders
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


class LocalAgents:
    """Runs agent CLIs as child processes. Enter it before use; an `Orchestrator` does.

    - `clis`: more CLIs. One with a name from the catalogue takes that entry's place.
    - `accounts`: for each `Job.account`, the variables that select it. None removes a variable.
    - `variables`: names or patterns of the host's variables that agents and their commands get,
      beside those that shells, toolchains and each CLI need.
    - `environment`: what every agent starts from, whole, in place of any of the host's.
    - `prices`: by model, the dollars for a million tokens, such as ``{"input": 3, "output": 15}``.
    """

    def __init__(
        self,
        *clis: AgentCli,
        accounts: Mapping[str, Mapping[str, str | None]] | None = None,
        variables: Iterable[str] = (),
        environment: Mapping[str, str] | None = None,
        workspace: Workspace | None = None,
        prices: Mapping[str, Mapping[str, float]] | None = None,
    ) -> None:
        self.clis: Mapping[str, AgentCli] = {**CATALOGUE, **{c.name: completed(c) for c in clis}}
        self.workspace: Workspace | None = workspace or GitWorkspace()
        self.server = HelperServer()
        self._environments = Environments(
            list(self.clis.values()), accounts or {}, environment, names(variables)
        )
        self._sandboxes = Sandboxes(self._environments)
        self._prices = Prices(prices)
        self._ports: dict[str, int] = {}  # of the latest runs
        self._turns: anyio.Lock | None = None  # among agents that flood their pipes
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        self._turns = anyio.Lock()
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
        """The values of the secrets in the variables and files that agents may be given."""
        return self._environments.secrets | self._sandboxes.secrets

    @property
    def account_names(self) -> list[str]:
        return list(self._environments.accounts)

    def protect(self, paths: Sequence[str]) -> None:
        """Hide these files or folders from every job that has less than full access."""
        self._sandboxes.protected += (Path(os.path.realpath(path)) for path in paths)

    def guard(self, paths: Sequence[str]) -> None:
        """Keep such jobs from changing these, which tell the host what to run."""
        self._sandboxes.guarded += (Path(os.path.realpath(path)) for path in paths)

    async def check(self, job: Job) -> Abilities:
        return await self._check(job, job.cwd)

    async def _check(self, job: Job, folder: str) -> Abilities:
        cli = self._cli(job.agent, job.account)
        if not cli.prefix and not _is_folder(folder):
            raise JobError(f"The folder {folder!r} does not exist.")
        dialect = _DIALECTS[cli.protocol]
        dialect.check(cli, job)
        if cli.prefix and (job.setup or job.check):
            raise JobError(
                f"{cli.name} runs on another machine, where no setup or check can run. "
                "Put the command in the prompt, or choose a CLI on this machine."
            )
        has_bubblewrap = await self._sandboxes.bubblewrap(cli, job.account) is not None
        if job.access is not Access.FULL:
            variables = self._environments.offered(cli, job.account)
            refusals.check_job(job, cli, dialect, variables, has_bubblewrap=has_bubblewrap)
        talks, lacks = dialect.talks, cli.quirks.lacks
        counts_tokens = dialect.tells_tokens and not (dialect.needs_port and cli.prefix)
        has_price = counts_tokens and (dialect.tells_usd or await self._has_prices(job, cli))
        has_own_count = bool(cli.quirks.tokens) and "all_tokens" not in lacks
        return Abilities(
            message=talks,
            interrupt=talks,
            switch_model=talks and "switch_model" not in lacks,
            resume=talks and "resume" not in lacks,
            tool_calls=talks and "tool_calls" not in lacks,
            restrict=dialect.asks(cli),
            sandbox=await self._can_confine_commands(job, cli, has_bubblewrap=has_bubblewrap),
            local=not cli.prefix,
            counts_tokens=counts_tokens or cli.tells_spend or has_own_count,
            counts_usd=has_price or cli.tells_spend,
        )

    @asynccontextmanager
    async def launch(self, start: Start, tools: HelperTools | None) -> AsyncIterator[AgentProcess]:
        job = start.job
        abilities = await self._check(job, start.folder)
        cli = self.clis[job.agent]
        needs_port = abilities.local and _DIALECTS[cli.protocol].needs_port
        async with AsyncExitStack() as stack:
            helpers = None
            if tools is not None and abilities.local:
                helpers = await stack.enter_async_context(self.server.grant(tools))
            plan = Plan(
                cli=cli,
                folder=start.folder if cli.prefix else os.path.abspath(start.folder),  # noqa: ASYNC240, PTH100
                abilities=abilities,
                environment=self._environments.of(cli, job.account, start.worktree),
                access=job.access,
                network=job.network,
                readable=job.readable,
                writable=job.writable,
                trust_project=job.trust_project,
                model=cli.model_for(start.tier, start.model),
                resume=start.resume,
                worktree=start.worktree,
                helpers=helpers,
                own_subagents=not start.supervised and tools is None,
                unattended=start.unattended,
                prices=self._prices,
                port=_reserve_port() if needs_port else None,
            )
            litter = PLACEHOLDER_NAMES if _DIALECTS[cli.protocol].leaves_placeholders else ()
            sandbox = None
            if abilities.local and not plan.unrestricted:
                opening = self._sandboxes.open(start, cli, plan.environment, job.access, litter)
                sandbox = await stack.enter_async_context(opening)
            if abilities.local and litter:
                stack.enter_context(clearing_placeholders(start.run_id, plan.folder, plan.worktree))
            yield await self._connect(stack, plan, job.account, start.run_id, sandbox)

    async def run_command(
        self, start: Start, command: str, *, network: bool, seconds: float = math.inf
    ) -> CommandResult:
        job = start.job
        cli = self._cli(job.agent, job.account)
        if cli.prefix:
            raise AgentError(f"{cli.name} runs on another machine, where no command can be run.")
        environment = self._environments.of(cli, job.account, start.worktree)
        variables = self._variables(environment.for_commands, None, start.folder, start.run_id)
        words, mark = ["/bin/sh", "-c", command], new_mark(start.run_id)
        if job.access is Access.FULL:
            return await run_kept(words, start.folder, variables, mark, seconds)
        deadline = anyio.current_time() + seconds
        async with self._sandboxes.open(start, cli, environment, Access.WORKSPACE) as sandbox:
            around = sandbox.around_command(network=network)
            if around is None and not job.trust_project:
                raise AgentError(refusals.cannot_confine("a command"))
            words, variables = [*(around or ()), *words], variables | sandbox.variables
            until = sandbox.upkeep.until_unguarded
            code, output = await run_kept(words, start.folder, variables, mark, seconds, until)
        if code and sandbox.upkeep.has_lapsed:  # through no fault of the command's
            left = deadline - anyio.current_time()
            return await self.run_command(start, command, network=network, seconds=left)
        if code and around:
            hint = path_hint(output, sandbox.rules, sandbox.folder)
            output += hint or ("" if network else network_hint(output))
        return CommandResult(code, output)

    def take_undone(self, run_id: str) -> Sequence[str]:
        return self._sandboxes.undone.pop(run_id, ())

    async def keep_awake(self) -> None:
        await keep_awake()

    async def reap(self, run_id: str) -> None:
        await reap(run_id)

    async def read_usage(self, agent: str, account: str) -> Sequence[UsageRead]:
        cli = self._cli(agent, account)
        if not _DIALECTS[cli.protocol].tells_usage:
            return ()
        with anyio.move_on_after(_USAGE_SECONDS):
            async with AsyncExitStack() as stack:
                environment = self._environments.of(cli, account)
                plan = Plan(cli=cli, folder="/", environment=environment, usage_only=True)
                process = await self._connect(stack, plan, account, "usage")
                return [event async for event in process.events() if isinstance(event, UsageRead)]
        return ()

    async def _connect(
        self,
        stack: AsyncExitStack,
        plan: Plan,
        account: str,
        run_id: str,
        sandbox: Sandbox | None = None,
    ) -> Connection:
        cli, mark, protocol = plan.cli, new_mark(run_id), _DIALECTS[plan.cli.protocol]
        if cli.prefix:
            scratch = f"/tmp/agentvera-run-{secrets.token_hex(8)}"
            far = cli if plan.loads_project else refusals.refusing_project_settings(cli)
            dialect = protocol(attrs.evolve(plan, cli=far, scratch=scratch))
            changes = self._environments.changes(cli, account) | dialect.variables()
            command, script = through_prefix(dialect, changes, mark)
            dialect.output.append(script)
            variables = self.server.environment(self._environments.host, None)
            connecting = connect(dialect, command, None, variables, mark, turns=self._turns)
            return await stack.enter_async_context(connecting)
        variables = self._variables(plan.environment.for_cli, plan.helpers, plan.folder, run_id)
        if sandbox:
            program = self._program(cli, account) or cli.command[0]
            launch = confined(protocol, plan, sandbox, program, variables["PATH"])
        else:
            scratch = str(await stack.enter_async_context(temporary_folder()))
            launch = unconfined(protocol(attrs.evolve(plan, scratch=scratch)))
        variables |= launch.variables
        until = sandbox.upkeep.until_unguarded if sandbox else None
        return await stack.enter_async_context(
            connect(
                launch.dialect, launch.command, plan.folder, variables, mark, until, self._turns
            )
        )

    def _variables(
        self, base: Mapping[str, str], helpers: Grant | None, folder: str, run_id: str
    ) -> dict[str, str]:
        # Some CLIs trust PWD more than their working directory.
        own = {"PWD": folder, "PORT": str(self._port(run_id))}
        return self.server.environment(base, helpers) | own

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
        accounts = self._environments.accounts
        if accounts and account not in accounts and account not in self.clis:
            raise JobError(
                f"There is no account {account!r}; LocalAgents has {', '.join(accounts)}."
                + did_you_mean(account, accounts)
            )
        if not self._program(cli, account):
            advice = f"Run `{cli.install}`" if cli.install and not cli.prefix else "Install it"
            raise JobError(
                f"{name} needs the program {(cli.prefix or cli.command)[0]!r}, which is not on the "
                f"PATH. {advice}, or give its full path in an AgentCli."
            )
        return cli

    async def _can_confine_commands(self, job: Job, cli: AgentCli, *, has_bubblewrap: bool) -> bool:
        needs = _DIALECTS[cli.protocol].own_sandbox_needs
        if needs is None:
            # With neither its own sandbox nor our shell, its commands share its network.
            return has_bubblewrap and (footprint_of(cli).uses_shell or job.network)
        # On another machine there is no telling; there, a CLI without its sandbox says so itself.
        path = self._environments.path(cli, job.account)
        return bool(cli.prefix) or await self._sandboxes.probe.has_own(needs, path)

    async def _has_prices(self, job: Job, cli: AgentCli) -> bool:
        """For each model that the job may run on, as far as the job and the CLI name them."""
        models = [cli.models.get(tier) for tier in tiers_for(job.model or AUTOMATIC)]
        knows = self._prices.knows
        return await anyio.to_thread.run_sync(lambda: all(map(knows, models or [job.model])))

    def _program(self, cli: AgentCli, account: str) -> str | None:
        path = self._environments.path(cli, account)
        return shutil.which((cli.prefix or cli.command)[0], path=path)


def _reserve_port() -> int:
    """A free port for a CLI, which takes seconds to come to it.

    A connection that the server's side closes first leaves the port in TIME_WAIT for a while. The
    system then hands it to nobody, but a server that names it and sets SO_REUSEADDR can have it.
    """
    with socket.create_server(("127.0.0.1", 0)) as server:
        with socket.create_connection(server.getsockname()):
            server.accept()[0].close()
        return int(server.getsockname()[1])


def _is_folder(path: str) -> bool:
    return os.path.isdir(os.path.expanduser(path))  # noqa: PTH111, PTH112 - these never raise
