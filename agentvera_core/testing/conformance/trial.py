"""One job on a real CLI, in a throw-away home and repository, and all that was seen of it."""

import os
import subprocess
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import anyio
import attrs
import psutil

from ...adapters.agents import AgentCli, LocalAgents
from ...adapters.agents.connection import Connection
from ...effects import Start
from ...errors import JobError
from ...events import Abilities, Exited, TurnEnded
from ...helpers import HelperTools
from ...jobs import Access, Job, Source
from ...ports import AgentProcess
from ...runtime import Orchestrator
from ...settings import Settings
from ...status import AgentStatus
from ...tiers import Rating, Tier
from ...updates import Update
from ..fakes import FakeNotifier
from ..scripted import SCRIPTED
from .cli_setup import CliSetup, fill
from .scripted_model import ScriptedModel, log

T = TypeVar("T")

TASK = "Mend the harbour light."


class _OverheardAgents(LocalAgents):
    """A CLI that hangs may have said why on standard error, which no event carries."""

    last_stderr = ""

    @asynccontextmanager
    async def launch(self, start: Start, tools: HelperTools | None) -> AsyncIterator[AgentProcess]:
        async with super().launch(start, tools) as process:
            try:
                yield process
            finally:
                if isinstance(process, Connection) and process.stderr:
                    log.debug("%s wrote on standard error: %s", start.agent_id, process.stderr)
                    self.last_stderr = process.stderr


class Trial:
    """`trouble` says why the job did not go as far as it was meant to."""

    def __init__(self, cli: AgentCli, setup: CliSetup, model: ScriptedModel, root: Path) -> None:
        self.root, self.home, self.folder = root, root / "home", root / "repo"
        self.model, self.setup = model, setup
        self.trouble = ""
        self.updates: list[Update] = []
        self.notifier = FakeNotifier()
        self.abilities = Abilities()  # as the entry declares them
        self.job: Job | None = None
        self.status: AgentStatus | None = None  # as last seen
        self.outlived_interrupt: bool | None = None  # its command; None if it was not redirected
        places = {"url": model.url, "home": str(self.home)}
        self.settings_files = setup.texts(places)
        self.cli = attrs.evolve(
            cli,
            command=[*cli.command, *fill(setup.arguments, places)],
            models=setup.models or cli.models,
        )
        environment = {
            "PATH": os.environ.get("PATH", os.defpath),
            "HOME": str(self.home),
            "TMPDIR": str(root / "tmp"),
            "LANG": "C.UTF-8",
            "SHELL": "/bin/bash",
            "DO_NOT_TRACK": "1",
            "HTTP_PROXY": model.url,  # so that whatever it sends elsewhere stays here
            "HTTPS_PROXY": model.url,
            **fill(setup.variables, places),
        }
        prices = {name: {"input": 1.0, "output": 1.0} for name in self.cli.models.values()}
        self.agents = _OverheardAgents(self.cli, SCRIPTED, environment=environment, prices=prices)
        (root / "tmp").mkdir()
        self.home.mkdir()
        self.folder.mkdir()
        write_files(self.home, self.settings_files)

    def lacks(self, what: str) -> bool:
        """Whether its entry says that it has no "exit_codes", "mcp" or "commands"."""
        is_plain = self.cli.protocol == "command"
        return what in self.cli.quirks.lacks or (what == "mcp" and is_plain)

    def make_repository(self, files: Mapping[str, str]) -> None:
        write_files(self.folder, files)
        self.git("init", "--initial-branch=main")
        self.git("config", "user.name", "Test")
        self.git("config", "user.email", "test@example.invalid")
        self.git("add", "--all")
        self.git("commit", "--message=Begin")

    def git(self, *arguments: str) -> str:
        variables = {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_NOSYSTEM": "1"}
        command = ["git", *arguments]
        return subprocess.run(
            command, cwd=self.folder, env=variables, capture_output=True, text=True, check=True
        ).stdout

    async def make_job(
        self, access: Access = Access.WORKSPACE, *, network: bool = False, prompt: str = TASK
    ) -> Job:
        """With the network only if asked for, or if the CLI cannot be held without it."""
        self.job = Job(
            prompt, source=Source.AUTOMATION, agent=self.cli.name, cwd=self.folder, access=access
        )
        with suppress(JobError):
            self.abilities = await self.agents.check(self.job)
            if not network and (self.abilities.sandbox or access is Access.READ_ONLY):
                return self.job
        self.job = attrs.evolve(self.job, network=True)
        self.abilities = await self.agents.check(self.job)
        return self.job

    @asynccontextmanager
    async def running(self, job: Job, **options: Any) -> AsyncIterator["Running"]:
        async with Orchestrator(
            Settings(),
            process=self.agents,
            notifier=self.notifier,
            rater=lambda prompt: Rating(Tier.NORMAL),
            listener=self._hear,
            **options,
        ) as fleet:
            yield Running(self, fleet, await fleet.submit(job))

    def _hear(self, update: Update) -> None:
        log.debug("%s %.600r", update.agent_id, update.what)
        self.updates.append(update)

    def seen(self, kind: type[T]) -> list[T]:
        """Of the job itself, and not of its helper."""
        own = (update.what for update in self.updates if update.parent_id is None)
        return [what for what in own if isinstance(what, kind)]

    def last_error(self) -> str:
        errors = (u.what.error for u in self.updates if isinstance(u.what, Exited | TurnEnded))
        return [self.status.error if self.status else "", *filter(None, errors)][-1]

    def processes(self, command: str | None = None) -> list[psutil.Process]:
        """Those that this trial started."""
        found = []
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                is_ours = process.environ().get("HOME") == str(self.home)
                if is_ours and command in (None, " ".join(process.cmdline())):
                    found.append(process)
        return found


@attrs.frozen
class Running:
    trial: Trial
    fleet: Orchestrator
    agent_id: str

    async def until(self, condition: Callable[[], object] = lambda: False) -> bool:
        """False if the job has ended, needs a person or cannot be launched before that holds."""
        while True:
            status = self.trial.status = self.fleet.agent(self.agent_id)
            if condition():
                return True
            crashes = sum(bool(exited.error) for exited in self.trial.seen(Exited))
            if status.state.ended or status.attention or crashes > 1:
                return False
            await anyio.sleep(0.05)


def write_files(folder: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
