"""Score `StuckDetector` on recorded agent runs, beside its peers.

    python benchmarks/stuck_corpus.py CORPUS.jsonl.gz

The detector gets what an adapter would give it: each call's kind, name, input, output, failure and
file-change flags, and the time. The peers' rules come from a `score.py` beside the corpus, if there
is one. docs/measurements.md describes the corpus and the figures.

File changes are inferred from the calls, inputs and outputs are clipped, a step with no recorded
time takes 15 seconds, and some of the longest runs are missing. The defaults are more cautious than
the picks of cross-validation: their threshold is one point above the lowest whole number that keeps
false alarms under 0.3 %.
"""

import argparse
import functools
import gzip
import itertools
import json
import re
import runpy
import time
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

from agentvera_core.detectors import StuckDetector, nowhere
from agentvera_core.events import ToolCall, ToolKind, TurnEnded
from agentvera_core.settings import SupervisorSettings
from agentvera_core.testing.clock import ManualClock

SECONDS_PER_STEP = 15.0  # for runs that recorded no times
INPUT_CHARS = 600  # the corpus keeps no more of an input
DEFAULTS = SupervisorSettings()
FOLDS = 4
TRAINING_FALSE_ALARMS = 0.003  # well under 1 %, to leave room for runs not seen
THRESHOLDS = (8, 9, 10, 11, 12, 13, 15)
WEIGHTS = {
    "DEAD_END": (1.5, 2.0, 2.5, 3.0),
    "LITTLE_NEW": (0.25, 0.5, 0.75),
    "KEPT_AFTER_NEWS": (0.8, 0.9, 0.95),
    "KEPT_AFTER_EDIT": (0.5, 0.8),
}
SEARCH = re.compile(r"\b(?:grep|rg|find)\b")


@dataclass(frozen=True)
class Run:
    task: str
    group: str
    outcome: str
    steps: list[dict]
    calls: list[ToolCall]


@dataclass(frozen=True)
class Score:
    false_alarms: float
    catches: float
    steps_saved: float


def as_call(step: dict) -> ToolCall:
    text = step["input"]
    if len(text) >= INPUT_CHARS:  # or two scripts that begin alike would pass for one command
        text += f" {step['input_sha']}"
    return ToolCall(
        step["kind"], step["tool"], text, step["output"], step["failed"], step["changed_files"]
    )


def load(path: Path) -> list[Run]:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        records = [json.loads(line) for line in lines]
    runs = []
    for record in records:
        steps = record["steps"]
        if not record["has_times"]:
            steps = [{**step, "t": i * SECONDS_PER_STEP} for i, step in enumerate(steps)]
        calls = [as_call(step) for step in steps]
        runs.append(Run(record["task"], record["group"], record["outcome"], steps, calls))
    return runs


def first_alarm(run: Run, settings: SupervisorSettings = DEFAULTS) -> int | None:
    clock = ManualClock()
    detector = StuckDetector(settings, clock=clock)
    turn = 0
    for index, (step, call) in enumerate(zip(run.steps, run.calls, strict=True)):
        clock.advance(max(0.0, step["t"] - clock.awake()))
        new_turn, turn = step["turn"] != turn, step["turn"]
        if detector.check() or (new_turn and detector.observe(TurnEnded())):
            return index
        if detector.observe(call):
            return index
    return None


def peer_alarm(make, run: Run) -> int | None:
    feed = make()
    return next((index for index, step in enumerate(run.steps) if feed(step)), None)


def fired(results, outcome: str) -> tuple[int, int]:
    """How many runs with this outcome raised an alarm, out of how many."""
    alarms = [alarm for run, alarm in results if run.outcome == outcome]
    return len(alarms) - alarms.count(None), len(alarms)


def score(results) -> Score:
    def share(part: int, whole: int) -> float:
        return part / whole if whole else 0.0

    burnt = [(len(run.steps), alarm) for run, alarm in results if run.outcome == "limit"]
    saved = sum(length - 1 - alarm for length, alarm in burnt if alarm is not None)
    return Score(
        share(*fired(results, "resolved")),
        share(*fired(results, "limit")),
        share(saved, sum(length for length, _ in burnt)),
    )


def cross_validate(runs: list[Run]):
    """Each run's alarm under the weights and threshold that did best on the other folds' tasks.

    The best of hundreds of candidates sits at the very edge of a false alarm, so the second list
    returned is for that threshold plus one point.
    """
    runs = [run for run in runs if run.outcome != "unresolved"]

    @functools.cache
    def results(weights: tuple[float, ...], threshold: int):
        settings = SupervisorSettings(nowhere_score=threshold)
        with mock.patch.multiple(nowhere, **dict(zip(WEIGHTS, weights, strict=True))):
            return [(run, first_alarm(run, settings)) for run in runs]

    def merit(candidate, training: list[bool]) -> tuple[float, float]:
        figures = score(list(itertools.compress(results(*candidate), training)))
        excess = max(0.0, figures.false_alarms - TRAINING_FALSE_ALARMS)
        return -excess, figures.catches + figures.steps_saved

    candidates = list(itertools.product(itertools.product(*WEIGHTS.values()), THRESHOLDS))
    folds = [zlib.crc32(run.task.encode()) % FOLDS for run in runs]
    at_edge, with_margin = [], []
    for fold in range(FOLDS):
        training = [other != fold for other in folds]
        held_out = [other == fold for other in folds]
        weights, threshold = max(candidates, key=functools.partial(merit, training=training))
        at_edge += itertools.compress(results(weights, threshold), held_out)
        with_margin += itertools.compress(results(weights, threshold + 1), held_out)
    return at_edge, with_margin


def with_search_tools(run: Run) -> Run:
    """The run as if a search tool, which says when it finds nothing, had made its searches."""
    calls = [
        ToolCall(ToolKind.READ, "search", call.input, "No matches found", False, False)
        if call.kind is ToolKind.SHELL
        and not (call.output.strip() or call.changed_files)
        and SEARCH.search(call.input)
        else call
        for call in run.calls
    ]
    return replace(run, calls=calls)


def microseconds_per_call(runs: list[Run]) -> float:
    def once() -> float:
        started = time.process_time()
        for run in runs:
            observe = StuckDetector(clock=ManualClock()).observe
            for call in run.calls:
                observe(call)
        return time.process_time() - started

    return min(once() for _ in range(7)) / sum(len(run.calls) for run in runs) * 1e6


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for cells in (header, ["---"] + ["--:"] * (len(header) - 1), *rows):
        print("| " + " | ".join(cells) + " |")
    print()


def summary(name: str, results) -> list[str]:
    figures = score(results)
    return [
        name,
        "{:.1%} ({} of {})".format(figures.false_alarms, *fired(results, "resolved")),
        "{:.1%} ({} of {})".format(figures.catches, *fired(results, "limit")),
        f"{figures.steps_saved:.1%}",
    ]


def by_source(group: str, *columns) -> list[str]:
    return [group] + [
        "{} of {}".format(*fired([r for r in results if r[0].group == group], outcome))
        for results in columns
        for outcome in ("resolved", "limit")
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path, help="gzip JSON lines, one run a line")
    parser.add_argument("--quick", action="store_true", help="skip cross-validation (a minute)")
    parser.add_argument("--openhands", action="store_true", help="needs openhands-sdk")
    args = parser.parse_args()
    if not args.corpus.is_file():
        parser.error(f"{args.corpus} is not a file")
    runs = load(args.corpus)

    ours = {"defaults": [(run, first_alarm(run)) for run in runs]}
    variants = {}
    if not args.quick:
        variants["cross-validated, no margin"], ours["cross-validated"] = cross_validate(runs)
    without = SupervisorSettings(nowhere_rule=False)
    variants |= {
        "without the fourth rule": [(run, first_alarm(run, without)) for run in runs],
        "silent searches as a search tool's": [
            (run, first_alarm(with_search_tools(run))) for run in runs
        ],
    }
    rows = [summary(f"StuckDetector, {name}", got) for name, got in (ours | variants).items()]
    if (scorer := args.corpus.with_name("score.py")).is_file():
        module = runpy.run_path(str(scorer))
        peers = module["BASELINES"]
        if args.openhands:
            peers["OpenHands SDK, thoughts blanked"] = module["openhands"]()
        for name, make in peers.items():
            rows.append(summary(name, [(run, peer_alarm(make, run)) for run in runs]))
    print_table(["detector", "false alarms", "catches", "steps saved"], rows)

    columns = [f"{what}, {name}" for name in ours for what in ("false alarms", "catches")]
    groups = sorted({run.group for run in runs})
    print_table(["source", *columns], [by_source(group, *ours.values()) for group in groups])
    print(f"{microseconds_per_call(runs):.1f} µs of CPU a call, all rules on.")


if __name__ == "__main__":
    main()
