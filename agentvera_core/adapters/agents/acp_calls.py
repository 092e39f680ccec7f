"""An ACP tool call, pieced together from updates that each agent fills in differently."""

import re
from typing import Any

import attrs

from ...events import ToolKind, ToolStarted
from ...server import SERVER_NAME, TOOL_NAMES
from ...text import clip
from .fields import as_json, at, list_at, number_at, text_at, words
from .plan import Plan

_KINDS = {
    "execute": ToolKind.SHELL,
    **dict.fromkeys(("edit", "delete", "move"), ToolKind.EDIT),
    **dict.fromkeys(("read", "search"), ToolKind.READ),
}
_HELPER_TOOL = re.compile(rf"(?:mcp[_.]+)?{SERVER_NAME}[_.:/ ]+({'|'.join(TOOL_NAMES)})(?:$|__)")
_PATH_ARGUMENTS = (
    "path",
    "file_path",
    "filePath",
    "filepath",
    "dir_path",
    "parentDir",
    "destination",
)


@attrs.define
class AcpCall:
    kind: str = ""
    name: str = ""
    title: str = ""
    status: str = ""
    command: str = ""
    arguments: str = ""
    diffs: str = ""
    paths: tuple[str, ...] = ()
    output: str = ""
    exit_code: float | None = None
    helper_tool: str = ""
    closed: bool = False

    def merge(self, update: Any) -> None:
        raw, content = at(update, "rawInput"), list_at(update, "content")
        self.kind = self.kind or text_at(update, "kind")
        if at(update, "_meta", "is_mcp_tool_call"):
            self.kind = "other"
        self.title = text_at(update, "title") or self.title
        self.name = self.name or text_at(update, "name")
        self.status = text_at(update, "status") or self.status
        self.command = text_at(raw, "command") or self.command
        self.arguments = as_json(raw) or self.arguments
        diffs = [block for block in content if at(block, "type") == "diff"]
        self.diffs = as_json(diffs) or self.diffs
        named = [text_at(place, "path") for place in list_at(update, "locations") + diffs]
        named += [text_at(raw, argument) for argument in _PATH_ARGUMENTS]
        self.paths = tuple(filter(None, named)) or self.paths
        if self.kind not in _KINDS:  # a command's title is the model's own text
            labels = (text_at(update, "toolCallId"), self.name, self.title)
            if match := next(filter(None, map(_HELPER_TOOL.match, labels)), None):
                self.helper_tool = match[1]
        if at(update, "sessionUpdate") != "tool_call" or self.finished:  # before: a description
            self._merge_result(update)

    def _merge_result(self, update: Any) -> None:
        raw = at(update, "rawOutput")
        streamed = self.output + text_at(update, "_meta", "terminal_output_delta", "data")
        whole = words(raw) or words(at(update, "content")) or words(at(raw, "result", "content"))
        self.output = whole or text_at(raw, "output") or text_at(raw, "error") or clip(streamed)
        for code in (
            number_at(raw, "metadata", "exit"),
            number_at(update, "_meta", "terminal_exit", "exit_code"),
        ):
            self.exit_code = self.exit_code if code is None else code

    @property
    def finished(self) -> bool:
        return self.status in ("completed", "failed")

    @property
    def failed(self) -> bool | None:
        """Some agents call a command "completed" whatever its exit code."""
        if self.status == "failed" or self.exit_code:
            return True
        return None if self.kind == "execute" and self.exit_code is None else False

    @property
    def tidy_output(self) -> str:
        """Without the padding of a terminal emulator."""
        return "\n".join(line.rstrip() for line in self.output.split("\n"))

    def describe(self) -> ToolStarted:
        kind = _KINDS.get(self.kind, ToolKind.OTHER)
        if kind is ToolKind.SHELL:
            return ToolStarted(kind, self.name or "shell", self.command or self.title)
        name = self.helper_tool or self.name or self.kind or "tool"
        named = "" if self.helper_tool or self.name or kind is not ToolKind.OTHER else self.title
        details = self.arguments or self.diffs or self.title
        return ToolStarted(
            kind, name, details if named == details else f"{named} {details}".strip()
        )

    def allowed(self, plan: Plan) -> bool:
        match _KINDS.get(self.kind):
            case ToolKind.READ:
                return plan.may_read(self.paths)
            case ToolKind.SHELL:
                return plan.confines_commands
            case ToolKind.EDIT:
                return plan.may_edit(self.paths)
            case _:
                return bool(self.helper_tool) or (self.kind == "fetch" and plan.online)
