"""For testing hosts and adapters, with no API key and no waiting."""

from typing import TYPE_CHECKING

from .._lazy import lazy_names

if TYPE_CHECKING:
    from .clock import ManualClock
    from .contracts import (
        ContractViolation,
        check_clock,
        check_notifier,
        check_process,
        check_store,
        check_workspace,
    )
    from .fakes import FakeAgent, FakeNotifier, FakeProcesses, MemoryStore
    from .scripted import SCRIPTED, script
    from .simulation import CheckedHost, Violation, simulate
else:
    __getattr__ = lazy_names(
        __name__,
        {
            ".clock": "ManualClock",
            ".contracts": "ContractViolation check_clock check_notifier check_process "
            "check_store check_workspace",
            ".fakes": "FakeAgent FakeNotifier FakeProcesses MemoryStore",
            ".scripted": "SCRIPTED script",
            ".simulation": "CheckedHost Violation simulate",
        },
    )

__all__ = [
    "SCRIPTED",
    "CheckedHost",
    "ContractViolation",
    "FakeAgent",
    "FakeNotifier",
    "FakeProcesses",
    "ManualClock",
    "MemoryStore",
    "Violation",
    "check_clock",
    "check_notifier",
    "check_process",
    "check_store",
    "check_workspace",
    "script",
    "simulate",
]
