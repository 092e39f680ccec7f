"""The pure core: events in, effects out."""

from .engine import Engine

__all__ = ["Engine"]
