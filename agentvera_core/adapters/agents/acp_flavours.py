"""What Gemini CLI and OpenCode need beyond plain ACP."""

import json
import re
import secrets
from types import MappingProxyType

from ...errors import AgentError
from ...events import Outcome, Retrying
from .acp import Acp
from .cli import AgentCli
from .faults import classify


class _MadeToAsk(Acp):
    @classmethod
    def asks(cls, cli: AgentCli) -> bool:
        return True


class Gemini(_MadeToAsk):
    _RETRY = re.compile(r"Attempt \d+ failed.*")
    _CHATTER = re.compile(r"\[[\dTZ:.-]+\] \[(DEBUG|LOG|WARN)\]|[\s}]")
    _ACTING_TOOLS = (
        *("run_shell_command", "write_file", "replace"),
        *("web_fetch", "google_web_search", "mcp_*"),
    )

    def command(self) -> list[str]:
        # In a folder that it does not trust, it silently drops MCP servers.
        flags = ["--skip-trust", "--approval-mode=default"]
        if self.plan.model:
            flags.append(f"--model={self.plan.model}")
        return [*super().command(), *flags, f"--policy={self.plan.scratch}/policy.toml"]

    def variables(self) -> dict[str, str]:
        return {"GEMINI_DEBUG_LOG_FILE": "/dev/stderr"}  # the only place where it tells of retries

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

    def receive_stderr(self, line: str) -> None:
        if not self._CHATTER.match(line):
            super().receive_stderr(line)
        if self.in_turn and (retry := self._RETRY.search(line)):
            self.events.append(Retrying(retry[0]))


class OpenCode(_MadeToAsk):
    _FAULT = re.compile(r'message="stream error".* small=false .*error\.error="(.*)"')
    _HARMLESS = MappingProxyType(
        dict.fromkeys(("read", "glob", "grep", "list", "skill", "todowrite"), "allow")
    )

    def command(self) -> list[str]:
        # Its log is the only place where it tells of a provider that fails.
        return [*super().command(), "--print-logs", "--log-level=ERROR"]

    def variables(self) -> dict[str, str]:
        # By itself it asks for nothing.
        permissions = {} if self.plan.unrestricted else {"*": "ask", **self._HARMLESS}
        if not self.plan.own_subagents:
            permissions["task"] = "deny"
        try:
            config = json.loads(self.plan.environment.get("OPENCODE_CONFIG_CONTENT") or "{}")
            # A denial would otherwise end the turn, as if the work were done.
            config.setdefault("experimental", {})["continue_loop_on_deny"] = True
            # An agent's own rules beat the general ones, so it runs as an agent of ours.
            ours = {"mode": "primary", "permission": permissions}
            config.setdefault("agent", {})["agentvera"] = ours
        except (ValueError, AttributeError, TypeError) as error:
            raise AgentError(f"OPENCODE_CONFIG_CONTENT must be a JSON object: {error}") from None
        return {
            "OPENCODE_CONFIG_CONTENT": json.dumps(config | {"default_agent": "agentvera"}),
            "OPENCODE_PERMISSION": json.dumps(permissions),
            # It also serves an HTTP API on loopback, open to any local user unless this is set.
            "OPENCODE_SERVER_PASSWORD": secrets.token_urlsafe(),
        }

    def receive_stderr(self, line: str) -> None:
        super().receive_stderr(line)
        if self.in_turn and (fault := self._FAULT.search(line)):
            outcome = classify(fault[1])
            if outcome is Outcome.LIMIT:  # it would retry in silence until the reset
                self.limited = True
                self.interrupt()
            elif outcome is Outcome.PROVIDER_FAULT:
                self.events.append(Retrying(fault[1]))
