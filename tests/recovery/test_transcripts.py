"""Conversations outlive their host, within their limits."""

import os
import shutil
import signal
import sqlite3
from pathlib import Path

import anyio
import pytest

from agentvera_core import Orchestrator, Settings, State
from agentvera_core._transcript_entries import CONVERSATION, decode_entry, encode_entry
from agentvera_core.adapters import SqliteStore
from agentvera_core.adapters.sqlite import database
from agentvera_core.errors import ConfigError
from agentvera_core.events import Said, ToolCall
from agentvera_core.runtime import driver, orchestrator, rounds, transcripts
from agentvera_core.testing import (
    FakeNotifier,
    FakeProcesses,
    ManualClock,
    MemoryStore,
    MemoryTranscripts,
)
from agentvera_core.updates import PortFailed, Update
from tests.adapters.notify.support import until
from tests.adapters.sqlite.support import contents, host
from tests.support.scenario import job
from tests.test_recording import ONE_OF_EACH

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def a_slow_disk_is_waited_for(monkeypatch):
    monkeypatch.setattr(orchestrator, "_TRANSCRIPT_SECONDS", 60)
    monkeypatch.setattr(driver, "_LAST_TRANSCRIPTS_SECONDS", 60)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state" / "fleet.db"


def saying(*events):
    return FakeProcesses(lambda agent, prompt: (agent.emit(*events), agent.finish()))


def opened(store, process=None, **options):
    store = SqliteStore(store) if isinstance(store, Path) else store
    return Orchestrator(Settings(), process=process or saying(Said("Hi")), store=store, **options)


async def run(fleet, *args, **fields):
    return (await fleet.wait(await fleet.submit(job(*args, **fields)))).id


async def read_again(store, agent_id, **options):
    async with opened(store, paused=True, **options) as fleet:
        return fleet.conversation(agent_id)


def kinds(conversation):
    return [type(update.what).__name__ for update in conversation]


def test_each_kind_of_entry_comes_back_as_it_was():
    updates = [Update(1.5, 2.5, what, "a2", "a1") for what in ONE_OF_EACH]
    entries = [update for update in updates if type(update.what) in CONVERSATION]

    assert {type(update.what) for update in entries} == set(CONVERSATION)
    assert [decode_entry("a2", encode_entry(update)) for update in entries] == entries
    saved = b'2 ["ToolCall",1,2,null,{"kind":"shell","input":"ls"}]'  # later releases must read it
    assert decode_entry("a1", saved) == Update(1, 2, ToolCall("shell", input="ls"), "a1")


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_a_conversation_survives_and_goes_on(path):
    async with opened(path, saying(ToolCall("shell", "Bash", "ls", "é \ud83d \0"))) as fleet:
        before = fleet.conversation(agent_id := await run(fleet))
    async with opened(path) as fleet:
        with fleet.enter(agent_id) as entered:
            assert [await anext(entered) for _ in before] == before
        await fleet.message(agent_id, "More")
        await fleet.wait(agent_id)

    after = await read_again(path, agent_id)
    assert after[:3] == before
    assert kinds(after) == ["Start", "ToolCall", "TurnEnded", "Start", "Said", "TurnEnded"]


async def test_it_survives_a_kill_in_mid_turn(path):
    body = """
        pass
    from agentvera_core import Job, Orchestrator, Settings, events, testing
    from agentvera_core.runtime import rounds
    rounds.ROUND_SECONDS = 0.1
    class Telling(SqliteStore):
        async def save_transcripts(self, changes):
            await super().save_transcripts(changes)
            if b"So far" in b"".join(changes.values()):
                print("saved")
    agents = testing.FakeProcesses(lambda agent, prompt: agent.emit(events.Said("So far")))
    async with Orchestrator(Settings(), process=agents, store=Telling(sys.argv[1])) as fleet:
        await fleet.submit(Job("Work", source="automation", agent="claude"))
        await anyio.sleep_forever()
    """
    with host(path, body) as process:
        assert process.stdout.readline() == "saved\n"
        os.kill(process.pid, signal.SIGKILL)

    files = contents(path.parent)
    assert SqliteStore(path).peek_transcript("a1")[1].what == Said("So far")
    assert contents(path.parent) == files
    assert (await read_again(path, "a1"))[1].what == Said("So far")


@pytest.mark.parametrize("store", [MemoryStore, lambda: None])
async def test_it_is_saved_in_every_round_of_a_long_turn(monkeypatch, store):
    monkeypatch.setattr(rounds, "ROUND_SECONDS", 0.01)
    saved, agents = MemoryTranscripts(), []
    process = FakeProcesses(lambda agent, prompt: agents.append(agent))
    async with opened(store(), process, transcripts=saved) as fleet:
        await fleet.submit(job())
        await until(lambda: agents)
        for words in ("So far", "So good"):
            agents[0].emit(Said(words))
            await until(lambda last=words: last.encode() in b"".join(saved.entries.values()))


async def test_it_is_read_from_the_file_with_or_without_a_host(path):
    async with opened(path) as fleet:
        first, _ = await run(fleet), await run(fleet)
        assert SqliteStore(path).peek_transcript(first) == fleet.conversation(first) != []

    assert SqliteStore(path).peek_transcript(first) == fleet.conversation(first)
    assert SqliteStore(path).peek_transcript("a9") == []


async def test_no_secret_is_saved(path, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", secret := "made-up-value-0123456789")
    events = Said(f"It is {secret}"), ToolCall("shell", "Bash", f"echo {secret}", secret)
    async with opened(path, saying(*events)) as fleet:
        await run(fleet, f"Use {secret}")
        saved = b"".join(file.read_bytes() for file in path.parent.iterdir())

    assert b"It is ***" in saved
    assert secret.encode() not in saved


async def test_it_is_in_a_backup_and_survives_a_repair(path, tmp_path):
    notifier = FakeNotifier()
    async with opened(store := SqliteStore(path), notifier=notifier) as fleet:
        first = await run(fleet)
        await store.backup(tmp_path / "copy.db")
        shutil.rmtree(path.parent)
        second = await run(fleet)

    assert [alert.title for alert in notifier.alerts] == ["The store had to be repaired"]
    for file, agent_id in (tmp_path / "copy.db", first), (path, first), (path, second):
        assert await read_again(file, agent_id) == fleet.conversation(agent_id) != []


async def test_what_is_saved_while_the_file_is_gone_is_in_the_repair(path):
    async with SqliteStore(path) as store:
        shutil.rmtree(path.parent)
        await store.save_transcripts({("a1", 1): b"1"})
        assert "deleted" in await store.commit({})
    async with SqliteStore(path) as store:
        assert (await store.load(), await store.load_transcripts()) == ({}, {("a1", 1): b"1"})


async def test_only_records_are_synced(path, monkeypatch):
    levels = []

    def write(connection, changes, real=database.write):
        levels.append(connection.execute("PRAGMA synchronous").fetchone()[0])
        real(connection, changes)

    monkeypatch.setattr(database, "write", write)
    async with SqliteStore(path) as store:
        await store.save_transcripts({("a1", 1): b"1"})
        await store.commit({"a": {}})

    assert levels == [1, 2]  # NORMAL, which leaves the log unsynced, and FULL


async def test_it_goes_when_its_job_is_forgotten(path):
    clock = ManualClock()
    async with opened(path, clock=clock) as fleet:
        await run(fleet, "Long ago " * 2000)
    clock.advance(8 * 24 * 3600)
    async with opened(path, clock=clock) as fleet:
        kept = await run(fleet)

    async with SqliteStore(path) as store:
        assert {agent_id for agent_id, _ in await store.load_transcripts()} == {kept}
    assert b"Long ago" not in path.read_bytes()


async def test_that_of_a_job_which_was_never_saved_is_not_given_to_the_next():
    saved = MemoryTranscripts()
    for prompt in ("Lost", "New"):
        async with opened(MemoryStore(), transcripts=saved) as fleet:
            conversation = fleet.conversation(await run(fleet, prompt))

    assert (conversation[0].what.prompt, len(conversation), len(saved.entries)) == ("New", 3, 3)


@pytest.mark.parametrize(
    ("limit", "value"),
    [("MAX_SAVED_BYTES", 20_000), ("MAX_AGENTS", 2), ("MAX_ENTRIES", 5), ("MAX_CHARS", 500)],
)
async def test_each_limit_holds_across_restarts_and_the_newest_stays(limit, value, monkeypatch):
    monkeypatch.setattr(transcripts, limit, value)
    store, saved = MemoryStore(), MemoryTranscripts()
    for _ in range(3):
        async with opened(store, saying(*[Said("\0" * 100)] * 10), transcripts=saved) as fleet:
            await fleet.message(agent_id := await run(fleet), "More")
            await fleet.wait(agent_id)
        kept = [u for agent in fleet.status().agents for u in fleet.conversation(agent.id)]
        assert len(saved.entries) == len(kept)
        assert await read_again(store, agent_id, transcripts=saved) == fleet.conversation(agent_id)

    assert len(kept) < 3 * 24
    assert kinds(fleet.conversation(agent_id))[-2:] == ["Said", "TurnEnded"]
    assert sum(map(len, saved.entries.values())) <= transcripts.MAX_SAVED_BYTES


async def test_a_large_job_is_not_saved_again_with_each_start():
    saved, prompt = MemoryTranscripts(), "word " * 20_000
    async with opened(store := MemoryStore(), transcripts=saved) as fleet:
        agent_id = await run(fleet, prompt, data="x" * 900_000)

    assert sum(map(len, saved.entries.values())) < len(prompt) + 10_000
    assert (await read_again(store, agent_id, transcripts=saved))[0].what.prompt == prompt


async def test_a_failing_store_is_reported_once_stops_no_job_and_catches_up():
    saved, seen = MemoryTranscripts(is_full=True), []
    async with opened(MemoryStore(), transcripts=saved, listener=seen.append) as fleet:
        for _ in range(2):
            assert fleet.agent(await run(fleet)).state is State.DONE
        saved.is_full = False

    failures = [update.what for update in seen if isinstance(update.what, PortFailed)]
    assert failures == [PortFailed("saving transcripts", "The transcript store is full.")]
    assert len(saved.entries) == 6


async def test_a_store_that_hangs_holds_up_no_agent(monkeypatch):
    monkeypatch.setattr(rounds, "ROUND_SECONDS", 0.01)
    called, released = anyio.Event(), anyio.Event()

    class Hanging(MemoryTranscripts):
        async def save_transcripts(self, changes):
            called.set()
            await released.wait()

    async with opened(MemoryStore(), transcripts=Hanging()) as fleet:
        await fleet.submit(job())
        await called.wait()
        agent_id = await fleet.submit(job())
        await until(lambda: fleet.agent(agent_id).state is State.DONE)
        released.set()


async def test_what_comes_during_a_slow_write_is_saved_after_it(monkeypatch):
    monkeypatch.setattr(rounds, "ROUND_SECONDS", 0.01)
    called, released, agents = anyio.Event(), anyio.Event(), []

    class Slow(MemoryTranscripts):
        async def save_transcripts(self, changes):
            called.set()
            await released.wait()
            await super().save_transcripts(changes)

    process = FakeProcesses(lambda agent, prompt: agents.append(agent))
    async with opened(MemoryStore(), process, transcripts=(saved := Slow())) as fleet:
        agent_id = await fleet.submit(job())
        await called.wait()
        await until(lambda: agents)
        agents[0].finish("Last words")
        await until(lambda: fleet.agent(agent_id).state is State.DONE)
        await anyio.sleep(0.1)  # the rounds are over
        released.set()
        await until(lambda: b"Last words" in b"".join(saved.entries.values()))


async def test_a_damaged_entry_costs_only_itself(path):
    async with opened(path) as fleet:
        agent_id = await run(fleet)
    with sqlite3.connect(path) as file:
        file.execute("UPDATE transcripts SET entry = 'torn' WHERE number = 2")
    file.close()

    assert kinds(await read_again(path, agent_id)) == ["Start", "TurnEnded"]


async def test_a_store_of_the_first_release_gains_them(tmp_path):
    path = Path(shutil.copy(Path(__file__).with_name("version_1") / "fleet.db", tmp_path))
    async with opened(path, paused=True, clock=ManualClock(start=1_800_002_000)) as fleet:
        earlier = {agent.id for agent in fleet.status().walk()}
        agent_id = await fleet.submit(job(source="user"))
        await fleet.wait(agent_id, until_idle=True)

    async with opened(path, paused=True, clock=ManualClock(start=1_800_002_000)) as fleet:
        assert {agent.id for agent in fleet.status().walk()} == {*earlier, agent_id} != {agent_id}
        assert kinds(fleet.conversation(agent_id)) == ["Start", "Said", "TurnEnded"]


async def test_a_store_with_only_records_works_as_before():
    async with opened(store := MemoryStore()) as fleet:
        assert len(fleet.conversation(agent_id := await run(fleet))) == 3

    assert await read_again(store, agent_id) == []
    with pytest.raises(ConfigError, match="transcripts cannot be a MemoryStore"):
        opened(store, transcripts=store)


async def test_a_separate_file_is_hidden_from_agents_too(path, tmp_path):
    process, hidden = saying(), []
    process.protect = hidden.extend
    async with opened(path, process, transcripts=SqliteStore(tmp_path / "talk.db")):
        assert {str(path), str(tmp_path / "talk.db"), f"{tmp_path}/talk.db-wal"} <= set(hidden)
