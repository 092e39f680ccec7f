"""The OpenTelemetry listener, with the real SDK."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from anyio import wait_all_tasks_blocked as settled
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

from agentvera_core import Engine, Orchestrator, Settings, State
from agentvera_core.events import Spent, Started, ToolCall, ToolStarted, TurnEnded, TurnStarted
from agentvera_core.telemetry import TelemetryListener
from agentvera_core.testing import FakeProcesses, ManualClock, MemoryStore, simulate
from agentvera_core.updates import PortFailed, StateChanged, Update
from tests.support.scenario import job

pytestmark = pytest.mark.anyio

SECRET = "made-up-value-0123456789"
CALL = ToolCall("shell", "Bash", f"PRIVATE {SECRET} \ud800", "PRIVATE", failed=True)


class Sdk(SimpleSpanProcessor):
    """Counts the spans that are open."""

    def __init__(self, **options):
        super().__init__(exporter := InMemorySpanExporter())
        self.spans, self.open, self._reader = exporter.get_finished_spans, 0, InMemoryMetricReader()
        self.tracers = TracerProvider(shutdown_on_exit=False)
        self.tracers.add_span_processor(self)
        meters = MeterProvider([self._reader], shutdown_on_exit=False)
        self.listener = TelemetryListener(
            tracer_provider=self.tracers, meter_provider=meters, **options
        )

    def on_start(self, span, parent_context=None):
        self.open += 1

    def on_end(self, span):
        self.open -= 1
        super().on_end(span)

    def named(self, name):
        return [span for span in self.spans() if span.name == f"agentvera.{name}"]

    def counts(self):
        [scope] = self._reader.get_metrics_data().resource_metrics[0].scope_metrics
        return {
            (metric.name.removeprefix("agentvera."), *point.attributes.values()): point.value
            for metric in scope.metrics
            for point in metric.data.data_points
        }


async def run_one(listener, *events, **fields):
    process, seen = FakeProcesses(lambda agent, prompt: agent.emit(*events)), []
    async with Orchestrator(
        Settings(), process=process, listener=lambda update: (seen.append(update), listener(update))
    ) as fleet:
        await fleet.wait(await fleet.submit(job("PRIVATE", model="opus", **fields)))
    assert not any(isinstance(update.what, PortFailed) for update in seen)


async def test_a_job_is_a_trace_of_its_own_and_is_counted():
    sdk = Sdk()
    with sdk.tracers.get_tracer("host").start_as_current_span("a request of the host's"):
        await run_one(sdk.listener, CALL, Spent(1200, 0.5), TurnEnded(text="Done."), check="make")
    [run], [turn], [call], [check] = map(sdk.named, ("run", "turn", "tool_call", "check"))

    assert (run.parent, turn.parent, check.parent) == (None, run.context, run.context)
    assert (call.parent, call.status.status_code) == (turn.context, StatusCode.ERROR)
    assert {key.removeprefix("agentvera."): value for key, value in run.attributes.items()} == {
        "agent_id": "a1",
        "cli": "claude",
        "model": "opus",
        "source": "automation",
        "state": "done",
    }
    assert sdk.counts() == {
        ("jobs.submitted", "automation"): 1,
        ("tool_calls", "shell", True): 1,
        ("tokens",): 1200,
        ("cost",): 0.5,
        ("turns", "ok"): 1,
        ("checks", True): 1,
        ("jobs.ended", "done"): 1,
    }
    assert sdk.open == 0


@pytest.mark.parametrize("with_text", [False, True])
async def test_text_goes_out_only_if_asked_for_and_secrets_never(with_text, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", SECRET)
    sdk, named_by_its_input = Sdk(with_text=with_text), ToolCall("other", "echo PRIVATE")
    failure = TurnEnded("fatal", "PRIVATE", f"PRIVATE {SECRET}")
    await run_one(sdk.listener, named_by_its_input, *[CALL] * 5, failure)
    sent = "".join(span.to_json() for span in sdk.spans()) + repr(sdk.counts())

    assert "agentvera.step" in sent
    assert ("PRIVATE" in sent) == with_text
    assert SECRET not in sent


async def test_a_helper_is_in_its_parents_trace_and_closing_leaves_no_span_open():
    sdk, process = Sdk(), FakeProcesses(lambda agent, prompt: agent.emit(ToolStarted()))
    fleet = Orchestrator(Settings(), process=process, store=MemoryStore(), listener=sdk.listener)
    async with fleet:
        ids = [await fleet.submit(job(shared_folder=True)) for _ in range(20)]
        await settled()
        await process.agents[ids[0]].tools.spawn("Help")
        await settled()
        assert sdk.open == 8  # a run and a turn for each that works, and none for the queue

    runs = {span.attributes["agentvera.agent_id"]: span for span in sdk.named("run")}
    assert runs["a21"].parent == runs["a1"].context
    assert sdk.open == 0


def test_calls_get_their_own_times_and_no_span_runs_backwards():
    sdk = Sdk()
    happenings = [
        (10, StateChanged(State.WORKING)),
        (10, TurnStarted()),
        *[(10, ToolStarted("read", input=str(n))) for n in range(10_000)],  # they never end
        (11, ToolStarted(input="slow")),
        (12, ToolStarted(input="quick")),
        (13, ToolCall("shell", input="quick")),
        (14, ToolCall("shell", input="slow, as it was known at its end")),
        (5, TurnEnded()),
    ]
    with sdk.listener as listener:
        for at, what in happenings:
            listener(Update(at, 0, what, "a1"))
            assert len(listener._runs["a1"].open_calls) <= 100

    times = [(span.start_time / 1e9, span.end_time / 1e9) for span in sdk.spans()]
    assert times == [(12, 13), (11, 14), (10, 14), (10, 14)]


def test_a_new_opening_ends_the_spans_of_a_host_that_never_closed():
    sdk = Sdk()
    engine = Engine(Settings(), clock=ManualClock(), listener=sdk.listener)
    engine.observe(engine.submit(job()), Started())
    assert sdk.open == 1
    Engine(Settings(), clock=ManualClock(), listener=sdk.listener)
    assert sdk.open == 0


def test_through_a_simulated_night_only_running_agents_have_spans(monkeypatch):
    sdk, make = Sdk(), Engine.__init__
    engines = []

    def with_telemetry(engine, *args, listener=None, **options):
        if listener:
            engines.append(engine)
            options["listener"] = lambda update: (listener(update), sdk.listener(update))
        make(engine, *args, **options)

    monkeypatch.setattr(Engine, "__init__", with_telemetry)
    simulate(seed=1, steps=600)

    assert all(agent.state.ended for agent in engines[-1].status().walk())
    assert (sdk.open, len(sdk.named("run")) > 10) == (0, True)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_otlp_exporters_deliver_it(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    bodies = {}

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies[self.path] = self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        tracers = TracerProvider()
        tracers.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{url}/traces")))
        meters = MeterProvider(
            [PeriodicExportingMetricReader(OTLPMetricExporter(f"{url}/metrics"))]
        )
        listener = TelemetryListener(tracer_provider=tracers, meter_provider=meters, with_text=True)
        await run_one(listener, CALL, Spent(7, 0.5), TurnEnded("fatal", error="No \ud800"))
        for each in (tracers, meters, server):
            each.shutdown()

    [traces] = ExportTraceServiceRequest.FromString(bodies["/traces"]).resource_spans
    [metrics] = ExportMetricsServiceRequest.FromString(bodies["/metrics"]).resource_metrics
    names = [span.name for span in traces.scope_spans[0].spans]
    points = {metric.name: metric.sum.data_points[0] for metric in metrics.scope_metrics[0].metrics}
    assert names == ["agentvera.tool_call", "agentvera.turn", "agentvera.run"]
    assert (points["agentvera.tokens"].as_int, points["agentvera.cost"].as_double) == (7, 0.5)
