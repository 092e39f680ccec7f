"""A naive model of the rules, which judges an engine by what goes in and what comes out.

It shares no code with the policies or the engine. Where the rules leave a choice it keeps two
bounds, what surely holds and what may, and accepts anything between them.
"""

from .model import Exchange, Violation
from .oracle import Oracle

__all__ = ["Exchange", "Oracle", "Violation"]
