"""One machine of a fleet: an open orchestrator, made a Temporal worker."""

import asyncio
import time
from datetime import timedelta

import anyio
from temporalio.client import Client
from temporalio.worker import Worker

from .._groups import ungrouped
from ..errors import AgentveraError, ConfigError
from ..runtime import Orchestrator
from ..text import excerpt
from .activities import HEARTBEAT_SECONDS, Activities
from .connection import Connection
from .exchange import Exchange
from .job_workflow import JobWorkflow
from .limits import check_only_local
from .machine import Machine
from .queue_workflow import QueueWorkflow
from .wire import machine_queue, queue_id

_MAX_ACTIVITIES = 20_000  # each parked job has one
_SHUTDOWN_SECONDS = 5


async def run_worker(
    client: Client, host: Orchestrator, machine: Machine, *, fleet: str = "default"
) -> None:
    """Run the fleet's jobs on `host` until cancelled. Close `host` then, which parks them.

    `host` is open, has a store, and was made with ``paused=True``, so that it resumes no job
    before the fleet has said that the job is still this machine's.
    """
    check_only_local(host.settings)
    if not host.status(limit=0).paused:
        raise ConfigError("Make a worker's Orchestrator with paused=True. run_worker resumes it.")
    connection = Connection(client, fleet)
    exchange = Exchange(connection, host, machine.status(time.time()))
    asked = Activities(host, exchange, machine)
    for_workflows = Worker(
        connection.client,
        task_queue=queue_id(fleet),
        workflows=[QueueWorkflow, JobWorkflow],
        # How long a workflow waits for the worker that last ran it, which may be gone.
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=3),
    )
    with ungrouped(), host.updates() as updates:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(_run, for_workflows)
            tasks.start_soon(exchange.note_local_messages, updates)
            await exchange.join()
            await host.resume()
            tasks.start_soon(exchange.hold_back_when_cut_off)
            for_jobs = Worker(
                connection.client,
                task_queue=machine_queue(fleet, machine.name),
                activities=[
                    *(asked.offer, asked.start, asked.follow, asked.message),
                    *(asked.stop, asked.stop_if_unbegun, asked.push),
                ],
                max_concurrent_activities=_MAX_ACTIVITIES,
                max_heartbeat_throttle_interval=timedelta(seconds=HEARTBEAT_SECONDS),
            )
            tasks.start_soon(_run, for_jobs)
            await exchange.keep_in_step()


async def _run(worker: Worker) -> None:
    """In a task of its own, since anyio's cancellation would cut its shutdown short."""
    running = asyncio.create_task(worker.run())
    try:
        await asyncio.shield(running)
    except RuntimeError as error:
        why = excerpt(str(error).partition("\n")[0], 400)
        raise AgentveraError(f"Temporal cannot run this worker. {why}") from error
    finally:
        with anyio.move_on_after(_SHUTDOWN_SECONDS, shield=True):  # the server may be gone
            await worker.shutdown()
