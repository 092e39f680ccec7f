import gc
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.harness import CAVEAT, Bench, Row, Watch, peer, require, tenfold


@pytest.mark.parametrize(
    ("row", "just_met", "just_missed"),
    [
        (Row("ours", "theirs", ahead=2), 0.5, 0.501),
        (Row("ours", "theirs", within=1.5), 1.5, 1.501),
        (Row("ours", under=20), 0.0199, 0.020),
        (tenfold("ours", "theirs"), 12, 12.01),
    ],
)
def test_a_target_is_judged_at_its_edge(row, just_met, just_missed):
    assert row.verdict({"ours": just_met, "theirs": 1.0}, "ms") == "met"
    assert row.verdict({"ours": just_missed, "theirs": 1.0}, "ms") == "MISSED"


def test_a_ratio_says_which_way_it_goes():
    row = Row("ours", "theirs")
    assert row.cells({"ours": 0.001, "theirs": 0.004}, "ms")[4:] == ["4.00x less", "", ""]
    assert row.cells({"ours": 0.004, "theirs": 0.001}, "ms")[4:] == ["4.00x more", "", ""]


def test_every_case_runs_once_a_round_and_its_minimum_is_kept(tmp_path):
    costs, order = {"a": [3, 1, 2], "b": [5, 6, 4]}, []

    def play(name):
        order.append(name)
        return costs[name].pop()

    async def asynchronous():
        return play("b")

    figures = Bench(tmp_path).compare({"a": lambda: play("a"), "b": asynchronous}, rounds=3)
    assert figures == {"a": 1, "b": 4}
    assert [sorted(order[at : at + 2]) for at in (0, 2, 4)] == [["a", "b"]] * 3


def test_a_missing_peer_leaves_its_row_not_run(tmp_path):
    figures = Bench(tmp_path).compare({"ours": lambda: 1.0, "theirs": lambda: peer("absent")}, 2)
    verdict = Row("ours", "theirs", ahead=2).verdict(figures, "ms")
    assert verdict == "not run: absent cannot be imported"


def test_figures_with_a_caveat_meet_no_target():
    figures = {"ours": 1.0, "theirs": 9.0, CAVEAT: "no corpus"}
    assert Row("ours", "theirs", ahead=2).verdict(figures, "ms") == "not run: no corpus"


def test_a_broken_case_is_an_error_and_not_a_missing_peer(tmp_path):
    with pytest.raises(ImportError):
        Bench(tmp_path).compare({"ours": lambda: __import__("absent")}, 1)
    with pytest.raises(RuntimeError, match="the same order"):
        Bench(tmp_path).compare({"ours": lambda: require(False, "the same order")}, 1)


def test_the_collector_is_off_only_while_timing():
    with Watch():
        assert not gc.isenabled()
    assert gc.isenabled()


def command(*words):
    return subprocess.run(
        [sys.executable, "-m", "benchmarks", *words],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        encoding="utf-8",
    )


def test_rows_that_were_not_run_count_as_not_met():
    lines = command("detector").stdout.splitlines()
    assert sum("| not run: " in line for line in lines) == 2
    assert lines[-1] == "0 of 2 targets met"


def test_an_unknown_benchmark_is_refused():
    result = command("qouta")
    assert result.returncode == 2
    assert "no such benchmark: qouta" in result.stderr
