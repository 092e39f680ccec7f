"""Time agentvera_core beside its peers, and say which targets it meets."""

import argparse
import inspect
import json
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

from . import (
    detection,
    durable,
    engine,
    features,
    fleet,
    floods,
    git,
    large,
    orchestrator,
    policies,
    processes,
    tools,
    whole_path,
)
from .harness import Bench, Benchmark, Figures

GROUPS = {
    module.__name__.rpartition(".")[2]: [
        each for each in vars(module).values() if isinstance(each, Benchmark)
    ]
    for module in (
        whole_path,
        floods,
        policies,
        detection,
        engine,
        durable,
        tools,
        orchestrator,
        large,
        processes,
        git,
        features,
        fleet,
    )
}
HEADER = """\
| Benchmark | Path | Cost | Against | Cost | Ratio | Target | Result |
|---|---|--:|---|--:|--:|---|---|"""


def parse() -> argparse.Namespace:
    names = {group: [each.name for each in members] for group, members in GROUPS.items()}
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="\n".join(f"{group}: {' '.join(members)}" for group, members in names.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", help="groups or benchmarks; by default all")
    parser.add_argument("--corpus", type=Path, help="recorded runs, as stuck_corpus.py reads them")
    parser.add_argument("--openhands", type=Path, help="a Python that has openhands-sdk")
    parser.add_argument("--check", action="store_true", help="tiny sizes: does it all still run?")
    parser.add_argument("--profile", action="store_true", help="profile each case's timed part")
    parser.add_argument("--json", action="store_true", help="print only the raw figures")
    options = parser.parse_args()
    if unknown := set(options.names).difference(names, *names.values()):
        parser.error(f"no such benchmark: {', '.join(sorted(unknown))}; --help lists them")
    if options.corpus and not options.corpus.is_file():
        parser.error(f"{options.corpus} is not a file")
    return options


def measure(benchmark: Benchmark, options: argparse.Namespace) -> Figures:
    if options.openhands and benchmark in GROUPS["detection"]:
        # OpenHands cannot share an environment with our MCP SDK, so both sides run in its own.
        command = [options.openhands, "-m", __package__, benchmark.name, "--json"]
        command += ["--corpus", options.corpus] if options.corpus else []
        command += ["--check"] if options.check else []
        return json.loads(subprocess.check_output(command).splitlines()[-1])
    with tempfile.TemporaryDirectory(prefix="agentvera-bench-") as folder:
        bench = Bench(Path(folder), options.corpus, options.check, options.profile)
        return benchmark.measure(bench)


def report(chosen: dict[str, list[Benchmark]], options: argparse.Namespace) -> None:
    print(f"Python {platform.python_version()}, {platform.system()} on {platform.machine()}.")
    print("Each cost is the least of several shuffled rounds, with the garbage collector off.")
    verdicts = []
    for group, members in chosen.items():
        print(f"\n## {group.capitalize().replace('_', ' ')}\n\n{HEADER}")
        for each in members:
            figures = measure(each, options)
            for row in each.rows:
                cells = row.cells(figures, each.unit)
                print("|", " | ".join([each.name, *cells]), "|", flush=True)
                verdicts += cells[-1:] if row.target else []
            if options.check and group != "detection" and str in map(type, figures.values()):
                sys.exit(f"{each.name} did not run in full.")
        print()
        for each in members:
            print(f"- {each.name}:", *inspect.getdoc(each.measure).split())
    if options.check:
        print("\nThe benchmarks run. At these sizes, their figures and results mean nothing.")
    else:
        print(f"\n{verdicts.count('met')} of {len(verdicts)} targets met")


def main() -> None:
    options = parse()
    wanted = set(options.names or GROUPS)

    def is_wanted(group: str, each: Benchmark) -> bool:
        return bool(wanted & {group, each.name}) and not (options.check and each.needs_cli)

    chosen = {
        group: picked
        for group, members in GROUPS.items()
        if (picked := [each for each in members if is_wanted(group, each)])
    }
    if not options.json:
        return report(chosen, options)
    for members in chosen.values():
        for each in members:
            print(json.dumps(measure(each, options)))
    return None


if __name__ == "__main__":
    main()
