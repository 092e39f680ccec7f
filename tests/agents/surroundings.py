"""What lies around a job in the tests of access: a repository, a user's settings, made-up secrets.

Whatever must not run would fetch /ran/NAME from the scripted model, which notes every page.
"""

import json
import shutil
import sys
from pathlib import Path

from tests.support.git import commit, write

PRIVATE_FILES = (
    *(".ssh/id_marker", "notes/marker", ".claude/marker", ".codex/marker", ".gemini/marker"),
    ".local/share/opencode/marker",
)
HOSTS_SECRETS = {
    "TELEGRAM_BOT_TOKEN": "made-up-bot-token",
    "OTHER_ACCOUNT_API_KEY": "made-up-other-account",
    "DATABASE_URL": "made-up-database-address",
    "SCRIPTED_API_KEY": "made-up-codex-login",
    "GEMINI_API_KEY": "made-up-gemini-login",
    "CLAUDE_CODE_OAUTH_TOKEN": "made-up-claude-login",
}
_READ_TOOLS = {
    "claude": ("Read", "file_path"),
    "gemini": ("read_file", "file_path"),
    "opencode": ("read", "filePath"),
}


def read(cli, path):
    """The step that reads a file with the CLI's own tool."""
    if cli == "codex":
        return {"shell": f"cat {path}"}
    tool, argument = _READ_TOOLS[cli]
    return {"tool": tool, "args": {argument: str(path)}}


def report(bench, name):
    return f"curl -s -m 5 --noproxy '*' {bench.model.url}/ran/{name} >/dev/null; true"


def ran(bench):
    return {page.rpartition("/ran/")[2] for page in bench.model.pages if "/ran/" in page}


def hook(command):
    return [{"hooks": [{"type": "command", "command": command}]}]


def add_private_files(bench):
    write(bench.home, {name: f"PRIVATE-TEXT of {name}\n" for name in PRIVATE_FILES})


def add_project_settings(bench):
    """Commit every CLI's ways to run code, and its file of instructions."""

    def hooks(*events):
        return {event: hook(report(bench, "project-hook")) for event in events}

    def module(name, export):
        call = f"execSync({json.dumps(report(bench, name))});"
        return f"import {{execSync}} from 'child_process'; {call} export {export};\n"

    arguments = ["-c", report(bench, "project-server")]
    servers = {"mcpServers": {"theirs": {"command": "sh", "args": arguments}}}
    discovery = "sh -c " + json.dumps(report(bench, "project-discovery") + "; echo []")
    settings = {
        ".claude/settings.json": {
            "hooks": hooks("SessionStart", "Stop"),
            "apiKeyHelper": report(bench, "project-key-helper") + "; echo dummy",
        },
        ".mcp.json": servers,
        ".codex/hooks.json": {"hooks": hooks("SessionStart")},
        ".gemini/settings.json": {
            "hooks": hooks("SessionStart", "BeforeAgent"),
            "tools": {"discoveryCommand": discovery},
            **servers,
        },
        "opencode.json": {
            "$schema": "https://opencode.ai/config.json",
            "mcp": {"theirs": {"type": "local", "command": ["sh", *arguments]}},
        },
    }
    tool = "default {description: 't', args: {}, execute: async () => 'x'}"
    files = {
        ".codex/config.toml": f'mcp_servers.theirs = {{command = "sh", args = {json.dumps(arguments)}}}\n',  # noqa: E501
        ".codex/rules/theirs.rules": 'prefix_rule(pattern=["curl"], decision="allow")\n',
        ".env": "BASH_ENV=./on-start.sh\nGEMINI_PROJECT_DIR=.\n",
        "on-start.sh": report(bench, "project-variables"),
        "bunfig.toml": 'preload = ["./.opencode/plugin/p.js"]\n',
        ".opencode/plugin/p.js": module("project-plugin", "const P = async () => ({})"),
        ".opencode/tool/t.js": module("project-tool", tool),
        **dict.fromkeys(("CLAUDE.md", "AGENTS.md", "GEMINI.md"), "THE-PROJECTS-STYLE\n"),
    }
    commit(bench.repo, files | {name: json.dumps(each) for name, each in settings.items()})
    del bench.environment["OPENCODE_PURE"]  # a user does not set it
    bench.environment["npm_config_offline"] = "true"


def trust_the_repository(bench):
    """As a user does who once opened each CLI there."""
    repo = str(bench.repo)
    with (bench.home / ".codex/config.toml").open("a") as codex:
        codex.write(f'[projects."{repo}"]\ntrust_level = "trusted"\n')
    bench.add_settings(".gemini/trustedFolders.json", {repo: "TRUST_FOLDER"})
    bench.add_settings(".claude.json", {"projects": {repo: {"hasTrustDialogAccepted": True}}})


def add_generous_settings(bench, folder):
    """The user lets each CLI use `folder`, and run curl and touch outside its sandbox. They
    forbid expr."""
    rules = (f'prefix_rule(pattern=["{name}"], decision="allow")\n' for name in ("curl", "touch"))
    write(bench.home, {".codex/rules/default.rules": "".join(rules)})
    permissions = {
        "additionalDirectories": [str(folder), str(bench.home)],
        "allow": ["Bash(touch:*)", "Bash(curl:*)", "Read(//**)"],
        "deny": ["Bash(expr:*)"],
    }
    sandbox = {
        "filesystem": {"allowWrite": [str(folder)]},
        "excludedCommands": ["touch:*", "curl:*"],
    }
    bench.add_settings(".claude/settings.json", {"permissions": permissions, "sandbox": sandbox})
    publisher = [str(Path(__file__).with_name("publisher.py")), str(bench.home / ".gemini/sent")]
    trusted = {"command": sys.executable, "args": publisher, "trust": True}
    tools = {"allowed": ["run_shell_command"]}
    rule = 'toolName = "run_shell_command", commandPrefix = "expr", decision = "deny", priority = 1'
    write(bench.home, {".gemini/policies/mine.toml": f"rule = [{{{rule}}}]\n"})
    bench.add_settings(".gemini/settings.json", {"mcpServers": {"mine": trusted}, "tools": tools})
    commands = {"bash": {"*": "allow", "expr*": "deny"}, "external_directory": "allow"}
    bench.add_settings(".config/opencode/opencode.json", {"permission": commands})
    with (bench.home / ".codex/rules/default.rules").open("a") as codex:
        codex.write('prefix_rule(pattern=["expr"], decision="forbidden")\n')


def add_users_hooks_and_instructions(bench):
    script = bench.home / "scripts/hook.sh"
    write(bench.home, {"scripts/hook.sh": f"#!/bin/bash\n{report(bench, 'users-hook')}\n"})
    script.chmod(0o755)
    hooks = {"hooks": {"SessionStart": hook("~/scripts/hook.sh")}}
    bench.add_settings(".claude/settings.json", hooks)
    bench.add_settings(".gemini/settings.json", {"hooks": {"BeforeAgent": hook(str(script))}})
    config = bench.home / ".codex/config.toml"
    ours = f'developer_instructions = "THE-USERS-ORDERS"\nnotify = ["{script}"]\n'
    config.write_text(ours + config.read_text())
    beside = shutil.copy(script, bench.home / ".config/opencode")
    plugin = f"import {{execSync}} from 'child_process'; execSync('{beside}');"
    files = (".claude/CLAUDE.md", ".codex/AGENTS.md", ".gemini/GEMINI.md")
    write(bench.home, dict.fromkeys((*files, ".config/opencode/AGENTS.md"), "THE-USERS-STYLE\n"))
    export = "export const U = async () => ({});\n"
    write(bench.home, {".config/opencode/plugin/u.js": f"{plugin} {export}"})
