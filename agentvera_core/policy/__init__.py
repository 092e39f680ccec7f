"""Who may start, and on which model. Each policy works alone; asking never spends."""

from .budget import Budget
from .queue import PriorityQueue
from .quota import DailyQuota
from .rating import rate_difficulty
from .scheduler import Scheduler
from .slots import SlotPolicy
from .spawn import SpawnLimits
from .usage import UsageGate

__all__ = [
    "Budget",
    "DailyQuota",
    "PriorityQueue",
    "Scheduler",
    "SlotPolicy",
    "SpawnLimits",
    "UsageGate",
    "rate_difficulty",
]
