"""What the orchestrator relies on in each port, as checks to run on an adapter. No pytest needed.

Each ``check_…`` function runs all of a port's checks and raises one `ContractViolation` for those
that fail. Otherwise it returns the names of those that applied. `only` names a single check to
run, and `patience` is how many seconds each may take.
"""

from .clock import check_clock
from .notifier import check_notifier
from .process import check_process
from .runner import ContractViolation
from .store import check_store
from .transcripts import check_transcripts
from .workspace import check_workspace

__all__ = [
    "ContractViolation",
    "check_clock",
    "check_notifier",
    "check_process",
    "check_store",
    "check_transcripts",
    "check_workspace",
]
