"""What to do about a stuck agent, and what to say."""

from .ladder import EscalationLadder
from .messages import redirect_text, stuck_alert

__all__ = ["EscalationLadder", "redirect_text", "stuck_alert"]
