"""What the command's exit code says."""

from enum import IntEnum

from ..errors import ConfigError, JobError, UnknownAgent


class Exit(IntEnum):
    OK = 0
    FAILED = 1  # a job is not done, or the command could not do as asked
    BAD_INPUT = 2  # as argparse has it
    NEEDS_PERSON = 3
    NO_HOST = 4
    SIGNAL = 128  # plus its number, as shells have it


def exit_for(error: Exception) -> Exit:
    from ..control import NoHost

    if isinstance(error, ConfigError | JobError | UnknownAgent):
        return Exit.BAD_INPUT
    return Exit.NO_HOST if isinstance(error, NoHost) else Exit.FAILED
