import os
import subprocess
import sys
import tracemalloc

import pytest

from agentvera_core.decisions import Rule
from agentvera_core.detectors.compare import same_result
from agentvera_core.detectors.recent import Recent
from agentvera_core.text import bare_command
from tests.detectors.support import Agent, only_last


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("2026-01-31T23:59:59.120Z up", "2026-02-01T00:00:01.5Z up"),
        ("[9:05] up", "[10:41] up"),
        ("at 1800000000.25", "at 1800000031"),
        ("== 1 failed in 59.91s ==", "== 1 failed in 1m 2.04s =="),
        ("real\t0m0.004s", "real\t1m10.120s"),
        ("Time: 980 ms", "Time: 1.2 s"),
        ('"duration_ms": 12.5,', '"duration_ms": 130.25,'),
        ("<Foo at 0x7f3a9c>", "<Foo at 0x55beef>"),
        ("Foo@1b6d3586", "Foo@4554617c"),
        ("refused: 127.0.0.1:50412", "refused: 127.0.0.1:41877"),
        ("pid 41 died", "pid 5121 died"),
        ("/tmp/tmpx_k2/a.py", "/tmp/tmp9qzz/a.py"),
        ("/tmp/pytest-of-me/pytest-9/a", "/tmp/pytest-of-me/pytest-10/a"),
        ("/var/folders/ab/c_d/T/tmpone/a", "/var/folders/ab/c_d/T/tmptwo/a"),
        (r"C:\Temp\tmpone\a", r"C:\Temp\tmptwo\a"),
        ("id 123e4567-e89b-12d3-a456-426614174000", "id f47ac10b-58cc-4372-a567-0e02b2c3d479"),
    ],
)
def test_times_addresses_and_temporary_paths_are_no_difference(one, other):
    assert same_result(one, other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("9 failed in 1s", "7 failed in 1s"),
        ("3 skipped", "4 skipped"),
        ("5 matches", "6 matches"),
        ("41% done", "42% done"),
        ("a.py:12:34: bad", "a.py:13:34: bad"),
        ("/tmp/x/a.py", "/tmp/x/b.py"),
        ("one", "one\ntwo"),
        ("ok\n" * 5000 + "1" + "\nok" * 5000, "ok\n" * 5000 + "2" + "\nok" * 5000),
    ],
    ids=lambda text: text[:20],
)
def test_anything_else_is(one, other):
    assert not same_result(one, other)


@pytest.mark.parametrize("command", ["bash build.sh", "ssh -c aes host", "shasum -c sums"])
def test_a_command_that_only_looks_like_a_wrapper_is_kept_whole(command):
    assert bare_command(command) == command


@pytest.mark.parametrize("unit", ["a", "1", "1s", "1:", "1.", " ", "\n", "/tmp/", "@a", "\udc80"])
def test_ten_megabytes_of_anything_are_handled(unit):
    agent = Agent()
    huge = unit * (10_000_000 // len(unit))
    command = f"bash -c {huge[:1_000_000]}'x"
    results = [agent.fails(command, f"{huge} after {i}ms") for i in range(5)]
    assert results == only_last(5, Rule.REPEAT)
    assert len(agent.evidence) < 300


def test_memory_stops_growing():
    agent = Agent()

    def work(start):
        for i in range(start, start + 3000):
            agent.runs(f"command {i}", f"output {i} " * 50)
            agent.look(str(i))
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        first, second = work(10_000), work(20_000)
    finally:
        tracemalloc.stop()
    assert second < first * 1.2 < 1_500_000


def test_findings_are_the_same_in_every_process():
    code = """if True:
        import random
        from agentvera_core.detectors import StuckDetector
        from agentvera_core.events import ToolCall
        from agentvera_core.testing.clock import ManualClock
        detector, pick = StuckDetector(clock=ManualClock()), random.Random(1).randrange
        for n in range(3000):
            call = ToolCall("shell", "", f"make {pick(9)}", f"got {pick(3)}", not pick(4))
            if finding := detector.observe(call):
                print(n, finding)
    """
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", code], env={**os.environ, "PYTHONHASHSEED": seed}
        )
        for seed in ("1", "2")
    )
    assert first == second != b""


def test_full_memory_forgets_its_oldest_entry():
    recent = Recent(2)
    for key in (1, 2, 3):
        recent.swap(key, True)
    assert list(recent) == [2, 3]
