"""`agentvera doctor`, on a machine that lacks things. tests/agents has it with the real CLIs."""

import shutil

import pytest

from tests.adapters.notify.support import CHAT, KEY, TOKEN
from tests.command.support import assert_in_order, logs
from tests.support.git import make_repo


@pytest.fixture(autouse=True)
def only_git_is_installed(desk, monkeypatch):
    (programs := desk.folder.parent / "bin").mkdir()
    (programs / "git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(programs))


def test_it_says_what_is_missing_and_how_to_get_it(desk):
    assert_in_order(
        desk("doctor", code=1),
        "ok +git",
        "PROBLEM +agent CLIs: none is installed; run `npm install",
        "PROBLEM +sandbox: none works here.*bubblewrap",
        "note +desktop alerts: No desktop",
    )


@pytest.mark.parametrize(("token", "arrives"), [(TOKEN, True), (f"7:{KEY}", False)])
def test_it_tries_a_files_jobs_and_alerts_and_starts_nothing(
    desk, telegram, monkeypatch, token, arrives
):
    monkeypatch.setenv("MY_BOT", token)
    top = f"""
        [alerts.telegram]
        chat_id = {CHAT}
        token_variable = "MY_BOT"
        base_url = "{telegram.url}"
    """
    desk.write({"prompt": logs("one")}, {"prompt": "Two", "agent": "claude"}, top=top)
    found = {each["subject"]: each for each in desk.json("doctor", "jobs.toml", code=1)["findings"]}
    assert found["jobs.toml"]["text"].startswith("Job 2: claude needs the program")
    assert found["Telegram alerts"]["is_ok"] is arrives
    assert len(telegram.delivered) == arrives
    assert KEY not in desk.out
    assert [path.name for path in desk.folder.iterdir()] == ["jobs.toml"]


def test_it_tries_a_workers_file(desk, telegram, monkeypatch):
    make_repo(desk.folder / "app")
    monkeypatch.setenv("MY_BOT", TOKEN)
    (desk.folder / "one.toml").write_text(f"""
        [repositories]
        app = "app"
        [alerts.telegram]
        chat_id = {CHAT}
        token_variable = "MY_BOT"
        base_url = "{telegram.url}"
    """)
    assert_in_order(desk("doctor", "one.toml", code=1), "PROBLEM +agent CLIs", "ok +Telegram")
    assert len(telegram.delivered) == 1
