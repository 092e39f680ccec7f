"""The same store, and a file that has been edited or has a job that failed."""

import anyio
import pytest

from agentvera_core import Engine, Job, Orchestrator, Settings, SystemClock
from agentvera_core.adapters import SqliteStore
from agentvera_core.effects import Start
from agentvera_core.errors import StoreError
from agentvera_core.testing import FakeProcesses, script
from tests.command.support import BLOCKED, assert_in_order, logs

FAILS = {"error": "model: no such model", "status": 404}
BEHIND = {"after": "blocked"}


def test_a_done_job_is_not_run_again_however_it_is_edited_but_for_its_prompt(desk):
    desk.write({"prompt": logs("one")}, {"prompt": logs("two"), "key": "two"})
    desk.run()
    desk.write(
        {"prompt": logs("edited"), "key": "two"},
        {"prompt": f"\n{logs('one')}  ", "key": "named", "check": "true"},
        {"prompt": logs("new"), "after": "named"},
    )
    assert "Job 1 (two) is a2, and is done. To run it as edited" in desk.run()
    assert "starts" not in desk.run()
    assert desk.log == ["new", "one", "two"]


def test_only_a_new_key_in_place_of_another_runs_a_task_again(desk):
    task = {"prompt": logs("task")}
    for jobs in [task | {"key": "monday"}], [task], [task, task | {"key": "monday"}]:
        desk.write(*jobs)
        desk.run()
    assert desk.log == ["task"]
    desk.write(task | {"key": "tuesday"})
    desk.run()
    assert desk.log == ["task", "task"]


@pytest.mark.parametrize("place", ["prompt", "check"])
def test_a_key_that_is_pasted_in_the_file_is_taken_from_there_again(desk, place):
    key = "ghp_" + "Qz7xVk2wJm9pTr4bNc6dFg8hLs3yUe5aWi1oXv0M"
    text = {"prompt": logs(key), "check": f"echo {key} >> log"}[place]
    desk.write({"prompt": BLOCKED, "key": "blocked"}, {"prompt": "Go", place: text} | BEHIND)
    desk.run("--no-wait", code=3)
    desk("say", "blocked", script({"say": "Done."}))
    assert key not in desk.run("--no-wait")
    assert desk.log == [key]
    assert not any(key.encode() in path.read_bytes() for path in desk.folder.glob("night*"))


def test_two_jobs_with_one_prompt_both_run_once(desk):
    desk.write({"prompt": logs("twin")}, {"prompt": logs("twin"), "model": "hard"})
    desk.run()
    desk.run()
    assert desk.log == ["twin", "twin"]


def test_a_job_that_has_not_begun_follows_the_file_and_one_that_has_goes_on_as_it_was(desk):
    blocked = {"prompt": BLOCKED, "key": "blocked"}
    old, gone = {"prompt": logs("old"), "key": "next"}, {"prompt": logs("back")}
    last = {"prompt": logs("last"), "after": "next"}
    desk.write(blocked, old | BEHIND, last, gone | BEHIND)
    desk.run("--no-wait", code=3)

    desk.write(blocked | {"access": "read-only"})
    assert "It has begun as a1, so its access cannot change" in desk.run(code=2)
    assert desk.states() == ["queued"] * 4

    new = {"prompt": logs("new"), "key": "next"}
    desk.write(blocked | {"check": "false"}, new | BEHIND, last)
    assert_in_order(
        desk.run("--no-wait", code=3),
        "is a1, and has begun, so it keeps its earlier check",
        "another prompt, and replaces a2",
        "another after, and replaces a3",
        r"a4 \(Log back\) has left the file",
    )
    desk.write(blocked, new | BEHIND, last, gone | BEHIND)
    desk("say", "blocked", logs("told"))
    desk.run()
    assert desk.log == ["back", "last", "new", "told"]


@pytest.mark.parametrize(
    ("edit", "minutes"),
    [
        ({"check": "true"}, 3),
        ({"check": "true", "key": "new"}, 3),
        ({"check": "true", "budget": {"minutes": 7}}, 7),
    ],
)
def test_a_replacement_keeps_what_a_person_said_and_set(desk, edit, minutes):
    blocked = {"prompt": BLOCKED, "key": "blocked"}
    later = {"prompt": logs("untold"), "budget": {"minutes": 60}} | BEHIND
    desk.write(blocked, later)
    desk.run("--no-wait", code=3)
    desk("say", "a2", logs("told"))
    desk("budget", "a2", "minutes=3")
    desk("say", "blocked", script({"say": "Done."}))
    desk.write(blocked, later | edit)
    assert "replaces a2" in desk.run()
    assert desk.log == ["told"]
    assert desk.json("status", "a3")["job"]["budget"] == {"minutes": minutes}


@pytest.mark.parametrize("at", ["submitting the new job", "messaging it", "noting that"])
def test_an_edit_is_carried_out_once_if_a_crash_cuts_it_short(desk, monkeypatch, at):
    blocked = {"prompt": BLOCKED, "key": "blocked"}
    desk.write(blocked, {"prompt": logs("old"), "key": "next"} | BEHIND)
    desk.run("--no-wait", code=3)
    desk("say", "next", "Mind the gap")
    desk.write(blocked, {"prompt": logs("new"), "key": "next"} | BEHIND)

    async def crash(*_):
        raise StoreError("The power is cut.")

    async def commit(store, changes, real=SqliteStore.commit):
        noted = changes.get("command/job/next")
        return await (crash if noted and not noted["is_withdrawn"] else real)(store, changes)

    with monkeypatch.context() as patch:
        if at == "noting that":
            patch.setattr(SqliteStore, "commit", commit)
        else:
            patch.setattr(Orchestrator, "message" if at == "messaging it" else "submit", crash)
        assert "The power is cut" in desk.run(code=1)
    desk("say", "blocked", script({"say": "Done."}))
    desk.run()
    assert desk.log == ["new"]
    told = (update.what for update in SqliteStore("night.db").peek_transcript("a3"))
    assert [each.prompt.count("Mind the gap") for each in told if isinstance(each, Start)] == [1]


def test_a_failed_job_stays_so_until_it_is_retried_and_those_after_it_follow(desk):
    fails = {"prompt": logs("tried"), "key": "first", "setup": "test -e ready"}
    desk.write(
        fails,
        {"prompt": logs("after"), "after": "first"},
        {"prompt": logs("stopped"), "after": "first"},
    )
    assert "Its set-up failed" in desk.run("--no-wait", code=3)
    desk("stop", "a3")
    (desk.folder / "ready").touch()
    assert "starts" not in desk.run("--no-wait", code=3)
    desk.run("--retry")
    assert desk.log == ["after", "stopped", "tried"]


def test_an_edit_mends_a_set_up_but_restarts_no_job_that_began_or_that_a_person_stopped(desk):
    def write(**edit):
        jobs = [
            {"prompt": logs("mended"), "setup": "false", "key": "blocked"},
            {"prompt": logs("began", FAILS)},
            {"prompt": logs("stopped")} | BEHIND,
        ]
        desk.write(*(job | edit for job in jobs))

    write()
    desk.run("--no-wait", code=3)
    desk("stop", "a3")
    write(setup="true")
    assert_in_order(desk.run(code=1), "Not done: a2", "Not done: a3", "--retry")
    assert desk.log == ["began", "mended"]


def test_a_budget_that_is_raised_in_the_file_lets_its_job_go_on(desk):
    job = {"prompt": script({"spend": 500}, {"loop": [{"sleep": 0.1}], "until": "message"})}
    desk.write(job | {"budget": {"tokens": 400}})
    assert "agentvera budget a1 tokens=1000" in desk.run("--no-wait", code=3)
    desk.write(job | {"budget": {"tokens": 600}})
    desk.run()
    assert desk.states() == ["done"]


def test_a_job_that_the_store_has_forgotten_is_not_run_again(desk):
    desk.write(
        done := {"prompt": logs("done"), "key": "old"}, failed := {"prompt": logs("failed", FAILS)}
    )
    desk.run(code=1)

    async def forget():
        async with SqliteStore("night.db") as store:
            engine = Engine(Settings(), clock=SystemClock(), records=await store.load())
            engine.forget("a1")
            engine.forget("a2")
            await store.commit(engine.take_changes())

    anyio.run(forget)
    assert "Not done: a2, which ended long ago" in desk.run(code=1)
    desk.write(done, failed, {"prompt": logs("new"), "after": "old"})
    assert "Job 3: after names 'old', which ended so long ago" in desk.run(code=2)
    assert desk.log == ["done", "failed"]


def test_a_night_that_the_first_releases_example_began_goes_on(desk):
    async def earlier_host():
        agents = FakeProcesses(lambda agent, prompt: agent.finish("Done."))
        job = Job(logs("old"), source="automation", agent="scripted", key="0" * 64)
        async with Orchestrator(Settings(), process=agents, store=SqliteStore("night.db")) as fleet:
            await fleet.wait(await fleet.submit(job))

    anyio.run(earlier_host)
    desk.write({"prompt": logs("old")}, {"prompt": logs("new")})
    desk.run()
    assert desk.log == ["new"]


def test_a_job_that_leaves_the_file_and_returns_is_told_all_that_waited_for_it(desk):
    blocked, later = {"prompt": BLOCKED, "key": "blocked"}, {"prompt": logs("x")} | BEHIND
    desk.write(blocked, later)
    desk.run("--no-wait", code=3)
    desk("say", "a2", "Mind the gap")
    desk.write(blocked)
    desk.run("--no-wait", code=3)
    desk("say", "a2", "Mind the step")
    desk.write(blocked, later)
    desk("say", "blocked", script({"say": "Done."}))
    desk.run()
    told = (update.what for update in SqliteStore("night.db").peek_transcript("a3"))
    (prompt,) = (each.prompt for each in told if isinstance(each, Start))
    assert (prompt.count("Mind the gap"), prompt.count("Mind the step")) == (1, 1)
