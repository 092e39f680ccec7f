import gzip
import json
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "stuck_corpus.py"


def run(task, outcome, commands):
    step = {"turn": 0, "kind": "shell", "tool": "bash", "failed": False, "changed_files": None}
    steps = [{**step, "input": command, "output": f"ran {command}"} for command in commands]
    return {"task": task, "group": "g", "outcome": outcome, "has_times": False, "steps": steps}


def report_on(runs, folder):
    corpus = folder / "runs.jsonl.gz"
    corpus.write_bytes(gzip.compress("\n".join(map(json.dumps, runs)).encode()))
    return subprocess.check_output([sys.executable, SCRIPT, corpus], encoding="utf-8")


def test_the_benchmark_scores_a_corpus(tmp_path):
    runs = [run("a", "resolved", "abcdef"), run("b", "limit", "x" * 15), run("c", "limit", "abcde")]
    report = report_on(runs, tmp_path)
    for name in ("defaults", "cross-validated"):
        assert f"| StuckDetector, {name} | 0.0% (0 of 1) | 50.0% (1 of 2) | 50.0% |" in report


def test_clipped_inputs_are_told_apart_by_their_hashes(tmp_path):
    runs = [run("a", "resolved", ["x" * 600] * 5), run("b", "limit", ["x" * 600] * 5)]
    for each, hashes in zip(runs, ("12345", "11111"), strict=True):
        for step, digest in zip(each["steps"], hashes, strict=True):
            step["input_sha"] = digest
    assert "defaults | 0.0% (0 of 1) | 100.0% (1 of 1) |" in report_on(runs, tmp_path)
