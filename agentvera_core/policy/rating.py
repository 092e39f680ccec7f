"""Rating a job simple, normal or hard from its prompt."""

from ..tiers import Rating, Tier
from . import cues


def rate_difficulty(prompt: str) -> Rating:
    """The tier that the prompt's opening calls for, and why. In doubt, normal."""
    text = f" {' '.join(prompt[:400].lower().split())} "
    for tier, groups in ((Tier.HARD, cues.HARD), (Tier.SIMPLE, cues.SIMPLE)):
        reasons = tuple(
            f"{meaning}: {cue.rstrip('*')!r}"
            for meaning, listed in groups.items()
            for cue in listed.split(", ")
            if f" {cue} ".replace("* ", "") in text
        )
        if reasons:
            return Rating(tier, reasons)
    return Rating(Tier.NORMAL, ("no clear cue",))
