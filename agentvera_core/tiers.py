"""How hard a job is, and which model that calls for."""

from collections.abc import Callable, Mapping
from enum import StrEnum

import attrs

from .text import did_you_mean

__all__ = ["Rating", "Tier"]

AUTOMATIC = "automatic"


class Tier(StrEnum):
    SIMPLE = "simple"
    NORMAL = "normal"
    HARD = "hard"


MODEL_WORDS = (AUTOMATIC, *map(str, Tier))


def is_model_name(text: str) -> bool:
    """False for a slip such as "automatc", which would pin every job to no model at all."""
    return bool(text) and not (text.isalpha() and did_you_mean(text, MODEL_WORDS, cutoff=0.8))


@attrs.frozen
class Rating:
    """A rater's answer, with the cues that led to it."""

    tier: Tier
    reasons: tuple[str, ...] = ()


Rater = Callable[[str], Rating]  # from a prompt


def _models(*names: str) -> Mapping[Tier, str]:
    return dict(zip(Tier, names, strict=True))


DEFAULT_MODELS: Mapping[str, Mapping[Tier, str]] = {
    "claude": _models("haiku", "sonnet", "opus"),
    "codex": _models("gpt-6-luna", "gpt-6.2-sol", "gpt-6.3-astra"),
    "gemini": _models("gemini-3.5-flash-lite", "gemini-3.8-flash", "gemini-3.1-pro-preview"),
}


def tiers_for(wanted: str) -> list[Tier]:
    """Those that a job with this `model` may run on: no tier, if it names a model."""
    return [tier for tier in Tier if wanted in (AUTOMATIC, tier)]
