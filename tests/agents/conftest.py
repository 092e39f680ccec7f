import tempfile
from pathlib import Path

import pytest

from tests.agents.bench import Bench
from tests.support.scripted_model import ScriptedModel


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def bench():
    # Not under /tmp, which Codex's sandbox leaves writable.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as root, ScriptedModel() as model:
        bench = Bench(Path(root).resolve(), model)
        yield bench
        print(*(f"{u.agent_id} {u.what}"[:600] for u in bench.updates), sep="\n")  # on failure
        assert not bench.processes()
