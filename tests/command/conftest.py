import os

import pytest

from tests.adapters.notify.conftest import chat, telegram  # noqa: F401 - fixtures
from tests.command.support import Desk


@pytest.fixture
def desk(tmp_path, monkeypatch, capfd):
    (folder := tmp_path / "work").mkdir()
    monkeypatch.chdir(folder)
    for name in os.environ.keys() - {"PATH", "XDG_DATA_HOME"}:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", f"unix:path={tmp_path}/no-desktop")
    (tmp_path / "home").mkdir()
    desk = Desk(folder, capfd)
    yield desk
    for host in desk.hosts:
        host.terminate()
        host.wait()
