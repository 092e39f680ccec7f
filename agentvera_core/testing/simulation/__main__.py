"""A soak: one seed after another until enough steps have been checked."""

import argparse
import itertools
import time
import traceback
from collections import Counter

from .simulator import simulate

_MAX_FAILURES = 10


def main() -> None:
    parser = argparse.ArgumentParser(f"python -m {__package__}", description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000, help="in all (default: 100000)")
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    steps, days, seen, began = 0, 0.0, Counter[str](), time.process_time()
    failed: list[int] = []
    for seed in itertools.count(options.first_seed):
        try:
            report = simulate(seed)
        except Exception:
            traceback.print_exc()
            failed.append(seed)
            if len(failed) == _MAX_FAILURES:
                break
            continue
        steps, days = steps + report.steps, days + report.days
        seen.update(report.seen)
        if steps >= options.steps:
            break
        if seed % 20 == 19:
            print(f"{steps:,} steps, through seed {seed}", flush=True)
    if failed:
        raise SystemExit(f"These seeds failed: {failed}. The others took {steps:,} steps.")
    print(", ".join(f"{name} {count:,}" for name, count in seen.most_common()))
    print(
        f"No violation in {steps:,} steps: seeds {options.first_seed} to {seed}, "
        f"{days:,.0f} virtual days, {time.process_time() - began:.0f} s of CPU."
    )


if __name__ == "__main__":
    main()
