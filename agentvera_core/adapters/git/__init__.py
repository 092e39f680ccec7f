"""The workspace port, on git: worktrees for agents, and a look at what their folders hold."""

from .workspace import GitWorkspace

__all__ = ["GitWorkspace"]
