"""What a jobs file can say, and how a bad one is refused."""

import re

import pytest

from agentvera_core import ConfigError
from agentvera_core.command.jobs_file import read_jobs_file
from tests.command.support import jobs_text, logs
from tests.support.git import make_repo
from tests.support.manual import ROOT

JOBS = (ROOT / "examples/jobs.toml").read_text()
LAST = 'access = "read-only"'
TOKEN = "123456:made-up-key-for-a-test-0123456789abc"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("max_running", "max_runing", "Did you mean 'max_running'"),
        (LAST, 'acess = "read-only"', "Job 2: .*Did you mean 'access'"),
        (LAST, 'cwd = "nowhere"', "Job 2: .*does not exist"),
        (LAST, '[host]\napprovals = "deny"', "Job 2: .*cannot sandbox"),
        (LAST, 'after = "lint"', "Job 2: after names 'lint'"),
        (LAST, 'key = "me"\nafter = "me"', r"Job 2 \(me\): after names 'me'"),
        (LAST, f'{LAST}\nbase = "main"', "Job 2: .*repository"),
        ("[[job]]", '[[job]]\nkey = "one"', r"Job 2 \(one\): key 'one' is also that of job 1"),
        ('"automation"', '"user"', "Job 1: check is for background jobs"),
        ('"scripted"', '"cluade"', "(?s)Job 1: agent .*Did you mean 'claude'.*Job 2: agent"),
        ("[[job]]", "[[jobs]]", "(?s)Did you mean 'job'.*no jobs"),
        ("= 85", "= 85%", "line 6"),
        ('"automation"', "\u201cautomation\u201d", r"line 13.*\n.*source = \\u201c"),
        ("= 85", "= " + "[" * 5000, "nested too deeply"),
        ("[scheduler]", 'agent = "claude"\n[scheduler]', r"agent .*belongs under \[defaults\]"),
        (LAST, "[defaults]\nchek = 'true'", "defaults: .*Did you mean 'check'"),
        (LAST, "[defaults]\nkey = 'one'", "defaults: key belongs to one job"),
        (LAST, "[alert]\ndesktop = false", "Did you mean 'alerts'"),
        (LAST, "[alerts]\ndesktop = 'no'", "alerts.desktop must be true or false"),
        (LAST, "[alerts.telegram]\nchat_id = 1", "TELEGRAM_BOT_TOKEN, which is not set"),
        (LAST, f"[alerts.telegram]\ntoken = '{TOKEN}'", "token cannot be in the file"),
        (LAST, f"[alerts.telegram]\nchat_id = 1\ntoken_variable = '{TOKEN}'", "must be the name"),
        (
            LAST,
            "[accounts.two]\nenvironment.KEY = '${UNSET}'",
            "accounts.two.environment.KEY needs",
        ),
        (LAST, "[accounts.two]\nenvironment.KEY = 1", "accounts.two.environment.KEY takes only"),
        (LAST, "[agents.mine]\nprotocol = 'acp'", "agents.mine needs a command"),
        (LAST, "[agents.mine]\ncommand = 'a \"b'", "agents.mine.command is no command line"),
        (LAST, "[agents.mine]\ncommand = 'a'\nprotocol = 'apc'", "agents.mine: protocol must"),
        (LAST, "[prices]\nbig = 3", "The price of 'big'"),
    ],
    ids=lambda text: text[:24],
)
def test_a_bad_file_names_its_cause_and_leaves_nothing(desk, old, new, message):
    (desk.folder / "jobs.toml").write_text(JOBS.replace(old, new), encoding="utf-8")
    output = desk.run(code=2)
    assert re.search(message, output)
    assert "starts (" not in output
    assert TOKEN not in output
    assert [path.name for path in desk.folder.iterdir()] == ["jobs.toml"]


@pytest.mark.parametrize(
    "slip",
    [
        "[accounts.two]\nDB_PASSWORD = 'made-up-key'",
        f"[accounts.two]\nbot = '{TOKEN}'",
        f"[accounts]\ntwo = '{TOKEN}'",
        "[accounts.two]\nenvironment = ['DB_PASSWORD=made-up-key']",
        "[accounts.two.environment]\nDB_PASSWORD = ['made-up-key']",
        "[agents.mine]\ncommand = [['mine', '--token=made-up-key']]",
        "setup = ['git clone https://me:made-up-key@example.org/x']",
        f"title = 'Revoke {TOKEN}'\nmodel = 3",
        f"[[job]]\nagent = 'scripted'\nprompt = ['Use {TOKEN}']",
    ],
    ids=lambda text: text[:24],
)
def test_a_complaint_about_a_value_does_not_repeat_its_secret(tmp_path, slip):
    (path := tmp_path / "jobs.toml").write_text(JOBS.replace(LAST, slip))
    with pytest.raises(ConfigError) as refusal:
        read_jobs_file(path)
    assert "made-up-key" not in str(refusal.value)


def test_a_file_that_is_missing_or_not_utf_8(desk):
    assert "Cannot read jobs.toml: No such file" in desk.run(code=2)
    (desk.folder / "jobs.toml").write_text(JOBS, encoding="utf-16")
    assert "Save it as UTF-8" in desk.run(code=2)


def test_a_bad_job_keeps_the_good_ones_out_of_an_existing_store_too(desk):
    desk.write(first := {"prompt": logs("first")})
    desk.run()
    desk.write(first, {"prompt": logs("good")}, {"prompt": logs("bad"), "cwd": "nowhere"})
    assert "Job 3: " in desk.run(code=2)
    assert desk.states() == ["done"]


def test_defaults_and_paths(desk):
    (folder := desk.folder / "nights").mkdir()
    top = """
        [defaults]
        agent = "claude"
        cwd = "../project"
        readable = ["~/notes", "data"]
        check = "make test"
        budget = {usd = 5, minutes = 60}
        [agents.far]
        command = "./agent"
        prefix = "ssh box"
        [agents.codex]
        command = "bin/codex --config ./mine.toml"
        [host]
        worktrees = "trees"
    """
    own = {"prompt": "Two", "budget": {"usd": 9}, "check": False, "agent": "far"}
    (folder / "jobs.toml").write_text(jobs_text({"prompt": "One"}, own, top=top))
    file = read_jobs_file(folder.relative_to(desk.folder) / "jobs.toml")
    one, two = (entry.job for entry in file.entries)
    assert (one.source, one.check, one.cwd) == ("automation", "make test", f"{desk.folder}/project")
    assert one.readable == (f"{desk.folder.parent}/home/notes", f"{folder}/data")
    assert (two.budget, two.check, two.cwd) == ({"usd": 9, "minutes": 60}, None, "../project")
    clis = file.host.agents().clis
    assert clis["far"].command == ("./agent",)
    assert clis["codex"].command == (f"{folder}/bin/codex", "--config", f"{folder}/mine.toml")
    assert (clis["codex"].protocol, file.host.worktrees) == ("codex", f"{folder}/trees")


def test_an_own_cli_runs_under_an_account_with_the_variables_that_the_file_names(desk, monkeypatch):
    for name in "SECOND_LOGIN", "PASSED", "NOT_PASSED", "TZ":
        monkeypatch.setenv(name, name.lower())
    make_repo(desk.folder / "repo")
    top = """
        host = {variables = ["PASSED"], worktrees = "trees", record = false}
        [agents.shell]
        command = ["sh", "-c", "{prompt}"]
        protocol = "command"
        [accounts.second]
        environment = {LOGIN = "${SECOND_LOGIN}", PLACE = "./second", TZ = false}
        paid_overage = true
    """
    prompt = "echo $LOGIN $PLACE $PASSED $NOT_PASSED $TZ $PWD"
    job = {"prompt": prompt, "agent": "shell", "account": "second", "cwd": "repo", "worktree": True}
    desk.write(job, top=top)
    desk.run()
    words = desk.json("status", "a1")["text"].split()
    assert words[:-1] == ["second_login", f"{desk.folder}/second", "passed"]
    assert words[-1].startswith(f"{desk.folder}/trees/")
    assert not list(desk.folder.glob("*.jsonl"))


@pytest.mark.parametrize(
    ("job", "top", "advice"),
    [
        ({"access": "workspace"}, 'host.approvals = "deny"', 'approvals = "ask" under [host]'),
        ({"agent": "mine"}, 'agents.mine.command = "not-installed"', "command under [agents.NAME]"),
        ({"account": "two"}, "accounts.one.environment = {}", "environment] are one"),
        (
            {},
            'accounts.scripted.fallback = [{account = "two"}]',
            "It has no [accounts.NAME.environment]",
        ),
        ({"budget": 5}, "", "such as { usd = 5 }"),
        (
            {"agent": "mine", "budget": {"usd": 5}},
            'agents.mine = {command = "true", protocol = "command"}',
            'budget = { usd = "unlimited" }',
        ),
    ],
)
def test_a_refusal_advises_in_the_files_words_and_not_in_python(desk, job, top, advice):
    desk.write({"prompt": "Fix it"} | job, top=top)
    assert advice in (refusal := desk.run(code=2))
    assert not re.search("Orchestrator|LocalAgents|AgentCli|=True|='", refusal)
