"""A scripted agent, for trying a host without an API key. No model is involved.

It is a real child process that speaks ACP, and it really runs the commands and edits in its
script. To run commands it needs full access, an approval callback, or bubblewrap and the network.
"""

import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..adapters.agents import AgentCli, Footprint, Quirks
from ..errors import JobError
from ..text import did_you_mean
from .scripted_agent import ACTIONS, MARK, MODELS

SCRIPTED = AgentCli(
    "scripted",
    [sys.executable, "-I", "-S", str(Path(__file__).with_name("scripted_agent.py"))],
    models=MODELS,
    asks=True,
    quirks=Quirks(tells_all=True),
    tells_spend=True,
    footprint=Footprint(state=f"${{TMPDIR:-/tmp}}/agentvera-scripted-{os.getuid()}/"),
)


def script(*steps: Mapping[str, Any], task: str = "Scripted job") -> str:
    """A prompt that makes `SCRIPTED` play these steps. `task` is its first line.

    ``{"shell": "ls"}``
        Run a command.
    ``{"write": "a.txt", "text": "hi"}``
        Write a file.
    ``{"say": "Done."}``
        Say something. The last thing said in a turn is its answer. A turn with no call and
        no such step answers "Done.", so only ``{"say": ""}`` makes an empty one.
    ``{"sleep": 0.5}``
        Think for that many seconds.
    ``{"end_turn": True}``
        Hand back control. The steps that follow are for the next turn.
    ``{"loop": [steps], "until": "message"}``
        Repeat until the next "message", a "switch" of model, or ``"times": n``; else for ever.
    ``{"helper": "spawn_agent", "args": {...}}``
        Call a helper tool. An argument ``"$helper"`` is the id of the newest helper.
    ``{"usage": 90, "resets_in": 60}``
        Report the 5-hour usage. ``"resets_at"`` takes Unix seconds instead.
    ``{"spend": 1000, "usd": 0.02}``
        Report that it has used that many more tokens, and dollars if given.
    ``{"limit": True, "resets_in": 60}``
        End the turn on the usage limit.
    ``{"error": "boom", "status": 500}``
        End the turn on an error. The HTTP status, 400 by default, tells whose fault it is.
    ``{"crash": 3}``
        Exit at once with that code.
    ``{"garbage": 1000}``
        Print a line of that many bytes that is no message.

    Any later prompt, such as a redirect or a resume, goes on from where the script stopped, unless
    it holds a new script.

    >>> print(script({"shell": "make test"}, {"say": "Green."}, task="Run the tests"))
    Run the tests
    SCRIPT:[{"shell": "make test"}, {"say": "Green."}]
    """
    for step in steps:
        _check(step, (*ACTIONS, "loop"))
    return f"{task}\n{MARK}{json.dumps(steps)}"


def _check(step: Mapping[str, Any], actions: tuple[str, ...]) -> None:
    if sum(action in step for action in actions) != 1:
        hint = did_you_mean(next(iter(step), ""), actions)
        raise JobError(f"A step needs exactly one of {', '.join(actions)}; got {step!r}.{hint}")
    if "loop" in step:
        if not step["loop"] or step.get("until") not in (None, "message", "switch"):
            raise JobError(f'A loop needs steps, and ends on "message" or "switch"; got {step!r}.')
        for inner in step["loop"]:
            _check(inner, ACTIONS)
