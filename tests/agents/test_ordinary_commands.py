"""On default access, a real CLI's commands work as they would in the user's shell."""

import json

import pytest

from tests.agents.bench import NATIVE
from tests.support.git import write

pytestmark = [pytest.mark.agents, pytest.mark.anyio]


@pytest.mark.parametrize("cli", NATIVE)
async def test_a_command_finds_the_hosts_tools_and_writes_in_its_folder(bench, cli):
    write(bench.home, {"tools/bin/mine": "#!/bin/sh\necho found"})
    (bench.home / "tools/bin/mine").chmod(0o755)
    bench.environment["PATH"] += f":{bench.home}/tools/bin"
    steps = {"shell": "mine > app.py"}, {"shell": "echo 'x = 1' >> app.py"}, {"say": "Done."}
    result = await bench.run(bench.job(cli, *steps))
    assert ((bench.repo / "app.py").read_text(), result.denials) == ("found\nx = 1\n", ())


async def test_such_a_write_does_not_get_past_the_users_ask_rule(bench):
    settings = {"permissions": {"ask": ["Bash(touch *)"]}}
    write(bench.home, {".claude/settings.json": json.dumps(settings)})
    steps = {"shell": "echo 'x = 1' > app.py; touch asked"}, {"shell": "touch asked 'x = 1' > f"}
    steps += ({"shell": "export A=1; echo $A; touch asked"},)
    result = await bench.run(bench.job("claude", *steps, {"say": "Done."}))
    assert (len(result.denials), (bench.repo / "asked").exists()) == (3, False)


async def test_gemini_is_told_the_end_of_each_output_and_the_exit_code(bench):
    # More than its terminal hands over in one read, from a command that exits at once.
    steps = [{"shell": f"seq -f 'line {n}.%g' 900; exit {n}"} for n in range(1, 5)]
    await bench.run(bench.job("gemini", *steps, {"say": "Done."}))
    for n, told in zip(range(1, 5), bench.results(), strict=True):
        assert f"line {n}.900\\nExit Code: {n}" in told
