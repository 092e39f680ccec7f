import os
import subprocess
import sys
from typing import get_args

import pytest

from agentvera_core.effects import Effect
from agentvera_core.events import Event
from agentvera_core.testing import simulate
from agentvera_core.updates import Request


def test_short_slice_breaks_no_rule_and_meets_every_event_and_effect():
    expected = {kind.__name__ for kind in (*get_args(Event), *get_args(Effect))}
    requests = {kind.__name__ for kind in get_args(Request)} - {"Opened", "CeilingMet"}
    unmet = expected | requests | {"Restarted", "Spawned", "Refused", "Moved"}
    for seed in range(60):  # any change to the engine changes which seed meets a rare one
        if unmet or seed < 12:
            unmet -= set(simulate(seed, steps=2000).seen)
    assert unmet == set()


def test_same_seed_gives_the_same_effects_whatever_the_hash_seed():
    code = "from agentvera_core.testing import simulate; print(simulate(3, steps=1500).digest)"
    digests = {
        subprocess.check_output(
            [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": n}
        )
        for n in ("1", "2")
    }
    assert {int(digest) for digest in digests} == {simulate(3, steps=1500).digest}


def test_another_seed_gives_other_effects():
    assert simulate(1, steps=100).digest != simulate(2, steps=100).digest


@pytest.mark.parametrize(
    ("code", "fails"),
    [
        ("from agentvera_core.testing import simulate; simulate(0, steps=10)", False),
        ("import agentvera_core.testing.strategies", True),
    ],
)
def test_only_the_strategies_need_hypothesis(code, fails):
    code = f"import sys; sys.modules['hypothesis'] = None; {code}"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode != 0, "pip install hypothesis" in result.stderr) == (fails, fails)
