"""Agent CLIs as child processes.

`LocalAgents` turns a `Start` into a `Plan`. A `Dialect` knows one protocol and does no I/O: bytes
go in, events and bytes come out. A `Connection` joins a dialect to a process.
"""

from .catalogue import CATALOGUE
from .cli import AgentCli
from .footprint import Footprint
from .local import LocalAgents
from .quirks import Quirks

__all__ = ["CATALOGUE", "AgentCli", "Footprint", "LocalAgents", "Quirks"]
