"""Importing a large package in a worker thread, while the host's event loop goes on."""

import gc
import sys
from importlib import import_module
from types import ModuleType

_FEW_OBJECTS = 10_000  # Python 3.12 freezes some hundreds by itself


def import_without_collecting(name: str) -> ModuleType:
    """The MCP SDK makes 90,000 objects that last. That sets off full passes of the garbage
    collector, which stop every thread. A host that has tuned the collector keeps its own way.
    """
    if name in sys.modules or not gc.isenabled() or gc.get_freeze_count() > _FEW_OBJECTS:
        return import_module(name)
    gc.disable()
    try:
        return import_module(name)
    finally:
        # Together, these move what is new to the oldest generation without visiting it.
        gc.freeze()
        gc.unfreeze()
        gc.enable()
