"""Histories from a real server, which every later release must replay: a fleet is upgraded while
its workflows run. To add today's: ``python -m tests.temporal.histories NAME``."""

import gzip
import json
import sys
import tempfile
from pathlib import Path

import anyio
from temporalio.client import WorkflowHistory
from temporalio.converter import DataConverter
from temporalio.worker import Replayer

from agentvera_core.temporal.job_workflow import JobWorkflow
from agentvera_core.temporal.queue_workflow import QueueWorkflow
from agentvera_core.temporal.wire import JsonPayloads
from tests.support.cluster import new_cluster

FOLDER = Path(__file__).with_name("recorded")


def replayer():
    converter = DataConverter(payload_converter_class=JsonPayloads)
    return Replayer(workflows=[QueueWorkflow, JobWorkflow], data_converter=converter)


def read(path):
    recorded = json.loads(gzip.decompress(path.read_bytes()))
    return [WorkflowHistory.from_json(workflow_id, events) for workflow_id, events in recorded]


async def play_a_night(cluster):
    fleet, fix = cluster.fleet, {"write": "fix.txt", "text": "fixed"}
    await cluster.configure({"daily_limit": 6}, budget={"daily_usd": 5})
    await cluster.submit(key="unwanted", repository="unknown")
    await cluster.submit(fix, {"spend": 100, "usd": 0.5}, key="pushed", push=True)
    await cluster.submit({"sleep": 600}, key="stopped", source="merge_queue")
    await cluster.submit(key="refused", base="no-such-branch")
    await cluster.start_workers("one", "two", lost_minutes=0.25)
    await fleet.wait("pushed")
    await fleet.message("pushed", "Once more.")
    await fleet.stop("stopped")
    await cluster.submit({"usage": 90}, {"sleep": 600}, key="lost")
    lost = await cluster.until_job("lost", lambda job: job.begun)
    await cluster.submit(key="held")
    cluster.workers[lost.machine].kill()
    for key in ("lost", "unwanted"):
        await fleet.wait(key)


def without_the_computer(value):
    """Identities and stack traces name the computer on which it ran."""
    if isinstance(value, dict):
        private = ("identity", "stackTrace", "workerVersion", "binaryChecksum")
        if value.get("kind") == "TASK_QUEUE_KIND_STICKY":
            return {**value, "name": "sticky"}
        return {key: without_the_computer(x) for key, x in value.items() if key not in private}
    return list(map(without_the_computer, value)) if isinstance(value, list) else value


async def record(name):
    with tempfile.TemporaryDirectory() as root:
        async with new_cluster(Path(root)) as cluster:
            await play_a_night(cluster)
            histories = [each async for each in cluster.client.list_workflows().map_histories()]
    recorded = [(each.workflow_id, without_the_computer(each.to_json_dict())) for each in histories]
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{name}.json.gz").write_bytes(gzip.compress(json.dumps(recorded).encode()))


if __name__ == "__main__":
    anyio.run(record, sys.argv[1])
