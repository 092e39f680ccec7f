"""Score the difficulty rater on labelled prompts, and time it.

    python benchmarks/rating_corpus.py prompts.jsonl.gz

Each line of the file has an `id`, a `source`, a `prompt` and a `tier`. Two rows in five, chosen by
a hash of the id, are held out: read only the others when you change the cues.
"""

import argparse
import gzip
import hashlib
import json
import math
import random
import statistics
import timeit
from collections import Counter, defaultdict
from pathlib import Path

from agentvera_core.policy.rating import rate_difficulty
from agentvera_core.tiers import Tier

RANKS = {tier: rank for rank, tier in enumerate(Tier)}
SIMPLE, HARD = RANKS[Tier.SIMPLE], RANKS[Tier.HARD]


def is_held_out(row):
    return hashlib.sha256(row["id"].encode()).digest()[0] % 5 < 2


def midranks(values):
    counts = Counter(values)
    rank = {v: sum(counts[u] for u in counts if u < v) + counts[v] / 2 for v in counts}
    return [rank[value] for value in values]


def figures(pairs):
    """Macro-F1, Spearman, hard rated simple and simple found, from (true, rated) ranks."""
    cells = Counter(pairs)
    true, rated = zip(*pairs, strict=True)
    varied = len(set(true)) > 1 and len(set(rated)) > 1
    return (
        statistics.fmean(
            2 * cells[k, k] / (true.count(k) + rated.count(k) or 1) for k in RANKS.values()
        ),
        statistics.correlation(midranks(true), midranks(rated)) if varied else 0.0,
        cells[HARD, SIMPLE] / (true.count(HARD) or 1),
        cells[SIMPLE, SIMPLE] / (true.count(SIMPLE) or 1),
    )


def with_intervals(pairs):
    """Each figure with its 95 % bootstrap interval."""
    chance = random.Random(0)
    draws = [figures(chance.choices(pairs, k=len(pairs))) for _ in range(1000)]
    for value, drawn in zip(figures(pairs), zip(*draws, strict=True), strict=True):
        low, *_, high = statistics.quantiles(drawn, n=40)
        yield f"{value:.2f} [{low:.2f}, {high:.2f}]"


def p99_microseconds(prompts):
    times = sorted(
        min(timeit.repeat(lambda prompt=prompt: rate_difficulty(prompt), number=1, repeat=3))
        for prompt in prompts
    )
    return times[math.ceil(len(times) * 0.99) - 1] * 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    with gzip.open(parser.parse_args().corpus, "rt", encoding="utf-8") as lines:
        rows = [json.loads(line) for line in lines]
    groups = defaultdict(list)
    for row in rows:
        groups["held out" if is_held_out(row) else "tuning", row["source"]].append(row)

    print("| part | source | n | macro-F1 | Spearman | hard as simple | simple found | p99 µs |")
    print("|---" * 8 + "|")
    for (part, source), group in sorted(groups.items()):
        pairs = [(RANKS[row["tier"]], RANKS[rate_difficulty(row["prompt"]).tier]) for row in group]
        speed = p99_microseconds(row["prompt"] for row in group)
        print(f"| {part}", source, len(group), *with_intervals(pairs), f"{speed:.0f} |", sep=" | ")
    huge = ((row["prompt"] + " ") * (1_000_000 // (len(row["prompt"]) + 1)) for row in rows)
    print(f"\nEach prompt repeated to a million characters: p99 {p99_microseconds(huge):.0f} µs")


if __name__ == "__main__":
    main()
