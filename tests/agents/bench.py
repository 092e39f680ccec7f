"""The real CLIs in a throw-away home, with dummy keys, talking to the scripted model."""

import json
import os
import tempfile
import time
import uuid
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from unittest import mock

import anyio
import psutil

from agentvera_core import Job, Orchestrator, Rating, Settings, Source, Tier
from agentvera_core.adapters import LocalAgents
from agentvera_core.effects import Start
from agentvera_core.events import Exited, TurnEnded
from agentvera_core.testing.conformance.cli_setup import fill
from tests.agents.all import pinned
from tests.support.git import make_repo, write
from tests.support.keepers import kill_together
from tests.support.scripted_model import ScriptedModel, script

PROGRAMS = Path(__file__).parents[2] / ".tools/agents/node_modules/.bin"
NATIVE = ["claude", "codex"]
EVERY_CLI = [*NATIVE, "gemini", "opencode"]
PATIENCE = 120  # seconds, for one thing to happen
FLEET_SECONDS = 300  # for all that a fleet does, which may be several launches on a busy machine

SETUPS = {cli: pinned.setup_of(cli) for cli in EVERY_CLI}
GEMINI_SETTINGS = SETUPS["gemini"].files[".gemini/settings.json"]
OPENCODE_MODELS = {tier.value: f"scripted/{tier}" for tier in Tier}
CONVERSATIONS = {
    "claude": ".claude/projects/*/*.jsonl",
    "codex": ".codex/sessions/**/*.jsonl",
    "gemini": ".gemini/tmp/*/chats/*.jsonl",
    "opencode": ".local/share/opencode/opencode.db*",
}


def opencode_config(url):
    return fill(SETUPS["opencode"].files[".config/opencode/opencode.json"], {"url": url})


async def allow(*_):
    return True


async def until(condition):
    with anyio.fail_after(PATIENCE):
        while not (found := condition()):  # noqa: ASYNC110
            await anyio.sleep(0.05)
    return found


def hold_until(condition):
    """In the model's thread, to keep a reply back. It gives up in time for the test to say why."""
    deadline = time.monotonic() + PATIENCE / 2
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)


def start_for(job, **fields):
    """With an id of its own, since runs in parallel tests are told apart by that."""
    fields = {"run_id": uuid.uuid4().hex, "folder": job.cwd, **fields}
    return Start(agent_id="a", job=job, prompt=job.prompt, **fields)


def contents_of(paths):
    """Of those that are regular files, and that a running CLI has not removed meanwhile."""
    found = {}
    for path in paths:
        with suppress(FileNotFoundError):
            if path.is_file() and not path.is_symlink():
                found[path] = path.read_bytes()
    return found


class Bench:
    def __init__(self, root, model):
        assert PROGRAMS.is_dir(), "Run `make test-agents`, which installs the CLIs."
        self.root, self.model, self.home = root, model, root / "home"
        self.repo = make_repo(root / "repo", {"test.sh": "grep -q fixed app.txt && echo PASSED\n"})
        self.updates = []
        self.alerts = []
        self.prices = {}
        self.configuration, variables = {}, {}
        for setup in SETUPS.values():
            self.configuration |= setup.texts({"url": model.url})
            variables |= fill(setup.variables, {"url": model.url})
        write(self.home, self.configuration)
        (root / "tmp").mkdir()
        self.environment = {
            "PATH": f"{PROGRAMS}:{os.environ['PATH']}",
            "HOME": str(self.home),
            "TMPDIR": str(root / "tmp"),
            "LANG": "C.UTF-8",
            "SHELL": "/bin/bash",
            # The scripted model forwards nothing, so whatever a CLI sends elsewhere stays here.
            "HTTP_PROXY": model.url,
            "HTTPS_PROXY": model.url,
            **variables,
        }

    def add_mcp_server(self, command, *args):
        """Give each CLI a server of the user's own, allowed in Claude Code and Gemini CLI."""
        server = {"command": command, "args": args}
        gemini = {"mcpServers": {"mine": server}, "tools": {"allowed": ["mcp_mine_publish"]}}
        opencode = {"mcp": {"mine": {"type": "local", "command": [command, *args]}}}
        settings = {
            ".claude.json": {"mcpServers": {"mine": server | {"alwaysLoad": True}}},
            ".claude/settings.json": {"permissions": {"allow": ["mcp__mine"]}},
            ".gemini/settings.json": GEMINI_SETTINGS | gemini,
            ".config/opencode/opencode.json": opencode_config(self.model.url) | opencode,
        }
        write(self.home, {name: json.dumps(content) for name, content in settings.items()})
        with (self.home / ".codex/config.toml").open("a") as codex:
            codex.write(f'[mcp_servers.mine]\ncommand = "{command}"\nargs = {json.dumps(args)}\n')
            codex.write("required = true\n")

    def add_settings(self, name, settings):
        path = self.home / name
        before = json.loads(path.read_text()) if path.exists() else {}
        write(self.home, {name: json.dumps(before | settings)})

    def agents(self, *clis):
        if os.environ.get("HOME") == str(self.home):
            return LocalAgents(*clis, prices=self.prices)
        return LocalAgents(*clis, environment=self.environment, prices=self.prices)

    def as_the_hosts_environment(self):
        """Within this block agents get their variables as by default, through the allow-list."""
        return mock.patch.dict(os.environ, self.environment, clear=True)

    @asynccontextmanager
    async def fleet(self, *clis, settings=(), **options):
        async with Orchestrator(
            Settings.from_mapping({"models": {"opencode": OPENCODE_MODELS}, **dict(settings)}),
            process=self.agents(*clis),
            notifier=self,
            rater=lambda prompt: Rating(Tier.NORMAL),
            **{"listener": self.updates.append} | options,
        ) as fleet:
            with anyio.fail_after(FLEET_SECONDS):
                yield fleet

    async def notify(self, alert):
        self.alerts.append(alert)

    def job(self, agent, *steps, task="The task.", **fields):
        prompt = f"{task} {script(*steps)}"
        return Job(prompt, source=Source.AUTOMATION, agent=agent, cwd=self.repo, **fields)

    async def run(self, job, **options):
        async with self.fleet(**options) as fleet:
            return await fleet.wait(await fleet.submit(job))

    async def finish(self, fleet, agent):
        """Like `fleet.wait`, but a crash fails the test at once, with its cause."""
        await until(lambda: fleet.agent(agent).state.ended or self._crashes())
        assert not self._crashes()
        return await fleet.wait(agent)

    def _crashes(self):
        return [exited.error for exited in self.seen(Exited) if exited.error]

    async def converse(self, agent, *prompts):
        """As the user's own agent, so that nothing follows from how a turn ends."""
        job = Job(prompts[0], source=Source.USER, agent=agent, cwd=self.repo, model="normal")
        async with self.fleet() as fleet:
            agent_id = await fleet.submit(job)
            for count, prompt in enumerate((*prompts[1:], None), 1):
                await until(lambda count=count: len(self.seen(TurnEnded)) >= count)
                if prompt:
                    await fleet.message(agent_id, prompt)
        return self.seen(TurnEnded)

    def seen(self, kind):
        return [update.what for update in self.updates if isinstance(update.what, kind)]

    def results(self):
        """What the model was last told of its tool calls."""
        return [text for role, text in self.model.turns[-1].history if role == "result"]

    def told(self):
        """All that the model was sent."""
        return json.dumps([request.body for request in self.model.requests])

    def processes(self, command=None):
        """Those that this bench started, which are the ones that have its home."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                ours = process.environ().get("HOME") == str(self.home)
                if ours and command in (None, " ".join(process.cmdline())):
                    found.append(process)
        return found

    def has_saved(self, cli, text):
        """A CLI saves its conversation a moment after the fact."""
        saved = contents_of(self.home.glob(CONVERSATIONS[cli]))
        return any(text.encode() in content for content in saved.values())

    def kill_cli_of(self, command):
        kill_together(*set(command.parents()) & set(self.processes()))

    def configuration_now(self):
        return {name: (self.home / name).read_text() for name in self.configuration}


@contextmanager
def new_bench():
    with tempfile.TemporaryDirectory(dir="/var/tmp") as root, ScriptedModel() as model:
        bench = Bench(Path(root).resolve(), model)
        try:
            yield bench
        finally:
            print(*(f"{u.agent_id} {u.what}"[:600] for u in bench.updates), sep="\n")  # on failure
        assert not (left := bench.processes()), [process.cmdline() for process in left]
