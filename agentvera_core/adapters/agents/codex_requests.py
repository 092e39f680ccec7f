"""Codex's requests for approval, put so that whoever answers sees all that a yes allows."""

import re
from typing import Any

from ...events import ToolKind, ToolStarted
from ...text import bare_command
from .fields import as_json, at, text_at
from .plan import Plan

# Any other shell could be the agent's own program, so it is not left out.
_SYSTEM_SHELL = re.compile(r"(?:(?:/usr|/usr/local|/opt/homebrew)?/bin/)?\w+ ")
_WIDENINGS = ("grantRoot", "additionalPermissions", "networkApprovalContext")


def command_asked(params: Any, plan: Plan) -> ToolStarted:
    command = text_at(params, "command")
    if _SYSTEM_SHELL.match(command):
        command = bare_command(command)
    command = plan.with_folder(command, text_at(params, "cwd"))
    return ToolStarted(ToolKind.SHELL, "shell", _with_widenings(command, params))


def patch_asked(params: Any, changes: str) -> ToolStarted:
    return ToolStarted(ToolKind.EDIT, "apply_patch", _with_widenings(changes, params))


def server_call_asked(params: Any) -> ToolStarted:
    """The message names the tool, but not its arguments."""
    text = f"{text_at(params, 'message')} {as_json(at(params, '_meta', 'tool_params'))}"
    return ToolStarted(ToolKind.OTHER, text_at(params, "serverName"), text.strip())


def _with_widenings(action: str, params: Any) -> str:
    """An action that is not known stays empty, so that it is not taken for one shown whole."""
    wanted = {name: value for name in _WIDENINGS if (value := at(params, name))}
    return f"{action}\n# It also asks for {as_json(wanted)}" if action and wanted else action
