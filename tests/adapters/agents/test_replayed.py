"""What each CLI sent in the conformance suite, replayed through its entry and dialect.

`make test-all-agents UPDATE=1` records them anew.
"""

import functools
import re

import pytest

from agentvera_core.adapters.agents import CATALOGUE
from agentvera_core.events import Outcome, PermissionAsked, Spent, ToolCall, ToolKind, TurnEnded
from agentvera_core.testing.conformance import scenes
from agentvera_core.testing.conformance.apis import TOKENS
from agentvera_core.testing.conformance.checks import CHECKS, expect_calls
from tests.adapters.agents.wires import only
from tests.agents.all import pinned, recordings, table

replay = functools.cache(recordings.replay)
ROWS = table.rows(table.PAGE.read_text())


def offering(check):
    return [name for name in pinned.OTHERS if check not in table.not_offered(ROWS[name])]


def lacks(name, what):
    return what in CATALOGUE[name].quirks.lacks


@pytest.mark.parametrize("name", pinned.OTHERS)
def test_its_work_ends_on_the_models_answer_with_nothing_asked(name):
    events = replay(name)["work"]
    (turn,) = only(TurnEnded, events)
    answer = turn.text.rpartition("```\n")[2]  # aider's edits come first
    assert (turn.outcome, answer) == (Outcome.OK, scenes.FIXED.text)
    assert not only(PermissionAsked, events)


@pytest.mark.parametrize("name", offering("calls"))
def test_its_calls_are_seen(name):
    calls = only(ToolCall, replay(name)["work"])
    expect_calls(calls, has_exit_codes=not lacks(name, "exit_codes"))
    if not lacks(name, "mcp"):
        assert [call.name for call in calls[-2:]] == ["spawn_agent", "wait_agent"]


@pytest.mark.parametrize("name", offering("loop"))
def test_a_repeated_command_looks_the_same_each_time(name):
    calls = only(ToolCall, replay(name)["loop"])
    outputs = [call.output for call in calls if call.kind is ToolKind.SHELL][:3]
    assert outputs == [outputs[0]] * 3
    assert "waiting" in outputs[0]


@pytest.mark.parametrize("name", offering("spend"))
def test_its_tokens_are_counted(name):
    events = replay(name)["work"]
    requests = len(only(ToolCall, events)) + 1
    assert sum(spent.tokens or 0 for spent in only(Spent, events)) == requests * TOKENS


@pytest.mark.parametrize("name", pinned.OTHERS)
def test_no_turn_that_was_cut_short_ends_well(name):
    cut_short = [events for scene, events in replay(name).items() if scene != "work"]
    turns = [turn for events in cut_short for turn in only(TurnEnded, events)]
    assert {turn.outcome for turn in turns} - {Outcome.OK}
    assert all("BLOCKED:" in turn.text for turn in turns if turn.outcome is Outcome.OK)


def test_the_table_has_each_cli_that_is_run_at_its_pinned_version():
    assert set(ROWS) == {name for name, cli in CATALOGUE.items() if not cli.not_run}
    assert list(ROWS) == [*pinned.FIRST_FOUR, *pinned.OTHERS]
    assert [name for name, row in ROWS.items() if f" {pinned.version_of(name)} " not in row] == []


def test_the_manual_names_each_check():
    assert f"{', '.join(list(CHECKS)[:-1])} and" in " ".join(table.PAGE.read_text().split())


@pytest.mark.parametrize("name", pinned.OTHERS)
def test_its_recording_holds_no_path_of_the_machine_that_made_it(name):
    text = (recordings.FOLDER / f"{name}.jsonl").read_text()
    assert re.findall(r"(?<!\w)/(?:var/tmp|home|Users|root)/\w*|\.tools/", text) == []
