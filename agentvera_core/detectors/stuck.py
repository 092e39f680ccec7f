"""The four rules, joined."""

import re

from ..decisions import Finding, Rule
from ..events import Event, FilesChanged, ToolCall, ToolKind, ToolStarted, TurnEnded
from ..helpers import NO_HELPER_WORKING
from ..ports import Clock
from ..settings import SupervisorSettings
from .compare import bare_command, key
from .error import ErrorRule
from .evidence import duration
from .folder import Folder
from .history import History
from .idle import IdleRule
from .nowhere import NowhereRule
from .repeat import RepeatRule

_DEFAULTS = SupervisorSettings()
_SHELL = ToolKind.SHELL
_WAIT_COMMAND = re.compile(r"""agentvera-agents['"]? +wait\b""")


class StuckDetector:
    """Watches one agent at work. O(1) per event, in bounded memory."""

    def __init__(
        self, settings: SupervisorSettings = _DEFAULTS, *, clock: Clock, read_only: bool = False
    ) -> None:
        self.settings = settings
        self.sees_tools = True
        self.progress = 0
        self._awake = clock.awake
        self._read_only = read_only
        self._history = History()
        self._folder = Folder()
        self._idle = IdleRule(self._awake())
        self.restart()

    def observe(self, event: Event) -> Finding | None:
        now = self._awake()
        finding = None
        if isinstance(event, ToolCall):
            finding = self._called(event, now)
        elif isinstance(event, ToolStarted):
            if event.kind is _SHELL:
                self._idle.command_started(now)
        elif isinstance(event, FilesChanged):
            self._looked(event.fingerprint, now)
        elif isinstance(event, TurnEnded):
            if running := self._idle.commands_running:
                self._idle.commands_ended(running, now, self.settings)
            if self.settings.error_rule:
                finding = self._error.turn_ended(event, self.settings)
        if finding:
            self.restart()
        return finding or self._overdue(now)

    def check(self) -> Finding | None:
        return self._overdue(self._awake())

    def deadline(self) -> float | None:
        return self._idle.deadline(self.settings)

    def pause(self) -> None:
        self._idle.pause(self._awake())

    def resume(self) -> None:
        self._idle.resume(self._awake())

    def restart(self) -> None:
        self._repeat = RepeatRule()
        self._error = ErrorRule()
        self._nowhere = NowhereRule()
        self._idle.restart(self._awake())

    def _called(self, event: ToolCall, now: float) -> Finding | None:
        settings, shell = self.settings, event.kind is _SHELL
        text = bare_command(event.input) if shell else event.input
        wait = bool(_WAIT_COMMAND.search(text)) if shell else "wait_agent" in event.name
        ignored = NO_HELPER_WORKING not in event.output if wait else shell and not text
        call = None if ignored else self._history.add(event, text, shell or wait)
        if shell and self._idle.commands_running:
            in_vain = call is not None and call.same_result and not call.edited_since
            self._idle.commands_ended(1, now, settings, in_vain=in_vain)
        if call is None:
            return None
        self._folder.calls_since_look += 1
        if (call.new_edit and not self._folder.watched) or (self._read_only and not call.known):
            self._progressed(now)
        return (
            (settings.repeat_rule and call.command and self._repeat.call(call, now, settings))
            or (settings.error_rule and self._error.call(call, settings))
            or (settings.nowhere_rule and self._nowhere.call(call, settings))
            or None
        )

    def _looked(self, fingerprint: str | None, now: float) -> None:
        busy = self._idle.commands_running > 0 or not self.sees_tools
        if fingerprint is None or self._folder.look(key(fingerprint), now, busy=busy):
            self._history.edits += 1
            self._nowhere.edited()
            self._progressed(now)

    def _progressed(self, now: float) -> None:
        self.progress += 1
        self._idle.restart(now)

    def _overdue(self, now: float) -> Finding | None:
        deadline = self._idle.deadline(self.settings)
        if deadline is None or now < deadline:
            return None
        self.restart()
        what = "made no new tool call" if self._read_only else "changed no file"
        return Finding(Rule.IDLE, f"{what} in {duration(self.settings.idle_minutes * 60)}")
