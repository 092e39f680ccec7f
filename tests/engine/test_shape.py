"""The rules that keep the engine readable, and the check that keeps it honest."""

import ast
import contextlib
from pathlib import Path
from typing import get_args

import pytest

from agentvera_core import Engine, Settings, State, engine, events
from agentvera_core.engine.machine import MOVES
from agentvera_core.engine.timers import Deadline
from agentvera_core.testing import ManualClock
from agentvera_core.updates import StateChanged
from tests.support.manual import ROOT
from tests.support.scenario import job, started

FOLDER = Path(engine.__file__).parent


def writes_to_others(path):
    """Each assignment to an attribute that is not the method's own object's."""
    nodes = ast.walk(ast.parse(path.read_text()))
    stores = (n for n in nodes if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store))
    return {ast.unparse(node) for node in stores if ast.unparse(node.value) != "self"}


def test_each_field_of_an_agent_has_one_writer():
    writers = {path.name: writes_to_others(path) for path in FOLDER.glob("*.py")}
    own_writers = (".approvals.", ".holds.", ".mailbox.", ".model.", ".watch.", ".helpers.")
    by_machine = writers.pop("machine.py")
    assert [name for name in by_machine if any(part in f".{name}." for part in own_writers)] == []
    assert {file: names for file, names in writers.items() if names} == {
        "roster.py": {"parent.helpers"},
        "watch.py": {"ladder.state", "self.detector.sees_tools"},  # its own
        "fleet.py": {"self.scheduler.paused"},
    }


def test_every_event_and_deadline_has_a_row_in_the_table(scenario):
    kinds = {kind for kind, _, _ in scenario.engine._machine._handlers()}
    assert kinds >= {*get_args(events.Event), *Deadline}


def test_manuals_diagram_shows_every_move_and_no_other():
    diagram = (ROOT / "docs/states.md").read_text().partition("```mermaid")[2].partition("```")[0]
    arrows = [line.partition(":")[0].split("-->") for line in diagram.splitlines() if "-->" in line]
    drawn = {(a.strip(), b.strip()) for a, b in arrows if "[*]" not in a}

    def name(state):
        return "ended" if state.ended else str(state)

    assert drawn == {(name(a), name(b)) for a, targets in MOVES.items() for b in targets}


@pytest.mark.parametrize(
    ("damage", "rule"),
    [
        (lambda fleet, agent: setattr(agent.result, "error", "unsaved"), "records equal memory"),
        (lambda fleet, agent: fleet.scheduler.quota.commit(), "fleet: records equal memory"),
        (lambda fleet, agent: fleet.scheduler.slots.release(agent.id), "a slot with its run"),
        (lambda fleet, agent: fleet.timers.set(agent.id, None), "deadline is armed"),
        (lambda fleet, agent: setattr(agent, "state", State.DONE), "only an accepted hand-in"),
    ],
)
def test_validate_names_what_is_wrong(scenario, damage, rule):
    agent_id, fleet = scenario.start(), scenario.engine._fleet
    damage(fleet, fleet.roster[agent_id])
    with pytest.raises(AssertionError, match=rule):
        scenario.engine.validate()


@pytest.mark.parametrize("failing_call", range(1, 12))
def test_listener_that_raises_leaves_nothing_half_done_and_misses_nothing(failing_call):
    def run(fails_at):
        heard, errors = [], 0

        def listener(update):
            heard.append(update.what)
            if len(heard) == fails_at + 1:
                raise OSError("The log is full.")

        fleet = Engine(Settings(), clock=ManualClock(), listener=listener)
        for call in (
            lambda: fleet.submit(job()),
            lambda: fleet.observe("a1", events.TurnEnded()),
            lambda: fleet.observe("a1", events.Exited()),
        ):
            errors += 1
            with contextlib.suppress(OSError):
                call()
                errors -= 1
            fleet.validate()
        assert started(fleet.take_effects()) == ["a1"]
        return heard, errors

    heard, errors = run(failing_call)
    assert (heard, errors, heard[-1]) == (run(99)[0], 1, StateChanged(State.DONE))
