import os
import time

import anyio
import pytest

from agentvera_core.adapters import GitWorkspace
from agentvera_core.adapters.git import contents, probe
from tests.support.git import commit, git, make_repo, write

pytestmark = pytest.mark.anyio

FILES = {"a.py": "one", "src/b.py": "two", ".gitignore": "*.log\nbuild/\n"}


@pytest.fixture
def look(tmp_path):
    workspace = GitWorkspace(tmp_path / "worktrees")
    return lambda folder: workspace.fingerprint(str(folder))


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "repo", FILES)


@pytest.fixture(params=["repository", "subfolder", "no commit", "no git", "ignored folder"])
def folder(request, tmp_path):
    top = tmp_path / "project"
    inner = {"subfolder": "in [it]", "ignored folder": "build"}.get(request.param, "")
    write(top / inner, FILES)
    if request.param != "no git":
        make_repo(top, {} if request.param == "no commit" else FILES)
    return top / inner


async def test_only_content_counts(look, folder):
    seen = [await look(folder)]
    os.utime(folder / "a.py", (1, 1))
    write(folder, {"src/b.py": "two"})
    assert await look(folder) == seen[0]
    for text in ("six", "ten"):
        write(folder, {"a.py": text})
        seen.append(await look(folder))
    assert len(set(seen)) == 3
    for text, earlier in (("six", seen[1]), ("one", seen[0])):
        write(folder, {"a.py": text})
        assert await look(folder) == earlier


async def test_new_renamed_and_deleted_files_count(look, folder):
    seen = [await look(folder)]
    new = folder / "deep" / 'odd\n "é" \udcff'
    for step in (
        lambda: write(folder, {new: ""}),
        lambda: new.write_text("text"),
        lambda: new.chmod(0o755),
        lambda: new.rename(folder / "moved"),
        (folder / "a.py").unlink,
    ):
        step()
        seen.append(await look(folder))
    assert len(set(seen)) == 6


async def test_a_sandboxs_placeholders_do_not_count_but_real_dotfiles_do(look, folder):
    before = await look(folder)
    write(folder, {".bashrc": "", ".mcp.json": "", ".claude/commands": ""})
    assert await look(folder) == before
    write(folder, {".mcp.json": "{}"})
    assert await look(folder) != before


async def test_special_files_are_never_opened_or_followed(look, folder, tmp_path):
    os.mkfifo(folder / "pipe")
    (folder / "src" / "b.py").unlink()
    os.mkfifo(folder / "src" / "b.py")
    (folder / "loop").symlink_to(folder)
    (folder / "link").symlink_to(tmp_path / "outside")
    before = await look(folder)
    write(tmp_path, {"outside": "text"})
    assert await look(folder) == before
    (folder / "link").unlink()
    (folder / "link").symlink_to("pipe")
    assert await look(folder) != before


async def test_a_huge_file_is_sampled(look, folder):
    with (folder / "huge").open("wb", buffering=0) as file:
        file.truncate(200 << 30)
        before = await look(folder)
        os.utime(folder / "huge", (1, 1))
        assert await look(folder) == before
        file.write(b"header")
        assert await look(folder) != before


async def test_a_repository_inside_counts_by_its_own_rules(look, folder):
    inner = make_repo(folder / "vendor" / "inner", FILES)
    before = await look(folder)
    write(inner, {"run.log": "noise"})
    assert await look(folder) == before
    write(inner, {"a.py": "six"})
    assert await look(folder) != before


async def test_edits_in_a_submodule_count(look, repo, tmp_path):
    library = make_repo(tmp_path / "library", FILES)
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", library, "lib")
    commit(repo, {})
    seen = [await look(repo)]
    for text in ("six", "ten", "one"):
        write(repo, {"lib/a.py": text})
        seen.append(await look(repo))
    assert len(set(seen)) == 3
    assert seen[-1] == seen[0]


async def test_a_commit_counts_and_ignored_files_do_not(look, repo):
    before = await look(repo)
    write(repo, {"run.log": "noise", "build/out": "noise"})
    assert await look(repo) == before
    commit(repo, {})
    assert await look(repo) != before


@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
async def test_staging_does_not_count(look, tmp_path, algorithm):
    git(tmp_path, "init", f"--object-format={algorithm}", "repo")
    repo = make_repo(tmp_path / "repo", FILES)
    clean = await look(repo)
    write(repo, {"a.py": "six", "new.py": "new"})
    edited = await look(repo)
    git(repo, "add", "--all")
    git(repo, "rm", "--cached", "src/b.py")
    assert await look(repo) == edited
    write(repo, {"a.py": "one"})
    (repo / "new.py").unlink()
    assert await look(repo) == clean


async def test_resolving_a_conflict_counts(look, repo):
    git(repo, "switch", "--create", "other")
    commit(repo, {"a.py": "theirs"})
    git(repo, "switch", "main")
    commit(repo, {"a.py": "ours"})
    with pytest.raises(AssertionError):
        git(repo, "merge", "other")
    before = await look(repo)
    write(repo, {"a.py": "both"})
    assert await look(repo) != before


async def test_a_subfolder_is_blind_to_its_neighbours(look, repo):
    before = await look(repo / "src")
    write(repo, {"a.py": "six", "new.py": "new"})
    assert await look(repo / "src") == before


async def test_caches_do_not_count_without_git(look, tmp_path):
    before = await look(tmp_path)
    write(tmp_path, {"x/__pycache__/a.pyc": "1", "node_modules/a": "1", "target/CACHEDIR.TAG": "1"})
    assert await look(tmp_path) == before


async def test_it_works_with_git_not_installed(look, repo, monkeypatch):
    monkeypatch.setenv("PATH", "")
    before = await look(repo)
    write(repo, {"a.py": "six"})
    assert await look(repo) != before


async def test_the_index_is_neither_written_nor_needed_free(look, repo):
    index = (repo / ".git" / "index").read_bytes()
    os.utime(repo / "a.py", (1, 1))
    before = await look(repo)
    assert (repo / ".git" / "index").read_bytes() == index
    (repo / ".git" / "index.lock").touch()
    assert await look(repo) == before


async def test_programs_named_by_the_repository_are_not_run(look, repo, tmp_path):
    ran = tmp_path / "ran"
    write(repo, {".gitattributes": "* filter=mine", "a.py": "six"})
    git(repo, "config", "core.fsmonitor", f"touch {ran}; false")
    git(repo, "config", "filter.mine.clean", f"touch {ran}; cat")
    git(repo, "config", "filter.mine.required", "true")
    await look(repo)
    assert not ran.exists()
    git(repo, "status")
    assert ran.exists()


async def test_a_settled_file_is_read_once_until_it_changes(look, tmp_path, monkeypatch):
    reads, read = [], contents._read
    monkeypatch.setattr(contents, "_read", lambda *args: reads.append(args) or read(*args))
    write(tmp_path, {"a": "one"})
    now = (tmp_path / "a").stat().st_ctime_ns
    monkeypatch.setattr(time, "time_ns", lambda: now)
    before = await look(tmp_path)
    assert (await look(tmp_path), len(reads)) == (before, 2)  # too young to trust its times
    now += 3 * 10**9
    assert (await look(tmp_path), await look(tmp_path), len(reads)) == (before, before, 3)
    write(tmp_path, {"a": "three"})
    assert await look(tmp_path) != before


async def test_a_flood_of_new_files_does_not_hide_an_edit(look, repo, monkeypatch):
    monkeypatch.setattr(probe, "MAX_FILES", 5)
    write(repo, {f"data/{n}": "row" for n in range(9)} | {"src/b.py": "six"})
    before = await look(repo)
    write(repo, {"data/8": "past the limit"})
    assert await look(repo) == before
    write(repo, {"src/b.py": "ten"})
    assert await look(repo) != before


async def test_a_look_can_be_cancelled_between_files(look, tmp_path, monkeypatch):
    write(tmp_path, {str(n): "text" for n in range(50)})
    reads = []

    def read(*args):
        reads.append(args)
        anyio.from_thread.run_sync(scope.cancel)
        return b""

    monkeypatch.setattr(contents, "_read", read)
    with anyio.CancelScope() as scope:
        await look(tmp_path)
    assert scope.cancelled_caught
    assert len(reads) == 1


@pytest.mark.parametrize("how", ["core.ignoreStat", "assume-unchanged"])
@pytest.mark.parametrize("inner", ["", "src"])
async def test_an_edit_that_git_overlooks_counts(look, repo, how, inner):
    if how == "core.ignoreStat":
        git(repo, "config", how, "true")
        commit(repo, {"src/b.py": "ten"})
    else:
        git(repo, "update-index", "--assume-unchanged", "src/b.py")
    before = await look(repo / inner)
    write(repo, {"src/b.py": "six"})
    assert git(repo, "status", "--porcelain") == ""
    assert await look(repo / inner) != before


async def test_the_librarys_own_files_neither_count_nor_are_opened(folder, tmp_path, monkeypatch):
    opened, read = [], contents._read
    monkeypatch.setattr(contents, "_read", lambda *args: opened.append(args[0]) or read(*args))
    workspace = GitWorkspace(tmp_path / "worktrees")
    (tmp_path / "link").symlink_to(folder)
    workspace.protect([str(tmp_path / "link" / "night.jsonl"), str(folder / "a.py")])
    before = await workspace.fingerprint(str(folder))
    write(folder, {"night.jsonl": "a line", "a.py": "six"})
    assert await workspace.fingerprint(str(folder)) == before
    write(folder, {"night.jsonl.py": "work"})
    assert await workspace.fingerprint(str(folder)) != before
    assert [path for path in opened if path.endswith((b"/night.jsonl", b"/a.py"))] == []
