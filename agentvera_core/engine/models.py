"""Which model an agent runs on."""

from ..settings import Settings
from ..tiers import AUTOMATIC, Rater, Rating, Tier
from .agent import Agent

_TIERS: dict[str | None, Tier] = {tier: tier for tier in Tier}


def _wanted(agent: Agent, settings: Settings) -> str | None:
    # The user's own agent keeps its CLI's model unless its job says otherwise.
    return agent.job.model or (settings.scheduler.model if agent.unattended else None)


def is_automatic(agent: Agent, settings: Settings) -> bool:
    return _wanted(agent, settings) == AUTOMATIC


def choose_model(agent: Agent, settings: Settings, rater: Rater) -> None:
    """Set the agent's tier and model from the settings as they are now."""
    wanted = Tier.HARD if agent.escalated else _wanted(agent, settings)
    if wanted == AUTOMATIC:
        agent.rating = agent.rating or _rate(agent.job.prompt, rater)
        wanted = agent.rating.tier
    agent.tier = _TIERS.get(wanted)
    agent.model = settings.model_for(agent.job.agent, agent.tier) if agent.tier else wanted


def _rate(prompt: str, rater: Rater) -> Rating:
    try:
        rating = rater(prompt)
        return Rating(Tier(rating.tier), tuple(map(str, rating.reasons)))
    except Exception as error:  # a host's rater must not cost the job
        return Rating(Tier.NORMAL, (f"the rater failed: {error!r}",))
