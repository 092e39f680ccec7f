"""The options that hold Codex to a job's access."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...jobs import Access
from ...server import INSTRUCTIONS, SERVER_NAME
from ...text import clip
from .fields import Json, as_toml, list_at, table_at, text_at
from .plan import Plan
from .sandbox import Mode

_PROFILE = "agentvera"
_STARTUP_FILES = (
    *(".bashrc", ".bash_profile", ".bash_login", ".profile"),
    *(".zshrc", ".zshenv", ".zprofile"),
)
_MAX_INSTRUCTION_CHARS = 32_768  # its own limit
# Nothing in such a failure points to the network, and a hang has no output to add a hint to.
_NO_SOCKETS = (
    "Without the job's `network`, your sandbox refuses all sockets, local ones too. So a local "
    "server and Node's `execSync` fail with EPERM, and Python's asyncio hangs when it waits for a "
    "thread. That is no fault of the code, so do not change the code for it."
)


def flags(plan: Plan) -> list[str]:
    if plan.unrestricted or plan.usage_only:
        return []
    # It trusts a folder if it trusts the repository's top, or a worktree's main checkout.
    folders = {Path(plan.folder), *Path(plan.folder).parents}
    folders |= {Path(plan.worktree.repository).parent} if plan.worktree else set()
    trust = {"trust_level": "trusted" if plan.trust_project else "untrusted"}
    return ["-c", f"projects={as_toml({str(folder): trust for folder in sorted(folders)})}"]


def variables(plan: Plan) -> dict[str, str]:
    """It runs `git status` outside its sandbox. Its commands get git's filters back."""
    return dict(plan.confinement.without_filters) if plan.confinement else {}


def thread_options(plan: Plan, users: Any) -> Json:
    """`users` is the user's configuration, whose values ours would otherwise replace."""
    excluded = list_at(users, "shell_environment_policy", "exclude")
    config: Json = {
        "shell_environment_policy.exclude": [*excluded, *sorted(plan.environment.hidden)]
    }
    # No "cwd": Codex would mark that folder as trusted in the user's config.toml.
    options: Json = {"approvalsReviewer": "user", "config": config}
    if plan.unrestricted:
        options |= {"sandbox": "danger-full-access", "approvalPolicy": "never"}
    else:
        options |= {"permissions": _PROFILE, "approvalPolicy": "on-request"}
        config |= _confining(plan, users)
    if plan.model:
        options["model"] = plan.model
    if instructions := _instructions(plan):
        theirs = text_at(users, "developer_instructions")
        options["developerInstructions"] = f"{theirs}\n\n{instructions}".strip()
    if not plan.own_subagents:
        config["agents.enabled"] = False
    if plan.unattended:
        config["tools.experimental_request_user_input.enabled"] = False
    config["features.shell_snapshot"] = False  # would copy keys and the helper token to a file
    if plan.helpers:
        config[f"mcp_servers.{SERVER_NAME}"] = {
            "url": plan.helpers.url,
            "http_headers": {"Authorization": f"Bearer {plan.helpers.token}"},
            "default_tools_approval_mode": "approve",
            "required": True,
        }
    return options


def _confining(plan: Plan, users: Any) -> Json:
    profile = {"filesystem": _paths(plan), "network": {"enabled": plan.network}}
    config: Json = {f"permissions.{_PROFILE}": profile}
    config |= {"features.apps": False, "features.plugins": False}  # their tools act unasked
    config["allow_login_shell"] = False  # /etc/profile may reset PATH, and the user's is hidden
    if not plan.network:
        config["web_search"] = "disabled"
    for name, value in plan.confinement.command_variables.items() if plan.confinement else ():
        config[f"shell_environment_policy.set.{name}"] = value
    # By itself it does not ask about a tool that calls itself read-only.
    for name, server in table_at(users, "mcp_servers").items():
        config[f"mcp_servers.{name}.default_tools_approval_mode"] = "prompt"
        for tool in table_at(server, "tools"):
            config[f"mcp_servers.{name}.tools.{tool}.approval_mode"] = "prompt"
    return config


def _paths(plan: Plan) -> dict[str, str]:
    """With any path denied, it keeps each command in its sandbox, whatever its rules allow."""
    # It reads files through its shell, so the two narrow levels get a shell that can only read.
    # Under edit access each patch then needs an approval, which is given inside the folder.
    write = "write" if plan.access is Access.WORKSPACE else "read"
    if not plan.confinement:
        login = plan.environment.for_cli.get("CODEX_HOME", "~/.codex")
        writable = (plan.folder, "/tmp", *(str(Path(plan.folder, p)) for p in plan.writable))
        return {"/": "read", login: "deny"} | dict.fromkeys(writable, write)
    words = {Mode.HIDDEN: "deny", Mode.READ: "read", Mode.WRITE: write}
    paths = {path: words[mode] for path, mode in plan.confinement.inner_rules.modes.items()}
    # With the home denied, bash complains at each start, and Codex then reports no failed command.
    home = Path(plan.environment.for_cli.get("HOME") or Path.home()).resolve()
    if paths.get(home) == "deny":
        del paths[home]
        with suppress(OSError):
            entries = [entry for entry in home.iterdir() if entry.name not in _STARTUP_FILES]
            paths = {entry: "deny" for entry in entries if not entry.is_symlink()} | paths
    return {str(path): word for path, word in paths.items()}


def _instructions(plan: Plan) -> str:
    texts = []
    if not plan.loads_project:  # it then skips the repository's instructions too
        # In each folder the last file stands for those before it.
        found = plan.confinement.instructions if plan.confinement else None
        by_folder = {path.parent: text for path, text in (found or {}).items()}
        theirs = clip("\n\n".join(by_folder.values()), _MAX_INSTRUCTION_CHARS)
        texts.append("Read AGENTS.md first, if there is one." if found is None else theirs)
    if plan.confinement and not plan.online and sys.platform == "linux":
        texts.append(_NO_SOCKETS)
    # Its prompt omits the descriptions of tools.
    texts += [*plan.notices, INSTRUCTIONS if plan.helpers else ""]
    return "\n\n".join(filter(None, texts))
