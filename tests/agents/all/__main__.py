"""Run the conformance suite on the pinned CLIs. `make test-all-agents` installs them first."""

import argparse
import logging
import sys
import time

import anyio

from agentvera_core.adapters.agents import CATALOGUE
from agentvera_core.testing import check_agent
from tests.agents.all import pinned, recordings

LOGS = pinned.ROOT / ".tools/logs"


def run(name, only):
    log = logging.getLogger("agentvera_core.testing")
    log.setLevel(logging.DEBUG)
    log.handlers = [logging.FileHandler(LOGS / f"{name}.log", "w")]
    began, setup = time.monotonic(), pinned.installed_setup_of(name)
    with recordings.recording(name, log):
        verdicts = anyio.run(lambda: check_agent(CATALOGUE[name], setup, only=only))
    print(f"{name} {pinned.version_of(name)}, in {time.monotonic() - began:.0f} s")
    for check, verdict in verdicts.items():
        print(f"  {check:10} {verdict.result} {verdict.reason}".rstrip(), flush=True)
    return verdicts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agents", nargs="*", default=[*pinned.FIRST_FOUR, *pinned.OTHERS])
    parser.add_argument("--only", metavar="CHECK")
    options = parser.parse_args()
    LOGS.mkdir(parents=True, exist_ok=True)
    results = [v.result for name in options.agents for v in run(name, options.only).values()]
    counts = map(results.count, ("passed", "failing", "not offered"))
    print(f"The logs are in {LOGS}.", "{} passed, {} failed, {} skipped".format(*counts), sep="\n")
    return "failing" in results


sys.exit(main())
