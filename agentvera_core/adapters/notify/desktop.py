"""Desktop notices, through the program that each system has for them.

The text travels in arguments or in the environment. It is never part of a script. Each of
these programs can exit with 0 having shown nothing, so that alone does not count as delivery.
"""

import html
import os
import plistlib
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import anyio.to_thread

from ...effects import Alert
from ...errors import DeliveryError
from ...text import clip, excerpt
from ..programs import run_program
from .channel import Channel

MAX_TITLE_CHARS = 200
MAX_BODY_CHARS = 1000

_APPLESCRIPT = """on run argv
display notification (item 2 of argv) with title (item 1 of argv)
end run"""

# A toast needs a registered application id, so it borrows PowerShell's.
_POWERSHELL = r"""$ErrorActionPreference = 'Stop';
$manager = [Windows.UI.Notifications.ToastNotificationManager, Windows.UI.Notifications,
 ContentType = WindowsRuntime];
$toast = $manager::GetTemplateContent('ToastText02');
$lines = $toast.GetElementsByTagName('text');
$lines.Item(0).InnerText = [string]$env:AGENTVERA_TITLE;
$lines.Item(1).InnerText = [string]$env:AGENTVERA_BODY;
$app = '{1AC14E77-02E7-4E5D-B744-2EB1AE5198B7}\WindowsPowerShell\v1.0\powershell.exe';
$notifier = $manager::CreateToastNotifier($app);
$notifier.Show([Windows.UI.Notifications.ToastNotification]::new($toast));
if ([int]$notifier.Setting)
 { [Console]::Error.Write('Toasts are off: ' + $notifier.Setting); exit 1 }
""".replace("\n", " ")

# How the programs say that there is no session bus, or nothing that shows notices.
_NO_DESKTOP = (
    *("autolaunch", "dbus-launch", "machine-id", "Could not connect", "Failed to open connection"),
    *("ServiceUnknown", "Toasts are off"),
)
_ASK_DAEMON = [
    *("dbus-send", "--session", "--print-reply", "--dest=org.freedesktop.Notifications"),
    *("/org/freedesktop/Notifications", "org.freedesktop.Notifications.GetServerInformation"),
]
_MACOS_SETTINGS = "Library/Preferences/com.apple.ncprefs.plist"
_MAY_NOTIFY = 1 << 25  # among an application's flags there


class DesktopNotifier(Channel):
    """Shows alerts with `notify-send` on Linux, `osascript` on macOS and a toast on Windows.

    With no desktop to show them on, delivery fails permanently.
    """

    max_chars = MAX_BODY_CHARS

    def __init__(self, *, timeout: float = 15.0) -> None:
        super().__init__(timeout)

    def __repr__(self) -> str:
        return "DesktopNotifier()"

    async def _deliver(self, alert: Alert) -> None:
        show = {"darwin": _show_on_macos, "win32": _show_on_windows}.get(sys.platform, _show)
        await show(clip(alert.title, MAX_TITLE_CHARS) or "Alert", clip(alert.body, MAX_BODY_CHARS))


async def _show(title: str, body: str) -> None:
    # notify-send expands backslashes in the body, and the daemon then reads it as markup.
    notice = ["--", title, html.escape(body, quote=False).replace("\\", "\\\\")]
    # In a service's C locale it refuses any text that is not ASCII.
    command, locale = ["notify-send", "--app-name=agentvera"], {"LC_ALL": "C.UTF-8"}
    try:
        notice_id = await _run([*command, "--print-id", *notice], locale)
    except DeliveryError as error:
        if "--print-id" not in str(error):
            raise
        # The versions that lack this option also keep quiet about a failure.
        await _run(_ASK_DAEMON, locale)
        await _run([*command, *notice], locale)
    else:
        if notice_id.strip() == b"0":
            raise DeliveryError("No desktop to notify: no daemon took the notice.", permanent=True)


async def _show_on_macos(title: str, body: str) -> None:
    await _run(["osascript", "-e", _APPLESCRIPT, "--", title, body], {})
    if await anyio.to_thread.run_sync(_is_script_editor_silenced):
        raise DeliveryError(
            "macOS shows these notices as Script Editor's, which may not notify. Run `display "
            'notification "hello"` in Script Editor, and allow it in System Settings.',
            permanent=True,
        )


def _is_script_editor_silenced() -> bool:
    """Apple does not document this file, so one that cannot be read proves nothing."""
    try:
        apps = plistlib.loads((Path.home() / _MACOS_SETTINGS).read_bytes())["apps"]
        ours = [app for app in apps if app.get("bundle-id") == "com.apple.ScriptEditor2"]
        return not any(app["flags"] & _MAY_NOTIFY for app in ours)
    except Exception:
        return False


async def _show_on_windows(title: str, body: str) -> None:
    command = ["powershell.exe", "-NoProfile", "-NonInteractive", "-Command", _POWERSHELL]
    await _run(command, {"AGENTVERA_TITLE": title, "AGENTVERA_BODY": body})


async def _run(command: Sequence[str], environment: Mapping[str, str]) -> bytes:
    try:
        code, output, complaint = await run_program(command, {**os.environ, **environment})
    except FileNotFoundError:
        missing = f"No desktop to notify: {command[0]} is not installed."
        raise DeliveryError(missing, permanent=True) from None
    except OSError as error:
        raise DeliveryError(f"{command[0]} could not be run: {error}") from error
    if code:
        said = complaint.decode(errors="replace")
        if any(sign in said for sign in _NO_DESKTOP):
            raise DeliveryError(f"No desktop to notify: {excerpt(said)}", permanent=True)
        raise DeliveryError(f"{command[0]} exited with {code}: {excerpt(said)}")
    return output
