"""Refusing a limit that a CLI could never be held to."""

from ..errors import JobError
from ..events import Abilities
from ..jobs import Job, Source
from ..settings import BudgetSettings
from ..spend import UNLIMITED


def check_measurable(job: Job, cli: str, can: Abilities, settings: BudgetSettings) -> None:
    """`cli` is the one that would spend the job's budget: its own, a fallback's or a helper's."""
    for name, is_counted in ("usd", can.counts_usd), ("tokens", can.counts_tokens):
        shared = getattr(settings, f"job_{name}"), getattr(settings, f"daily_{name}")
        limits = [job.budget[name]] if name in job.budget else shared
        if job.source is not Source.USER and not is_counted and set(limits) != {UNLIMITED}:
            prices = "Give its models' prices, or limit" if can.counts_tokens else "Limit"
            raise JobError(
                f"{cli} does not report {name}, so a limit on that could not hold. {prices} "
                f"what it does report, or exempt the job with budget={{'{name}': '{UNLIMITED}'}}."
            )
