"""Carries the engine's effects out through the ports, on asyncio or trio."""

from .orchestrator import Orchestrator

__all__ = ["Orchestrator"]
