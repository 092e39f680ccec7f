import os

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
