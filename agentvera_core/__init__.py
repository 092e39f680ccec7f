"""Keep autonomous coding agents inside limits: schedule, supervise, and let them open helpers."""

from typing import TYPE_CHECKING

from ._lazy import lazy_names

if TYPE_CHECKING:
    from .clock import SystemClock
    from .decisions import Action, Finding, Reason, Rule, Step, Wait
    from .detectors import StuckDetector
    from .engine import Engine
    from .errors import AgentveraError, ConfigError, JobError
    from .escalation import EscalationLadder
    from .jobs import Access, Job, Source
    from .policy import Budget, DailyQuota, PriorityQueue, SlotPolicy, SpawnLimits, UsageGate
    from .runtime import Orchestrator
    from .settings import (
        BudgetSettings,
        HandInSettings,
        HelperSettings,
        SchedulerSettings,
        Settings,
        SupervisorSettings,
    )
    from .spend import Spend
    from .status import AgentStatus, FleetStatus, State
    from .tiers import Rating, Tier
else:
    # The agentvera-agents command passes through here, with only the standard library.
    __getattr__, __dir__ = lazy_names(
        __name__,
        [
            ".decisions",
            ".detectors",
            ".engine",
            ".errors",
            ".escalation",
            ".jobs",
            ".policy",
            ".settings",
            ".spend",
            ".status",
            ".tiers",
            ".clock",
            ".runtime",
        ],
    )

__all__ = [
    "Access",
    "Action",
    "AgentStatus",
    "AgentveraError",
    "Budget",
    "BudgetSettings",
    "ConfigError",
    "DailyQuota",
    "Engine",
    "EscalationLadder",
    "Finding",
    "FleetStatus",
    "HandInSettings",
    "HelperSettings",
    "Job",
    "JobError",
    "Orchestrator",
    "PriorityQueue",
    "Rating",
    "Reason",
    "Rule",
    "SchedulerSettings",
    "Settings",
    "SlotPolicy",
    "Source",
    "SpawnLimits",
    "Spend",
    "State",
    "Step",
    "StuckDetector",
    "SupervisorSettings",
    "SystemClock",
    "Tier",
    "UsageGate",
    "Wait",
]
