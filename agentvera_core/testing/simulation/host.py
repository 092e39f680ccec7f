"""A host that can die at any moment: the real engine, its saved records, and the oracle."""

import json
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, get_args

import attrs

from ... import updates
from ...effects import Effect
from ...engine import Engine
from ...errors import JobError, Refused
from ...events import (
    Abilities,
    Checkout,
    Event,
    FilesChanged,
    Retrying,
    Said,
    ToolCall,
    ToolStarted,
    TurnStarted,
)
from ...jobs import Job
from ...ports import Record
from ...settings import Settings
from ...updates import Ticked, Update
from ..clock import ManualClock
from .calls import Call, Input, Looked, Restarted, Spawned
from .oracle import EFFECTS, Oracle, Violation, require

_OUTPUTS = EFFECTS | frozenset(get_args(updates.Notice))
_ROUTINE = (ToolStarted, ToolCall, Said, TurnStarted, FilesChanged, Retrying, updates.AlertsSent)
_CALLS_KEPT = 3000
_LINES_SHOWN = 60


class CheckedHost:
    """Each request is one step. `save` makes the steps so far durable, shows them to the oracle
    and returns their effects; `restart` loses those that were not saved, as a crash does."""

    def __init__(
        self, settings: Settings, start: float = 1_800_000_000.0, *, host_checks: bool = False
    ) -> None:
        self.clock = ManualClock(start)
        self.oracle = Oracle(settings, host_checks=host_checks)
        self.records: dict[str, Record] = {}
        self.steps = 0
        self.seen: Counter[str] = Counter()  # saved inputs and outputs, by type
        self._unsaved: list[Call] = []
        self._outputs: list[Update] = []
        self._history: deque[Call] = deque(maxlen=_CALLS_KEPT)
        self.restart()

    def restart(self, off_seconds: float = 0.0) -> None:
        def reopen() -> None:
            records = json.loads(json.dumps(self.records, allow_nan=False))
            fleet = self.oracle.fleet
            self.engine = Engine(
                fleet.settings,
                clock=self.clock,
                records=records,
                listener=self._hear,
                host_checks=fleet.host_checks,
            )

        self._unsaved.clear()
        self.clock = ManualClock(self.clock.now() + off_seconds)
        self._call(Restarted(), None, reopen)

    @property
    def has_unsaved(self) -> bool:
        return bool(self._unsaved)

    def save(self) -> list[Effect]:
        for key, record in self.engine.take_changes().items():
            if record is None:
                self.records.pop(key, None)
            else:
                self.records[key] = record
        calls, self._unsaved, told = self._unsaved, [], []
        for call in calls:
            self._history.append(call)
            self.oracle.see(call)
            call.status = None  # too large for the history
            self.seen[type(call.refusal or call.input).__name__] += 1
            for update in call.outputs:
                self.seen[type(update.what).__name__] += 1
                if type(update.what) in EFFECTS:
                    told.append(update.what)
        effects = self.engine.take_effects()
        require(effects == told, "The listener is told of every effect")
        return effects

    def audit(self) -> None:
        """Have the oracle judge the status as it is now, unless a step is unsaved."""
        if not self._unsaved:
            look = Call(self.clock.now(), self.clock.awake(), Looked(), status=self.engine.status())
            self.oracle.see(attrs.evolve(look, is_tick_due=self.is_tick_due()))

    def is_tick_due(self) -> bool:
        deadline = self.engine.next_deadline()
        return deadline is not None and deadline <= self.clock.now()

    def tick(self) -> None:
        self._call(Ticked(), None, self.engine.tick)

    def observe(self, agent_id: str, event: Event, run_id: str | None = None) -> None:
        deadline = self.engine.next_deadline()
        call = self._call(event, agent_id, self.engine.observe, agent_id, event, run_id)
        call.run_id = run_id
        if self.engine.was_routine:
            is_same = not call.outputs and self.engine.next_deadline() == deadline
            require(is_same, "A routine call leaves the host nothing to do")

    def submit(self, job: Job, *, checkout: Checkout | None = None) -> str | None:
        submit = partial(self.engine.submit, job, checkout=checkout)
        return self._call(updates.Submitted(job, checkout=checkout), None, submit).agent_id

    def attach(self, job: Job, can: Abilities) -> str | None:
        return self._call(updates.Submitted(job, can), None, self.engine.attach, job, can).agent_id

    def spawn(self, parent_id: str, job: Job) -> str | None:
        return self._call(Spawned(parent_id, job), None, self.engine.spawn, parent_id, job).agent_id

    def request(self, what: updates.Request, agent_id: str = "") -> None:
        self._call(what, agent_id or None, self.engine.handle, what, agent_id)

    @contextmanager
    def explaining(self, heading: str) -> Iterator[None]:
        """Add the heading and the history of the agent at fault to any error."""
        try:
            yield
        except Exception as error:
            calls = [*self._history, *self._unsaved]
            agent_id = error.agent_id if isinstance(error, Violation) else calls[-1].agent_id
            lines = [line for each in calls[:-1] for line in _describe(each, agent_id)]
            lines += _describe(calls[-1], None)
            title = f"{heading}, step {self.steps}. The history of {agent_id or 'the fleet'}:"
            error.add_note("\n".join([title, *lines[-_LINES_SHOWN:]]))
            raise

    def _hear(self, update: Update) -> None:
        if type(update.what) in _OUTPUTS:
            self._outputs.append(update)

    def _call(
        self, what: Input, agent_id: str | None, method: Callable[..., str | None], *args: Any
    ) -> Call:
        self.steps += 1
        call = Call(self.clock.now(), self.clock.awake(), what, agent_id)
        self._outputs = call.outputs
        self._unsaved.append(call)
        try:
            call.agent_id = method(*args) or agent_id
        except (Refused, JobError) as refusal:
            call.refusal = refusal.with_traceback(None)
        try:
            self.engine.validate()
        except AssertionError as error:
            raise Violation(f"The engine's own invariants hold: {error}", call.agent_id) from error
        if call.outputs or not isinstance(what, _ROUTINE):
            call.status = self.engine.status()
        call.is_tick_due = self.is_tick_due()
        return call


def _describe(call: Call, agent_id: str | None) -> list[str]:
    """The input and the agent's outputs, if the call touched it or the whole fleet."""
    outputs = [update for update in call.outputs if agent_id in (None, update.agent_id)]
    is_for_all = call.agent_id is None and not isinstance(call.input, Ticked | Spawned)
    if not (outputs or is_for_all or agent_id in (None, call.agent_id)):
        return []
    when = f"{call.at:.1f} (awake {call.awake:.1f})"
    refusal = f" refused: {call.refusal}" if call.refusal else ""
    return [
        f"{when} {call.run_id or call.agent_id or '-'} {call.input!r:.160}{refusal}",
        *(f"    -> {update.agent_id or '-'} {update.what!r:.160}" for update in outputs),
    ]
