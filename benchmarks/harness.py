"""Timing cases side by side, and judging the figures against their targets."""

import asyncio
import cProfile
import gc
import importlib
import inspect
import pstats
import random
import resource
import time
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Self

Case = Callable[[], Any]  # does one round and returns its cost; it may be asynchronous
Figures = dict[str, float | str]  # by case; text says why a case was not run
CAVEAT = "caveat"  # the key of a reason why a benchmark's figures cannot meet a target

_UNITS = {"µs": 1e-6, "ms": 1e-3, "MiB": 2**20, "%": 0.01}
_profiler: ContextVar[cProfile.Profile | None] = ContextVar("profiler", default=None)


class MissingPeer(Exception):
    pass


def peer(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise MissingPeer(f"{name} cannot be imported") from error


def require(condition: object, what: str) -> None:
    if not condition:
        raise RuntimeError(f"The workload went wrong. Expected: {what}.")


def cpu_with_children() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


class Watch:
    """Seconds per operation, by default with the garbage collector off as in `timeit`."""

    def __init__(self, operations: int = 1, *, collects_garbage: bool = False) -> None:
        self._operations, self._collects_garbage = operations, collects_garbage
        self._profiler = _profiler.get()

    def start(self) -> Self:
        if not self._collects_garbage:
            gc.disable()
        if self._profiler:
            self._profiler.enable()
        self._with_children = cpu_with_children()
        self._began = time.perf_counter(), time.process_time()
        return self

    def stop(self, *_: object) -> None:
        self.cpu = (time.process_time() - self._began[1]) / self._operations
        self.wall = (time.perf_counter() - self._began[0]) / self._operations
        self.cpu_with_children = (cpu_with_children() - self._with_children) / self._operations
        if self._profiler:
            self._profiler.disable()
        gc.enable()

    __enter__, __exit__ = start, stop


@dataclass(frozen=True)
class Bench:
    """What a benchmark is given."""

    folder: Path
    corpus: Path | None = None
    tiny: bool = False
    profile: bool = False

    def size(self, full: int, tiny: int = 3) -> int:
        return min(full, tiny) if self.tiny else full

    def compare(self, cases: Mapping[str, Case], rounds: int, pick: Callable = min) -> Figures:
        """Run each case once a round, in shuffled order, and pick one of its costs."""
        figures: Figures = {}
        costs: dict[str, list[float]] = {name: [] for name in cases}
        order, shuffle = list(cases), random.Random(0).shuffle
        for _ in range(self.size(rounds, 2)):
            shuffle(order)
            for name in order:
                try:
                    costs[name].append(_play(cases[name]))
                    figures[name] = pick(costs[name])
                except MissingPeer as error:
                    figures[name] = str(error)
        if self.profile:
            for name, case in cases.items():
                if not isinstance(figures[name], str):
                    _print_profile(name, case)
        return figures


def _play(case: Case) -> float:
    result = case()
    return asyncio.run(result) if inspect.iscoroutine(result) else result


def _print_profile(name: str, case: Case) -> None:
    token = _profiler.set(profiler := cProfile.Profile())
    _play(case)
    _profiler.reset(token)
    if profiler.getstats():
        print(f"Profile of: {name}")
        pstats.Stats(profiler).strip_dirs().sort_stats("tottime").print_stats(20)


@dataclass(frozen=True)
class Row:
    """One case against another, or alone. With no target, it is shown and not counted."""

    ours: str
    theirs: str | None = None
    ahead: float | None = None  # theirs costs at least this many times ours
    within: float | None = None  # ours costs at most this many times theirs
    under: float | None = None  # in the benchmark's unit

    @property
    def names(self) -> tuple[str, ...]:
        return (self.ours, self.theirs) if self.theirs else (self.ours,)

    @property
    def target(self) -> str:
        if self.ahead:
            return f"{self.ahead:g}x less"
        if self.within:
            return f"within {self.within:g}x"
        return f"under {self.under:g}" if self.under else ""

    def verdict(self, figures: Figures, unit: str) -> str:
        ours, theirs = figures[self.ours], figures[self.theirs or self.ours]
        for reason in (ours, theirs, figures.get(CAVEAT)):
            if isinstance(reason, str):
                return f"not run: {reason}"
        if self.ahead:
            met = theirs >= self.ahead * ours
        elif self.within:
            met = ours <= self.within * theirs
        elif self.under:
            met = ours < self.under * _UNITS[unit]
        else:
            return ""
        return "met" if met else "MISSED"

    def cells(self, figures: Figures, unit: str) -> list[str]:
        ours, theirs = figures[self.ours], figures[self.theirs] if self.theirs else ""
        ratio = ""
        if not isinstance(ours, str) and not isinstance(theirs, str):
            ratio = f"{theirs / ours:.2f}x less" if ours < theirs else f"{ours / theirs:.2f}x more"
        target = f"{self.target} {unit}" if self.under else self.target
        sides = self.ours, _shown(ours, unit), self.theirs or "", _shown(theirs, unit)
        return [*sides, ratio, target, self.verdict(figures, unit)]


def _shown(figure: float | str, unit: str) -> str:
    if isinstance(figure, str):
        return ""
    value = figure / _UNITS[unit]
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def tenfold(large: str, small: str) -> Row:
    """Ten times the input may cost about ten times as much, which is taken to end at twelve."""
    return Row(large, small, within=12)


@dataclass(frozen=True)
class Benchmark:
    measure: Callable[[Bench], Figures]
    unit: str
    rows: tuple[Row, ...]
    needs_cli: bool = False  # a real one, so `--check` leaves it out

    @property
    def name(self) -> str:
        return self.measure.__name__.replace("_", "-")


def benchmark(
    unit: str, *rows: Row, needs_cli: bool = False
) -> Callable[[Callable[[Bench], Figures]], Benchmark]:
    """The rows name the cases that the function measures. Its docstring is the method."""
    return lambda measure: Benchmark(measure, unit, rows, needs_cli)
