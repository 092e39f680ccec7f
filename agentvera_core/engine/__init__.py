"""The pure core: events in, effects out. Start reading at `machine.py`."""

from .engine import Engine

apply = Engine.handle  # apply(engine, update.what, update.agent_id, update.parent_id)

__all__ = ["Engine", "apply"]
