"""Several machines as one fleet, on Temporal. It needs the temporal extra, and asyncio.

    client ─starts─► a workflow for each job ◄─signals─► one workflow with the shared queue
                            │ activities                        ▲ reports, and a query
                            ▼                                   │
                     a machine's worker, and its ordinary Orchestrator

A job's workflow holds its prompt and status. The queue's holds only a ticket for it, and gives it
to a machine with a free slot. Temporal's heartbeats and retries then keep the two in touch.
"""

from .client import FleetClient
from .machine import Machine
from .status import JobStatus, QueueStatus
from .worker import run_worker

__all__ = ["FleetClient", "JobStatus", "Machine", "QueueStatus", "run_worker"]
