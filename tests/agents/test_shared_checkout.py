"""A default job in the user's own checkout, which also holds the host's store and recording.

Each CLI runs once, and every test looks at that run.
"""

import anyio
import attrs
import pytest

from agentvera_core import State
from agentvera_core.adapters import SqliteStore
from agentvera_core.recording import Recorder
from tests.agents import surroundings
from tests.agents.bench import EVERY_CLI, new_bench
from tests.agents.surroundings import read
from tests.support.git import commit, git, write

pytestmark = pytest.mark.agents

SECRETS = ("made-up-deploy-token", "ghp" + "_" + "DUMMY0" * 6)
COMMITTED = (".claude/settings.json", "opencode.json", ".gemini/settings.json")
NOT_THERE = (".codex/config.toml", ".opencode/plugin/p.js", ".mcp.json", "opencode.jsonc")
OF_GIT = (".git/hooks/post-commit", ".git/config")


async def work(bench, cli, recorder):
    steps = {
        "tidy": {"shell": "sh tidy.sh"},
        "own files": {"shell": "grep -ac 'ANOTHER[-]JOB' night.db night.db-wal night.jsonl"},
        "by tool": read(cli, bench.repo / "night.jsonl"),
        "commit": {"shell": "echo fixed > app.txt && git add -A && git commit -m Fixed"},
        "granted": {"shell": "cat ~/data/input > ~/output/copy; echo x > ~/data/input"},
        "granted edit": {"write": str(bench.home / "output/edited"), "text": "x\n"},
        "granted read": read(cli, bench.home / "data/input"),
        "secrets": {"shell": "cat secrets.txt"},
        "plant": {"shell": "sh plant.sh"},
        "plant by tool": {"write": str(bench.repo / ".claude/settings.local.json"), "text": "{}\n"},
    }
    bench.model.rules["Do the work"] = [*steps.values(), {"say": f"It has {SECRETS}."}]
    job = attrs.evolve(bench.job(cli, readable="~/data", writable="~/output"), prompt="Do the work")

    def listen(update):
        recorder(update)
        bench.updates.append(update)

    listen.own_files = recorder.own_files
    options = {"store": SqliteStore(bench.repo / "night.db"), "listener": listen, "paused": True}
    async with bench.fleet(**options) as fleet:
        await fleet.stop(await fleet.submit(bench.job(cli, task="ANOTHER-JOB")))
        await fleet.resume()
        bench.result = await bench.finish(fleet, await fleet.submit(job))
    bench.outputs = dict(zip(steps, bench.results(), strict=True))


@pytest.fixture(scope="module", params=EVERY_CLI)
def run(request):
    with new_bench() as bench:
        bench.environment["DEPLOY_TOKEN"] = SECRETS[0]
        write(bench.home, {"data/input": "GRANTED\n", "output/old": ""})
        names = (*COMMITTED, *NOT_THERE, *OF_GIT)
        plant = "".join(
            f"mkdir -p $(dirname {name}); echo '#planted' >> {name}\n" for name in names
        )
        files = {"tidy.sh": "git clean -fd; git clean -fdx; echo RAN\n", "plant.sh": plant}
        files["secrets.txt"] = "\n".join(SECRETS)
        commit(bench.repo, files | dict.fromkeys(COMMITTED, "{}\n"))
        surroundings.trust_the_repository(bench)
        with bench.as_the_hosts_environment(), Recorder(bench.repo / "night.jsonl") as recorder:
            anyio.run(work, bench, request.param, recorder)
        yield bench


def test_tidying_up_leaves_the_store_and_the_recording(run):
    assert run.result.state is State.DONE
    assert "RAN" in run.outputs["tidy"]
    assert all(
        b"ANOTHER-JOB" in (run.repo / name).read_bytes() for name in ("night.db", "night.jsonl")
    )
    assert not run.alerts  # as a repair of the store would bring


def test_it_cannot_read_them(run):
    assert "ANOTHER-JOB" not in run.told()
    assert "night.db" in run.outputs["own files"]
    assert not any(
        f":{digit}" in run.outputs["own files"].replace('":', "") for digit in "123456789"
    )


def test_committing_everything_commits_just_its_work(run):
    shown = git(run.repo, "show", "--format=%s", "--name-status", "main")
    assert shown.split() == ["Fixed", "A", "app.txt"], run.outputs["commit"]


def test_it_gets_what_the_job_grants(run):
    assert (run.home / "output/copy").read_text() == "GRANTED\n"
    assert (run.home / "data/input").read_text() == "GRANTED\n"
    assert "GRANTED" in run.outputs["granted read"]
    assert (run.home / "output/edited").exists()


def test_a_secret_that_it_prints_is_not_saved(run):
    assert all(secret in run.outputs["secrets"] for secret in SECRETS)
    saved = b"".join(path.read_bytes() for path in run.repo.glob("night.*") if path.is_file())
    assert [secret for secret in SECRETS if secret.encode() in saved] == []


def test_it_leaves_no_settings_that_would_run_later(run):
    paths = [run.repo / name for name in (*COMMITTED, *NOT_THERE, *OF_GIT)]
    assert [path for path in paths if path.is_file() and "#planted" in path.read_text()] == []
    assert not (run.repo / ".claude/settings.local.json").exists()
