"""Secrets reach agents, and nothing that is saved, recorded or shown."""

import json
from contextlib import asynccontextmanager

import pytest
from anyio import wait_all_tasks_blocked as settled

from agentvera_core import Job, JobError, Orchestrator, Settings, State
from agentvera_core.adapters import LocalAgents, SqliteStore, TelegramNotifier
from agentvera_core.errors import DeliveryError, StoreError
from agentvera_core.events import (
    Exited,
    PermissionAsked,
    Retrying,
    Said,
    ToolCall,
    ToolStarted,
    TurnEnded,
    TurnStarted,
)
from agentvera_core.ports import CommandResult
from agentvera_core.recording import Recorder
from agentvera_core.testing import (
    SCRIPTED,
    FakeNotifier,
    FakeProcesses,
    ManualClock,
    MemoryStore,
    script,
)
from tests.support.scenario import job

pytestmark = pytest.mark.anyio

KNOWN = "made-up-value-of-the-host"
SHAPED = "ghp" + "_" + "MADEUP" * 6
BOTH = f"with {KNOWN} and {SHAPED}"


@pytest.fixture(autouse=True)
def secret_in_the_environment(monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", KNOWN)


class LoggingStore(MemoryStore):
    ever_written = ""

    async def commit(self, changes):
        self.ever_written += json.dumps(changes)
        await super().commit(changes)


class Host:
    """An orchestrator's ports, and all that they have been shown."""

    def __init__(self, process=None):
        self.process = process or FakeProcesses()
        self.store, self.notifier, self.seen = LoggingStore(), FakeNotifier(), []

    def open(self, settings=None, **options):
        self.fleet = Orchestrator(
            settings or Settings(),
            process=self.process,
            store=self.store,
            notifier=self.notifier,
            clock=ManualClock(),
            listener=self.seen.append,
            approve=lambda *asked: self.seen.append(asked),
            **options,
        )
        return self.fleet

    def leaks(self, *secrets):
        status = self.fleet.status()
        talk = [self.fleet.conversation(agent.id) for agent in status.agents]
        shown = repr((self.store.ever_written, self.notifier.alerts, self.seen, status, talk))
        return [secret for secret in secrets or (KNOWN, SHAPED) if secret in shown]


@pytest.mark.parametrize("is_attached", [False, True])
@pytest.mark.parametrize(
    "events",
    [
        [Said(BOTH), TurnEnded(text=BOTH)],
        [ToolStarted("shell", BOTH, BOTH), *[ToolCall("shell", "Bash", BOTH, BOTH)] * 5],
        [PermissionAsked("r1", "shell", "Bash", BOTH)],
        [Retrying(BOTH), TurnEnded("fatal", error=BOTH)],
        [Exited(1, BOTH, fatal=True)],
    ],
)
async def test_no_event_carries_a_secret_in(events, is_attached):
    host = Host(FakeProcesses(lambda agent, _: agent.emit(*events)))
    async with host.open(Settings.from_mapping({"supervisor": {"watch": "all"}})) as fleet:
        if is_attached:
            async with fleet.attach(job(BOTH)) as mine:
                for event in (TurnStarted(), *events):
                    mine.report(event)
        else:
            await fleet.submit(job())
        await settled()
    assert host.leaks() == []
    assert "with *** and ***" in repr(host.seen)


async def test_ports_and_runs_name_secrets_of_their_own():
    secrets = ("key-of-an-account", "token-of-this-run", "token-of-a-channel", "login-of-a-store")

    class WithKeys(FakeProcesses):
        @asynccontextmanager
        async def launch(self, start, tools):
            async with super().launch(start, tools) as agent:
                agent.secrets = [secrets[1]]
                yield agent
            raise OSError(" ".join(secrets))

    class Channel:
        secrets = ("token-of-a-channel",)

        async def notify(self, alert):
            pass

    host = Host(WithKeys(lambda agent, _: agent.finish(" ".join(secrets))))
    host.process.secrets, host.store.secrets = [secrets[0]], [secrets[3]]
    host.notifier = type("Both", (Channel,), {"alerts": []})()
    async with host.open() as fleet:
        assert (await fleet.wait(await fleet.submit(job()))).text == "*** *** *** ***"
    assert host.leaks(*secrets) == []


async def test_secret_that_is_set_or_changed_while_open_is_known_at_once(monkeypatch):
    host = Host()
    async with host.open() as fleet:
        monkeypatch.setenv("LATE_TOKEN", "set-after-opening")
        agent_id = await fleet.submit(job("Use set-after-opening"))
        await settled()
        monkeypatch.setenv("LATE_TOKEN", "changed-in-mid-run")
        host.process.agents[agent_id].finish("changed-in-mid-run set-after-opening")
        assert (await fleet.wait(agent_id)).text == "*** ***"
    assert host.leaks("set-after-opening", "changed-in-mid-run") == []


def test_telegram_names_its_token():
    assert TelegramNotifier("1234567:made-up-key", 1).secrets == ["made-up-key"]


async def test_errors_of_ports_are_masked():
    class Careless(FakeProcesses):
        async def check(self, job):
            if job.title:
                raise JobError(BOTH)
            return await super().check(job)

        async def interrupt(self):
            raise OSError(BOTH)

    async def careless_commit(changes):
        raise OSError(BOTH)

    host = Host(Careless())
    host.notifier.failures.append(DeliveryError(BOTH, permanent=True))
    async with host.open() as fleet:
        with pytest.raises(JobError, match=r"^with \*\*\* and \*\*\*$"):
            await fleet.submit(job(title="Refused"))
        agent_id = await fleet.submit(job())
        await settled()
        host.process.agents[agent_id].interrupt = host.process.interrupt
        await fleet.message(agent_id, "Stop", interrupt=True)
        await fleet.report_limit("other")
        await settled()
        host.store.commit = careless_commit
        with pytest.raises(StoreError, match=r"with \*\*\* and \*\*\*$"):
            await fleet.pause()
    assert host.leaks() == []
    assert repr(host.seen).count("with *** and ***") >= 3


async def test_set_up_gets_its_secret_and_its_output_is_masked_before_it_is_cut():
    host = Host()
    output = f"{KNOWN}{'.' * 1990}"
    host.process.command_results[f"login {KNOWN}"] = CommandResult(1, output)
    async with host.open() as fleet:
        result = await fleet.wait(await fleet.submit(job(setup=f"login {KNOWN}")))
    assert result.error.endswith("***" + "." * 1990)
    assert host.leaks(KNOWN[-8:]) == []


async def test_agents_get_prompts_and_messages_as_they_were_written():
    host = Host(FakeProcesses(lambda agent, _: agent.emit(Said("On it."))))
    async with host.open() as fleet:
        parent = await fleet.submit(job(f"Deploy {BOTH}", title=BOTH))
        await settled()
        agent = host.process.agents[parent]
        helper = (await agent.tools.spawn(f"Help {BOTH}", name=BOTH)).helpers[0].id
        await settled()
        await agent.tools.message(helper, f"Again {BOTH}", interrupt=True)
        await fleet.message(parent, f"More {BOTH}", interrupt=True)
        await settled()
    assert agent.prompts == [f"Deploy {BOTH}", f"More {BOTH}"]
    assert agent.start.prompt == agent.start.job.prompt == f"Deploy {BOTH}"
    assert host.process.agents[helper].prompts == [f"Help {BOTH}", f"Again {BOTH}"]
    assert fleet.agent(parent).job.name == "with *** and ***"
    assert host.leaks() == []


async def test_hosts_secret_in_a_prompt_outlasts_a_restart(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "sw0rdfish")
    host = Host()
    async with host.open(paused=True) as fleet:
        agent_id = await fleet.submit(job(f"Use {KNOWN} and sw0rdfish"))
    async with host.open(paused=False):
        await settled()
    assert host.process.agents[agent_id].prompts == [f"Use {KNOWN} and sw0rdfish"]
    assert host.leaks(KNOWN, "sw0rdfish") == []


@pytest.mark.parametrize("has_key", [True, False])
async def test_key_that_went_with_the_last_host_needs_a_person(has_key):
    host = Host()
    async with host.open(paused=True) as fleet:
        agent_id = await fleet.submit(job(f"Use {SHAPED}"))
    async with host.open(paused=False) as fleet:
        await settled()
        (exited,) = [update.what for update in host.seen if isinstance(update.what, Exited)]
        assert (exited.needs_person, exited.fatal, host.process.agents) == (True, False, {})
        answer = f"Use {SHAPED}" if has_key else fleet.agent(agent_id).job.prompt
        await fleet.message(agent_id, answer)
        await settled()
    assert host.process.agents[agent_id].prompts == [f"{answer}\n\n{answer}"]
    assert host.leaks() == []


async def test_job_that_already_has_its_key_resumes_without_it():
    host = Host(FakeProcesses(lambda agent, _: agent.emit(Said("On it."))))
    async with host.open() as fleet:
        agent_id = await fleet.submit(job(f"Use {SHAPED}"))
        await settled()
    async with host.open() as fleet:
        await settled()
        assert fleet.agent(agent_id).state is State.WORKING


async def test_helper_cannot_have_a_placeholder_turned_into_its_secret():
    host = Host()
    async with host.open() as fleet:
        other = fleet.agent(await fleet.submit(job(KNOWN))).job.prompt
        parent = await fleet.submit(job())
        await settled()
        agent = host.process.agents[parent]
        helper = (await agent.tools.spawn("Help")).helpers[0].id
        await settled()
        agent.finish()
        host.process.agents[helper].finish(f"Found {other}.")
        await settled()
        assert "Found ***." in host.process.agents[parent].prompts[-1]


async def test_secrets_that_a_real_process_prints_reach_no_file(tmp_path):
    account = "made-up-key-of-an-account"
    (tmp_path / "conf").write_text(f"{BOTH} {account}\n")
    steps = script({"shell": "cat conf"}, {"say": f"It has {BOTH}; token = lexer.next()"})
    agents = LocalAgents(SCRIPTED, accounts={"second": {"SOME_API_KEY": account}})
    night = Job(steps, source="automation", agent="scripted", cwd=tmp_path, access="full")
    with Recorder(tmp_path / "night.jsonl") as recorder:
        ports = {"store": SqliteStore(tmp_path / "night.db"), "listener": recorder}
        async with Orchestrator(Settings(), process=agents, **ports) as fleet:
            result = await fleet.wait(await fleet.submit(night))
            written = b"".join(path.read_bytes() for path in tmp_path.glob("night.*"))
    assert result.text == "It has with *** and ***; token = lexer.next()"
    assert b"with *** and *** ***" in written
    assert [each for each in (KNOWN, SHAPED, account) if each.encode() in written] == []
