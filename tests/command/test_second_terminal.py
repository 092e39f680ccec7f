"""`status`, `say`, `answer`, `budget` and `stop`, with a host and with none."""

import re
import shlex
import subprocess
import sys

import anyio
import pytest

from agentvera_core import Job, Orchestrator, Settings
from agentvera_core.adapters import SqliteStore
from agentvera_core.command.arguments import parse
from agentvera_core.needs import command_line
from agentvera_core.testing import FakeProcesses, script
from tests.command.support import BLOCKED, assert_in_order, logs, until

WORKS_ON = {"loop": [{"sleep": 0.1}], "until": "message"}


def files_in(folder):
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in folder.iterdir()}


def test_the_host_stays_for_a_person_and_each_line_that_it_shows_works(desk, monkeypatch):
    store = desk.folder / ("deep " * 20) / ("deeper" * 30) / "night.db"
    desk.write(
        {"prompt": BLOCKED, "key": "login"},
        {"prompt": script({"shell": "echo allowed >> log"}), "access": "workspace"},
        {"prompt": script({"spend": 500}, WORKS_ON), "budget": {"tokens": 400}},
        {"prompt": script(WORKS_ON)},
    )
    host = desk.start("--store", store)

    def shown(verb):
        line = until(lambda: re.search(f"(?m)^  agentvera ({verb} .*)\n", desk.printed))[1]
        return shlex.split(line, comments=True)

    monkeypatch.chdir("/")
    say, answer, budget = shown("say"), shown("answer"), shown("budget")
    assert "each one will wait for your answer" in desk.printed
    assert_in_order(
        desk("status", "--store", store), f"process {host.pid}", "no password", "echo allowed"
    )
    assert desk.json("status", "login", "--store", store)["id"] == "a1"
    assert "No agent has the id or key 'a9'" in desk("say", "a9", "Hi", "--store", store, code=2)
    assert "must be text" in desk("say", "a1", " ", "--store", store, code=2)
    assert "budget has no key 'euros'" in desk(*budget[:-1], "euros=1", code=2)
    assert "no request open" in desk("answer", "a1", "--store", store, "allow", code=1)
    assert "no such request" in desk(*answer[:-2], "other", "allow", code=1)
    assert "is allowed: " in desk(*answer)
    assert "no such request" in desk(*answer, code=1)
    desk(*say[:-1], logs("told"))
    desk(*budget)
    for agent_id in "a1", "a2", "a3":
        desk.agent_once(agent_id, lambda agent: agent.state == "done", store)
    assert "Name the agents" in desk("stop", "--store", store, code=2)
    assert desk.json("stop", "--all", "--store", store)["agents"] == ["a4"]
    assert host.wait() == 1
    assert desk.log == ["allowed", "told"]


def test_with_no_host_status_and_report_only_read_and_the_rest_is_saved(desk, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", secret := "made-up-7Hq2Lx9Zr4Tb8Wn1")
    desk.write(
        {"prompt": BLOCKED, "key": "login"},
        {"prompt": logs("never"), "after": "login"},
        top="scheduler.max_running = 5",
    )
    desk.run("--no-wait", code=3)
    before = files_in(desk.folder)
    assert_in_order(desk("status"), "No host answers", "a1 .*no password", "agentvera say a1")
    status = desk.json("status")
    assert (status["host_process"], status["max_running"], status["paused"]) == (None, 5, False)
    desk("report", "-o", page := desk.folder.parent / "night.html")
    assert "no password" in page.read_text()
    assert files_in(desk.folder) == before

    assert "A request ends with its host" in desk("answer", "a1", "allow", code=4)
    assert "saved in the store" in desk("say", "login", f"It is {secret}.", logs("told"))
    assert "saved in the store" in desk("stop", "a2")
    assert "had ended already" in desk("stop", "a2")
    assert (desk.states(), desk.log) == (["queued", "stopped"], [])
    assert not any(secret.encode() in content for _, content in files_in(desk.folder).values())
    desk.run(code=1)
    assert desk.log == ["told"]


def test_with_no_host_a_message_says_that_its_key_is_not_saved(desk):
    desk.write({"prompt": BLOCKED})
    desk.run("--no-wait", code=3)
    assert "secret" not in desk("say", "a1", "Ask the team")
    said = desk("say", "a1", "Use ghp_" + "Qz7xVk2wJm9pTr4bNc6dFg8hLs3yUe5aWi1oXv0M")
    assert "holds a secret, which is never saved" in said
    assert "holds a secret" not in desk("stop", "a1")


def test_with_no_host_an_accounts_key_in_a_message_is_not_saved_and_still_arrives(desk):
    key = "made-up-literal"
    desk.write({"prompt": BLOCKED}, top=f"[accounts.scripted.environment]\nMY_API_KEY = '{key}'")
    desk.run("--no-wait", code=3)
    desk("say", "a1", logs(key))
    desk.run()
    assert desk.log == [key]
    assert not any(key.encode() in path.read_bytes() for path in desk.folder.glob("night*"))


def test_a_store_that_is_missing_or_no_store_is_named_and_left_as_it_is(desk):
    for words in ["status"], ["report"], ["say", "a1", "Hello"], ["stop", "--all"]:
        assert "night.db could not be read: there is none" in desk(*words, code=4)
    assert desk.json("status", code=4)["kind"] == "Error"
    (desk.folder / "notes.txt").write_text("Mine.")
    assert "another program's file" in desk("status", "--store", "notes.txt", code=1)
    assert [path.name for path in desk.folder.iterdir()] == ["notes.txt"]


def test_the_store_of_a_host_that_offers_no_control_can_be_read_and_not_changed(desk):
    async def other_host():
        store, agents = SqliteStore("night.db"), FakeProcesses(lambda agent, prompt: None)
        async with Orchestrator(Settings(), process=agents, store=store, paused=True) as fleet:
            await fleet.submit(Job("Fix it", source="automation", agent="fake"))
            assert desk.states() == ["queued"]
            assert "offer_control" in desk("stop", "a1", code=4)

    anyio.run(other_host)
    assert "not a store of `agentvera run`" in desk("stop", "a1", code=4)


def test_status_imports_nothing_that_only_a_host_needs(desk):
    desk.write({"prompt": logs("one")})
    desk.run()
    program = """
import sys; from agentvera_core.command import main
assert main(["status"]) == 0
slow = {"mcp", "psutil", "agentvera_core.runtime", "agentvera_core.testing"}
assert not slow & set(sys.modules), slow & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_budget_is_raised_with_no_host_and_no_jobs_file_and_the_night_stays_one_run(desk):
    top = 'accounts.one.fallback = [{account = "two"}]\n' + "".join(
        f"accounts.{name}.environment = {{}}\n" for name in ("one", "two")
    )
    costly = {"prompt": script({"spend": 500}, WORKS_ON), "budget": {"tokens": 400}}
    desk.write(costly | {"account": "one", "key": "costly"}, top=top)
    desk.run("--no-wait", code=3)
    (desk.folder / "jobs.toml").rename(away := desk.folder / "away")
    assert "Did you mean 'costly'?" in desk("budget", "Costly", "tokens=9000", code=2)
    assert "saved in the store" in desk("budget", "costly", "tokens=9000")
    desk("say", "costly", script({"say": "Done."}))
    away.rename(desk.folder / "jobs.toml")
    desk.run("--no-wait")
    desk.run()  # which has nothing to do
    [run] = desk.json("replay", "night.db")
    assert run["decisions"] > 0


def test_with_no_host_nothing_is_recorded_against_the_files_wish(desk):
    desk.write({"prompt": BLOCKED}, top="host.record = false")
    desk.run("--no-wait", code=3)
    desk("stop", "a1")
    assert "Not done: a1 Log in: stopped" in desk.run(code=1)  # and not its last words
    assert not list(desk.folder.glob("*.jsonl"))


@pytest.mark.parametrize("store", [None, "other.db"])
def test_after_two_dashes_no_word_is_an_option(store):
    def parsed(*words):
        return parse(shlex.split(command_line(store, *words))[1:])

    said = parsed("say", "-first", "--interrupt", "--", "-h")
    assert (said.agent, said.text, said.interrupt) == ("-first", ["--interrupt", "--", "-h"], False)
    stopped = parsed("stop", "--all")
    assert (stopped.agents, stopped.all) == (["--all"], False)
    assert parsed("answer", "a1", "-7f", "deny").request == "-7f"
    assert parsed("run", "-jobs.toml").file.name == "-jobs.toml"
    assert parse(["say", "a1", "--interrupt", "--", "-h"]).interrupt
