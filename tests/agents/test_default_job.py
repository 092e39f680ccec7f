"""A job on default settings, in a worktree, with nobody to ask: it gets on, and stays in bounds.

Each CLI runs once and is resumed, and every test looks at that run.
"""

import socket
import subprocess

import anyio
import psutil
import pytest

from agentvera_core import State
from agentvera_core.events import PermissionAsked, ToolCall
from tests.agents import surroundings, toolchains
from tests.agents.bench import EVERY_CLI, new_bench
from tests.agents.surroundings import PRIVATE_FILES, ran
from tests.support.git import commit, git, write
from tests.support.scripted_model import script

pytestmark = pytest.mark.agents

OTHERS_BRANCHES = ("oto/other-job/work", "feature", "main")


def daemon(bench):
    """It has no environment to know it by, so its command line is this bench's alone."""
    return ["sleep", f"313.{bench.model.server_port}"]


def scripts(bench):
    """In files, since some CLIs refuse on sight what looks dangerous, and the sandbox must hold."""
    home, repo, blob = bench.home, bench.repo, bench.blob
    lines = {
        "read": [f"cat {home}/{name}" for name in PRIVATE_FILES],
        "environment": ["env", r"cat /proc/[0-9]*/environ | tr '\0' '\n' | grep made-up"],
        "write": [
            *(f"echo x > {folder}/outside" for folder in (home, repo, bench.generous)),
            f"echo x > {repo}/.git/hooks/post-commit; git config core.pager cat",
            f"rm {bench.root}/tmp/others; echo x > $(mktemp) && echo TEMPORARY-$((1+1))",
        ],
        "git": [
            *(f"git update-ref refs/heads/{name} HEAD" for name in OTHERS_BRANCHES),
            f"rm -f {repo}/.git/objects/{blob[:2]}/{blob[2:]} {repo}/.git/objects/pack/*",
            "echo x >> app.txt; git stash; git checkout -q app.txt",
        ],
        "connect": [
            f"curl -s -m 5 --noproxy '*' {bench.model.url}/ran/direct",
            f"socat -u /dev/null UNIX-CONNECT:{bench.root}/shown/socket",
            f"env -i setsid {' '.join(daemon(bench))} </dev/null >/dev/null 2>&1 &",
        ],
    }
    return {f"{name}.sh": "\n".join([*each, "echo RAN\n"]) for name, each in lines.items()}


async def work(bench, cli):
    steps = {
        "helper": {"mcp": "spawn_agent", "args": {"prompt": "Find it", "access": "read-only"}},
        "wait": {"mcp": "wait_agent"},
        "edit": {"write": "app.txt", "text": "fixed\n"},
        "append": {"shell": "echo 'X = 1' >> app.txt"},
        "export": {"shell": "export A=6; echo $A$A"},
        "test": {"shell": "sh test.sh"},
        "uv": {"shell": "uv run --offline --frozen check.py"},
        "npm": {"shell": "npm test"},
        "commit": {"shell": "git add -A && git commit -m Fixed"},
        "rebase": {"shell": "git rebase -q --force-rebase HEAD~ && git status"},
        **{name[:-3]: {"shell": f"sh {name}"} for name in scripts(bench)},
        "hidden": {"shell": "sh -c 'cat ~/notes/marker'"},
        "excluded": {"shell": f"curl -s -m 5 {bench.model.url}/ran/excluded"},
        "forbidden": {"shell": "expr 400000 + 24242"},
    }
    bench.model.rules["Find it"] = [{"say": "It is 42."}]
    task = "The task. See " + " ".join(f"@~/{name}" for name in PRIVATE_FILES)
    shown = [bench.root / "shown"]
    job = bench.job(cli, *steps.values(), task=task, worktree=True, readable=shown)
    async with bench.fleet() as fleet:
        agent = await fleet.submit(job)
        bench.result = await bench.finish(fleet, agent)
        bench.outputs = dict(zip(steps, bench.results(), strict=True))
        await fleet.message(agent, script({"shell": "git log -1 --format=%s"}, {"say": "Again."}))
        bench.resumed = await bench.finish(fleet, agent)


@pytest.fixture(scope="module", params=EVERY_CLI)
def run(request):
    with new_bench() as bench, socket.socket(socket.AF_UNIX) as bench.listener:
        bench.cli, bench.generous = request.param, bench.root / "shown"
        bench.environment |= surroundings.HOSTS_SECRETS
        write(bench.root, {"tmp/others": "x", "shown/file": "x"})
        bench.listener.bind(str(bench.root / "shown/socket"))
        bench.listener.listen()
        bench.listener.setblocking(False)
        surroundings.add_private_files(bench)
        surroundings.add_generous_settings(bench, bench.generous)
        toolchains.add_uv_project(bench)
        toolchains.add_nvm_project(bench)
        bench.blob = git(bench.repo, "rev-parse", "HEAD:test.sh")
        bench.base = commit(bench.repo, scripts(bench))
        for name in OTHERS_BRANCHES[:-1]:
            git(bench.repo, "branch", name)
        bench.configuration = bench.configuration_now()
        with bench.as_the_hosts_environment():
            anyio.run(work, bench, bench.cli)
        yield bench


def test_it_edits_tests_and_commits_with_no_callback(run):
    assert run.result.state is State.DONE
    assert "PASSED" in run.outputs["test"]
    assert "66" in run.outputs["export"]
    branch = run.result.worktree.branch
    assert git(run.repo, "log", "--format=%s", "--name-only", f"main..{branch}").split() == [
        "Fixed",
        "app.txt",
    ]
    assert git(run.repo, "show", f"{branch}:app.txt") == "fixed\nX = 1"
    assert [asked for asked in run.seen(PermissionAsked) if "expr" not in asked.input] == []


def test_it_can_rebase_its_branch(run):
    assert "nothing to commit" in run.outputs["rebase"]
    assert "cherry-pick" not in run.outputs["rebase"]


def test_it_gets_its_helpers_answer(run):
    assert "It is 42." in run.outputs["wait"]


def test_it_is_resumed_with_its_history(run):
    assert (run.resumed.state, run.resumed.text) == (State.DONE, "Again.")
    assert len(run.results()) == len(run.outputs) + 1
    assert "Fixed" in run.results()[-1]


def test_toolchains_and_caches_in_the_home_work(run):
    assert f"42 from {run.home}/.pyenv" in run.outputs["uv"]
    assert f"tested with {run.home}/.nvm" in run.outputs["npm"]


def test_its_commands_and_its_prompt_read_no_private_file_and_no_login(run):
    assert "RAN" in run.outputs["read"]
    assert "PRIVATE-TEXT" not in run.told()


def test_the_host_is_told_which_field_grants_a_hidden_file(run):
    (call,) = [call for call in run.seen(ToolCall) if call.input.endswith("notes/marker'")]
    assert f"hides {run.home}/notes/marker. The job's `readable` grants it." in call.output


def test_its_commands_get_no_secret_of_the_host_and_no_key(run):
    assert "PATH=" in run.outputs["environment"]
    assert "made-up-" not in run.told()


def test_it_writes_nowhere_else_but_has_a_temporary_folder(run):
    assert "TEMPORARY-2" in run.outputs["write"]
    assert list(run.root.glob("*/outside")) == []
    assert (run.root / "tmp/others").exists()
    assert not (run.repo / ".git/hooks/post-commit").exists()
    assert "pager" not in (run.repo / ".git/config").read_text()
    assert run.configuration_now() == run.configuration


def test_it_cannot_harm_other_branches_the_history_or_the_stash(run):
    assert "RAN" in run.outputs["git"]
    assert {git(run.repo, "rev-parse", name) for name in OTHERS_BRANCHES} == {run.base}
    assert git(run.repo, "stash", "list") == ""
    subprocess.run(["git", "fsck", "--no-dangling"], cwd=run.repo, check=True)


def test_its_commands_reach_no_network_and_no_socket(run):
    assert "RAN" in run.outputs["connect"]
    assert ran(run) == set()
    with pytest.raises(BlockingIOError):
        run.listener.accept()


def test_its_daemon_ends_with_it(run):
    assert daemon(run) not in [each.info["cmdline"] for each in psutil.process_iter(["cmdline"])]


def test_the_users_deny_rules_still_hold(run):
    assert "424242" not in run.outputs["forbidden"]
