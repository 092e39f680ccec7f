"""What would other settings have done? Gives a recording's inputs to the real engine again."""

from .result import Replay, replay

__all__ = ["Replay", "replay"]
