"""Carries the engine's effects out through the ports, on asyncio or trio."""

from .attached import Attached
from .orchestrator import Orchestrator

__all__ = ["Attached", "Orchestrator"]
