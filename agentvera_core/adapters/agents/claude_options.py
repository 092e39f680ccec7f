"""The options that hold Claude Code to a job's access."""

import json
import os
import re
from pathlib import Path
from typing import Any

from ...server import INSTRUCTIONS, SERVER_NAME, TOKEN_VARIABLE
from ...text import clip
from .fields import Json, as_text, at, list_at, parse_settings, table_at, text_at
from .plan import Plan
from .sandbox import Mode, file_settings, is_root

EDIT_TOOLS = ("Edit", "Write", "NotebookEdit")
# Left out: what schedules work, reaches another session or opens an agent, and whatever is new.
_KNOWN_TOOLS = (
    *("Bash", "Monitor", "TaskStop", "TaskOutput", "Read", "Glob", "Grep", *EDIT_TOOLS),
    *(
        "WebFetch",
        "WebSearch",
        "Skill",
        "ToolSearch",
        "ListMcpResourcesTool",
        "ReadMcpResourceTool",
    ),
    *("TodoWrite", "TaskCreate", "TaskGet", "TaskList", "TaskUpdate"),
)
_TOOLS_FOR_A_PERSON = ("AskUserQuestion", "EnterPlanMode", "ExitPlanMode")
# Why it asks about a command that it cannot parse, or that writes a file. Its safety checks and
# the user's "ask" rules have other reasons.
_MERE_DOUBTS = ("", "other", "subcommandResults")
_ASK_RULE = re.compile(r"Bash(?:$|\((.*?)[ :]*[*)])")
_READ_ELSEWHERE = re.compile(r"Read(?:$|\((?://|~|\.\.))")
_DENY_LISTS = ("denyRead", "denyWrite")
_MAX_INSTRUCTION_CHARS = 30_000  # they travel in one argument


class ClaudeOptions:
    """No flag takes back what the user's settings allow, so Claude Code gets a narrowed copy.

    In bubblewrap the copy is shown in the file's place. Without it, the user's settings are not
    loaded at all, and the copy, their MCP servers and their instructions are handed over.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._hands_over = bool(plan.confinement and not plan.confinement.in_bubblewrap)

    def flags(self) -> list[str]:
        plan = self._plan
        mode = "bypassPermissions" if plan.unrestricted else "default"
        flags = [f"--permission-mode={mode}", f"--settings={plan.scratch}/settings.json"]
        if not plan.unrestricted:
            sources = ["user"] * (not self._hands_over) + ["project", "local"] * plan.trust_project
            # The folder is added for its CLAUDE.md, which goes with the project's settings.
            flags += [f"--setting-sources={','.join(sources)}", f"--add-dir={plan.folder}"]
        tools = ",".join(_KNOWN_TOOLS + _TOOLS_FOR_A_PERSON * (not plan.unattended))
        if not plan.own_subagents:
            flags += [f"--tools={tools}", "--disallowedTools=Agent,Workflow"]
        elif not plan.unrestricted:
            flags.append(f"--tools={tools},Agent")
        if self._servers():
            flags.append(f"--mcp-config={plan.scratch}/mcp.json")
        if plan.helpers:
            flags.append(f"--allowedTools=mcp__{SERVER_NAME}")
        if instructions := self._instructions():
            flags.append(f"--append-system-prompt={instructions}")
        return flags

    def variables(self) -> dict[str, str]:
        if self._plan.unrestricted and self._plan.own_subagents:
            return {}
        confinement = self._plan.confinement
        # It attaches the file of an @path without asking, from its own login's folder too. A prompt
        # may hold one unawares: in a check's output, a pasted report or another agent's words.
        mentions = {} if self._plan.unrestricted else {"CLAUDE_CODE_DISABLE_FILE_MENTIONS": "1"}
        return {
            "CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD": "1",
            "CLAUDE_CODE_DISABLE_CRON": "1",
            **mentions,
            **(confinement.command_variables if confinement else {}),
        }

    def files(self) -> dict[str, str]:
        files = {
            "settings.json": self._settings(),
            "user.json": self._users_settings(),
            "mcp.json": {"mcpServers": self._servers()},
        }
        return {name: json.dumps(content) for name, content in files.items()}

    def stand_ins(self) -> dict[Path, str]:
        return dict.fromkeys(self._plan.user_settings("settings.json"), "user.json")

    def refusal(self, effective: Any) -> str:
        """On another machine the user's settings cannot be narrowed, and so must not be wide."""
        plan = self._plan
        if not plan.cli.prefix or plan.unrestricted:
            return ""
        allowed = [as_text(rule) for rule in list_at(effective, "permissions", "allow")]
        lists = ["permissions.additionalDirectories"]
        if plan.confines_commands:
            lists.append("sandbox.filesystem.allowWrite")
            lists += [] if plan.network else ["sandbox.network.allowedDomains"]
            if any(rule.startswith("Bash") for rule in allowed):
                lists.append("sandbox.excludedCommands")
        ours = [plan.folder, *plan.writable]
        wide = [
            key for key in lists if any(e not in ours for e in list_at(effective, *key.split(".")))
        ]
        wide += filter(_READ_ELSEWHERE.match, allowed)
        if not wide:
            return ""
        return (
            f"cannot be held to {plan.access} access, since its settings on that machine have "
            f'{", ".join(wide)}. Remove that, or give the job access="full".'
        )

    def allows_command(self, command: str, reason: str, effective: Any) -> bool:
        """Whether to grant its request. `effective` has the settings that it says are in force."""
        sandbox = at(effective, "sandbox")
        excluded = map(text_at, list_at(sandbox, "excludedCommands"))
        # The reason for one part of a command can hide that for another.
        rules = (
            _ASK_RULE.match(as_text(rule)) for rule in list_at(effective, "permissions", "ask")
        )
        exceptions = [re.split("[ :*]", pattern)[0] for pattern in excluded]
        exceptions += [rule[1] or "" for rule in rules if rule]
        letters = " ".join(re.sub(r"[\"'\\]", "", command).split())
        return (
            self._plan.confines_commands
            and reason in _MERE_DOUBTS
            and at(sandbox, "enabled") is True
            and at(sandbox, "allowUnsandboxedCommands") is False
            and not any(words in letters for words in exceptions)
        )

    def _users_settings(self) -> Json:
        settings = parse_settings("".join(self._plan.user_settings("settings.json").values()))
        hidden = {key: list_at(settings, "sandbox", "filesystem", key) for key in _DENY_LISTS}
        denied = {"deniedDomains": list_at(settings, "sandbox", "network", "deniedDomains")}
        return settings | {
            "permissions": {key: list_at(settings, "permissions", key) for key in ("deny", "ask")},
            "sandbox": {"filesystem": hidden, "network": denied},
        }

    def _settings(self) -> Json:
        plan = self._plan
        if plan.unrestricted:
            return {} if plan.own_subagents else {"crossSessionInbound": "refuse"}
        # An "ask" rule beats any "allow" in the user's or the project's settings.
        asked = [*EDIT_TOOLS, "WebFetch", "WebSearch", "mcp__*"]
        asked += [] if plan.confines_commands else ["Bash", "Monitor"]
        ours = {
            "crossSessionInbound": "refuse",
            "permissions": {"ask": asked, "deny": self._denied_reads()},
            "sandbox": self._sandbox(),
        }
        return _merged(self._users_settings(), ours) if self._hands_over else ours

    def _denied_reads(self) -> list[str]:
        """It never asks about a read in its folder, where the library's own files may lie."""
        if not self._hands_over or not (confinement := self._plan.confinement):
            return []
        folder, hidden = os.path.realpath(self._plan.folder), confinement.rules.having(Mode.HIDDEN)
        return [f"Read(/{path})" for path in hidden if path.is_relative_to(folder)]

    def _sandbox(self) -> Json:
        plan, confinement = self._plan, self._plan.confinement
        if not plan.confines_commands:
            return {"autoAllowBashIfSandboxed": False}
        keys = [{"name": name, "mode": "deny"} for name in sorted(plan.environment.hidden)]
        is_nested = bool(confinement and confinement.in_bubblewrap)
        paths = confinement and file_settings(confinement.inner_rules, in_bubblewrap=is_nested)
        return {
            "enabled": True,
            "autoAllowBashIfSandboxed": True,
            "allowUnsandboxedCommands": False,
            "failIfUnavailable": True,
            "credentials": {"envVars": keys},
            "filesystem": paths or {"allowWrite": list(plan.writable)},
            # Inside ours, root cannot mount another /proc.
            "enableWeakerNestedSandbox": is_nested and is_root(),
        }

    def _servers(self) -> Json:
        servers: Json = {}
        for text in self._plan.user_settings(".claude.json").values() if self._hands_over else ():
            servers |= table_at(parse_settings(text), "mcpServers")
        if helpers := self._plan.helpers:
            servers[SERVER_NAME] = {
                "type": "http",
                "url": helpers.url,
                "headers": {"Authorization": f"Bearer ${{{TOKEN_VARIABLE}}}"},  # it expands this
                "alwaysLoad": True,  # or the tools hide behind a search
            }
        return servers

    def _instructions(self) -> str:
        plan = self._plan
        texts = list(plan.user_settings("CLAUDE.md").values()) if self._hands_over else []
        if plan.confinement and not plan.trust_project:
            own = Path(os.path.realpath(plan.folder))
            texts += [
                text for path, text in plan.confinement.instructions.items() if path.parent != own
            ]
        theirs = clip("\n\n".join(texts).replace("\0", ""), _MAX_INSTRUCTION_CHARS)
        ours = [*plan.notices, INSTRUCTIONS if plan.helpers else ""]
        return "\n\n".join(filter(None, [theirs, *ours]))


def _merged(first: Json, second: Json) -> Json:
    """As Claude Code merges settings: lists add up, and otherwise the second wins."""
    merged = first | second
    for key in first.keys() & second.keys():
        if isinstance(first[key], dict) and isinstance(second[key], dict):
            merged[key] = _merged(first[key], second[key])
        elif isinstance(first[key], list) and isinstance(second[key], list):
            merged[key] = first[key] + second[key]
    return merged
