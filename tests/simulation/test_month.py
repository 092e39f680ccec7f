"""An engine that is never restarted, through a month of 500 jobs a day."""

import gc
import json
import sys
from types import FunctionType, ModuleType

from agentvera_core import Engine
from agentvera_core.effects import Notify, Start, Stop
from agentvera_core.events import Exited, Outcome, Started, ToolCall, TurnEnded, UsageRead
from tests.support.scenario import Scenario, job

LOOP = [*[ToolCall("shell", "Bash", "pytest -x", "1 failed")] * 5, TurnEnded(Outcome.INTERRUPTED)]
EDIT = ToolCall("edit", "Edit", "a.py", "ok", False, True)


def bytes_held_by(root):
    seen, unvisited, total = set(), [root], 0
    while unvisited:
        each = unvisited.pop()
        if id(each) not in seen and not isinstance(each, type | ModuleType | FunctionType):
            seen.add(id(each))
            total += sys.getsizeof(each)
            unvisited += gc.get_referents(each)
    return total


def run_job(scenario, number):
    """Each has a key of its own; some open a helper, get stuck or crash."""
    engine = scenario.engine
    agent = scenario.submit(key=f"job-{number:05}", model="normal")
    events = [Started(), EDIT, UsageRead(number % 80)]
    if number % 20 == 0:
        events += LOOP * 3
    for event in events:
        engine.observe(agent, event)
    if number % 20 == 0:
        engine.message(agent, "Try the other parser")
        engine.observe(agent, EDIT)
    if number % 10 == 1:
        scenario.finish(engine.spawn(agent, job(model="simple")))
        engine.observe(agent, TurnEnded())
    if number % 50 == 2:
        engine.observe(agent, Exited(139))
        scenario.advance(seconds=5)
    engine.observe(agent, TurnEnded(text="done"))
    engine.observe(agent, Exited())
    scenario.advance(seconds=170)


def test_memory_and_records_are_flat_once_retention_sets_in():
    scenario, sizes, seen = Scenario(scheduler={"daily_limit": 500}, start=20834 * 86400), {}, set()
    scenario.engine = Engine(scenario.engine.settings, clock=scenario.clock)  # validated once a day
    for day in range(1, 31):
        for number in range(day * 500, day * 500 + 500):
            run_job(scenario, number)
        scenario.engine.validate()
        assert scenario.engine.status().started_today == 500
        seen |= {type(effect) for effect in scenario.history}
        scenario.history.clear()
        scenario.advance(seconds=86400 - scenario.clock.now() % 86400)
        if day in (15, 30):
            sizes[day] = bytes_held_by(scenario.engine), len(json.dumps(scenario.records))
    assert {Start, Stop, Notify} <= seen
    assert all(agent.state == "done" for agent in scenario.engine.status().walk())
    assert all(late < early * 1.01 for early, late in zip(sizes[15], sizes[30], strict=True))
