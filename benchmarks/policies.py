"""The policies, alone and composed, against the libraries that a host would glue together."""

import random
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from heapq import heappop, heappush

from agentvera_core import DailyQuota, PriorityQueue, SystemClock
from agentvera_core.policy import Scheduler

from .harness import Bench, Case, Figures, Row, Watch, benchmark, peer, require
from .workloads import CLASSES, SETTINGS

LIMITS = SETTINGS.scheduler
QUOTA = LIMITS.daily_limit
SLOTS = LIMITS.max_running
THRESHOLD = LIMITS.usage_threshold_percent
USAGE = {"a": 10, "b": 40, "c": 70, "held": 90}
RANKS = (0, 1, 2)

Take = Callable[[], object]


def our_quota() -> Take:
    daily = DailyQuota(QUOTA, clock=SystemClock())
    check, commit = daily.check, daily.commit
    return lambda: check() is None and commit()


def pyrate_quota() -> Take:
    pyrate = peer("pyrate_limiter")
    bucket = pyrate.InMemoryBucket([pyrate.Rate(QUOTA, pyrate.Duration.DAY)])
    put, item, now_ns = bucket.put, pyrate.RateItem, time.monotonic_ns
    return lambda: put(item("background", now_ns() // 1_000_000))


def limits_quota() -> Take:
    limits = peer("limits")
    limiter = limits.strategies.FixedWindowRateLimiter(limits.storage.MemoryStorage())
    return partial(limiter.hit, limits.RateLimitItemPerDay(QUOTA), "background")


@benchmark(
    "µs",
    Row("DailyQuota, granted", "pyrate-limiter's bare bucket", ahead=2),
    Row("DailyQuota, granted", "limits", ahead=8),
)
def quota(bench: Bench) -> Figures:
    """CPU to ask for and spend one of 500 starts a day, on the real clock. `limits` takes a lock
    for threads, and DailyQuota does not."""

    def spend(make: Callable[[], Take]) -> float:
        take = make()
        with Watch(QUOTA) as watch:
            answers = [take() for _ in range(QUOTA)]
        require(all(answers) and not take(), "500 grants, then a refusal")
        return watch.cpu

    cases = {
        "DailyQuota, granted": partial(spend, our_quota),
        "pyrate-limiter's bare bucket": partial(spend, pyrate_quota),
        "limits": partial(spend, limits_quota),
    }
    return bench.compare(cases, rounds=101)


class CancellableHeap:
    """The recipe in the `heapq` documentation. Items rise, so they break ties themselves."""

    def __init__(self) -> None:
        self._heap: list[list] = []
        self._entries: dict[int, list] = {}

    def push(self, item: int, rank: int) -> None:
        entry = self._entries[item] = [rank, item, True]
        heappush(self._heap, entry)

    def pop(self) -> int:
        while True:
            _, item, is_live = heappop(self._heap)
            if is_live:
                del self._entries[item]
                return item

    def remove(self, item: int) -> None:
        self._entries.pop(item)[2] = False


@benchmark("µs", Row("PriorityQueue, 10,000 waiting", "heapq with cancellation", ahead=2))
def queue(bench: Bench) -> Figures:
    """CPU for a push and a pop. The backlog is in the last class and new items take the classes in
    turn. Both sides must pop in the same order."""
    size, orders = bench.size(10_000), set()

    def churn(make: Callable, classes: tuple) -> float:
        waiting, order = make(), []
        for item in range(size):
            waiting.push(item, classes[-1])
        items = [(item, classes[item % 3]) for item in range(size, size + 2000)]
        with Watch(len(items)) as watch:
            for item, rank in items:
                waiting.push(item, rank)
                order.append(waiting.pop())
        orders.add(tuple(order))
        require(len(orders) == 1, "one order on both sides")
        return watch.cpu

    cases = {
        "PriorityQueue, 10,000 waiting": partial(churn, PriorityQueue, CLASSES),
        "heapq with cancellation": partial(churn, CancellableHeap, RANKS),
    }
    return bench.compare(cases, rounds=41)


class Glue:
    """One heap, a set for the slots, a dict for usage and `limits` for the quota."""

    def __init__(self) -> None:
        self._take_quota = limits_quota()
        self._heap: list[tuple[int, str, str]] = []
        self._running: set[str] = set()

    def submit(self, job_id: str, rank: int, lane: tuple[str, str]) -> None:
        heappush(self._heap, (rank, job_id, lane[1]))  # ids rise, so they break ties

    def start_next(self) -> str | None:
        if len(self._running) >= SLOTS:
            return None
        heap, held, job_id = self._heap, [], None
        while heap and USAGE[heap[0][2]] > THRESHOLD:
            held.append(heappop(heap))
        if heap and self._take_quota():
            job_id = heappop(heap)[1]
            self._running.add(job_id)
        for entry in held:
            heappush(heap, entry)
        return job_id

    def finish(self, job_id: str) -> None:
        self._running.remove(job_id)


def our_scheduler() -> Scheduler:
    scheduler = Scheduler(LIMITS, clock=SystemClock())
    for account, percent in USAGE.items():
        scheduler.usage.report(account, percent)
    return scheduler


def admission_cases(held: int) -> tuple[Case, Case]:
    choose, orders = random.Random(1).choice, set()
    backlog = [(0, "held")] * held + [(2, "a")] * 100
    arrivals = [(choose(RANKS), choose("abc")) for _ in range(400)]  # under the day's quota

    def admit(make: Callable, classes: tuple) -> float:
        scheduler, running, order = make(), deque(), []
        jobs = [
            (f"{number:06}", classes[rank], ("claude", account))
            for number, (rank, account) in enumerate(backlog + arrivals)
        ]
        for job in jobs[: len(backlog)]:
            scheduler.submit(*job)
        running.extend(iter(scheduler.start_next, None))
        with Watch(len(arrivals)) as watch:
            for job_id, rank, lane in jobs[len(backlog) :]:
                scheduler.submit(job_id, rank, lane)
                while started := scheduler.start_next():
                    running.append(started)
                order.append(oldest := running.popleft())
                scheduler.finish(oldest)
                while started := scheduler.start_next():
                    running.append(started)
        orders.add(tuple(order))
        require(len(orders) == 1 and len(running) == SLOTS, "one order on both sides")
        return watch.cpu

    return partial(admit, our_scheduler, CLASSES), partial(admit, Glue, RANKS)


@benchmark(
    "µs",
    Row("Scheduler", "heapq + limits", ahead=2),
    Row("Scheduler, 100 held by usage", "heapq + limits, 100 held", ahead=10),
)
def admission(bench: Bench) -> Figures:
    """CPU for one job's submit, start and finish, with 3 slots, a quota, 3 classes, 3 accounts with
    usage readings and a backlog of 100. Both sides must start jobs in the same order."""
    cases = {}
    cases["Scheduler"], cases["heapq + limits"] = admission_cases(0)
    cases["Scheduler, 100 held by usage"], cases["heapq + limits, 100 held"] = admission_cases(100)
    return bench.compare(cases, rounds=61)
