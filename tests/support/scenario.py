"""An engine on a manual clock, driven in the words that scenarios use."""

import json
import math

from agentvera_core import Engine, Job, Settings, Source
from agentvera_core.effects import Notify, Start, Stop
from agentvera_core.events import (
    Abilities,
    Exited,
    Outcome,
    Started,
    ToolCall,
    TurnEnded,
    TurnStarted,
)
from agentvera_core.testing import ManualClock

NOON_UTC = 1_800_014_400.0


def kinds(effects):
    return [type(effect) for effect in effects]


def only(kind, effects):
    return [effect for effect in effects if isinstance(effect, kind)]


def started(effects):
    return [start.agent_id for start in only(Start, effects)]


def alerts(effects):
    return [notify.alert for notify in only(Notify, effects)]


def drain(scenario, effects):
    """Finish every job that starts, and return them in the order they started."""
    order, running = [], started(effects)
    while running:
        order.append(agent_id := running.pop(0))
        scenario.ready(agent_id)
        running += started(scenario.finish(agent_id))
    return order


def job(prompt="Add a flag to the export command", **fields):
    return Job(prompt, **{"source": Source.AUTOMATION, "agent": "claude", **fields})


class ValidatingEngine(Engine):
    def handle(self, *args, **kwargs):
        try:
            return super().handle(*args, **kwargs)
        finally:
            self.validate()


class Scenario:
    """Each action returns the effects that it led to; `history` has them all."""

    def __init__(self, start=NOON_UTC, **sections):
        sections["scheduler"] = {"timezone": "UTC", **sections.get("scheduler", {})}
        self.clock = ManualClock(start)
        self.engine = ValidatingEngine(Settings.from_mapping(sections), clock=self.clock)
        self.records = {}
        self.history = []
        self._edits = 0

    def __getitem__(self, agent_id):
        return self.engine.agent(agent_id)

    def effects(self):
        for key, record in json.loads(json.dumps(self.engine.take_changes())).items():
            if record is None:
                del self.records[key]
            else:
                self.records[key] = record
        effects = self.engine.take_effects()
        self.history += effects
        return effects

    def submit(self, count=None, checkout=None, **fields):
        if count is None:
            return self.engine.submit(job(**fields), checkout=checkout)
        return [self.submit(checkout=checkout, **fields) for _ in range(count)]

    def start(self, can=None, **fields):
        """Submit a job, and bring it into its first turn."""
        agent_id = self.submit(**fields)
        assert agent_id in started(self.effects())
        self.ready(agent_id, can)
        return agent_id

    def spawn(self, parent, **fields):
        helper = self.engine.spawn(parent, job(**fields))
        assert started(self.effects()) == [helper]
        self.ready(helper)
        return helper

    def ready(self, agent_id, can=None):
        return self.see(agent_id, Started(f"talk-{agent_id}", can or Abilities()), TurnStarted())

    def see(self, agent_id, *events):
        for event in events:
            self.engine.observe(agent_id, event)
        return self.effects()

    def do(self, method, *args, **kwargs):
        getattr(self.engine, method)(*args, **kwargs)
        return self.effects()

    def configure(self, section, **values):
        mapping = self.engine.settings.to_mapping()
        mapping[section] |= values
        return self.do("configure", Settings.from_mapping(mapping))

    def shell(self, agent_id, command="pytest -x", output="1 failed", *, times=1, failed=False):
        return self.see(agent_id, *[ToolCall("shell", "Bash", command, output, failed)] * times)

    def loop(self, agent_id):
        return self.shell(agent_id, times=5)

    def edit(self, agent_id):
        self._edits += 1
        call = ToolCall("edit", "Edit", f"a.py: version {self._edits}", "ok", False, True)
        return self.see(agent_id, call)

    def turn_stops(self, agent_id):
        return self.see(agent_id, TurnEnded(Outcome.INTERRUPTED))

    def finish(self, agent_id, text="done"):
        """End the turn well, and the process when it is told to stop."""
        effects = self.see(agent_id, TurnEnded(text=text))
        return effects + (self.see(agent_id, Exited()) if only(Stop, effects) else [])

    def climb_to_the_top(self, agent_id):
        for _ in range(3):
            self.loop(agent_id)
            self.turn_stops(agent_id)
        assert self[agent_id].attention

    def advance(self, *, hours=0, minutes=0, seconds=0):
        """Let time pass, ticking only when the engine asks for it."""
        end = self.clock.now() + hours * 3600 + minutes * 60 + seconds
        while (deadline := self.engine.next_deadline() or math.inf) <= end:
            self.clock.advance(max(0, deadline - self.clock.now()))
            self.engine.tick()
        self.clock.advance(end - self.clock.now())
        return self.effects()

    def restart(self, off_hours=0, **options):
        """Kill the host, open another on its records, and end the runs that were left."""
        self.effects()
        self.clock = ManualClock(self.clock.now() + off_hours * 3600)
        self.engine = ValidatingEngine(
            self.engine.settings, clock=self.clock, records=self.records, **options
        )
        effects = self.effects()
        for stop in only(Stop, effects):
            effects += self.see(stop.agent_id, Exited())
        return effects
