"""Every error that the library raises on purpose."""

from collections.abc import Mapping

__all__ = [
    "AgentError",
    "AgentveraError",
    "ConfigError",
    "DeliveryError",
    "JobError",
    "NoRoomYet",
    "RecordingError",
    "Refused",
    "StoreError",
    "StoreLost",
    "UnknownAgent",
    "WorkspaceError",
]


class AgentveraError(Exception):
    """The base of them all."""


class ConfigError(AgentveraError, ValueError):
    """Bad settings or a bad reading. `problems` has one sentence for each bad field.

    For settings, `by_key` has the same sentences under keys such as "scheduler.max_running".
    """

    def __init__(self, *problems: str, by_key: Mapping[str, str] | None = None) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems
        self.by_key = dict(by_key or {})


class JobError(AgentveraError, ValueError):
    """A job or a message that cannot be accepted. Nothing has changed."""


class UnknownAgent(AgentveraError, LookupError):
    """No agent has this id, or it ended so long ago that it was forgotten."""


class Refused(AgentveraError):
    """A helper operation met a limit. The text names it and says what to do instead."""


class NoRoomYet(Refused):
    """A refusal only because helpers that are being stopped still count."""


class AgentError(AgentveraError):
    """An agent's process could not be launched, or could not do as asked."""


class WorkspaceError(AgentveraError):
    """A worktree could not be made. With `needs_person`, a person can mend the cause, such as
    branches that conflict, so the job needs attention and has not failed."""

    def __init__(self, *args: object, needs_person: bool = False) -> None:
        super().__init__(*args)
        self.needs_person = needs_person


class StoreError(AgentveraError):
    """The store could not be opened or written."""


class StoreLost(StoreError):
    """The store has lost its lock, so another host may have it. Its orchestrator stops."""


class RecordingError(AgentveraError):
    """A recording could not be written or read."""


class DeliveryError(AgentveraError):
    """An alert did not go out. It is sent again, after `retry_after` seconds if given, unless
    the failure is `permanent`."""

    def __init__(
        self, message: str, *, retry_after: float | None = None, permanent: bool = False
    ) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        self.permanent = permanent
