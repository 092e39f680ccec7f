"""Keeping the computer from idle sleep, with the system's own program."""

import shutil

from .programs import run_program

_WHY = ("--who=agentvera", "--why=Background agents are at work", "sleep", "infinity")
# Outside a desktop session, logind lets only an administrator block sleep itself.
_COMMANDS = (
    ("systemd-inhibit", "--what=idle:sleep", *_WHY),
    ("systemd-inhibit", "--what=idle", *_WHY),
    ("caffeinate", "-i"),
)


async def keep_awake() -> None:
    """Until cancelled, or the host dies. Returns if the system does not allow it."""
    for command in _COMMANDS:
        if shutil.which(command[0]):
            await run_program(command, ends_with_host=True)
