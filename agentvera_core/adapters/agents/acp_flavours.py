"""What Gemini CLI and OpenCode need beyond plain ACP."""

import json
import re
import tomllib
from contextlib import suppress

from ...errors import AgentError
from ...events import Outcome
from ...server import SERVER_NAME
from .acp import Acp
from .acp_calls import AcpCall
from .cli import AgentCli
from .faults import classify
from .fields import Json, as_toml, at, list_at, parse_settings, table_at
from .gemini_turns import GeminiTurns
from .opencode_turns import OpenCodeTurns


class _MadeToAsk(Acp):
    @property
    def tells_all(self) -> bool:
        return True

    @classmethod
    def asks(cls, cli: AgentCli) -> bool:
        return True


class Gemini(_MadeToAsk, GeminiTurns):
    _RETRY = re.compile(r"Attempt \d+ failed.*")
    _CHATTER = re.compile(r"\[[\dTZ:.-]+\] \[(DEBUG|LOG|WARN)\]|[\s}]")
    _ACTING_TOOLS = (
        *("run_shell_command", "write_file", "replace"),
        *("web_fetch", "google_web_search", "mcp_*"),
    )

    _HARMLESS = (
        *("read_file", "read_many_files", "list_directory", "glob", "grep_search"),
        *("write_todos", "update_topic", "get_internal_docs"),
        *("list_background_processes", "read_background_output"),
    )

    def command(self) -> list[str]:
        plan = self.plan
        # In a folder that it does not trust, it silently drops MCP servers.
        flags = ["--skip-trust", "--approval-mode=default"]
        if plan.model:
            flags.append(f"--model={plan.model}")
        # Its file tools reach no other folder. It splits these at commas.
        granted = () if plan.unrestricted else (*plan.readable, *plan.writable)
        flags += [f"--include-directories={path}" for path in granted if "," not in path]
        if not plan.loads_project:
            # No policy makes it ask about a server that the user has marked as trusted.
            settings = parse_settings("".join(plan.user_settings("settings.json").values()))
            servers = table_at(settings, "mcpServers")
            asking = [name for name, server in servers.items() if not at(server, "trust")]
            flags.append(f"--allowed-mcp-server-names={','.join([SERVER_NAME, *asking])}")
        return [*super().command(), *flags, f"--policy={plan.scratch}/policy.toml"]

    def variables(self) -> dict[str, str]:
        # The only place where it tells of retries.
        return super().variables() | {"GEMINI_DEBUG_LOG_FILE": "/dev/stderr"}

    def files(self) -> dict[str, str]:
        # By itself it runs commands that look harmless, and whatever the user once allowed.
        decisions = {} if self.plan.unrestricted else dict.fromkeys(self._ACTING_TOOLS, "ask_user")
        if self.plan.confines_commands:
            del decisions["run_shell_command"]  # ours would outrank the user's own exclusions
        if not self.plan.own_subagents:
            decisions["invoke_agent"] = "deny"
        if self.plan.unattended:
            decisions |= dict.fromkeys(("enter_plan_mode", "exit_plan_mode", "ask_user"), "deny")
        rules = [{"toolName": t, "decision": d, "priority": 998} for t, d in decisions.items()]
        if not self.plan.unrestricted:  # these outrank its defaults, and none of the user's rules
            rules.append({"toolName": "*", "decision": "ask_user", "priority": 1})
            rules.append({"toolName": list(self._HARMLESS), "decision": "allow", "priority": 2})
        # This file takes the place of the user's policies.
        for text in self.plan.user_settings("policies/*.toml").values():
            with suppress(tomllib.TOMLDecodeError):
                theirs = list_at(tomllib.loads(text), "rule")
                rules += [r | {"priority": 999} for r in theirs if at(r, "decision") == "deny"]
        return {"policy.toml": f"rule = {as_toml(rules)}\n"}

    def receive_stderr(self, line: str) -> None:
        if not self._CHATTER.match(line):
            super().receive_stderr(line)
        if self.in_turn and (retry := self._RETRY.search(line)):
            self.note_retry(retry[0])


class OpenCode(_MadeToAsk, OpenCodeTurns):
    _FAULT = re.compile(r'message="stream error".* small=false .*error\.error="(.*)"')
    _HARMLESS = ("glob", "grep", "list", "skill", "todowrite")
    _DOT_ENV = re.compile(r"\.env(\.(?!example$)[^/]*)?$")

    def command(self) -> list[str]:
        # Its log tells of a usage limit and, where we cannot hear its events, of retries.
        return [*super().command(), "--print-logs", "--log-level=ERROR"]

    def variables(self) -> dict[str, str]:
        plan, permissions, prefix = self.plan, self._permissions_setting(), self.brand.upper()
        try:
            config = json.loads(plan.environment.for_cli.get(f"{prefix}_CONFIG_CONTENT") or "{}")
            # A denial would otherwise end the turn, as if the work were done.
            config.setdefault("experimental", {})["continue_loop_on_deny"] = True
            # An agent's own rules beat the general ones, so it runs as an agent of ours.
            ours = {"mode": "primary", "permission": permissions}
            config.setdefault("agent", {})["agentvera"] = ours
            if not plan.loads_project:  # it then skips the repository's instructions too
                found = plan.confinement.instructions if plan.confinement else None
                paths = [f"{plan.folder}/AGENTS.md"] if found is None else map(str, found)
                config.setdefault("instructions", []).extend(paths)
                # These would run the repository's programs, and not through its shell.
                config |= {"formatter": False, "lsp": False}
        except (ValueError, AttributeError, TypeError) as error:
            raise AgentError(f"{prefix}_CONFIG_CONTENT must be a JSON object: {error}") from None
        if plan.confinement and plan.confinement.shell:
            config["shell"] = plan.confinement.shell
        return super().variables() | {
            f"{prefix}_CONFIG_CONTENT": json.dumps(config | {"default_agent": "agentvera"}),
            f"{prefix}_PERMISSION": json.dumps(permissions),
            # It also serves an HTTP API on loopback, open to any local user unless this is set.
            f"{prefix}_SERVER_PASSWORD": self.password,
            **({} if plan.loads_project else {f"{prefix}_DISABLE_PROJECT_CONFIG": "1"}),
        }

    def _permissions_setting(self) -> Json:
        """By itself it asks for nothing. Of the rules that match, the last holds."""
        rules: Json = {}
        if not self.plan.unrestricted:
            rules = {"*": "ask", **dict.fromkeys(self._HARMLESS, "allow")}
            for text in self.plan.user_settings("*.json*").values():
                for tool, rule in table_at(parse_settings(text), "permission").items():
                    patterns = table_at(rule) or {"*": rule}
                    if "deny" in patterns.values():
                        rules.pop(tool, None)
                        rules[tool] = {p: d if d == "deny" else "ask" for p, d in patterns.items()}
        if self.plan.unattended:
            rules |= dict.fromkeys(("question", "suggest", "plan_enter", "plan_exit"), "deny")
        if not self.plan.own_subagents:
            rules |= dict.fromkeys(("task", *self.quirks.subagent_tools), "deny")
        return rules

    def allows(self, call: AcpCall) -> bool:
        # By itself it asks a person before it reads a .env file.
        is_dot_env = call.kind == "read" and any(map(self._DOT_ENV.search, call.paths))
        return super().allows(call) and not is_dot_env

    def receive_stderr(self, line: str) -> None:
        super().receive_stderr(line)
        fault = self._FAULT.search(line) if self.in_turn else None
        outcome = classify(fault[1]) if fault else None
        is_untold = outcome is Outcome.PROVIDER_FAULT and not self._is_listening
        if fault and (is_untold or outcome is Outcome.LIMIT):
            self.provider_failed(fault[1])
