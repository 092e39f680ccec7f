"""Refusing a limit that a CLI could never be held to."""

import attrs

from ..errors import JobError
from ..events import Abilities
from ..jobs import Job, Source
from ..spend import UNLIMITED
from ..tiers import tiers_for
from .services import Services


async def check_measurable(payer: Job, spender: Job, can: Abilities, services: Services) -> None:
    """`spender` would spend the budget of `payer`: it is that job, its fallback or its helper."""
    settings = services.engine.view.settings.budget
    for name in "usd", "tokens":
        shared = getattr(settings, f"job_{name}"), getattr(settings, f"daily_{name}")
        limits = [payer.budget[name]] if name in payer.budget else shared
        if payer.source is Source.USER or set(limits) == {UNLIMITED}:
            continue
        if not (await _counts_usd(spender, services) if name == "usd" else can.counts_tokens):
            prices = "Give its models' prices, or limit" if can.counts_tokens else "Limit"
            raise JobError(
                f"{spender.agent} does not report {name}, so a limit on that could not hold. "
                f"{prices} what it does report, or exempt the job with "
                f"budget={{'{name}': '{UNLIMITED}'}}."
            )


async def _counts_usd(job: Job, services: Services) -> bool:
    """On each model that it may run on. The settings name those, and a port cannot see them."""
    settings = services.engine.view.settings
    wanted = job.model or settings.scheduler.model
    tiers = tiers_for(wanted)
    for model in [settings.model_for(job.agent, tier) or tier for tier in tiers] or [wanted]:
        if not (await services.check(attrs.evolve(job, model=model))).counts_usd:
            return False
    return True
