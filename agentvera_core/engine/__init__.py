"""The pure core: events in, effects out."""

from .engine import Engine
from .requests import apply

__all__ = ["Engine", "apply"]
