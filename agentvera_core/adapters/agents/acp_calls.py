"""An ACP tool call, pieced together from updates that each agent fills in differently."""

import re
from collections.abc import Sequence
from typing import Any

import attrs

from ...events import ToolKind, ToolStarted
from ...server import SERVER_NAME, TOOL_NAMES
from ...text import clip
from .fields import as_json, as_text, at, found_at, list_at, number_at, text_at, words
from .plan import Plan
from .quirks import Quirks

_KINDS = {
    "execute": ToolKind.SHELL,
    **dict.fromkeys(("edit", "delete", "move"), ToolKind.EDIT),
    **dict.fromkeys(("read", "search"), ToolKind.READ),
}
_TOOL = f"(?P<tool>{'|'.join(TOOL_NAMES)})"
_HELPER_TOOL = re.compile(rf"(?:mcp[_.]+)?{SERVER_NAME}[_.:/ ]+{_TOOL}(?:$|__)")
# With words in which a shell finds nothing to run, expand or redirect.
_HELPER_COMMAND = re.compile(rf"""{SERVER_NAME}(?: (?:[\w./:=@, -]|'[^']*'|"[^"$`\\!]*")*+)?""")
_PATCHED_FILE = re.compile(r"^[ \t]*\*\*\* (?:(?:Add|Update|Delete) File|Move to):(.*)", re.M)
_EXIT_CODES = ("_meta.terminal_exit.exit_code", "rawOutput.metadata.exit")
_ARGUMENTS = ("rawInput", "rawInput.*", "rawInput.*.*", "rawInput.*.*.*")
_FOLDERS = ("rawInput.cwd", "rawInput.workdir", "rawInput.dir_path", "rawInput.directory")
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
    quirks: Quirks
    kind: str = ""
    name: str = ""
    own_name: str = ""  # from where its quirks say, and never the model's own text
    title: str = ""
    status: str = ""
    command: str = ""
    folder: str = ""  # of the command, if it names one
    arguments: str = ""
    diffs: str = ""
    paths: tuple[str, ...] = ()
    output: str = ""
    exit_code: float | None = None
    helper_tool: str = ""
    closed: bool = False
    denied: bool = False
    _runs_only_helpers: bool = False

    def merge(self, update: Any, *, asking: bool = False) -> None:
        raw, content = at(update, "rawInput"), list_at(update, "content")
        self.kind = self.kind or text_at(update, "kind")
        if at(update, "_meta", "is_mcp_tool_call"):
            self.kind = "other"
        self.title = text_at(update, "title") or self.title
        self.name = self.name or text_at(update, "name")
        self.status = text_at(update, "status") or self.status
        quirks = self.quirks
        self.own_name = _text(found_at(update, quirks.tool_name)) or self.own_name
        places = (*quirks.command, "rawInput.command", *(quirks.command_asked if asking else ()))
        if text := _text(commands := found_at(update, places)):
            self.command = text
            # Each one whole: joined or clipped, one's quotes could enclose another command.
            self._runs_only_helpers = all(_HELPER_COMMAND.fullmatch(str(c)) for c in commands)
        self.folder = _text(found_at(update, _FOLDERS)[:1]) or self.folder
        self.arguments = as_json(raw) or self.arguments
        diffs = [block for block in content if at(block, "type") == "diff"]
        self.diffs = as_json(diffs) or self.diffs
        named = [text_at(place, "path") for place in list_at(update, "locations") + diffs]
        named += [text_at(raw, argument) for argument in _PATH_ARGUMENTS]
        if self.kind == "read":  # of several files, in any shape: other words pass for the job's
            named += (as_text(each) for path in _ARGUMENTS for each in found_at(update, [path]))
        if quirks.patch_tool and self.kind != "execute" and self._label == quirks.patch_tool:
            self.kind = "edit"
            named += _paths_in_patches(found_at(update, ("rawInput.*", "rawInput")))
        self.paths = tuple(filter(None, named)) or self.paths
        if self.kind not in _KINDS:  # a command's title is the model's own text
            self._recognise_helper(text_at(update, "toolCallId"))
        if at(update, "sessionUpdate") != "tool_call" or self.finished:  # before: a description
            self._merge_result(update)

    def _recognise_helper(self, key: str) -> None:
        labels = [self.own_name] if self.own_name else [key, self.name, self.title]
        matches = list(map(_HELPER_TOOL.match, labels))
        if pattern := self.quirks.helper_name.replace("{tool}", _TOOL):
            matches += (re.fullmatch(pattern, label) for label in labels)
        if match := next(filter(None, matches), None):
            self.helper_tool = match.groupdict().get("tool") or ""

    def _merge_result(self, update: Any) -> None:
        raw, quirks = at(update, "rawOutput"), self.quirks
        pieces = found_at(update, (*quirks.output_pieces, "_meta.terminal_output_delta.data"))
        streamed = self.output + _text(pieces)
        whole = words(raw) or words(at(update, "content")) or words(at(raw, "result", "content"))
        self.output = whole or text_at(raw, "output") or text_at(raw, "error") or clip(streamed)
        if found := found_at(update, quirks.output):  # an empty one too
            self.output = _text(found)
        codes = [_exit_code(code) for code in found_at(update, (*quirks.exit_code, *_EXIT_CODES))]
        if self.finished:
            codes += (
                int(sign not in (True, "completed")) for sign in found_at(update, quirks.success)
            )
        if known := [code for code in codes if code is not None]:
            self.exit_code = max(known, key=abs)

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
        """Without the CLI's own additions, and the padding of a terminal emulator."""
        output = self.output
        for noise in self.quirks.noise:
            output = re.sub(noise, "", output)
        return "\n".join(line.rstrip() for line in output.split("\n"))

    @property
    def _label(self) -> str:
        return self.own_name or self.name or self.title.partition(":")[0]

    @property
    def _title_and_paths(self) -> str:
        unnamed = (path for path in self.paths if path.rpartition("/")[2] not in self.title)
        return " ".join([self.title, *dict.fromkeys(unnamed)])

    @property
    def is_known_by_title_only(self) -> bool:
        """The paths of a read say all that there is to it."""
        if self.kind == "execute":
            return not self.command
        return not (self.arguments or self.diffs or (self.kind == "read" and self.paths))

    @property
    def opens_subagent(self) -> bool:
        return self.kind != "execute" and self._label in self.quirks.subagent_tools

    @property
    def is_helper_command(self) -> bool:
        return self.kind == "execute" and self._runs_only_helpers

    def describe(self) -> ToolStarted:
        kind = _KINDS.get(self.kind, ToolKind.OTHER)
        if kind is ToolKind.SHELL:
            return ToolStarted(kind, self.name or "shell", self.command or self.title)
        name = self.helper_tool or self.name or (self.own_name if kind is ToolKind.OTHER else "")
        is_named = name and name != self.quirks.any_mcp_tool
        named = "" if is_named or kind is not ToolKind.OTHER else self.title
        name = name or self.kind or "tool"
        details = self.arguments or self.diffs or self._title_and_paths
        return ToolStarted(
            kind, name, details if named == details else f"{named} {details}".strip()
        )

    @staticmethod
    def describe_together(calls: Sequence["AcpCall"], plan: Plan) -> ToolStarted:
        """For one answer that settles them all, so that the host sees all that it allows."""
        placed = (attrs.evolve(c, command=plan.with_folder(c.command, c.folder)) for c in calls)
        first, *others = parts = [call.describe() for call in placed]
        lines = "\n".join(f"{part.name}: {part.input}" for part in parts)
        return ToolStarted(ToolKind.OTHER, "several", lines) if others else first

    def allowed(self, plan: Plan) -> bool:
        match _KINDS.get(self.kind):
            case ToolKind.READ:
                return plan.may_read(self.paths)
            case ToolKind.SHELL:
                return plan.confines_commands
            case ToolKind.EDIT:
                return plan.may_edit(self.paths)
            case _:
                return self._is_for_helpers(plan) or (self.kind == "fetch" and plan.online)

    def _is_for_helpers(self, plan: Plan) -> bool:
        if self.own_name and self.own_name == self.quirks.any_mcp_tool:
            settings = plan.environment.settings.values()
            may_have_others = plan.loads_project or plan.cli.prefix
            return not may_have_others and not any("mcpServers" in text for text in settings)
        return bool(self.helper_tool)


def _paths_in_patches(patches: list[Any]) -> list[str]:
    """
    >>> _paths_in_patches(["*** Update File: a.py\\n*** Move to: b.py\\n+*** Add File: text"])
    ['a.py', 'b.py']
    """
    # Not `words`, which would clip the middle of a long patch, and a path with it.
    texts = (patch for patch in patches if isinstance(patch, str))
    return [words(path.strip()) for text in texts for path in _PATCHED_FILE.findall(text)]


def _exit_code(value: Any) -> float | None:
    return int(value) if re.fullmatch(r"-?[0-9]{1,9}", as_text(value)) else number_at(value)


def _text(values: list[Any]) -> str:
    return clip(
        "\n".join(words(value) if isinstance(value, str) else as_json(value) for value in values)
    )
