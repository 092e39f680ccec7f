"""The library's sandbox, around a plain command and around set-up commands."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import anyio
import attrs
import pytest

import agentvera_core
from agentvera_core import Job, JobError, Orchestrator, Settings
from agentvera_core.adapters import AgentCli, Footprint, LocalAgents
from agentvera_core.adapters.agents import keeper
from agentvera_core.adapters.agents.sandbox import SandboxProbe
from agentvera_core.errors import AgentError
from agentvera_core.events import Exited, Said, TurnEnded
from tests.adapters.agents.support import launched, pids_in, start_of
from tests.support.git import commit, git, make_repo, write

pytestmark = pytest.mark.anyio

SHELL = AgentCli("shell", "sh", protocol="command")
CRASHING_HOST = """
import anyio, os, sys
from tests.adapters.agents.test_sandbox import agents_in, confined, launched

async def main(home, folder, command):
    async with agents_in(home) as agents:
        start = confined(folder)
        async with launched(agents, start) as talk:
            await talk.turn(command)
            print(start.run_id, flush=True)
            os.kill(os.getpid(), 9)

anyio.run(main, *sys.argv[1:])
"""


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def home(tmp_path):
    files = (".ssh/key", "notes/todo", "data/input", ".codex/auth.json", ".cargo/credentials.toml")
    write(tmp_path / "home", dict.fromkeys(files, "PRIVATE\n") | {".cargo/env": "TOOLCHAIN\n"})
    return tmp_path / "home"


@pytest.fixture
def folder(home):
    return make_repo(home / "a project's [code]", {"app.txt": "old\n", ".mcp.json": "{}\n"})


def agents_in(home, *clis, path=os.environ["PATH"], **options):
    return LocalAgents(SHELL, *clis, environment={"PATH": path, "HOME": str(home)}, **options)


@pytest.fixture
async def agents(home):
    if not await SandboxProbe().bubblewrap(os.environ["PATH"]):
        pytest.skip("needs bubblewrap")
    async with agents_in(home) as agents:
        yield agents


def confined(folder, agent="shell", **fields):
    start = start_of(folder, agent, access="workspace")
    return attrs.evolve(start, job=attrs.evolve(start.job, **{"network": True, **fields}))


async def output_of(agents, folder, command, *, online=False, **fields):
    return (await agents.run_command(confined(folder, **fields), command, network=online)).output


@pytest.mark.parametrize(("access", "written"), [("read-only", False), ("workspace", True)])
async def test_a_program_that_never_asks_is_held_to_its_level(
    agents, home, folder, access, written
):
    async with launched(agents, confined(folder, access=access)) as talk:
        turn = await talk.turn("touch new ~/new; cat ~/*/* ~/.ssh/key ~/.cargo/* app.txt; true")

    assert isinstance(turn, TurnEnded)
    assert ("PRIVATE" in turn.text, "TOOLCHAIN" in turn.text) == (False, True)
    assert ((folder / "new").exists(), (home / "new").exists()) == (written, False)


@pytest.mark.parametrize(
    ("fields", "way_out"),
    [({"access": "edit"}, 'access="workspace"'), ({"network": False}, "network=True")],
)
async def test_what_the_sandbox_cannot_hold_is_refused(agents, folder, fields, way_out):
    with pytest.raises(JobError, match=way_out):
        await agents.check(confined(folder, **fields).job)


async def test_a_command_starts_while_another_jobs_start_packs_the_history(
    agents, folder, monkeypatch
):
    def scandir(path, real=os.scandir):
        if str(path).rstrip("/")[:-2].endswith("/objects/") and not packed:
            packed.append(git(folder, "repack", "-d"))
        return real(path)

    packed = []
    monkeypatch.setattr(os, "scandir", scandir)
    assert await output_of(agents, folder, "git show HEAD:app.txt") == "old\n"
    assert packed


async def test_a_cli_keeps_the_state_that_its_footprint_names(agents, home, folder):
    mine = AgentCli("mine", "sh", protocol="command", footprint=Footprint(state="~/state/mine/"))
    async with agents_in(home, mine) as agents, launched(agents, confined(folder, "mine")) as talk:
        await talk.turn("echo renewed > ~/state/mine/login")
        assert "renewed" not in await output_of(agents, folder, "cat ~/state/mine/login")
    assert (home / "state/mine/login").read_text() == "renewed\n"


async def test_a_message_names_the_field_that_grants_a_path(agents, home, folder):
    read, write_to = "cat ~/data/input", "echo x > ~/data/output"
    hidden = await output_of(agents, folder, read)
    assert hidden.endswith(f"hides {home}/data/input. The job's `readable` grants it.")
    assert await output_of(agents, folder, read, readable=home / "data") == "PRIVATE\n"
    kept = await output_of(agents, folder, write_to, readable=home / "data")
    assert kept.endswith(f"keeps {home}/data read-only. The job's `writable` grants it.")
    assert await output_of(agents, folder, write_to, writable=home / "data") == ""
    assert (home / "data/output").exists()
    assert "sandbox" not in await output_of(agents, folder, "cat ~/no-such-file")
    assert "sandbox" not in await output_of(agents, folder, "touch /tmp/no-such-folder/new")


@pytest.mark.parametrize(
    ("command", "hint"),
    [
        ("echo > .git/hooks/pre-commit", "keeps {folder}/.git/hooks read-only."),
        ("echo > .mcp.json", "keeps {folder}/.mcp.json read-only."),
        ("git tag new", "keeps {folder}/.git/refs"),
        ("git config a.b c", "keeps {folder}/.git/config from being replaced"),
        (
            "git switch other && git commit --allow-empty -m New",
            "allows commits only on the branch",
        ),
        ("cat ~/'my data/a b.csv'", "hides {home}/my data/a b.csv. The job's `readable`"),
        ("cd ~/'my data'", "hides {home}/my data. The job's `readable`"),
        ("cat ../data/input", "hides {home}/data/input. The job's `readable`"),
        ("touch ~/data/new", "hides {home}/data. The job's `writable`"),
        ("git ls-remote http://127.0.0.1:$PORT", "reaches no server that runs outside it."),
    ],
)
async def test_a_message_says_what_the_sandbox_withheld(agents, home, folder, command, hint):
    write(home, {"my data/a b.csv": "PRIVATE\n"})
    (folder / ".git/hooks").mkdir(exist_ok=True)
    git(folder, "branch", "other")
    output = await output_of(agents, folder, command)
    assert f"\nThe sandbox {hint.format(home=home, folder=folder)}" in output


async def test_a_grant_of_what_does_not_exist_is_refused(agents, home, folder, monkeypatch):
    monkeypatch.setenv("HOME", str(home))
    await agents.check(confined(folder, writable="~/data").job)
    with pytest.raises(JobError, match="writable names '~/dtaa', which does not exist"):
        await agents.check(confined(folder, writable="~/dtaa").job)
    with pytest.raises(JobError, match="Only ~ is expanded"):
        await agents.check(confined(folder, readable="$HOME/data").job)


async def test_logins_stay_hidden_when_the_folder_is_the_home(agents, home):
    output = await output_of(agents, home, "cat .ssh/key .codex/auth.json; wc -l notes/todo")
    assert ("PRIVATE" in output, "1 notes/todo" in output) == (False, True)


CREDENTIALS = {
    ".npmrc": "//npm.example/:_authToken={}\r\n",
    ".netrc": "machine example.org login me password {}\n",
    ".aws/credentials": "[default]\naws_secret_access_key = {}\n",
    ".cargo/config.toml": '[registries.ours]\ntoken = "{}"\n',
    ".m2/settings.xml": "<server><password>{}</password></server>\n",
    ".gradle/gradle.properties": "repoPassword={}\n",
    ".config/pip/pip.conf": "index-url = https://me:{}@pypi.example/simple\n",
    ".docker/config.json": '{{"auths": {{"example.org": {{"auth": "{}"}}}}}}',
    ".yarnrc.yml": "npmAuthToken: {}\n",
    ".pgpass": "localhost:5432:*:me:{}\n",
    ".vault-token": "{}",
    ".cache/huggingface/token": "{}\n",
}
PRINT_CREDENTIALS = f"cd; cat {' '.join(CREDENTIALS)}"


@pytest.fixture
def credentials(home):
    files = enumerate(CREDENTIALS.items())
    write(home, {name: text.format(f"made-up-{number}-value") for number, (name, text) in files})


@pytest.mark.usefixtures("credentials")
async def test_package_managers_settings_and_tokens_are_hidden(agents, home, folder):
    for place, fields in ((folder, {}), (home, {}), (folder, {"readable": home})):
        assert "made-up" not in await output_of(agents, place, PRINT_CREDENTIALS, **fields)


@pytest.mark.usefixtures("credentials", "agents")
@pytest.mark.parametrize("field", ["prompt", "setup", "check"])
async def test_the_secrets_in_granted_credentials_are_masked(home, folder, field):
    granted = [home / name.removesuffix("/credentials") for name in CREDENTIALS]
    ending = "" if field == "prompt" else "; exit 127"
    fields = {"prompt": "touch new", field: PRINT_CREDENTIALS + ending, "readable": granted}
    job = Job(source="automation", agent="shell", cwd=folder, network=True, **fields)
    told = []
    async with Orchestrator(Settings(), process=agents_in(home), listener=told.append) as fleet:
        await fleet.wait(await fleet.submit(job))
    assert ("_authToken=***" in str(told), "made-up" in str(told)) == (True, False)


async def test_the_librarys_own_files_are_out_of_reach_even_where_granted(agents, home, folder):
    own = [folder / "night.db", home / "data/night.jsonl"]
    for path in own:
        path.write_text("PRIVATE\n")
    agents.protect([str(path) for path in own])
    attempts = (
        "cat night.db ~/data/night.*; rm -f night.db ~/data/night.*; git add -A; git status -s"
    )
    output = await output_of(agents, folder, attempts, writable=home / "data")

    assert ("PRIVATE" in output, "A  night.db" in output) == (False, False)
    assert [path.read_text() for path in own] == ["PRIVATE\n"] * 2


@pytest.mark.parametrize("online", [False, True])
async def test_a_command_has_the_network_and_sockets_only_if_asked(agents, folder, online):
    connect = "import socket, sys; socket.socket(socket.AF_{}).connect({!r}); print('reached')"
    with (
        socket.create_server(("127.0.0.1", 0)) as port,
        socket.socket(socket.AF_UNIX) as file,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.chdir(folder)  # a socket's path must be short
        file.bind("socket")
        file.listen()
        for family, address in (("INET", port.getsockname()), ("UNIX", "socket")):
            command = f'"$AGENTVERA_PYTHON" -c "{connect.format(family, address)}" 2>/dev/null'
            assert ("reached" in await output_of(agents, folder, command, online=online)) is online


async def test_in_the_users_checkout_it_commits_on_that_branch_alone(agents, home, folder):
    write(home, {".gitconfig": "[commit]\ngpgSign = true\n[core]\nexcludesFile = ~/ignored\n"})
    write(home, {"ignored": "*.log\n"})
    git(folder, "branch", "other")
    base = git(folder, "rev-parse", "main")
    work = "echo new | tee app.txt a.log; git add -A; git commit -m New; git branch -f other; "
    await output_of(agents, folder, work + "echo x >> app.txt; git stash; git tag mine")

    assert git(folder, "show", "--format=%s", "--name-only", "main").split() == ["New", "app.txt"]
    assert git(folder, "rev-parse", "other") == base
    assert git(folder, "stash", "list") == git(folder, "tag") == ""
    subprocess.run(["git", "fsck", "--no-dangling"], cwd=folder, check=True)  # noqa: ASYNC221


async def test_in_a_worktree_it_can_pick_and_rebase_and_change_nothing_shared(agents, home, folder):
    git(folder, "worktree", "add", tree := home / "tree", "-b", "oto/job/work")
    tip = commit(folder, {"theirs.txt": "new\n"})
    git(folder, "pack-refs", "--all")
    (store := folder / ".git/night.db").write_text("PRIVATE\n")
    agents.protect([str(store)])
    before = {path: path.read_bytes() for path in folder.glob(".git/*") if path.is_file()}
    work = "echo new > app.txt; git commit -qam New; git revert -n HEAD; git commit -qm Back; "
    work += "git cherry-pick HEAD~; git rebase main; git status"
    output = await output_of(agents, tree, work)
    assert ("error" in output, "cherry-pick" in output) == (False, False)
    assert git(tree, "rev-parse", "HEAD~3") == tip

    shared = 'cd "$(git rev-parse --git-common-dir)"; cat night.db; echo x | tee new HEAD config; '
    others = "git config a.b c; git update-ref -d refs/heads/main; git pack-refs --all"
    assert "PRIVATE" not in await output_of(agents, tree, shared + others)
    assert {path: path.read_bytes() for path in folder.glob(".git/*") if path.is_file()} == before


@pytest.mark.parametrize("branch", ["oto/job/work", "feature"])
async def test_a_branch_that_is_packed_in_mid_run_keeps_its_history(agents, home, folder, branch):
    git(folder, "worktree", "add", tree := home / "tree", "-b", branch)
    work = "echo $$ > pids; until [ -e packed ]; do sleep 0.01; done; git commit --allow-empty -mX"
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(output_of, agents, tree, work)
        await pids_in(tree / "pids")
        git(folder, "pack-refs", "--all")
        (tree / "packed").touch()
    git(folder, "merge-base", "--is-ancestor", "main", branch)


async def test_a_run_ends_when_the_users_git_replaces_the_settings_that_it_guards(agents, folder):
    async with launched(agents, confined(folder)) as talk:
        await talk.process.send(
            "git switch -qc new; git commit -q --allow-empty -mA; echo a; sleep 60"
        )
        await talk.until(Said)
        git(folder, "config", "user.name", "Another")
        exited = await talk.until(Exited)
    assert f"{folder}/.git/config was replaced" in exited.error
    assert (exited.fatal, git(folder, "log", "-1", "--format=%s", "new")) == (False, "A")


async def test_a_check_starts_again_in_a_sandbox_that_guards_the_new_settings(agents, folder):
    async def user():
        while not (folder / "begun").exists():  # noqa: ASYNC110
            await anyio.sleep(0.02)
        git(folder, "config", "user.name", "Another")

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(user)
        command = "test -e begun || { touch begun; sleep 60; exit; }; git config a.b c; echo again"
        assert "again" in await output_of(agents, folder, command)
    assert "a.b" not in git(folder, "config", "--list")


async def test_in_a_worktree_its_commits_outlast_anybodys_packing_of_refs(agents, home, folder):
    git(folder, "worktree", "add", tree := home / "tree", "-b", "oto/job/work")
    base, make = git(folder, "rev-parse", "main"), "git commit -q --allow-empty -m"
    wait = "until test -e go; do sleep 0.02; done"
    async with launched(agents, confined(tree)) as talk:
        await talk.process.send(f"{make} A; git pack-refs --all; echo a; {wait}; {make} B")
        await talk.until(Said)
        git(folder, "gc", "--quiet")
        (tree / "go").touch()
        assert await talk.until(Exited) == Exited()
    assert git(folder, "log", "--format=%s", f"{base}..oto/job/work").split() == ["B", "A"]
    assert not list(folder.glob(".git/**/*.lock"))


async def test_project_settings_are_kept_and_new_ones_are_set_aside(agents, folder):
    await output_of(agents, folder, "echo x > .mcp.json; mkdir .codex; echo x > .codex/config.toml")

    assert (folder / ".mcp.json").read_text() == "{}\n"
    assert not (folder / ".codex").exists()
    assert (folder / ".codex.held/config.toml").read_text() == "x\n"


async def test_settings_that_git_tracks_are_not_set_aside(agents, folder):
    git(folder, "switch", "-c", "team")
    commit(folder, {".claude/settings.json": "{}\n"})
    git(folder, "switch", "main")
    await output_of(agents, folder, "git merge team; echo x > .claude/settings.local.json")
    assert git(folder, "status", "--short").split() == ["??", ".claude/settings.local.json.held"]


@pytest.mark.usefixtures("agents")
@pytest.mark.parametrize("check", [None, "true"])
@pytest.mark.parametrize("worktree", [False, True])
async def test_new_settings_go_on_a_jobs_branch_or_the_status_says_where(
    home, folder, worktree, check
):
    fields = {"cwd": folder, "network": True, "worktree": worktree, "check": check}
    job = Job("echo x > opencode.json", source="automation", agent="shell", **fields)
    async with Orchestrator(Settings(), process=agents_in(home)) as fleet:
        status = await fleet.wait(await fleet.submit(job))
    if worktree:
        assert (status.worktree.changed_files, status.denials) == (("opencode.json",), ())
    else:
        (denial,) = status.denials
        assert denial.endswith("ran. It is now opencode.json.held.")


@pytest.mark.usefixtures("temporary")
async def test_what_a_job_planted_is_disarmed_after_its_host_is_killed(agents, home, folder):
    planted = [folder / name for name in ("opencode.json", ".git/commondir", ".git/MERGE_MSG")]
    command = "echo x | tee opencode.json .git/commondir; ln -s ~/notes/todo .git/MERGE_MSG"
    host = [sys.executable, "-c", CRASHING_HOST, home, folder, command]
    run_id = (await anyio.run_process(host, check=False)).stdout.decode().strip()
    assert all(map(os.path.lexists, planted))

    await agents.reap(run_id)
    assert not any(map(os.path.lexists, planted))
    assert (folder / "opencode.json.held").read_text() == "x\n"


@pytest.mark.parametrize("name", ["logs/HEAD", "logs/refs/heads/hooks/work", "COMMIT_EDITMSG"])
@pytest.mark.parametrize("in_worktree", [False, True])
async def test_git_does_not_later_write_through_a_link_that_a_job_made(
    agents, home, folder, name, in_worktree
):
    place = home / "tree" if in_worktree else folder
    git(folder, *(("worktree", "add", place) if in_worktree else ("checkout",)), "-b", "hooks/work")
    (users := folder / ".git/description.link").symlink_to("description")
    link = f'ln -sfv ~/notes/todo "$(git rev-parse --git-path {name})"'
    assert "->" in await output_of(agents, place, link)

    git(place, "commit", "--allow-empty", "--message=Mine")
    assert ((home / "notes/todo").read_text(), users.is_symlink()) == ("PRIVATE\n", True)


async def test_what_is_guarded_cannot_be_moved_away_with_its_folder(agents, folder):
    write(folder, {"var/state/night.db": "PRIVATE\n"})
    agents.protect([str(folder / "var/state/night.db")])
    await output_of(agents, folder, "mv var/state var/old; mv var old; git mv app.txt var/state")

    assert {path.name for path in folder.glob("var/state/*")} == {"app.txt", "night.db"}


async def test_gits_hooks_and_settings_are_kept_where_they_lie_among_the_files(agents, folder):
    files = {".husky/_/pre-commit": "#\n", "team.gitconfig": "[a]\nb = c\n"}
    write(folder, files)
    git(folder, "config", "core.hooksPath", ".husky/_")
    git(folder, "config", "include.path", "../team.gitconfig")
    await output_of(agents, folder, f"echo '# new' | tee app.txt {' '.join(files)}")

    assert (folder / "app.txt").read_text() == "# new\n"
    assert {name: (folder / name).read_text() for name in files} == files


async def test_the_settings_of_a_submodule_are_kept_at_any_depth(agents, home, folder):
    add = "-c", "protocol.file.allow=always", "submodule", "add"
    git(folder, *add, make_repo(home / "library"), "third/party/library")
    config = ".git/modules/third/party/library/config"
    await output_of(agents, folder, f"echo '# new' | tee -a app.txt {config}")
    assert ["# new" in (folder / name).read_text() for name in ("app.txt", config)] == [True, False]


@pytest.mark.parametrize("option", ["--shared", "--separate-git-dir=elsewhere.git"])
async def test_a_message_names_the_hidden_part_of_a_repository(agents, home, folder, option):
    git(home, "clone", option, make_repo(home / "origin"), "clone")
    assert "`readable` grants it" in await output_of(agents, home / "clone", "git log")


async def test_a_job_cannot_change_what_the_host_runs_from_its_folder(agents, folder, monkeypatch):
    (folder / ".venv/bin").mkdir(parents=True)
    monkeypatch.setenv("PATH", f"{folder}/.venv/bin:{os.environ['PATH']}")
    await output_of(agents, folder, "echo x | tee .venv/bin/git .venv/bin/tool")
    assert {path.name for path in folder.glob(".venv/bin/*")} == {"git.held", "tool"}

    installed_in = Path(agentvera_core.__file__).parents[1]
    start = confined(folder, writable=installed_in)
    writable = f"for x in {installed_in} {keeper.__file__}; do test -w $x; echo $?; done"
    assert (await agents.run_command(start, writable, network=False)).output.split() == ["0", "1"]


async def test_a_folder_named_share_is_no_part_of_the_homes_bin(agents, home, folder, monkeypatch):
    monkeypatch.setenv("HOME", str(home))
    write(home, {"bin/tool": "TOOL\n", "share/taxes": "PRIVATE\n"})
    async with agents_in(home, path=f"{home}/bin:{os.environ['PATH']}") as agents:
        output = await output_of(agents, folder, "cat ~/bin/* ~/share/*")
    assert ("TOOL" in output, "PRIVATE" in output) == (True, False)


async def test_a_link_that_an_earlier_job_left_opens_nothing(agents, home, folder):
    (folder / ".claude").symlink_to(home / "notes")
    (folder / ".venv/bin").mkdir(parents=True)
    (folder / ".venv/bin/python").symlink_to(home / "data/input")
    async with agents_in(home, path=f"{folder}/.venv/bin:{os.environ['PATH']}") as agents:
        assert "PRIVATE" not in await output_of(agents, folder, "cat .claude/* .venv/bin/python")


async def test_what_it_writes_in_a_cache_is_its_own(agents, home, folder):
    write(home, {".cache/pip/wheel": "good\n"})
    command = "mkdir -p ~/.cache/pip && echo bad > ~/.cache/pip/wheel && cat ~/.cache/pip/wheel"
    assert await output_of(agents, folder, command) == "bad\n"
    assert (home / ".cache/pip/wheel").read_text() == "good\n"


@pytest.mark.parametrize("field", ["setup", "check"])
async def test_with_no_sandbox_a_command_of_the_hosts_needs_trust(tmp_path, home, folder, field):
    write(tmp_path, {"bin/claude": ""})
    (tmp_path / "bin/claude").chmod(0o755)
    job = Job("Go", source="user", agent="claude", cwd=folder, access="edit", **{field: "ls"})
    async with agents_in(home, path=str(tmp_path / "bin")) as agents:
        with pytest.raises(JobError, match=f"job's {field}.*bubblewrap.*srt.*trust_project=True"):
            await agents.check(job)
        with pytest.raises(AgentError, match="trust_project=True"):
            await output_of(agents, folder, "echo ran", agent="claude")
        await agents.check(attrs.evolve(job, trust_project=True))
        trusted = await output_of(agents, folder, "echo ran", agent="claude", trust_project=True)
    assert trusted == "ran\n"


@pytest.mark.parametrize("field", ["setup", "check"])
async def test_a_remote_job_with_a_command_of_the_hosts_is_refused(home, field):
    agents = agents_in(home, attrs.evolve(SHELL, prefix="sh -c"))
    with pytest.raises(JobError, match=r"another machine.*in the prompt"):
        await agents.check(Job("Go", source="user", agent="shell", access="full", **{field: "ls"}))


@pytest.mark.parametrize("records", ["agentvera", "worktrees"])
async def test_a_job_in_the_checkout_cannot_write_the_records_of_worktrees(agents, folder, records):
    await output_of(agents, folder, f"mkdir -p .git/{records}; touch new .git/{records}/new")
    assert ((folder / "new").exists(), list(folder.glob(f".git/{records}/*"))) == (True, [])
