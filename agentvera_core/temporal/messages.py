"""What passes through Temporal. Histories hold it, so a new field needs a default."""

from collections.abc import Mapping
from enum import StrEnum
from pathlib import PurePosixPath
from typing import Any, Self

import attrs

from ..errors import JobError
from ..events import UsageRead
from ..jobs import Access, Job, Source
from ..spend import Spend
from .limits import Limits
from .status import JobStatus, MachineStatus

# These widen a job's access. A set-up does, since it always has the network.
EXTRAS = ("network", "setup", "trust_project", "readable", "writable")
HARD_LIMIT = 0  # the `window_minutes` of a reading that stands for one


@attrs.frozen
class Need:
    """What decides which machines may have a job."""

    repository: str
    rights: tuple[str, ...]
    refused_by: tuple[str, ...] = ()

    def is_met_by(self, machine: MachineStatus) -> bool:
        return (
            self.repository in machine.repositories
            and all(right in machine.accepts for right in self.rights)
            and machine.name not in self.refused_by
        )

    def __str__(self) -> str:
        return f"repository {self.repository!r} with {', '.join(self.rights)}"


@attrs.frozen
class Ticket:
    """All that the queue knows of an unfinished job."""

    token: str  # the job's id, "#", and what tells it from others that have had its key
    need: Need
    source: Source
    agent: str
    account: str
    fallback: tuple[Mapping[str, str], ...] | None = None
    machine: str = ""
    spent: Spend = Spend()  # as far as the queue has counted it
    receipt: float | None = None  # for its start, once the quota has counted that


class Setback(StrEnum):
    """Why a job that has not begun comes back from a machine."""

    SILENT = "silent"
    REFUSED = "refused"
    BUSY = "busy"


@attrs.frozen
class Message:
    id: str  # so that a retry does not deliver it twice
    text: str
    interrupt: bool = False


@attrs.frozen
class Placed:
    """A job on its machine."""

    key: str  # there: its token, "#", and how many machines have taken it so far
    status: JobStatus
    lost_minutes: float = 0

    def changed(self, **fields: Any) -> Self:
        return attrs.evolve(self, status=attrs.evolve(self.status, **fields))


@attrs.define
class Order:
    """A job's whole state: what its workflow starts from, goes on from, and returns."""

    fleet: str
    token: str
    job: Job
    repository: str
    push: bool
    placed: Placed
    placings: int = 0
    refusals: dict[str, str] = attrs.Factory(dict)  # by machine
    messages: list[Message] = attrs.Factory(list)  # not yet delivered
    is_pinned: bool = False  # its machine has been given a message, which no other would have
    is_to_stop: bool = False

    @property
    def ticket(self) -> Ticket:
        job, status = self.job, self.placed.status
        rights = [str(job.access)]
        if (job.check or job.setup) and job.access.within(Access.EDIT):
            rights.append(str(Access.WORKSPACE))  # as which those commands run
        if job.access is not Access.FULL:
            rights += [extra for extra in EXTRAS if getattr(job, extra)]
        need = Need(self.repository, (*rights, *["push"] * self.push), tuple(self.refusals))
        account = job.agent, job.account, job.fallback
        return Ticket(self.token, need, job.source, *account, status.machine, status.spent)


@attrs.frozen
class Report:
    """From a machine to the queue."""

    machine: MachineStatus
    spent: Mapping[str, Spend]  # each job's total, by token
    readings: tuple[tuple[str, UsageRead], ...]  # those that are new, with their accounts


@attrs.frozen
class Briefing:
    """From the queue to a machine."""

    limits: Limits
    machine: MachineStatus | None
    jobs: Mapping[str, Spend]  # those that it has been given, as counted, by token
    readings: tuple[tuple[str, UsageRead], ...]
    spent_today: Spend
    day_ends_at: float


def check_for_fleet(job: Job) -> None:
    folder = PurePosixPath(job.cwd)
    if job.source is Source.USER:
        raise JobError("A fleet runs background jobs only, so source cannot be 'user'.")
    if job.after:
        raise JobError("after needs the earlier job's branch, which may be on another machine.")
    if job.worktree is False:
        raise JobError("A fleet's jobs run in worktrees, so worktree cannot be false.")
    if folder.is_absolute() or ".." in folder.parts or job.cwd.startswith("~"):
        raise JobError(
            f"cwd must be a folder in the repository, such as 'web'; got {job.cwd!r:.80}."
        )


def id_in(token: str) -> str:
    return token.rpartition("#")[0]


def token_in(key: str) -> str:
    return key.rpartition("#")[0]
