"""``agentvera doctor``: what would otherwise be found out in the night."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path

import anyio
import attrs

from .. import Job
from ..adapters import AgentCli, DesktopNotifier, LocalAgents, TelegramNotifier
from ..effects import Start
from ..errors import AgentveraError
from ..testing import SCRIPTED
from ..text import excerpt
from . import terminal
from .exits import Exit
from .host_tables import HostSetup
from .jobs_file import JobsFile, read_jobs_file
from .night import rehearse
from .tables import read_toml

_SECONDS = 30
_MARKS = {True: "ok", False: "PROBLEM", None: "note"}
# By protocol: what makes a CLI say whether it is logged in, with no call to a model.
_ASKING = {"claude": ("auth", "status", "--text"), "codex": ("login", "status")}


@attrs.frozen
class Finding:
    """`is_ok` is None for what cannot be told, and for a lack that a night can do without."""

    subject: str
    is_ok: bool | None
    text: str


def doctor(options: Namespace) -> int:
    host, file = _read(options.file)

    async def examine() -> list[Finding]:
        found = []
        async for each in _findings(host, file):
            found.append(each)
            if not options.json:
                terminal.say(f"{_MARKS[each.is_ok]:8} {each.subject}: {each.text}")
        return found

    findings = anyio.run(examine)
    if options.json:
        terminal.write_json({"kind": "Findings", "findings": list(map(attrs.asdict, findings))})
    return Exit.FAILED if any(each.is_ok is False for each in findings) else Exit.OK


def _read(path: Path | None) -> tuple[HostSetup, JobsFile | None]:
    if path is None:
        return HostSetup(notifiers=[DesktopNotifier()]), None
    if read_toml(path).keys() & {"worker", "repositories"}:
        from .worker import read_worker_file  # it needs the temporal extra

        return read_worker_file(path).host, None
    file = read_jobs_file(path)
    return file.host, file


async def _findings(host: HostSetup, file: JobsFile | None) -> AsyncIterator[Finding]:
    has_git = bool(shutil.which("git"))
    yield Finding("git", has_git, "installed" if has_git else "not on the PATH; install it")
    async with host.agents() as agents:
        installed = [name for name in agents.installed() if name != SCRIPTED.name]
        used = {(e.job.agent, e.job.account) for e in file.entries} if file else set()
        logins = []
        for name, account in sorted(used | {(name, name) for name in installed}):
            if name in installed:
                login = await _login(agents.clis[name], account, host)
                logins.append(login.is_ok)
                is_spare = login.is_ok is False and (name, account) not in used
                yield attrs.evolve(login, is_ok=None) if is_spare else login
        if not file and not set(logins) - {False}:
            how = " or ".join(f"`{agents.clis[name].install}`" for name in ("claude", "codex"))
            text = "none is logged in" if logins else f"none is installed; run {how}"
            yield Finding("agent CLIs", False, text)
        yield await _sandbox(agents)
        for name in installed:
            yield await _commands_of(name, agents)
    if file:
        try:
            await rehearse(file)
            yield Finding(str(file.path), True, f"all {len(file.entries)} jobs could run")
        except AgentveraError as error:
            yield Finding(str(file.path), False, str(error).replace(f"{file.path}: ", ""))
    for notifier in host.notifiers:
        yield await _alert(notifier, is_only_one=bool(file) and len(host.notifiers) == 1)


async def _login(cli: AgentCli, account: str, host: HostSetup) -> Finding:
    subject = cli.name if account == cli.name else f"{cli.name}, account {account}"
    advice = f"; run `{cli.login}`" if cli.login else ""
    if cli.prefix or cli.protocol not in _ASKING:
        return Finding(subject, None, f"installed. It cannot be asked about its login{advice}")
    variables = {**os.environ, **cli.environment, **host.accounts.get(account, {})}
    environment = {name: value for name, value in variables.items() if value is not None}
    with anyio.move_on_after(_SECONDS):
        try:
            asked = await anyio.run_process(
                [*cli.command, *_ASKING[cli.protocol]],
                stdin=subprocess.DEVNULL,
                cwd="/",  # where no project's settings are
                env=environment,
                check=False,
            )
        except OSError as error:
            return Finding(subject, False, f"installed, but does not start: {error}")
        if asked.returncode == 0:
            return Finding(subject, True, "installed and logged in")
        if cli.protocol == "codex" and _has_own_provider(environment):
            return Finding(
                subject, None, "installed, with a provider of your own, which was not tried"
            )
        return Finding(subject, False, f"installed, but not logged in{advice}")
    return Finding(subject, False, f"installed, but gave no answer in {_SECONDS} s")


def _has_own_provider(environment: dict[str, str]) -> bool:
    """Codex then needs no login, and still says that it has none."""
    home = environment.get("CODEX_HOME") or Path(environment.get("HOME", "/"), ".codex")
    with suppress(AgentveraError):
        return bool(
            read_toml(Path(home, "config.toml")).get("model_provider", "openai") != "openai"
        )
    return False


async def _sandbox(agents: LocalAgents) -> Finding:
    """Really run a command in it, which may write in its folder and not beside that."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, outside = anyio.Path(scratch, "job"), anyio.Path(scratch, "outside")
        await folder.mkdir()
        job = Job("Try the sandbox", source="automation", agent=SCRIPTED.name, cwd=folder)
        run_id = f"doctor-{os.urandom(8).hex()}"
        start = Start(agent_id="doctor", run_id=run_id, job=job, prompt="", folder=job.cwd)
        command = f"echo > inside; echo > {shlex.quote(str(outside))}; exit 0"
        try:
            _, output = await agents.run_command(start, command, network=False, seconds=_SECONDS)
        except AgentveraError as error:
            return Finding("sandbox", False, f"none works here. {error}")
        if await outside.exists() or not await (folder / "inside").exists():
            return Finding("sandbox", False, f"it does not hold a command. {excerpt(output)}")
    return Finding("sandbox", True, "a set-up or a check writes in its folder, and not beside it")


async def _commands_of(name: str, agents: LocalAgents) -> Finding:
    subject, job = f"{name}'s commands", Job("Any", source="automation", agent=name, cwd="/")
    try:
        if (await agents.check(job)).sandbox:
            return Finding(subject, True, "confined")
        if (await agents.check(attrs.evolve(job, network=True))).sandbox:
            return Finding(subject, None, "confined with network = true; else each needs an answer")
    except AgentveraError as error:
        return Finding(subject, None, str(error))
    advice = "; install bubblewrap and socat" * (sys.platform == "linux")
    return Finding(subject, False, f"not confined, so each would need your answer{advice}")


async def _alert(notifier: DesktopNotifier | TelegramNotifier, *, is_only_one: bool) -> Finding:
    """A server has no desktop, which matters only if no other channel reaches its user."""
    is_desktop = isinstance(notifier, DesktopNotifier)
    subject = "desktop alerts" if is_desktop else "Telegram alerts"
    try:
        await notifier.send_test()
    except AgentveraError as error:
        return Finding(subject, False if is_only_one or not is_desktop else None, str(error))
    return Finding(subject, True, "a test alert was sent; see that it has arrived")
