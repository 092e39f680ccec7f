"""For testing hosts and adapters, with no API key and no waiting."""

from typing import TYPE_CHECKING

from .._lazy import lazy_names
from .clock import ManualClock
from .contracts import (
    ContractViolation,
    check_clock,
    check_notifier,
    check_process,
    check_store,
    check_transcripts,
    check_workspace,
)
from .fakes import FakeAgent, FakeNotifier, FakeProcesses, MemoryStore, MemoryTranscripts
from .simulation import CheckedHost, Violation, simulate

if TYPE_CHECKING:
    from .conformance import CliSetup, Verdict, check_agent
    from .scripted import SCRIPTED, script
else:
    # These need the agents extra.
    __getattr__, __dir__ = lazy_names(__name__, [".scripted", ".conformance"])

__all__ = [
    "SCRIPTED",
    "CheckedHost",
    "CliSetup",
    "ContractViolation",
    "FakeAgent",
    "FakeNotifier",
    "FakeProcesses",
    "ManualClock",
    "MemoryStore",
    "MemoryTranscripts",
    "Verdict",
    "Violation",
    "check_agent",
    "check_clock",
    "check_notifier",
    "check_process",
    "check_store",
    "check_transcripts",
    "check_workspace",
    "script",
    "simulate",
]
