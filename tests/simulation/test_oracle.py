"""Each case breaks one part of the engine, and the oracle must name the rule."""

import re

import attrs
import pytest

from agentvera_core import DailyQuota, Engine, PriorityQueue, SlotPolicy, SpawnLimits, UsageGate
from agentvera_core.detectors import StuckDetector
from agentvera_core.engine import records, setbacks, supervision
from agentvera_core.engine.agent import Agent
from agentvera_core.engine.approvals import Approvals
from agentvera_core.engine.lifecycle import Lifecycle
from agentvera_core.engine.roster import Roster
from agentvera_core.escalation import EscalationLadder
from agentvera_core.jobs import Source
from agentvera_core.policy.outages import Outages
from agentvera_core.testing import Violation, simulate


def nothing(real):
    return lambda *args, **kwargs: None


def one_class(real):
    return lambda self, item, source, *rest: real(self, item, Source.AUTOMATION, *rest)


def never_saves(key):
    def broken(real):
        return lambda world: {k: record for k, record in real(world).items() if k != key}

    return broken


def forgets_conversations(real):
    def load(world, saved):
        return [attrs.evolve(agent, began=False) for agent in real(world, saved)]

    return load


def drops_messages(real):
    def empty_inbox(self, agent):
        agent.inbox = ()
        return real(self, agent)

    return empty_inbox


def never_asks_twice(real):
    def ask_to_end(self, agent):
        real(self, agent)
        self._world.timers.cancel(setbacks.Timer.STATE, agent.id)

    return ask_to_end


BREAKS = [
    (SlotPolicy, "check", nothing, "At most max_running"),
    (SlotPolicy, "release", nothing, "nothing holds starts|A slot is held"),
    (DailyQuota, "check", nothing, "At most daily_limit"),
    (DailyQuota, "refund", nothing, "The count is exact"),
    (UsageGate, "check", nothing, "Jobs wait on usage|exhausted account"),
    (UsageGate, "commit", nothing, "Jobs wait on usage"),
    (Outages, "check", nothing, "keeps failing backs off"),
    (PriorityQueue, "push", one_class, "Jobs start in order"),
    (Roster, "with_key", nothing, "An unfinished key is one job"),
    (SpawnLimits, "check", nothing, "At most (per_agent|total) helpers"),
    (SpawnLimits, "release", nothing, "A refusal has a cause"),
    (StuckDetector, "_called", nothing, "repeated in vain"),
    (StuckDetector, "deadline", nothing, "no file change"),
    (StuckDetector, "pause", nothing, "fresh evidence for the idle rule"),
    (EscalationLadder, "reset", nothing, "climbed in order|user is told of a stuck"),
    (EscalationLadder, "_has_recovered", lambda real: lambda *_: True, "ladder resets after"),
    (supervision, "is_automatic", lambda real: lambda *_: True, "on Automatic model"),
    (supervision.Supervision, "run_attention_clock", nothing, "stuck agent is parked"),
    (Approvals, "review", nothing, "old request is denied|fresh evidence"),
    (setbacks.Setbacks, "_park", nothing, "ends the run|Provider faults park"),
    (setbacks, "_MAX_ERRORS", lambda real: 3, "without a cause|only for a cause"),
    (Agent, "resumable", lambda real: True, "never rerun|gets the task|Nothing starts once closed"),
    (Lifecycle, "_empty_inbox", drops_messages, "no message pending"),
    (Lifecycle, "ask_to_end", never_asks_twice, "All work ends"),
    (records, "take_changes", never_saves("agent/a2"), "forgotten agent|No accepted job is lost"),
    (records, "take_changes", never_saves("alerts"), "Unsent alerts survive|does not come again"),
    (records, "load", forgets_conversations, "never rerun"),
    (Engine, "_set_paused", nothing, "pause"),
]


@pytest.mark.parametrize(
    ("owner", "name", "broken", "rule"), BREAKS, ids=[f"{b[0].__name__}.{b[1]}" for b in BREAKS]
)
def test_broken_engine_is_caught(monkeypatch, owner, name, broken, rule):
    monkeypatch.setattr(owner, name, broken(getattr(owner, name)))
    with pytest.raises(Violation) as caught:
        for seed in range(60):
            simulate(seed, steps=600)
    assert re.search(rule, caught.value.rule)


def test_failure_gives_the_call_that_repeats_it_and_the_agents_history(monkeypatch):
    monkeypatch.setattr(SlotPolicy, "check", lambda self: None)
    with pytest.raises(Violation) as caught:
        simulate(seed=2, steps=600)
    (note,) = caught.value.__notes__
    assert note.startswith("simulate(seed=2, steps=600), step ")
    assert f"The history of {caught.value.agent_id}:" in note
    assert f"-> {caught.value.agent_id} Start(" in note
