"""Jobs, tool calls and a host for the engine, shared by the benchmarks."""

import random
from collections import deque
from collections.abc import Iterator

import attrs

from agentvera_core import Engine, Job, Settings, Source, State
from agentvera_core.effects import Start
from agentvera_core.events import Checkout, Exited, Started, ToolCall, TurnEnded
from agentvera_core.ports import Clock
from agentvera_core.testing import ManualClock

from .harness import require

CLASSES = (Source.MERGE_QUEUE, Source.AUTOMATION, Source.PARALLEL_TEAM)
SETTINGS = Settings.from_mapping({"scheduler": {"daily_limit": 500, "keep_days": 365}})
DAY = 86_400
OFF = {"enabled": False}


def job(index: int, source: Source | None = None) -> Job:
    prompt = (
        f"The export of report {index} loses its last row when the table is filtered. Find out "
        "why, fix it without changing the file format, and add a test that shows it."
    )
    return Job(prompt, source=source or CLASSES[index % 3], agent="claude", worktree=False)


def healthy_calls(count: int, seed: int = 0) -> Iterator[ToolCall]:
    """Reads, edits and test runs, with up to 1 kB of output, from an agent that is not stuck."""
    bits = random.Random(seed).getrandbits
    for index in range(count):
        name = f"part_{bits(48):x}"
        text = "".join(f"{name}_{line}: passed the check of its fields\n" for line in range(20))
        if index % 3 == 0:
            yield ToolCall("read", "Read", f"src/{name}.py", text, False, False)
        elif index % 3 == 1:
            yield ToolCall("edit", "Edit", f"src/{name}.py {text[:200]}", "Edited.", False, True)
        else:
            yield ToolCall("shell", "Bash", f"pytest -x tests/test_{name}.py", text, False)


def working_agent(clock: Clock) -> tuple[Engine, str]:
    engine = Engine(SETTINGS, clock=clock)
    agent_id = engine.submit(job(0))
    engine.observe(agent_id, Started())
    engine.take_effects()
    require(engine.agent(agent_id).state is State.WORKING, "a working agent")
    return engine, agent_id


class Host:
    """Plays the agents of an engine that has `queued` jobs of the last class waiting."""

    def __init__(self, queued: int, held: int = 0) -> None:
        self.clock = ManualClock()
        self.engine = Engine(SETTINGS, clock=self.clock)
        self._running: deque[str] = deque()
        if held:
            self._hold(held)
        for index in range(queued + SETTINGS.scheduler.max_running):
            self.engine.submit(job(index, CLASSES[-1]))

    def _hold(self, count: int) -> None:
        """Jobs of the first class: half wait for one checkout, and half each for the one before."""
        checkout, first_class = Checkout("/repo", "main"), job(0, CLASSES[0])
        last = self.engine.submit(attrs.evolve(first_class, supervisor=OFF), checkout=checkout)
        self.engine.observe(last, Started())
        self.engine.take_effects()
        for _ in range(count // 2):
            self.engine.submit(first_class, checkout=checkout)
            last = self.engine.submit(attrs.evolve(first_class, after=last))

    def cycle(self, new: Job) -> str:
        """Submit one job and see the oldest running one to its end."""
        engine = self.engine
        engine.submit(new)
        self._running += (each.agent_id for each in engine.take_effects() if type(each) is Start)
        agent_id = self._running.popleft()
        for event in (Started(), TurnEnded(text="Fixed, with a test."), Exited()):
            engine.observe(agent_id, event)
            engine.next_deadline()
        return agent_id

    def next_day(self) -> None:
        self.clock.jump(DAY)
        self.engine.tick()
