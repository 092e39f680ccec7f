"""The ports, for real: agent CLIs, git, SQLite, the desktop and Telegram."""

from typing import TYPE_CHECKING

from .._lazy import lazy_names

if TYPE_CHECKING:
    from .agents import AgentCli, LocalAgents
    from .git import GitWorkspace
    from .notify import DesktopNotifier, TelegramNotifier
    from .sqlite import SqliteStore
else:
    __getattr__ = lazy_names(
        __name__,
        {
            ".agents": "AgentCli LocalAgents",
            ".git": "GitWorkspace",
            ".notify": "DesktopNotifier TelegramNotifier",
            ".sqlite": "SqliteStore",
        },
    )

__all__ = [
    "AgentCli",
    "DesktopNotifier",
    "GitWorkspace",
    "LocalAgents",
    "SqliteStore",
    "TelegramNotifier",
]
