import threading
from types import SimpleNamespace

import pytest

from tests.adapters.notify.chat import MockChat
from tests.adapters.notify.support import FakeDesktop, MockTelegram


def serving(server):
    with server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture(autouse=True)
def closing_waits_for_a_slow_channel(monkeypatch):
    monkeypatch.setattr("agentvera_core.runtime.driver._LAST_ALERTS_SECONDS", 60)


@pytest.fixture
def telegram():
    yield from serving(MockTelegram())


@pytest.fixture
def chat():
    yield from serving(MockChat())


@pytest.fixture
def run_on(monkeypatch):
    return lambda platform: monkeypatch.setattr(
        "agentvera_core.adapters.notify.desktop.sys", SimpleNamespace(platform=platform)
    )


@pytest.fixture
def desktop(tmp_path_factory, monkeypatch, run_on):
    """A Linux with no program on its PATH, until the test installs one."""
    folder = tmp_path_factory.mktemp("bin")
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setenv("HOME", str(folder))
    run_on("linux")
    return FakeDesktop(folder)
