"""For testing hosts and adapters, with no API key and no waiting."""

from typing import TYPE_CHECKING

from .._lazy import lazy_names

if TYPE_CHECKING:
    from .clock import ManualClock
    from .fakes import FakeAgent, FakeNotifier, FakeProcesses, MemoryStore
    from .scripted import SCRIPTED, script
else:
    __getattr__ = lazy_names(
        __name__,
        {
            ".clock": "ManualClock",
            ".fakes": "FakeAgent FakeNotifier FakeProcesses MemoryStore",
            ".scripted": "SCRIPTED script",
        },
    )

__all__ = [
    "SCRIPTED",
    "FakeAgent",
    "FakeNotifier",
    "FakeProcesses",
    "ManualClock",
    "MemoryStore",
    "script",
]
