"""Reaching a fleet from another process: its host by a socket, or with none its store.

The socket is named after the store, so the store's path is all that the other process needs.
"""

from .client import Host, NoHost
from .saved import read_status
from .server import offer_control

__all__ = ["Host", "NoHost", "offer_control", "read_status"]
