"""Carries the engine's effects out through the ports, on asyncio or trio.

Every input goes through `gateway`, which takes secrets out of it and lets `driver` hand each
effect to its task: a `run` for each `Start`, with a `relay` for the agent's events and commands,
and one each for `saver`, `ticker` and `alerts`.
"""

from .orchestrator import Orchestrator

__all__ = ["Orchestrator"]
