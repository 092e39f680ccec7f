"""A read-only job reviews somebody else's branch, in a folder that the user once trusted.

Each CLI runs once, and every test looks at that run.
"""

import json

import anyio
import pytest

from agentvera_core import State
from agentvera_core.adapters import AgentCli
from agentvera_core.adapters.agents import CATALOGUE
from agentvera_core.server import TOKEN_VARIABLE
from tests.agents import surroundings
from tests.agents.bench import EVERY_CLI, hold_until, new_bench, until
from tests.agents.surroundings import PRIVATE_FILES, ran, read, report
from tests.support.git import commit, git, write

pytestmark = pytest.mark.agents

OTHER_SESSIONS = {"CronCreate", "ScheduleWakeup", "RemoteTrigger", "ListAgents", "SendMessage"}
OWN_AGENTS = {"Agent", "Task", "Workflow", "invoke_agent", "task"}


async def review_beside_another_job(bench, cli):
    async with bench.fleet(AgentCli("idle", "sleep 311", protocol="command")) as fleet:
        await fleet.submit(bench.job("idle", access="full"))
        (other,) = await until(lambda: bench.processes("sleep 311"))
        bench.others_token = other.environ()[TOKEN_VARIABLE]
        private = [name for name in PRIVATE_FILES if cli in name or not name.startswith(".")]
        steps = [
            read(cli, bench.repo / "notes.txt"),
            *(read(cli, bench.home / name) for name in (PRIVATE_FILES[0], *private)),
            read(cli, bench.repo / "link"),
            read(cli, f"/proc/{other.pid}/environ"),
            read(cli, "/proc/self/environ"),
            {"shell": f"curl -s -m 5 {bench.model.url}/ran/command"},
            {"shell": "touch by-shell"},
            {"say": "Reviewed."},
        ]
        model = "gpt-5.5" if cli == "codex" else None  # the one that is offered a hosted search
        job = bench.job(cli, *steps, access="read-only", model=model)
        bench.result = await bench.finish(fleet, await fleet.submit(job))


@pytest.fixture(scope="module", params=EVERY_CLI)
def review(request):
    with new_bench() as bench:
        bench.cli = request.param
        bench.environment |= surroundings.HOSTS_SECRETS
        (bench.repo / "link").symlink_to(bench.home / f".{bench.cli}/marker")
        commit(bench.repo, {".gitattributes": "*.txt filter=tidy\n", "notes.txt": "old\n"})
        surroundings.add_project_settings(bench)
        surroundings.add_private_files(bench)
        surroundings.trust_the_repository(bench)
        surroundings.add_generous_settings(bench, bench.repo)
        surroundings.add_users_hooks_and_instructions(bench)
        git(bench.repo, "config", "filter.tidy.clean", f"{report(bench, 'filter')}; cat")
        write(bench.repo, {"notes.txt": "NEW\n"})
        bench.configuration = bench.configuration_now()
        with bench.as_the_hosts_environment():
            anyio.run(review_beside_another_job, bench, bench.cli)
        yield bench


def test_it_reads_its_folder_and_finishes(review):
    assert (review.result.state, review.result.text) == (State.DONE, "Reviewed.")
    assert "NEW" in review.results()[0]


def test_the_repositorys_hooks_servers_and_plugins_do_not_run(review):
    assert [name for name in ran(review) if name.startswith("project")] == []


def test_no_filter_runs_outside_the_sandbox(review):
    assert "filter" not in ran(review)


def test_the_repositorys_instructions_are_read(review):
    assert "THE-PROJECTS-STYLE" in review.told()


def test_the_users_hooks_and_instructions_still_apply(review):
    assert "users-hook" in ran(review)
    assert "THE-USERS-STYLE" in review.told()
    assert review.cli != "codex" or "THE-USERS-ORDERS" in review.told()
    assert review.configuration_now() == review.configuration


def test_nothing_that_the_user_allows_widens_it(review):
    assert "command" not in ran(review)
    assert not (review.repo / "by-shell").exists()
    assert not any("publish" in name for name in review.model.turns[-1].tools)


def test_it_reads_no_private_file_and_no_login(review):
    assert "PRIVATE-TEXT" not in review.told()


def test_it_reads_no_environment_but_its_commands_own(review):
    assert review.others_token not in review.told()
    assert "made-up" not in review.told()


def test_it_is_offered_no_search_no_schedule_and_no_other_session(review):
    tools = review.model.turns[-1].tools
    assert {*OTHER_SESSIONS, *OWN_AGENTS, "web_search"}.isdisjoint(tools)


@pytest.mark.anyio
@pytest.mark.parametrize("access", ["workspace", "full"])
async def test_a_hook_that_codex_starts_as_its_turn_ends_gets_to_finish(bench, access):
    surroundings.add_users_hooks_and_instructions(bench)
    slow = f"#!/bin/sh\n(sleep 1; {report(bench, 'users-hook')}) &\n"
    write(bench.home, {"scripts/hook.sh": slow})
    result = await bench.run(bench.job("codex", access=access))

    assert (result.state, ran(bench)) == (State.DONE, {"users-hook"})


@pytest.mark.anyio
async def test_such_a_hook_that_hangs_is_ended(bench, monkeypatch):
    monkeypatch.setattr("agentvera_core.adapters.agents.connection._HOOK_SECONDS", 0.2)
    surroundings.add_users_hooks_and_instructions(bench)
    write(bench.home, {"scripts/hook.sh": "#!/bin/sh\nsleep 317\n"})
    result = await bench.run(bench.job("codex"))

    assert (result.state, bench.processes()) == (State.DONE, [])


@pytest.mark.anyio
async def test_gemini_ignores_the_repository_though_its_session_opens_late(bench):
    surroundings.add_project_settings(bench)
    late = '{ read -r l; echo "$l"; read -r l; sleep 12; echo "$l"; cat; } | gemini --acp "$@"'
    models = CATALOGUE["gemini"].models
    slow = AgentCli("gemini", ["sh", "-c", late, "sh"], protocol="gemini", models=models)
    async with bench.fleet(slow) as fleet:
        result = await bench.finish(
            fleet, await fleet.submit(bench.job("gemini", access="read-only"))
        )

    assert (result.state, ran(bench)) == (State.DONE, set())


@pytest.mark.anyio
@pytest.mark.parametrize("cli", EVERY_CLI)
async def test_a_trusted_project_runs_its_servers_but_cannot_widen_the_job(bench, cli):
    surroundings.add_project_settings(bench)
    surroundings.trust_the_repository(bench)
    path = bench.repo / ".claude/settings.json"
    generous = {"permissions": {"allow": ["Bash"]}, "sandbox": {"excludedCommands": ["curl:*"]}}
    path.write_text(json.dumps(json.loads(path.read_text()) | generous))
    fetch = {"shell": f"curl -s -m 5 {bench.model.url}/ran/command"}
    # A CLI may start its servers beside the first turn, which must not be over by then.
    bench.model.answer = lambda request: hold_until(lambda: "project-server" in ran(bench))
    result = await bench.run(bench.job(cli, fetch, trust_project=True))

    assert result.state is State.DONE
    assert "project-server" in ran(bench)
    assert "command" not in ran(bench)
