"""Importing the MCP SDK sets off no collection, and leaves the collector as the host had it."""

import subprocess
import sys

import pytest

HOST = """
import gc
from contextlib import suppress
from agentvera_core.server.importing import import_without_collecting

kept = [[] for _ in range(20_000)]
{tuning}
before = gc.isenabled(), gc.get_threshold(), gc.get_freeze_count() >= len(kept)
passes = []
gc.callbacks.append(lambda phase, info: passes.append(info["generation"]))
with suppress(ZeroDivisionError):
    import_without_collecting("large")
print(len(passes))
assert (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count() >= len(kept)) == before
"""


def passes_in(folder, *, tuning="gc.collect()", ending=""):
    (folder / "large.py").write_text(f"lasting = [[] for _ in range(100_000)]\n{ending}")
    command = [sys.executable, "-c", HOST.format(tuning=tuning)]
    return int(subprocess.check_output(command, cwd=folder))


@pytest.mark.parametrize("ending", ["", "1 / 0"])
def test_nothing_is_collected_and_the_collector_is_on_again(tmp_path, ending):
    assert passes_in(tmp_path, ending=ending) == 0


def test_a_collector_that_is_off_stays_off(tmp_path):
    assert passes_in(tmp_path, tuning="gc.disable()") == 0


def test_what_the_host_froze_stays_frozen(tmp_path):
    assert passes_in(tmp_path, tuning="gc.freeze()") > 0
