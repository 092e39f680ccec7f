"""What would other settings have done? Replays a recording on the real `Engine`.

python examples/replay.py night.jsonl --set scheduler.max_running=6
python examples/replay.py night.jsonl --settings other.toml
"""

import argparse
import io
import json
import sys
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from morning_after.comparison import Summary, compare, left_open
from morning_after.differences import decisions, differences
from morning_after.histories import read_histories
from morning_after.player import play
from morning_after.wording import Calendar

from agentvera_core import AgentveraError, Settings
from agentvera_core.text import clip
from agentvera_core.updates import Update

ASSUMPTIONS = """
This assumes that:
- Each agent does what it did, at the same pace and cost, on any model or CLI, redirected or not.
  A loop that was cut short is only as long as was seen, so an alarm that goes might come later.
- Jobs arrive, usage is read and the host restarts at the recorded times. More agents at once do
  not raise the readings.
- Spend that was not reported, or not recorded, counts toward no budget.
- A check takes as long and ends as it did. One that was not recorded goes as that job's others
  did, and passes if it had none.
- An agent obeys at once where the recording has no answer.
- A helper that is refused, then or now, does no work."""
MAX_DIFFERENCES = 10


def overlaid(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in changes.items():
        is_table = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = overlaid(base[key], value) if is_table else value
    return result


def assignment(text: str) -> dict[str, Any]:
    """`section.key=value`, where a word needs no quotes."""
    path, equals, raw = text.partition("=")
    if not equals or "." not in path:
        raise argparse.ArgumentTypeError(f"expected section.key=value; got {text!r}")
    try:
        value = tomllib.loads(f"value = {raw}")["value"]
    except tomllib.TOMLDecodeError:
        value = raw
    section, *keys = path.strip().split(".")
    for key in reversed(keys):
        value = {key: value}
    return {section: value}


def as_assignments(changes: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in changes.items():
        if isinstance(value, dict):
            yield from as_assignments(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key} = {json.dumps(value)}"


def faithfulness(history: Sequence[Update], show: Callable[[float], str]) -> Iterator[str]:
    replayed = play(history)
    real, again = decisions(history), decisions(replayed)
    same = next((n for n, made in enumerate(real) if again[n : n + 1] != [made]), len(real))
    if same == len(real):
        yield f"Under its own settings, the replay makes all {same:,} recorded decisions again."
    else:
        yield f"Take care: under its own settings, only the first {same:,} of {len(real):,} match."
    if found := differences(history, replayed):
        yield f"This version of the library decides otherwise, {len(found):,} in all:"
    for each in found[:MAX_DIFFERENCES]:
        yield f"  {show(each.at)} {each.agent_id or 'the fleet'}: {each.words}"


def report(history: Sequence[Update], changes: Mapping[str, Any]) -> Iterator[str]:
    calendar, night = Calendar(history), left_open(history)
    show = partial(calendar.time, seconds=night[-1].at - night[0].at < 3600)
    yield f"The run from {calendar.date(history[0].at):%d %b %Y %H:%M %Z}"
    yield from faithfulness(history, show)
    if not changes:
        return

    def change(settings: Settings) -> Settings:
        return Settings.from_mapping(overlaid(settings.to_mapping(), changes))

    old, new = Summary.of(play(night)), Summary.of(play(night, change))
    yield f"\nWith {', '.join(as_assignments(changes))}:"
    yield from (f"  {sentence}" for sentence in compare(old, new, show))
    yield ASSUMPTIONS
    if cut_off := [a for a, state in Summary.of(night).states.items() if not state.ended]:
        yield "- An agent whose end was not recorded finishes well, given the chance, once it has"
        yield f"  worked as long as the median finished one: {clip(', '.join(cut_off), 200)}."


def main() -> None:
    parser = argparse.ArgumentParser(description="Replay a recording under other settings.")
    parser.add_argument("recording", type=Path)
    parser.add_argument("--settings", type=Path, metavar="FILE", help="TOML with what to change")
    parser.add_argument(
        "--set", type=assignment, action="append", default=[], metavar="SECTION.KEY=VALUE"
    )
    args = parser.parse_args()
    try:
        changes = tomllib.loads(args.settings.read_text("utf-8-sig")) if args.settings else {}
        for one in args.set:
            changes = overlaid(changes, one)
        Settings.from_mapping(changes)
        runs = read_histories(args.recording)
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        sys.exit(f"{args.settings} is not TOML: {error}")
    except (AgentveraError, OSError) as error:
        sys.exit(str(error))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may not fit the locale
    print("\n\n".join("\n".join(report(history, changes)) for history in runs))


if __name__ == "__main__":
    main()
