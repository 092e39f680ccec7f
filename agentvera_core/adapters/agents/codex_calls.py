"""Codex's tool calls: those that it shows, those that it leaves running, and those it hides."""

import json
import re
from contextlib import suppress
from typing import Any

import attrs

from ...events import BackgroundEnded, ToolKind, ToolStarted
from ...server import SERVER_NAME
from ...text import bare_command, clip
from .dialect import Dialect
from .fields import as_json, at, list_at, number_at, text_at, words
from .turns import remember

_NEITHER_CALL_NOR_WORDS = ("userMessage", "reasoning")
_LEFT_RUNNING = "It is still running, in the background."
_UNKNOWN = ToolStarted(ToolKind.OTHER, "hidden_call", "a call that Codex did not show")
_UNKNOWN_OUTPUT = "Codex showed no call, which is what it does when its sandbox refuses a command."
_COMMAND = re.compile(r"""\bcmd["']?\s*:\s*("(?:\\.|[^"\\])*+")""")
_REFUSAL = re.compile(r"read-only file system|permission denied|operation not permitted", re.I)


def describe(item: Any) -> ToolStarted | None:
    match at(item, "type"):
        case "commandExecution":
            return ToolStarted(ToolKind.SHELL, "shell", bare_command(text_at(item, "command")))
        case "fileChange":
            return ToolStarted(ToolKind.EDIT, "apply_patch", as_json(at(item, "changes")))
        case "mcpToolCall":
            server, tool = text_at(item, "server"), text_at(item, "tool")
            name = tool if server == SERVER_NAME else f"{server}.{tool}"
            return ToolStarted(ToolKind.OTHER, name, as_json(at(item, "arguments")))
        case "webSearch":
            return ToolStarted(ToolKind.OTHER, "web_search", text_at(item, "query"))
        case "imageView":
            return ToolStarted(ToolKind.READ, "view_image", text_at(item, "path"))
    return None


@attrs.define
class _Round:
    """One model request and the calls that it made."""

    is_shown: bool = False  # Codex told of some call
    ends_in_words: bool = False  # so far
    raw_call: ToolStarted | None = None  # as the model wrote it; a resumed thread does not tell
    raw_output: str = ""
    news: list[tuple[str, str]] = attrs.Factory(list)  # commands that ended, and how


class CodexCalls:
    """A command that outlasts its round stays an open call while the model only waits for it.

    Once the model turns to something else, it is in the background: its call ends, so that a
    forgotten server does not pass for one long command, and its result is news for later.
    """

    def __init__(self, dialect: Dialect) -> None:
        self.patches: dict[str, tuple[list[str], str]] = {}  # the open ones' paths and changes
        self._dialect = dialect
        self._running: dict[str, str] = {}  # commands, by key
        self._outlasting: list[str] = []  # the keys of those that were running when a round ended
        self._round = _Round()
        self._last_round = _Round(is_shown=True)
        self._unheard: list[tuple[str, str]] = []
        self._is_awaited = False  # the last turn left commands running, and none has ended since

    @property
    def has_raw_call(self) -> bool:
        return self._round.raw_call is not None

    @property
    def may_be_last_round(self) -> bool:
        """Words after a call make it so too: a web search needs no further request."""
        return self._round.ends_in_words or not self._round.is_shown

    def shown(self) -> None:
        """Something tells of a call in this round."""
        self._round.is_shown, self._round.ends_in_words = True, False

    def item(self, item: Any, *, finished: bool, is_of_this_turn: bool) -> None:
        key, call = text_at(item, "id"), describe(item)
        if finished and key in self._running and not self._dialect.is_open(key):
            return self._ended_in_background(self._running.pop(key), item)
        if not is_of_this_turn:
            return None
        self._settle_last_round()
        if at(item, "type") == "agentMessage":
            self._round.ends_in_words = True
        elif key in self._outlasting:  # the end of an earlier round's command
            self._round.is_shown = True
        elif at(item, "type") not in _NEITHER_CALL_NOR_WORDS:
            self.shown()
        if call is None:
            return None
        if not self._dialect.is_open(key):
            self._begin(key, call)
        if finished:
            self._end(key, call, item)
        elif call.kind is ToolKind.SHELL:
            remember(self._running, key, call.input)
        elif changes := list_at(item, "changes"):
            paths = [text_at(change, "path") for change in changes]
            moves = [text_at(change, "kind", "move_path") for change in changes]
            remember(self.patches, key, (paths + list(filter(None, moves)), call.input))
        return None

    def raw_item(self, item: Any) -> None:
        if at(item, "type") in ("function_call", "custom_tool_call"):
            self._round.raw_call = _describe_raw(item)
        elif text_at(item, "type").endswith("_call_output"):
            self._round.raw_output = _printed(words(at(item, "output")))

    def round_ended(self) -> None:
        self._settle_last_round()
        this, self._round = self._round, _Round()
        self._last_round, self._outlasting = this, list(self._running)
        is_command = this.raw_call is not None and this.raw_call.kind is ToolKind.SHELL
        # Waiting for an open call shows nothing either.
        this.is_shown |= self._dialect.has_open_calls and not is_command
        if this.raw_call and not this.is_shown:
            this.is_shown = True
            is_refused = is_command and bool(_REFUSAL.search(this.raw_output))
            self._hidden(this.raw_call, this.raw_output, failed=is_command, is_refused=is_refused)

    def turn_ended(self) -> tuple[str, ...]:
        """The commands that still run, or that ended too late for the model to know."""
        self._leave_running(list(self._running))
        self._unheard += self._last_round.news + self._round.news
        self._round, self._last_round = _Round(), _Round(is_shown=True)
        commands = (*self._running.values(), *(command for command, _ in self._unheard))
        self._is_awaited = bool(commands)
        return commands

    def tell_news(self) -> None:
        """Between turns, and once: more would come while the prompt for the first is under way."""
        if self._is_awaited and self._unheard and not self._dialect.in_turn:
            self._dialect.events.append(BackgroundEnded("\n\n".join(n for _, n in self._unheard)))
            self._is_awaited, self._unheard = False, []

    def forget_commands(self) -> None:
        self._running.clear()
        self._unheard, self._round.news, self._last_round.news = [], [], []

    def _begin(self, key: str, call: ToolStarted) -> None:
        self._leave_running(self._outlasting)
        self._dialect.begin_call(key, call)

    def _end(self, key: str, call: ToolStarted, item: Any) -> None:
        result = words(at(item, "result", "content")) or text_at(item, "error", "message")
        failed = at(item, "status") in ("failed", "declined") or bool(at(item, "exitCode"))
        output, plan = text_at(item, "aggregatedOutput") or result, self._dialect.plan
        # A patch fails with no reason given.
        paths, _ = self.patches.pop(key, (None, ""))
        is_outside = paths is not None and not (plan.unrestricted or plan.may_edit(paths))
        is_refused = is_outside and at(item, "status") == "failed"
        self._dialect.end_call(key, output, failed, call, is_refused=is_refused)
        if self._running.pop(key, None) is not None and key in self._outlasting:
            self._round.news.append((call.input, _news(call.input, item)))

    def _leave_running(self, keys: list[str]) -> None:
        for key in keys:
            self._dialect.end_call(key, _LEFT_RUNNING, False)

    def _ended_in_background(self, command: str, item: Any) -> None:
        news = self._round.news if self._dialect.in_turn else self._unheard
        news.append((command, _news(command, item)))
        self._round.is_shown |= self._dialect.in_turn
        self.tell_news()

    def _settle_last_round(self) -> None:
        """Another request has followed it, so it made a call, whether or not one was shown."""
        if not self._last_round.is_shown:
            self._last_round.is_shown = True
            is_confined = not self._dialect.plan.unrestricted
            self._hidden(_UNKNOWN, _UNKNOWN_OUTPUT, failed=True, is_refused=is_confined)

    def _hidden(self, call: ToolStarted, output: str, *, failed: bool, is_refused: bool) -> None:
        self._begin("hidden", call)
        self._dialect.end_call("hidden", output, failed or None, is_refused=is_refused)


def _describe_raw(item: Any) -> ToolStarted:
    """Recent models call each tool from a script, where a command is the value of `cmd`."""
    text = text_at(item, "input") or text_at(item, "arguments")
    if command := _COMMAND.search(text):
        with suppress(ValueError):
            return ToolStarted(ToolKind.SHELL, "shell", text_at(json.loads(command[1])))
    return ToolStarted(ToolKind.OTHER, text_at(item, "name"), text)


def _printed(output: str) -> str:
    """Without the times and ids that make each result look new."""
    body = output.partition("\nOutput:\n")[2] or output
    with suppress(ValueError, RecursionError):
        return text_at(json.loads(body), "output") or body
    return body


def _news(command: str, item: Any) -> str:
    code = number_at(item, "exitCode")
    how = "ended" if code is None else f"exited with code {code}"
    return f"`{clip(command, 500)}` {how}:\n{clip(text_at(item, 'aggregatedOutput'), 6000)}"
