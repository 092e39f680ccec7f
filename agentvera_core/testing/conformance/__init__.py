"""One suite for every agent CLI. The CLI is real, and only the model is scripted.

A scene is a job (`scenes`), played in a `Trial`. The `checks` say what must have been seen.
"""

from contextlib import ExitStack

from ...adapters.agents import AgentCli
from ..contracts.runner import chosen
from .checks import CHECKS
from .cli_setup import CliSetup
from .suite import Suite, Verdict

__all__ = ["CliSetup", "Verdict", "check_agent"]


async def check_agent(
    cli: AgentCli, setup: CliSetup, *, only: str | None = None, patience: float = 120
) -> dict[str, Verdict]:
    """Run a CLI in a throw-away home against a scripted model, and give each check's verdict.

    A check is "not offered" only if `cli` does not declare what it needs. `only` names a single
    check, and `patience` is how many seconds each of the five or six jobs may take. Its jobs have
    less than full access, so it needs bubblewrap. All that is seen is logged at the debug level.
    """
    with ExitStack() as stack:
        suite = Suite(cli, setup, patience, stack)
        return {name: await suite.verdict(CHECKS[name]) for name in chosen(CHECKS, only)}
