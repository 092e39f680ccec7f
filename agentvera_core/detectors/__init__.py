"""Is this agent stuck? One file a rule, joined by `StuckDetector`."""

from .stuck import StuckDetector

__all__ = ["StuckDetector"]
