"""The suite and its set-ups work on the CLIs that `make test-agents` installs.

One job each: the tests in tests/agents check the rest on these four, and in more depth.
"""

import pytest

from agentvera_core.adapters.agents import CATALOGUE
from agentvera_core.testing import Verdict, check_agent
from tests.agents.all import pinned

pytestmark = [pytest.mark.agents, pytest.mark.anyio]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("name", pinned.FIRST_FOUR)
async def test_it_finishes_a_job(name):
    verdicts = await check_agent(CATALOGUE[name], pinned.installed_setup_of(name), only="finish")
    assert verdicts == {"finish": Verdict("passed")}
