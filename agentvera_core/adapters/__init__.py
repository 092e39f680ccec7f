"""The ports, for real: agent CLIs, git, SQLite, the desktop and Telegram."""

from typing import TYPE_CHECKING

from .._lazy import lazy_names
from .git import GitWorkspace
from .notify import DesktopNotifier, TelegramNotifier
from .sqlite import SqliteStore

if TYPE_CHECKING:
    from .agents import AgentCli, Footprint, LocalAgents
else:
    # These need the agents extra.
    __getattr__, __dir__ = lazy_names(__name__, [".agents"])

__all__ = [
    "AgentCli",
    "DesktopNotifier",
    "Footprint",
    "GitWorkspace",
    "LocalAgents",
    "SqliteStore",
    "TelegramNotifier",
]
