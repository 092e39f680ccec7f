"""For testing hosts and adapters, with no API key and no waiting."""

from typing import TYPE_CHECKING

from .._lazy import lazy_names

if TYPE_CHECKING:
    from .clock import ManualClock
    from .scripted import SCRIPTED, script
else:
    __getattr__ = lazy_names(
        __name__,
        {
            ".clock": "ManualClock",
            ".scripted": "SCRIPTED script",
        },
    )

__all__ = ["SCRIPTED", "ManualClock", "script"]
