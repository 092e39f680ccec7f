"""The engine against itself: its cost must not grow with the queue or with the past."""

import itertools
from functools import partial

from agentvera_core import Engine, State, SystemClock

from .harness import Bench, Figures, Row, Watch, benchmark, require
from .workloads import Host, healthy_calls, job, working_agent


@benchmark(
    "µs",
    Row("Engine, 100,000 queued", "100 queued", within=1.3),
    Row("Engine, 100,000 held by a checkout or earlier jobs", "100 held", within=1.3),
)
def lifecycle(bench: Bench) -> Figures:
    """CPU for one job from submit to finish, with its rating, effects and deadlines. No store."""
    jobs = [job(index) for index in range(bench.size(200))]

    def cycle(host: Host) -> float:
        host.next_day()
        with Watch(len(jobs)) as watch:
            ended = [host.cycle(each) for each in jobs]
        require(all(host.engine.agent(each).state is State.DONE for each in ended), "jobs done")
        return watch.cpu

    cases = {
        "Engine, 100,000 queued": partial(cycle, Host(bench.size(100_000))),
        "100 queued": partial(cycle, Host(100)),
        "Engine, 100,000 held by a checkout or earlier jobs": partial(
            cycle, Host(100, held=bench.size(100_000))
        ),
        "100 held": partial(cycle, Host(100, held=100)),
    }
    return bench.compare(cases, rounds=21)


@benchmark(
    "µs",
    Row("Engine.observe, 1,000,000 past events", "100 past events", within=1.3),
    Row("Engine.observe, 100,000 queued", "100 queued", within=1.3),
)
def observe(bench: Bench) -> Figures:
    """CPU for one generated tool call that is new to the agent, over 100 calls. The short history
    is made afresh each round."""
    seeds = itertools.count()

    def with_past(events: int, queued: int = 0) -> tuple[Engine, str]:
        engine, agent_id = working_agent(SystemClock())
        engine.pause()
        for index in range(queued):
            engine.submit(job(index))
        for call in healthy_calls(events, next(seeds)):
            engine.observe(agent_id, call)
        engine.take_effects()
        return engine, agent_id

    def feed(engine: Engine, agent_id: str) -> float:
        calls = list(healthy_calls(100, next(seeds)))
        with Watch(len(calls)) as watch:
            for call in calls:
                engine.observe(agent_id, call)
        require(engine.agent(agent_id).state is State.WORKING, "an agent that is not stuck")
        return watch.cpu

    cases = {
        "Engine.observe, 1,000,000 past events": partial(feed, *with_past(bench.size(1_000_000))),
        "100 past events": lambda: feed(*with_past(100)),
        "Engine.observe, 100,000 queued": partial(feed, *with_past(100, bench.size(100_000))),
        "100 queued": partial(feed, *with_past(100, 100)),
    }
    return bench.compare(cases, rounds=101)
