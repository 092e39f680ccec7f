"""What an agent's run reports, in the order `Started`, turns, `Exited`."""

import math
from collections.abc import Iterable
from enum import StrEnum

import attrs

from ._validation import read_member
from .text import CLIP_MARK, clip

__all__ = [
    "Abilities",
    "BackgroundEnded",
    "Checked",
    "Checkout",
    "Delayed",
    "Denied",
    "Event",
    "Exited",
    "FilesChanged",
    "Outcome",
    "Overage",
    "PermissionAsked",
    "PermissionWithdrawn",
    "Retrying",
    "Said",
    "SettingUp",
    "Spent",
    "Started",
    "SwitchFailed",
    "ToolCall",
    "ToolKind",
    "ToolStarted",
    "TurnEnded",
    "TurnStarted",
    "UsageRead",
    "WaitedForNothing",
    "Worktree",
    "WorktreeReady",
    "WorktreeReleased",
]

FIVE_HOURS = 300
ONE_WEEK = 7 * 24 * 60


@attrs.frozen(kw_only=True)
class Abilities:
    """What an adapter can do with a CLI. The ladder skips a step that needs a missing one."""

    message: bool = True  # takes another prompt after its first
    interrupt: bool = True
    switch_model: bool = True  # in the same conversation
    resume: bool = True  # its conversation outlives its process
    tool_calls: bool = True  # reports them
    restrict: bool = True  # can be held to read-only or edit access
    sandbox: bool = True  # can confine commands to the job's folder, here
    local: bool = True  # runs on this computer
    counts_tokens: bool = True  # reports them in `Spent`
    counts_usd: bool = True


class ToolKind(StrEnum):
    SHELL = "shell"
    EDIT = "edit"
    READ = "read"
    OTHER = "other"


class Outcome(StrEnum):
    """How a turn ended."""

    OK = "ok"
    ERROR = "error"  # another turn may do better
    FATAL = "fatal"  # no turn will: an unknown model, a refusal
    INTERRUPTED = "interrupted"
    PROVIDER_FAULT = "provider_fault"  # overload, network or login: not the agent's doing
    LIMIT = "limit"  # the account's usage limit
    EMPTY = "empty"  # no word and no call, and the CLI gave no reason
    LOOP = "loop"  # the CLI's own loop guard ended it
    CONTEXT_FULL = "context_full"  # only a new conversation can go on


def _kind(kind: ToolKind | str) -> ToolKind:
    return read_member(ToolKind, "kind", kind)


def _outcome(outcome: Outcome | str) -> Outcome:
    return read_member(Outcome, "outcome", outcome)


def _text(text: str | None) -> str:
    return text or ""


def _texts(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(texts)


def _output(text: str | None) -> str:
    return clip(text or "")


@attrs.frozen
class Delayed:
    """The host cannot launch yet, through no fault of the job's, so its time limit starts again."""

    why: str


@attrs.frozen
class SettingUp:
    """The host is running `Job.setup`, and the launch may take this many seconds longer."""

    seconds: float


@attrs.frozen
class Started:
    """The agent is ready for its prompt. `conversation` comes back in `Start.resume`; an adapter
    that has no ids of its own leaves it out and gets the id of the first run."""

    conversation: str | None = None
    abilities: Abilities = Abilities()

    def __attrs_post_init__(self) -> None:
        # It is saved, and one record that the store refuses would hold up every job.
        if not isinstance(self.conversation, str | None):
            raise TypeError(f"conversation must be text or None; got {self.conversation!r}.")


@attrs.frozen
class TurnStarted:
    """`model` is the one that the CLI says it uses, where it says. If the CLI changes that by
    itself in mid-turn, this comes again."""

    model: str | None = None


@attrs.frozen
class ToolStarted:
    kind: ToolKind = attrs.field(default=ToolKind.SHELL, converter=_kind)
    name: str = ""
    input: str = ""


@attrs.frozen
class ToolCall:
    """A finished call. `input` is a shell call's command, and all the arguments of any other.

    `failed` and `changed_files` are None when unknown. A long `output` is clipped in the middle.
    `output_known` is false if the CLI does not report it, so that an empty one proves nothing.
    """

    kind: ToolKind = attrs.field(converter=_kind)
    name: str = attrs.field(default="", converter=_text)
    input: str = attrs.field(default="", converter=_text)
    output: str = attrs.field(default="", converter=_output)
    failed: bool | None = None
    changed_files: bool | None = None
    output_known: bool = True

    @property
    def wrote(self) -> bool:
        """`changed_files`, or where that is unknown, whether it is an edit that did not fail."""
        if self.changed_files is None:
            return self.kind is ToolKind.EDIT and not self.failed
        return self.changed_files


@attrs.frozen
class WaitedForNothing:
    """The agent asked to wait for helpers, and none was working or had news.

    The helper tools report it, ahead of the `ToolCall` in which the CLI reports that wait.
    """


@attrs.frozen
class Said:
    """The model's words, or a plain command's output. Never the text of an error.

    With no text, it only shows that the model is at work again after a `Retrying`.
    """

    text: str = attrs.field(converter=_output)


@attrs.frozen
class FilesChanged:
    """A look at the agent's folder. Equal content gives an equal `fingerprint`, so only one not
    seen before is progress. With no fingerprint, the host vouches for a real change.

    Report one ahead of each `TurnEnded`, or the hand-in cannot know of a shell's edits.
    """

    fingerprint: str | None = None


@attrs.frozen
class PermissionAsked:
    """The agent wants more than its access allows, and waits for an `Answer` to `request`.

    CLIs use their ids again, so an `Orchestrator` shows each request under a new one.
    """

    request: str
    kind: ToolKind = attrs.field(default=ToolKind.OTHER, converter=_kind)
    name: str = ""
    input: str = ""
    for_person: bool = False  # no rule of the host's will answer it, so its alert goes at once
    is_summary: bool = False  # `input` only describes the action, which the CLI did not give whole

    @property
    def is_whole(self) -> bool:
        """Whether `input` is all of the action. What was cut or masked could do anything."""
        is_altered = "***" in self.input or CLIP_MARK in self.input
        return bool(self.input) and not (self.is_summary or is_altered)


@attrs.frozen
class PermissionWithdrawn:
    """The request needs no answer any more. The end of a turn withdraws them all."""

    request: str


@attrs.frozen
class Denied:
    """The CLI or its sandbox refused a call by itself, with no `PermissionAsked`."""

    name: str = ""
    input: str = ""


@attrs.frozen
class UsageRead:
    """How much of one window the account has used: 0 to 100, with its reset in Unix seconds."""

    percent: float
    resets_at: float | None = None
    window_minutes: float = FIVE_HOURS


@attrs.frozen
class Spent:
    """What the run has used since its last `Spent`. None is unknown, which is not zero.

    Set `ends_turn` on one that comes with its `TurnEnded`, just ahead of it. A job that it takes
    past a limit is then not stopped before its answer is heard.
    """

    tokens: int | None = None
    usd: float | None = None
    is_estimate: bool = False
    ends_turn: bool = False

    def __attrs_post_init__(self) -> None:
        # One bad number would spoil the totals, and with them every limit.
        for name, value, kind in ("tokens", self.tokens, int), ("usd", self.usd, int | float):
            if value is not None and not (isinstance(value, kind) and 0 <= value < math.inf):
                raise ValueError(f"{name} must be an amount of 0 or more, or None; got {value!r}.")


@attrs.frozen
class Overage:
    """The subscription is spent until `resets_at`, and the CLI goes on at a price."""

    resets_at: float | None = None


@attrs.frozen
class Retrying:
    """The provider is failing and the CLI keeps trying, inside the turn."""

    error: str = ""


@attrs.frozen
class TurnEnded:
    """`text` is the final answer, `error` what went wrong, `resets_at` the end of a limit.

    `still_running` names each command that goes on in the background, and each turn that the CLI
    has planned. Then a `TurnStarted` of the CLI's own, or a `BackgroundEnded`, may follow.

    `limited_model` names the model in use, if a limit holds that one alone and not the account.
    """

    outcome: Outcome = attrs.field(default=Outcome.OK, converter=_outcome)
    text: str = attrs.field(default="", converter=_output)
    error: str = attrs.field(default="", converter=_output)
    resets_at: float | None = None
    still_running: tuple[str, ...] = attrs.field(default=(), converter=_texts)
    limited_model: str | None = None


@attrs.frozen
class BackgroundEnded:
    """A command in `still_running` has ended, and the CLI will begin no turn for that by itself.

    `output` says which it was and how it ended, for the agent.
    """

    output: str = attrs.field(default="", converter=_output)


@attrs.frozen
class Checked:
    """The answer to a `Check`. `passed` is None if there was nothing to check after all."""

    check_id: str
    passed: bool | None
    output: str = attrs.field(default="", converter=_output)
    could_start: bool = True


@attrs.frozen
class SwitchFailed:
    """A `SwitchModel` could not be carried out."""

    error: str


@attrs.frozen
class Checkout:
    """Where a job's folder is, as seen at submit.

    `path` is the same for every folder of one git working tree, however it is spelt. `head` is
    the branch checked out there, or the commit; None where no worktree can be made.
    """

    path: str
    head: str | None = None
    submodule: str = ""  # its top, if the folder is in one; `head` is then that submodule's


@attrs.frozen
class Worktree:
    """A git worktree, and what was in it when last looked at."""

    path: str
    folder: str  # where the agent works: `path`, or the job's subfolder of it
    branch: str
    base: str  # the commit it began from, with the branches that it `builds_on` merged in
    repository: str  # the git directory that all its worktrees share
    lacks: tuple[str, ...] = ()  # files uncommitted in the folder it was made from
    changed_files: tuple[str, ...] = ()
    kept: str = ""  # why releasing it did not remove it
    removed: bool = False
    planned: bool = False  # about to be made: whatever is there, no agent has been given it
    set_up: bool = False  # `Job.setup` has ended well in it since it was last made
    source: str = ""  # the top of the checkout that it was made from
    base_branch: str = ""  # the full name of the branch that it began from, if there was one
    builds_on: tuple[str, ...] = ()  # the earlier jobs' branches that it began with
    commit: str = ""  # its branch's last commit, which outlives the branch
    committed: bool = False  # whether the closing commit was made, or not needed
    missing: tuple[str, ...] = ()  # what git would use and does not find there, such as a submodule
    elsewhere: tuple[str, ...] = ()  # the stashes, branches and inner repositories with its work
    left_out: tuple[str, ...] = ()  # files that its last closing commit left out, but for caches
    discarded: bool = False  # removed by the host, whatever it held
    agent_id: str = ""  # whose it is, from its release on


@attrs.frozen
class WorktreeReady:
    """The run's worktree exists, or is `planned`. Comes before `Started`."""

    worktree: Worktree


@attrs.frozen
class WorktreeReleased:
    """The answer to `Release`."""

    worktree: Worktree


@attrs.frozen
class Exited:
    """The process and all that it started are gone. Each `Start` gets exactly one, last.

    With no `code` and no `error` it is a success. `launched` is false if no process was made,
    and `fatal` is true if another launch must not be tried. `needs_person` is true if only a
    person can make one succeed, as when the branches that it builds on conflict. `undone` says
    what was taken back of the run's doing, and joins the status's `denials`. `blameless` is true
    if the port had to end it for an outside cause, which counts as no error of the agent's.
    """

    code: int = 0
    error: str = attrs.field(default="", converter=_output)
    launched: bool = True
    fatal: bool = False
    needs_person: bool = False
    undone: tuple[str, ...] = attrs.field(default=(), converter=_texts)
    blameless: bool = False


Event = (
    Delayed
    | SettingUp
    | Started
    | TurnStarted
    | ToolStarted
    | ToolCall
    | WaitedForNothing
    | Said
    | FilesChanged
    | PermissionAsked
    | PermissionWithdrawn
    | Denied
    | UsageRead
    | Spent
    | Overage
    | Retrying
    | TurnEnded
    | BackgroundEnded
    | Checked
    | SwitchFailed
    | WorktreeReady
    | WorktreeReleased
    | Exited
)
