"""Everything outside the library, as the orchestrator sees it.

A process port, workspace, store, transcript store or notifier that is an async context manager is
entered when the orchestrator opens, and left when it closes.

Some members are optional, and so are not in the protocols:

- ``own_files: Sequence[str]``, of either store or a listener: the absolute paths that it writes,
  which need not exist yet.
- ``protect(paths: Sequence[str]) -> None``, of a process port or a workspace: a plain method that
  is given all those paths once, after the ports are entered and before anything runs. A sandbox
  hides them from agents, and a look at a folder ignores them.
- ``account_names: Collection[str]``, of a process port: the accounts that it can tell from a CLI's
  own login. A fallback on any other is refused.
- ``async keep_awake() -> None``, of a process port: keeps the computer from idle sleep until it is
  cancelled. It is called while background work runs or is due.
- ``take_undone(run_id: str) -> Sequence[str]``, of a process port: a plain method, asked once when
  a run is over, for a sentence on each change that its sandbox took back. The status shows them.
- ``max_chars: int``, of a notifier: how much one of its messages holds, 4,000 by default. Alerts
  that piled up are merged up to that length, in UTF-16 units.
- ``secrets: Iterable[str]``, of a process port, an `AgentProcess`, a store or a notifier: exact
  values, such as keys and tokens, to mask in all that is saved or shown. They are read once the
  port is entered, and a process port's again after each launch, set-up and check.
- ``at_once``, a parameter of `AgentProcess.events`: a plain function that may be offered the next
  event while the iterator waits, from any callback of the event loop. If it returns True, it has
  reported that event, with `secrets` masked, and no task need wake for it.
"""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from inspect import signature
from typing import Any, NamedTuple, Protocol, runtime_checkable

from .effects import Alert, Start
from .errors import AgentError
from .events import Abilities, Checkout, Event, UsageRead, Worktree
from .helpers import HelperTools
from .jobs import Job
from .tiers import Tier
from .updates import Answered, Messaged, StopAsked

__all__ = [
    "AgentControls",
    "AgentProcess",
    "AsyncClock",
    "Changes",
    "Clock",
    "CommandResult",
    "EntryKey",
    "FullWorkspace",
    "Inbox",
    "Notifier",
    "ProcessPort",
    "Record",
    "Store",
    "TranscriptStore",
    "TwoWayNotifier",
    "Workspace",
]

Record = Mapping[str, Any]  # fit for JSON
Changes = Mapping[str, Record | None]  # by key; None deletes
EntryKey = tuple[str, int]  # an agent's id, and a number that no other entry has


class MinutesOnly(dict[str, Record | None]):
    """`Changes` that only time has brought. No caller is told of them, so a store need not sync."""


class CommandResult(NamedTuple):
    code: int | None  # None if its time ran out
    output: str  # the end of its standard output and error, as they came


class Clock(Protocol):
    def now(self) -> float:
        """Unix seconds, for days and resets. It may jump either way."""
        ...

    def awake(self) -> float:
        """Seconds that never go back and stand still while the machine sleeps."""
        ...


class AsyncClock(Clock, Protocol):
    async def sleep_until(self, when: float) -> None:
        """Return once `now()` has reached `when`, or as much awake time has passed."""
        ...


class AgentControls(Protocol):
    """Calls come one at a time, return without waiting for the turn, and raise `AgentError`."""

    async def send(self, text: str) -> None:
        """Begin a turn. Exactly one `TurnEnded` follows, unless the process dies."""
        ...

    async def interrupt(self) -> None:
        """End the open turn and its running command. With no turn open, do nothing."""
        ...

    async def switch_model(self, tier: Tier, model: str | None) -> None:
        """Use `model`, or else the adapter's own for `tier`, from the next turn on."""
        ...

    async def answer(self, request: str, allow: bool) -> None:
        """Settle a `PermissionAsked`. One that is no longer open is ignored."""
        ...


class AgentProcess(AgentControls, Protocol):
    def events(self) -> AsyncIterator[Event]:
        """`Started` first; `Exited` last, if the process ends by itself. Called once.

        A `Denied` call and a command that goes to the background each still get their `ToolCall`,
        since an open call puts the idle rule off. If a turn of the CLI's own crosses a `send`,
        report one `TurnEnded`, for the turn that took the prompt.
        """
        ...


class Workspace(Protocol):
    """Enough for jobs with no `base` and no `after` in a worktree. `FullWorkspace` has the rest."""

    async def fingerprint(self, folder: str) -> str:
        """Equal for equal content and commit, whatever the files' times; blind to ignored files."""
        ...

    async def create_worktree(
        self,
        folder: str,
        name: str,
        *,
        previous: Worktree | None = None,
        on_planned: Callable[[Worktree], Awaitable[None]] | None = None,
    ) -> Worktree | None:
        """A worktree from the folder's commit, on a new branch ``oto/…`` made from any `name`.

        With `previous`, that one again at the same path, remade if it was removed. None if the
        folder is in no repository or has no commit; `WorkspaceError` leaves nothing behind.

        A workspace that awaits `on_planned` before it makes a new one gets that `planned` worktree
        back after a crash, here or in `release`, and can clear up what it had begun.
        """
        ...

    async def inspect(self, worktree: Worktree) -> Worktree:
        """With `changed_files` brought up to date."""
        ...

    async def release(self, worktree: Worktree) -> Worktree:
        """Remove it and its branch if shown to hold no work; else say why it is `kept`."""
        ...


@runtime_checkable
class FullWorkspace(Workspace, Protocol):
    """A workspace for all that a job can ask. Steps that fail raise `WorkspaceError`."""

    async def checkout(self, folder: str, base: str | None = None) -> Checkout:
        """Name the checkout that the folder is part of. Raise if `base` is unknown there."""
        ...

    async def create_worktree(
        self,
        folder: str,
        name: str,
        *,
        previous: Worktree | None = None,
        on_planned: Callable[[Worktree], Awaitable[None]] | None = None,
        base: str | None = None,
        builds_on: Sequence[Worktree] = (),
    ) -> Worktree | None:
        """As in `Workspace`, but from `base`, and with the work of `builds_on` merged in, even of
        those that are `removed`. If that work conflicts or is not on their branches, the error
        `needs_person`.
        """
        ...

    async def uncommitted_files(self, folder: str) -> Sequence[str]:
        """Those of its checkout, if it is in one."""
        ...

    async def before_setup(self, worktree: Worktree) -> None:
        """What changes from now until `after_setup`, or a release, is not work."""
        ...

    async def after_setup(self, worktree: Worktree) -> Worktree:
        """With `missing` brought up to date."""
        ...

    async def commit(self, worktree: Worktree, message: str) -> Worktree:
        """Commit its uncommitted work on its branch, so that the branch holds what the folder does.

        Where that cannot be, as in the middle of a rebase, raise and change nothing. If only
        a part cannot go on it, such as a repository inside, commit the rest and raise. With nothing
        new it makes no commit, so it is safe to repeat.
        """
        ...

    async def before_check(self, worktree: Worktree) -> None:
        """What changes from now until `after_check` is the check's. After a crash, that is until
        the worktree is next committed, given again or released.
        """
        ...

    async def after_check(self, worktree: Worktree) -> None:
        """Undo the check's changes and commits. Its ignored files stay, and are not work."""
        ...

    async def release(self, worktree: Worktree, *, in_use: bool = False) -> Worktree:
        """As in `Workspace`, but one that is `in_use` by another agent is left for `tidy`."""
        ...

    async def prune(self, worktree: Worktree) -> Worktree:
        """Its job is forgotten: as `release`, but a clean worktree goes though its branch stays."""
        ...

    async def tidy(
        self, owns: Callable[[Worktree], bool], in_use: Callable[[Worktree], bool], keep: float
    ) -> list[Worktree]:
        """Remove, and return, the released worktrees whose time has come and that are not `in_use`.

        One that this host `owns` is released again if it is merged, or was kept only for being in
        use. Another's is pruned once its job must have been forgotten: `keep` seconds after its
        owner first saw it here.
        """
        ...

    async def worktrees(self) -> list[Worktree]:
        """All that are on disk, of any host, as they were last seen. Each has a `kept`."""
        ...

    async def discard(
        self, worktree: Worktree, *, with_branch: bool = False, abandoned: bool = False
    ) -> Worktree:
        """Delete it, whatever it holds; unmerged commits only `with_branch`.

        Refuse one that was never released, unless it is `abandoned` and no open host has it.
        """
        ...


def as_full(workspace: Workspace | None) -> FullWorkspace | None:
    """The workspace, if it is a full one.

    A subclass of a full one is not, if its own `create_worktree` takes no `base`.
    """
    if isinstance(workspace, FullWorkspace):
        with suppress(TypeError):
            signature(workspace.create_worktree).bind_partial(base=None, builds_on=())
            return workspace
    return None


class ProcessPort(Protocol):
    """Runs agents. A subclass needs only `launch`."""

    # The folders that these agents work in. Without it: no worktrees, no look at files.
    workspace: Workspace | None = None

    def launch(
        self, start: Start, tools: HelperTools | None
    ) -> AbstractAsyncContextManager[AgentProcess]:
        """Start the agent, without a prompt. Raise on entry only if no process was made.

        Leaving the context ends all that the agent started. It is cancelled only if that, or
        the launch, is taking too long, or if the host is going down.
        """
        ...

    async def check(self, job: Job) -> Abilities:
        """What the job's CLI can do here. Raises `JobError` if the job could not run."""
        return Abilities()

    async def run_command(
        self, start: Start, command: str, *, network: bool, seconds: float = math.inf
    ) -> CommandResult:
        """Run a command line in `start.folder`, confined as the commands of a workspace job are
        unless the job has full access. After `seconds`, end it and return its output so far.

        When it returns or is cancelled, all that it started is gone; after a crash,
        `reap(start.run_id)` ends it.
        """
        raise AgentError("This process port cannot run commands.")

    async def reap(self, run_id: str) -> None:
        """End what an earlier host left of this run, and return when it is gone.

        If that host is another process and is still alive, end nothing, and raise `AgentError`.
        """
        return

    async def read_usage(self, agent: str, account: str) -> Sequence[UsageRead]:
        """Fresh readings, where they can be had without a turn."""
        return ()


class Notifier(Protocol):
    async def notify(self, alert: Alert) -> None:
        """Make one attempt: return once delivered, or raise `DeliveryError`."""
        ...


class Inbox(Protocol):
    """Where a `TwoWayNotifier` hands in what a person sends back.

    Nothing here waits, and all that is done between two awaits is saved in one commit. So an
    answer that is given and marked as handled in one go counts once, whenever the host dies.
    """

    @property
    def saved(self) -> Mapping[str, Record]:
        """What this channel has kept in this store. Agent ids mean nothing in another."""
        ...

    def keep(self, changes: Changes) -> None: ...

    def now(self) -> float: ...

    def choices(self, alert: Alert) -> Sequence[Answered | StopAsked]:
        """The buttons that the alert should have now."""
        ...

    def give(self, agent_id: str, what: Messaged | Answered | StopAsked) -> str:
        """Act on the word of someone who may answer. Returns what became of it, for them."""
        ...

    def tell(self, text: str, agent_id: str | None = None) -> None:
        """Have this sent as an alert, on this channel alone."""
        ...


class TwoWayNotifier(Notifier, Protocol):
    """While `takes_answers`, approvals that no callback answers stay open for a person."""

    @property
    def takes_answers(self) -> bool: ...

    def connect(self, inbox: Inbox) -> None:
        """Called once at each opening, before any alert."""
        ...

    async def receive(self) -> None:
        """Make one attempt, of two minutes at most: wait for answers, and hand them in.

        It is called again once all is saved, or within half a minute of a `DeliveryError`. A
        `permanent` one is also told to the user, once.
        """
        ...


class Store(Protocol):
    async def load(self) -> Mapping[str, Record]: ...

    async def commit(self, changes: Changes) -> str | None:
        """All of it, safely on disk, or none of it and a `StoreError`. One call at a time.

        Raises `StoreLost` once the store's lock is gone. While agents run, an empty commit comes
        every few seconds so that a quiet host finds that out too; it need write nothing. Nor
        need it sync `MinutesOnly`.

        Returns None, or a sentence for the user if it had to repair itself, as when its file was
        deleted and it wrote all of it again.
        """
        ...


@runtime_checkable
class TranscriptStore(Protocol):
    """Keeps the conversations of one store's agents. The orchestrator keeps them within limits."""

    async def load_transcripts(self) -> Mapping[EntryKey, bytes]:
        """Every entry, in any order."""
        ...

    async def save_transcripts(self, changes: Mapping[EntryKey, bytes | None]) -> None:
        """Add these entries; None deletes. One call at a time, though a `commit` may overlap it.

        It need not sync the disk. If it raises, the same changes come again.
        """
        ...
