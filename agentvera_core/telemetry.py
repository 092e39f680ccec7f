"""OpenTelemetry spans and counters, made from the stream of updates."""

import re
from collections import deque
from collections.abc import Mapping
from importlib.util import find_spec
from typing import NamedTuple, Self

if find_spec("opentelemetry") is None:
    raise ImportError(f'{__name__} needs an extra: pip install "agentvera_core[telemetry]"')

import attrs
from opentelemetry import metrics, trace
from opentelemetry.context import Context
from opentelemetry.util.types import AttributeValue

from . import effects, events, updates
from .decisions import Step
from .status import State
from .text import excerpt
from .updates import Update

__all__ = ["TelemetryListener"]

_Attributes = dict[str, AttributeValue]

_COUNTERS = {
    "jobs.submitted": ("{job}", "Jobs accepted and helpers opened"),
    "jobs.ended": ("{job}", "Jobs and helpers that ended"),
    "turns": ("{turn}", "Turns that ended"),
    "tool_calls": ("{call}", "Tool calls that finished"),
    "checks": ("{check}", "Checks of a hand-in"),
    "steps": ("{step}", "Steps of the ladder for a stuck agent"),
    "tokens": ("{token}", "Tokens that agents reported"),
    "cost": ("{USD}", "Dollars that agents reported"),
    "alerts.undelivered": ("{attempt}", "Failed attempts to deliver an alert"),
    "port_failures": ("{failure}", "Exceptions from ports and callbacks"),
}
_MAX_OPEN_CALLS = 100  # of one agent; a CLI may never report the end of some
_RUNNING = {state for state in State if not state.ended} - {State.QUEUED}
_NAME = re.compile(r"[\w./:-]{1,80}")


class _OpenCall(NamedTuple):
    kind: events.ToolKind
    input_hash: int
    began: int


@attrs.define
class _Run:
    """One stay of an agent outside the queue. A job that waits costs nothing here."""

    span: trace.Span
    inner: trace.Span | None = None  # of its turn or its check
    latest: int = 0  # in nanoseconds; the clock may jump back, and a span cannot
    open_calls: deque[_OpenCall] = attrs.Factory(lambda: deque(maxlen=_MAX_OPEN_CALLS))


class TelemetryListener:
    """A `listener` for one `Engine` or `Orchestrator` at a time. It sets up no provider, and by
    default uses the global ones.

    `with_text` adds short, masked excerpts of titles or prompts, commands and errors.
    """

    def __init__(
        self,
        *,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
        with_text: bool = False,
    ) -> None:
        self._tracer = trace.get_tracer("agentvera_core", tracer_provider=tracer_provider)
        meter = metrics.get_meter("agentvera_core", meter_provider=meter_provider)
        self._counters = {
            name: meter.create_counter(f"agentvera.{name}", unit, description)
            for name, (unit, description) in _COUNTERS.items()
        }
        self._with_text = with_text
        self._runs: dict[str, _Run] = {}

    def __call__(self, update: Update) -> None:
        self._count(update.what)
        agent_id, what, now = update.agent_id or "", update.what, int(update.at * 1e9)
        if isinstance(what, updates.Opened):  # after a host that never closed
            self.close()
        state = what.state if isinstance(what, updates.StateChanged) else None
        if state in _RUNNING and agent_id not in self._runs:
            self._runs[agent_id] = self._begin_run(update, now)
        if run := self._runs.get(agent_id):
            run.latest = max(run.latest, now)
            self._trace(run, what)
            if state and state not in _RUNNING:
                _end_run(self._runs.pop(agent_id))

    def close(self) -> None:
        """End the spans that are still open. An orchestrator that has closed leaves none."""
        while self._runs:
            _end_run(self._runs.popitem()[1])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _count(self, what: updates.Happening) -> None:
        """Only the library's own words are attributes here, so the series stay few."""
        match what:
            case events.ToolCall():
                self._add("tool_calls", kind=what.kind.value, failed=bool(what.failed))
            case events.Spent():
                self._add("tokens", what.tokens or 0)
                self._add("cost", what.usd or 0)
            case events.TurnEnded():
                self._add("turns", outcome=what.outcome.value)
            case events.Checked() if what.passed is not None:
                self._add("checks", passed=what.passed)
            case updates.Submitted():
                self._add("jobs.submitted", source=what.job.source.value)
            case updates.StateChanged() if what.state.ended:
                self._add("jobs.ended", state=what.state.value)
            case Step():
                self._add("steps", action=what.action.value, rule=what.finding.rule.value)
            case updates.DeliveryFailed():
                self._add("alerts.undelivered", will_retry=what.will_retry)
            case updates.PortFailed():
                self._add("port_failures")

    def _add(self, counter: str, amount: float = 1, **attributes: AttributeValue) -> None:
        if amount:
            self._counters[counter].add(amount, _prefixed(attributes))

    def _begin_run(self, update: Update, now: int) -> _Run:
        parent = self._runs.get(update.parent_id or "")
        ids = _prefixed({"agent_id": update.agent_id, "parent_id": update.parent_id})
        return _Run(self._begin("run", parent.span if parent else None, now, ids))

    def _trace(self, run: _Run, what: updates.Happening) -> None:
        match what:
            case events.ToolStarted():
                run.open_calls.append(_OpenCall(what.kind, hash(what.input), run.latest))
            case events.ToolCall():
                self._trace_call(run, what)
            case effects.Start(job=job):
                about = {"cli": _name(job.agent), "model": _name(what.model)}
                about |= {"source": job.source.value, "job": self._text(job.name)}
                run.span.set_attributes(_prefixed(about))
            case events.TurnStarted() if run.inner is None:
                model = _prefixed({"model": _name(what.model)})
                run.inner = self._begin("turn", run.span, run.latest, model)
            case events.TurnEnded() if run.inner:
                run.inner.set_attribute("agentvera.outcome", what.outcome.value)
                if what.outcome not in (events.Outcome.OK, events.Outcome.INTERRUPTED):
                    run.inner.set_status(trace.StatusCode.ERROR, self._text(what.error))
                _end_inner(run)
            case effects.Check():
                _end_inner(run)
                run.inner = self._begin("check", run.span, run.latest, {})
            case events.Checked() if run.inner:
                run.inner.set_attributes(_prefixed({"passed": what.passed}))
                _end_inner(run)
            case events.Exited():
                _end_inner(run)
            case Step(finding=finding):
                step = {"action": what.action.value, "rule": finding.rule.value}
                evidence = {"evidence": self._text(finding.all_evidence)}
                run.span.add_event("agentvera.step", _prefixed(step | evidence), run.latest)
            case updates.StateChanged():
                run.span.set_attribute("agentvera.state", what.state.value)
                if what.state in (State.FAILED, State.INTERRUPTED):
                    run.span.set_status(trace.StatusCode.ERROR)

    def _trace_call(self, run: _Run, call: events.ToolCall) -> None:
        """Its span is made only now that it is over, so none can be left open."""
        began = run.latest
        if alike := [each for each in run.open_calls if each.kind is call.kind]:
            # Calls have no ids, and some CLIs give the input only at the end.
            started = min(alike, key=lambda each: each.input_hash != hash(call.input))
            run.open_calls.remove(started)
            began = started.began
        about = {"kind": call.kind.value, "tool": _name(call.name), "input": self._text(call.input)}
        span = self._begin("tool_call", run.inner or run.span, began, _prefixed(about))
        if call.failed:
            span.set_status(trace.StatusCode.ERROR)
        span.end(run.latest)

    def _begin(
        self, name: str, parent: trace.Span | None, at: int, attributes: _Attributes
    ) -> trace.Span:
        # Never the current context: that is of whichever task happened to call the engine.
        context = trace.set_span_in_context(parent, Context()) if parent else Context()
        return self._tracer.start_span(
            f"agentvera.{name}", context, attributes=attributes, start_time=at
        )

    def _text(self, text: str) -> str | None:
        return excerpt(text) if self._with_text else None


def _end_inner(run: _Run) -> None:
    run.open_calls.clear()
    if run.inner:
        run.inner.end(run.latest)
        run.inner = None


def _end_run(run: _Run) -> None:
    _end_inner(run)
    run.span.end(run.latest)


def _name(text: str | None) -> str | None:
    """An agent may choose these, so only what looks like a name, and like no secret, goes out."""
    return excerpt(text) if text and _NAME.fullmatch(text) else None


def _prefixed(attributes: Mapping[str, AttributeValue | None]) -> _Attributes:
    return {f"agentvera.{key}": value for key, value in attributes.items() if value is not None}
