"""What Gemini CLI and OpenCode need beyond plain ACP."""

import json
import re
import secrets

from ...events import Retrying
from .acp import Acp


class Gemini(Acp):
    _RETRY = re.compile(r"Attempt \d+ failed.*")
    _ACTING_TOOLS = ("run_shell_command", "write_file", "replace", "web_fetch", "google_web_search")

    def command(self) -> list[str]:
        # In a folder that it does not trust, it silently drops MCP servers.
        flags = ["--skip-trust", "--approval-mode=default"]
        if self.plan.model:
            flags.append(f"--model={self.plan.model}")
        return [*super().command(), *flags, f"--policy={self.plan.scratch}/policy.toml"]

    def files(self) -> dict[str, str]:
        # By itself it runs commands that look harmless, and whatever the user once allowed.
        rules = {} if self.plan.unrestricted else dict.fromkeys(self._ACTING_TOOLS, "ask_user")
        if not self.plan.own_subagents:
            rules["invoke_agent"] = "deny"
        policy = "".join(
            f'[[rule]]\ntoolName = "{tool}"\ndecision = "{decision}"\npriority = 999\n'
            for tool, decision in rules.items()
        )
        return {"policy.toml": policy}

    def overhear(self, line: str) -> None:
        if self.in_turn and (retry := self._RETRY.search(line)):
            self.events.append(Retrying(retry[0]))


class OpenCode(Acp):
    def command(self) -> list[str]:
        # Its log is the only place where it tells of a provider that fails.
        return [*super().command(), "--print-logs", "--log-level=ERROR"]

    def variables(self) -> dict[str, str]:
        # By itself it asks for nothing.
        asked = ("bash", "edit", "webfetch", "websearch")
        permissions = {} if self.plan.unrestricted else dict.fromkeys(asked, "ask")
        if not self.plan.own_subagents:
            permissions["task"] = "deny"
        return {
            "OPENCODE_PERMISSION": json.dumps(permissions),
            # It also serves an HTTP API on loopback, open to any local user unless this is set.
            "OPENCODE_SERVER_PASSWORD": secrets.token_urlsafe(),
        }
