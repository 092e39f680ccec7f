"""The command with the real CLIs: what `doctor` makes of them, and that none reaches its socket."""

import json
import shlex
import subprocess
import sys

import pytest

from agentvera_core.control.wire import address_of
from tests.agents.bench import NATIVE
from tests.command.support import COMMAND, TRY_THE_HOST, jobs_text
from tests.support.git import write
from tests.support.scripted_model import script

pytestmark = pytest.mark.agents


def agentvera(bench, *words):
    environment = bench.environment | {"DBUS_SESSION_BUS_ADDRESS": f"unix:path={bench.root}/none"}
    return subprocess.run(
        [*COMMAND, *words], cwd=bench.repo, env=environment, capture_output=True, text=True
    )


def test_doctor_tells_the_accounts_that_are_logged_in_from_the_others(bench):
    write(bench.home, {"keyed/auth.json": '{"OPENAI_API_KEY": "dummy"}', "empty/config.toml": ""})
    top = """
        alerts.desktop = false
        accounts.out.environment = {CLAUDE_CODE_OAUTH_TOKEN = false, CODEX_HOME = "~/empty"}
        accounts.keyed.environment.CODEX_HOME = "~/keyed"
    """
    places = [("claude", "claude"), ("claude", "out"), ("codex", "out"), ("codex", "keyed")]
    jobs = [{"prompt": "Any", "agent": cli, "account": account} for cli, account in places]
    write(bench.repo, {"jobs.toml": jobs_text(*jobs, top=top)})
    done = agentvera(bench, "doctor", "jobs.toml", "--json")

    found = {each["subject"]: each for each in json.loads(done.stdout)["findings"]}
    assert done.returncode == 1
    assert {subject for subject, each in found.items() if each["is_ok"] is False} == {
        "claude, account out",
        "codex, account out",
    }
    for subject in "claude", "codex, account keyed", "sandbox", "claude's commands", "jobs.toml":
        assert found[subject]["is_ok"], found[subject]
    assert "`codex login`" in found["codex, account out"]["text"]
    assert "a provider of your own" in found["codex"]["text"]
    assert not bench.model.turns


def test_no_cli_with_the_network_reaches_the_socket_of_a_store_in_its_folder(bench):
    address = map(str, address_of(bench.repo / "night.db"))
    line = shlex.join([sys.executable, "-S", "try.py", "NAME", *address])
    jobs = [
        {"prompt": script({"shell": line.replace("NAME", cli)}), "agent": cli, "network": True}
        for cli in NATIVE
    ]
    top = "alerts.desktop = false\ndefaults.writable = ['/tmp']"
    write(bench.repo, {"try.py": TRY_THE_HOST, "jobs.toml": jobs_text(*jobs, top=top)})
    done = agentvera(bench, "run", "jobs.toml", "--no-wait")

    assert done.returncode == 0, done.stdout + done.stderr
    assert sorted((bench.repo / "log").read_text().splitlines()) == ["claude ran", "codex ran"]
