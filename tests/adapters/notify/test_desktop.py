import os
import plistlib

import pytest

from agentvera_core.adapters import DesktopNotifier
from agentvera_core.adapters.notify.desktop import MAX_BODY_CHARS
from agentvera_core.effects import Alert
from agentvera_core.errors import DeliveryError

pytestmark = pytest.mark.anyio

TITLE = "--help \"x\" 'y'"
BODY = '-e "quoted" $(pwd) `pwd` C:\\new\n<T> && é'


async def test_linux_gets_the_text_as_literal_arguments(desktop):
    desktop.install("notify-send")
    await DesktopNotifier().notify(Alert(TITLE, BODY))
    assert desktop.calls[0]["args"][-3:] == [
        "--",
        TITLE,
        '-e "quoted" $(pwd) `pwd` C:\\\\new\n&lt;T&gt; &amp;&amp; é',
    ]


async def test_macos_gets_the_text_as_arguments_of_a_fixed_script(desktop, run_on):
    run_on("darwin")
    desktop.install("osascript")
    await DesktopNotifier().notify(Alert(TITLE, BODY))
    await DesktopNotifier().send_test()
    awkward, plain = desktop.calls
    assert awkward["args"] == [*plain["args"][:-3], "--", TITLE, BODY]


async def test_windows_gets_the_text_in_the_environment_of_a_fixed_script(desktop, run_on):
    run_on("win32")
    desktop.install("powershell.exe")
    await DesktopNotifier().notify(Alert(TITLE, BODY))
    await DesktopNotifier().send_test()
    awkward, plain = desktop.calls
    assert awkward["args"] == plain["args"]
    assert (awkward["env"]["AGENTVERA_TITLE"], awkward["env"]["AGENTVERA_BODY"]) == (TITLE, BODY)


async def test_text_that_no_argument_can_hold_still_goes_out(desktop):
    desktop.install()
    await DesktopNotifier().notify(Alert("a\0b\ud83d", "x" * 1_000_000))
    title, body = desktop.calls[0]["args"][-2:]
    assert title == "a?b?"
    assert len(body) <= MAX_BODY_CHARS


async def test_a_missing_program_is_a_permanent_failure(desktop):
    with pytest.raises(DeliveryError, match="notify-send is not installed") as caught:
        await DesktopNotifier().send_test()
    assert caught.value.permanent


@pytest.mark.parametrize(
    ("said", "permanent"),
    [("Cannot autolaunch D-Bus without X11", True), ("Timeout was reached", False)],
)
async def test_a_failing_program_is_quoted(desktop, said, permanent):
    desktop.install(then=f"sys.exit({said!r})")
    with pytest.raises(DeliveryError, match=said) as caught:
        await DesktopNotifier().send_test()
    assert caught.value.permanent is permanent


async def test_a_program_that_hangs_is_ended(desktop):
    desktop.install(then="time.sleep(600)")
    with pytest.raises(DeliveryError, match=r"no answer within 0\.5 s") as caught:
        await DesktopNotifier(timeout=0.5).send_test()
    assert not caught.value.permanent
    for call in desktop.calls:  # none, if the machine was too busy even to start it
        with pytest.raises(ProcessLookupError):
            os.kill(call["pid"], 0)


OLD_NOTIFY_SEND = "if '--print-id' in sys.argv: sys.exit('Unknown option --print-id')"


async def test_an_old_notify_send_counts_only_if_a_daemon_answers(desktop):
    desktop.install(then=OLD_NOTIFY_SEND)
    desktop.install("dbus-send", then="sys.exit('Error org.freedesktop.DBus.Error.ServiceUnknown')")
    with pytest.raises(DeliveryError, match="No desktop") as caught:
        await DesktopNotifier().send_test()
    assert caught.value.permanent
    desktop.install("dbus-send")
    await DesktopNotifier().notify(Alert("Title", "Body"))
    assert desktop.calls[-1]["args"] == ["--app-name=agentvera", "--", "Title", "Body"]


async def test_a_notice_that_got_no_id_was_not_delivered(desktop):
    desktop.install(then="print(0)")
    with pytest.raises(DeliveryError, match="no daemon took"):
        await DesktopNotifier().send_test()


async def test_macos_counts_only_if_script_editor_may_notify(desktop, run_on):
    def set_apps(*apps):
        settings.write_bytes(plistlib.dumps({"apps": apps}, fmt=plistlib.FMT_BINARY))

    run_on("darwin")
    desktop.install("osascript")
    settings = desktop.folder / "Library/Preferences/com.apple.ncprefs.plist"
    settings.parent.mkdir(parents=True)
    editor, allowed = {"bundle-id": "com.apple.ScriptEditor2", "flags": 14}, {"flags": 1 << 25}
    for app in editor, {"bundle-id": "another"} | allowed:
        set_apps(app)
        with pytest.raises(DeliveryError, match="Script Editor") as caught:
            await DesktopNotifier().send_test()
        assert caught.value.permanent
    set_apps(editor | allowed)
    await DesktopNotifier().send_test()
