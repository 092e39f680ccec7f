"""Where a job may run: on its own CLI and account, or on those of its fallback."""

from ..jobs import Job, fallbacks_of
from ..policy.scheduler import Place, Route
from ..settings import Settings
from ..tiers import AUTOMATIC, MODEL_WORDS, Tier
from .agent import Agent

DEFAULT_MODEL = "default"  # stands for the CLI's own choice, in a limit on one model


def route_of(agent: Agent, settings: Settings) -> Route:
    """Its own place first. A check that is due needs no model, so that is no reason to move."""
    others = () if agent.claim.is_check_due else fallbacks_of(agent.job, settings)
    return tuple(place_of(job, settings) for job in (agent.job, *others))


def place_of(job: Job, settings: Settings) -> Place:
    wanted = job.model or settings.scheduler.model
    if wanted not in MODEL_WORDS:
        return Place(job.agent, job.account, (wanted,))
    tiers = Tier if wanted == AUTOMATIC else [Tier(wanted)]
    models = tuple(settings.model_for(job.agent, tier) or DEFAULT_MODEL for tier in tiers)
    return Place(job.agent, job.account, models)
