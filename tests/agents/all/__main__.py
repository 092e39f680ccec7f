"""Run the conformance suite on the pinned CLIs. `make test-all-agents` installs them first."""

import argparse
import logging
import sys
import time

import anyio

from agentvera_core.adapters.agents import CATALOGUE
from agentvera_core.testing import check_agent
from agentvera_core.testing.conformance.checks import CHECKS
from tests.agents.all import pinned, recordings, table

LOGS = pinned.ROOT / ".tools/logs"


def run(name, options):
    log = logging.getLogger("agentvera_core.testing")
    log.setLevel(logging.DEBUG)
    log.handlers = [logging.FileHandler(LOGS / f"{name}.log", "w")]
    began, setup = time.monotonic(), pinned.installed_setup_of(name)
    recording = recordings.Recording(name, log)
    with recording.tapping():
        verdicts = anyio.run(lambda: check_agent(CATALOGUE[name], setup, only=options.only))
    if options.update:
        table.write(name, verdicts)
        if name in pinned.OTHERS:
            recording.save()
    print(f"{name} {pinned.version_of(name)}, in {time.monotonic() - began:.0f} s")
    for check, verdict in verdicts.items():
        print(f"  {check:10} {verdict.result} {verdict.reason}".rstrip(), flush=True)
    return verdicts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    known = [*pinned.FIRST_FOUR, *pinned.OTHERS]
    parser.add_argument("agents", nargs="*", default=known)
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--only", choices=CHECKS)
    either.add_argument("--update", action="store_true", help="rewrite their rows and recordings")
    options = parser.parse_args()
    if unknown := set(options.agents) - set(known):
        parser.error(f"There is no set-up for {min(unknown)}. Choose from: {', '.join(known)}.")
    logging.getLogger().addHandler(logging.NullHandler())  # many of the jobs are meant to fail
    LOGS.mkdir(parents=True, exist_ok=True)
    results = [v.result for name in options.agents for v in run(name, options).values()]
    counts = map(results.count, ("passed", "failing", "not offered"))
    print(f"The logs are in {LOGS}.", "{} passed, {} failed, {} skipped".format(*counts), sep="\n")
    return "failing" in results


sys.exit(main())
