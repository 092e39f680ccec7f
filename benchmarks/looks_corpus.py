"""What the detector loses by looking at the folder only when it asks, and how often it asks.

    python benchmarks/looks_corpus.py CORPUS.jsonl.gz

The corpus has no folders, so each edit that is new to a run stands for new content. The runs are
played twice: as recorded, and with every edit made by a silent command, which only a look can see.
"""

import argparse
import math
from pathlib import Path

import attrs
from stuck_corpus import Run, fired, load

from agentvera_core.detectors import StuckDetector
from agentvera_core.events import FilesChanged, ToolCall, ToolKind, TurnEnded
from agentvera_core.testing.clock import ManualClock


def play(run: Run, *, always: bool, by_shell: bool) -> tuple[int | None, int]:
    """The step of the first alarm, and the looks taken until then."""
    clock, edits, looks, turn = ManualClock(), set(), 0, 0
    detector = StuckDetector(clock=clock)

    def look() -> object:
        nonlocal looks
        looks += 1
        return detector.observe(FilesChanged(str(len(edits))))

    detector.observe(FilesChanged("0"))
    for index, (step, call) in enumerate(zip(run.steps, run.calls, strict=True)):
        while (deadline := detector.deadline() or math.inf) <= step["t"]:
            clock.advance(max(0.0, deadline - clock.awake()))
            if look() or detector.check():
                return index, looks
        clock.advance(max(0.0, step["t"] - clock.awake()))
        new_turn, turn = step["turn"] != turn, step["turn"]
        if call.wrote:
            edits.add(call.input)
        if call.wrote and by_shell:
            call = ToolCall(ToolKind.SHELL, input=call.name + call.input, failed=call.failed)
        elif call.kind is ToolKind.SHELL:
            call = attrs.evolve(call, changed_files=None)
        if (new_turn and detector.observe(TurnEnded())) or detector.observe(call):
            return index, looks
        if (call.kind is not ToolKind.READ if always else detector.wants_look) and look():
            return index, looks
    return None, looks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("corpus", type=Path)
    runs = load(parser.parse_args().corpus)
    healthy = [run for run in runs if run.outcome == "resolved"]
    print("| Edits | Looks | False alarms | Catches | Looks for 100 calls of a successful run |")
    print("|---|---|--:|--:|--:|")
    for by_shell in False, True:
        for always in True, False:
            played = [(run, *play(run, always=always, by_shell=by_shell)) for run in runs]
            alarms = [(run, alarm) for run, alarm, _ in played]
            looks = sum(count for run, _, count in played if run.outcome == "resolved")
            cells = [
                "By shell" if by_shell else "As recorded",
                "After each command" if always else "When asked",
                *("{} of {}".format(*fired(alarms, outcome)) for outcome in ("resolved", "limit")),
                f"{100 * looks / sum(len(run.calls) for run in healthy):.1f}",
            ]
            print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
