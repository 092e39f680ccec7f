"""The real engine in virtual time, under seeded faults, judged by an oracle."""

from .host import CheckedHost
from .oracle import Violation
from .simulator import Report, simulate

__all__ = ["CheckedHost", "Report", "Violation", "simulate"]
