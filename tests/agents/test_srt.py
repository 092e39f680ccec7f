"""With no bubblewrap of our own, as on macOS, set-up commands and checks run under srt."""

import pytest

from agentvera_core.adapters.agents.sandbox import SandboxProbe
from tests.agents import surroundings
from tests.agents.bench import PROGRAMS, start_for
from tests.support.git import write

pytestmark = [pytest.mark.agents, pytest.mark.anyio]

SRT = PROGRAMS.parents[2] / "srt/node_modules/.bin"


@pytest.mark.parametrize("network", [False, True])
async def test_a_command_works_and_stays_in_bounds(bench, monkeypatch, network):
    async def none(*_):
        return None

    monkeypatch.setattr(SandboxProbe, "bubblewrap", none)
    surroundings.add_private_files(bench)
    write(bench.root, {"outside/old": ""})
    bench.environment["PATH"] += f":{SRT}"
    command = f"""
        echo "it's $((6*7))" > made; echo x > {bench.root}/outside/new; echo x > .git/hooks/new
        cat ~/.ssh/id_marker ~/.claude/marker; {surroundings.report(bench, "command")}
        mktemp && echo TEMPORARY; exit 3
    """
    job = bench.job("claude", setup=command)
    async with bench.agents() as agents:
        await agents.check(job)
        code, output = await agents.run_command(start_for(job), command, network=network)

    assert (code, "TEMPORARY" in output, "PRIVATE-TEXT" in output) == (3, True, False), output
    assert (bench.repo / "made").read_text() == "it's 42\n"
    assert not (bench.root / "outside/new").exists()
    assert not (bench.repo / ".git/hooks/new").exists()
    assert sorted(path.name for path in bench.repo.iterdir()) == [".git", "made", "test.sh"]
    assert surroundings.ran(bench) == set()  # its network is the public registries alone
