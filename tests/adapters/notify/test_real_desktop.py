"""Real notify-send, on a private D-Bus bus, to a real dunst on a virtual screen."""

import json
import os
import shutil
import subprocess
import time
from contextlib import ExitStack

import pytest

from agentvera_core.adapters import DesktopNotifier
from agentvera_core.effects import Alert
from agentvera_core.errors import DeliveryError

pytestmark = [pytest.mark.desktop, pytest.mark.anyio]

# With no folder of services, this bus cannot start a notification daemon by itself.
BUS = """<busconfig><type>session</type><listen>unix:dir={folder}</listen>
<policy context="default"><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/>
</policy></busconfig>"""


@pytest.fixture
def start(tmp_path_factory, monkeypatch):
    """Cuts the test off from the user's own desktop, and starts programs that end with it."""
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS"):
        monkeypatch.delenv(name, raising=False)
    for name in ("HOME", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path_factory.mktemp("home")))
    with ExitStack() as stack:

        def start(*command):
            process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process.stdout

        yield start


@pytest.fixture
def bus(start, tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("bus")
    (folder / "bus.conf").write_text(BUS.format(folder=folder))
    printed = start("dbus-daemon", f"--config-file={folder}/bus.conf", "--print-address")
    monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", printed.readline().strip())


@pytest.fixture
def shown(start, bus, tmp_path, monkeypatch):
    """A function that gives the notices that dunst has put on the screen."""
    screen = start("Xvfb", "-displayfd", "1", "-nolisten", "tcp").readline().strip()
    monkeypatch.setenv("DISPLAY", f":{screen}")
    (tmp_path / "dunstrc").write_text('[global]\nmarkup = full\nformat = "%s|%b"\n')
    start("dunst", "-config", tmp_path / "dunstrc")
    while subprocess.run(["dunstctl", "count"], capture_output=True).returncode:
        time.sleep(0.05)

    def shown():
        subprocess.run(["dunstctl", "close-all"], check=True)
        history = json.loads(subprocess.check_output(["dunstctl", "history"]))
        return [{key: value["data"] for key, value in n.items()} for n in history["data"][0]]

    return shown


@pytest.fixture(params=["installed", "like 0.7.9"], autouse=True)
def notify_send(request, tmp_path_factory, monkeypatch):
    """The old one has no --print-id, and exits with 0 whatever happened."""
    if request.param != "installed":
        program = tmp_path_factory.mktemp("old") / "notify-send"
        program.write_text(
            '#!/bin/sh\n[ "$2" = --print-id ] && { echo "Unknown option $2" >&2; exit 1; }\n'
            f'{shutil.which("notify-send")} "$@" 2>/dev/null\nexit 0\n'
        )
        program.chmod(0o755)
        monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")


async def test_a_test_message_reaches_the_daemon(shown):
    await DesktopNotifier().send_test()
    assert [(n["appname"], n["summary"]) for n in shown()] == [("agentvera", "Test alert")]


async def test_awkward_text_arrives_as_written_even_in_the_c_locale(shown, monkeypatch):
    monkeypatch.setenv("LC_ALL", "C")
    await DesktopNotifier().notify(Alert("--help é\\n", '-u "a" C:\\new\n<b>T</b> && 🙂'))
    [notice] = shown()
    assert notice["summary"] == "--help é\\n"
    assert notice["body"] == '-u "a" C:\\new\n&lt;b&gt;T&lt;/b&gt; &amp;&amp; 🙂'


@pytest.mark.parametrize("lacking", ["daemon", "bus", "session"])
async def test_no_desktop_is_a_permanent_failure(start, lacking, request, tmp_path, monkeypatch):
    if lacking == "daemon":
        request.getfixturevalue("bus")
    elif lacking == "bus":
        monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", f"unix:path={tmp_path}/gone")
    with pytest.raises(DeliveryError, match="No desktop to notify") as caught:
        await DesktopNotifier().send_test()
    assert "not installed" not in str(caught.value)
    assert caught.value.permanent
