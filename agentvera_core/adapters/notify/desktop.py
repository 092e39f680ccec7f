"""Desktop notices, through the program that each system has for them.

The text travels in arguments or in the environment. It is never part of a script.
"""

import html
import os
import sys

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
$manager::CreateToastNotifier($app).Show([Windows.UI.Notifications.ToastNotification]::new($toast))
""".replace("\n", " ")

# How notify-send says that there is no session bus, or nothing on it that shows notices.
_NO_DESKTOP = ("autolaunch", "dbus-launch", "machine-id", "Could not connect", "ServiceUnknown")


class DesktopNotifier(Channel):
    """Shows alerts with `notify-send` on Linux, `osascript` on macOS and a toast on Windows.

    With no desktop to show them on, delivery fails permanently.
    """

    def __init__(self, *, timeout: float = 15.0) -> None:
        super().__init__(timeout)

    def __repr__(self) -> str:
        return "DesktopNotifier()"

    async def _deliver(self, title: str, body: str) -> None:
        title, body = clip(title, MAX_TITLE_CHARS) or "Alert", clip(body, MAX_BODY_CHARS)
        command, environment = _command(sys.platform, title, body)
        try:
            code, _, complaint = await run_program(command, os.environ | environment)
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


def _command(platform: str, title: str, body: str) -> tuple[list[str], dict[str, str]]:
    if platform == "darwin":
        return ["osascript", "-e", _APPLESCRIPT, "--", title, body], {}
    if platform == "win32":
        command = ["powershell.exe", "-NoProfile", "-NonInteractive", "-Command", _POWERSHELL]
        return command, {"AGENTVERA_TITLE": title, "AGENTVERA_BODY": body}
    # notify-send expands backslashes in the body, and the daemon then reads it as markup.
    literal = html.escape(body, quote=False).replace("\\", "\\\\")
    # In a service's C locale it refuses any text that is not ASCII.
    return ["notify-send", "--app-name=agentvera", "--", title, literal], {"LC_ALL": "C.UTF-8"}
