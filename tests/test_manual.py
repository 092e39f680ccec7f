"""The manual stays true: its code runs, its links lead somewhere, its settings are real."""

import json
import os
import re
import subprocess
import sys
import tomllib

import pytest

from agentvera_core import Settings
from agentvera_core.command.jobs_file import read_jobs_file
from agentvera_core.command.worker import read_worker_file
from agentvera_core.settings import ALLOWED
from tests.support.git import make_repo
from tests.support.manual import PAGES, ROOT, blocks

RELEASED_PAGES = sorted(ROOT.glob("tests/released/*.md"))


def pages_with(language):
    chosen = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", chosen, ids=lambda page: page.name)


def run_snippets(page, tmp_path):
    assert blocks(page, "python")
    make_repo(tmp_path / "repo")
    (tmp_path / "page.py").write_text("\n".join(blocks(page, "python")))
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    subprocess.run(
        [sys.executable, "../page.py"], cwd=tmp_path / "repo", env=environment, check=True
    )


@pages_with("python")
def test_python_snippets_run(page, tmp_path):
    run_snippets(page, tmp_path)


@pytest.mark.parametrize("page", RELEASED_PAGES, ids=lambda page: page.name)
def test_python_snippets_of_the_first_release_run_unchanged(page, tmp_path):
    """Hosts were written from these. Mend the code, never the snippet."""
    run_snippets(page, tmp_path)


@pages_with("toml")
def test_toml_snippets_are_valid_settings_or_jobs_files(page, tmp_path, monkeypatch):
    for block in blocks(page, "toml"):
        if "[[job]]" in block:
            monkeypatch.setenv("TELEGRAM_BOT_TOKEN", "123456:made-up")
            (tmp_path / "jobs.toml").write_text(block)
            assert read_jobs_file(tmp_path / "jobs.toml").entries
        elif "[worker]" in block:
            monkeypatch.setenv("HOME", str(tmp_path))
            make_repo(tmp_path / "src/app")
            (tmp_path / "worker.toml").write_text(block)
            assert read_worker_file(tmp_path / "worker.toml").machine.repositories
        else:
            assert Settings.from_mapping(tomllib.loads(block)) != Settings()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_settings_page_has_every_default_and_range():
    text = (ROOT / "docs/settings.md").read_text()
    for section, settings in Settings.describe().items():
        table = text.partition(f"## `[{section}]`")[2].partition("\n## ")[0]
        rows = {key: rest for key, *rest in re.findall(r"\| `(\w+)` \| (.*?) \|(.*?)\|", table)}
        assert list(rows) == list(settings)
        for key, allowed in settings.items():
            default, span = rows[key]
            assert json.loads(default.strip("`")) == allowed.default, key
            assert not allowed.high or ALLOWED[section][key].span in span, key
