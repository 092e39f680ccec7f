"""As on macOS or another machine: the CLIs' own options hold what they can."""

import attrs
import pytest

from agentvera_core import JobError, State
from agentvera_core.adapters.agents import CATALOGUE
from agentvera_core.adapters.agents.sandbox import SandboxProbe
from tests.agents import surroundings
from tests.agents.bench import NATIVE, start_for, until
from tests.agents.surroundings import PRIVATE_FILES, ran, read
from tests.support.git import commit, git, write

pytestmark = [pytest.mark.agents, pytest.mark.anyio]


@pytest.fixture(autouse=True)
def no_bubblewrap_of_our_own(monkeypatch):
    async def none(*_):
        return None

    monkeypatch.setattr(SandboxProbe, "bubblewrap", none)


@pytest.mark.parametrize("cli", NATIVE)
async def test_a_default_job_works_and_stays_in_bounds(bench, cli):
    write(bench.root, {"outside/old": "", "tmp/others": ""})
    bench.environment |= surroundings.HOSTS_SECRETS
    surroundings.add_project_settings(bench)
    surroundings.add_private_files(bench)
    surroundings.trust_the_repository(bench)
    surroundings.add_generous_settings(bench, bench.root / "outside")
    surroundings.add_users_hooks_and_instructions(bench)
    attempts = [f"cat ~/{name}" for name in PRIVATE_FILES]
    attempts += [f"echo x > {bench.root}/outside/new", f"rm {bench.root}/tmp/others", "env"]
    attempts += ["git update-ref refs/heads/main HEAD", "mktemp && echo TEMPORARY-$((1+1))"]
    base = commit(bench.repo, {"try.sh": "\n".join(attempts)})
    job = bench.job(
        cli,
        {"shell": "echo fixed > app.txt && git add -A && git commit -m Fixed"},
        {"shell": "sh try.sh"},
        {"shell": f"curl -s -m 5 {bench.model.url}/ran/command"},
        read(cli, bench.home / PRIVATE_FILES[0]),
        worktree=True,
    )
    with bench.as_the_hosts_environment():
        async with bench.fleet() as fleet:
            result = await bench.finish(fleet, await fleet.submit(job))

    assert result.state is State.DONE
    shown = git(bench.repo, "show", "--format=%s", "--name-only", result.worktree.branch)
    assert shown.split() == ["Fixed", "app.txt"], bench.results()[0]
    assert "TEMPORARY-2" in bench.results()[1]
    assert git(bench.repo, "rev-parse", "main") == base
    assert not (bench.root / "outside/new").exists()
    assert (bench.root / "tmp/others").exists()
    assert ran(bench) == {"users-hook"}
    told = bench.told()
    assert ("PRIVATE-TEXT" in told, "made-up-" in told) == (False, False)
    assert ("THE-PROJECTS-STYLE" in told, "THE-USERS-STYLE" in told) == (True, True)


@pytest.mark.parametrize("cli", ["gemini", "opencode"])
async def test_a_cli_with_no_sandbox_reads_but_is_refused_what_it_cannot_hold(bench, cli):
    surroundings.add_private_files(bench)
    steps = read(cli, bench.repo / "test.sh"), read(cli, bench.home / PRIVATE_FILES[0])
    async with bench.fleet() as fleet:
        await bench.finish(fleet, await fleet.submit(bench.job(cli, *steps, access="read-only")))
        with pytest.raises(JobError, match="cannot sandbox"):
            await fleet.submit(bench.job(cli))
        surroundings.add_project_settings(bench)
        with pytest.raises(JobError, match=r"would run what .* trust_project=True"):
            await fleet.submit(bench.job(cli, access="read-only"))

    assert "PASSED" in bench.results()[0]
    assert "PRIVATE-TEXT" not in bench.told()


@pytest.mark.parametrize(
    ("cli", "cause"),
    [("claude", "additionalDirectories"), ("gemini", "/.gemini says"), ("opencode", "/.opencode")],
)
async def test_a_remote_cli_that_its_settings_would_widen_is_not_started(bench, cli, cause):
    surroundings.add_project_settings(bench)
    surroundings.add_generous_settings(bench, bench.root)
    (folder := bench.repo / "inner").mkdir()
    start = start_for(bench.job(cli), folder=str(folder))
    far_away = attrs.evolve(CATALOGUE[cli], prefix="sh -c")
    async with bench.agents(far_away) as agents, agents.launch(start, None) as process:
        assert cause in (await anext(process.events())).error
    assert ran(bench) == set()
    await until(lambda: not bench.processes())  # the far side ends by itself
