"""What Claude Code's `result` message says of a turn, and of what was spent."""

from ...events import Outcome
from .faults import classify
from .fields import Json, at, list_at, number_at, text_at
from .spending import amount_at, count_at

_REASONS = {
    **dict.fromkeys(("aborted_streaming", "aborted_tools"), Outcome.INTERRUPTED),
    **dict.fromkeys(
        ("prompt_too_long", "blocking_limit", "rapid_refill_breaker"), Outcome.CONTEXT_FULL
    ),
    "five_hour_line_reached": Outcome.LIMIT,
    "conversation_ended": Outcome.FATAL,
}
_MODEL_FINISHED = ("", "completed", "stop_hook_prevented")  # that hook runs after the answer
_FAULTS = {
    "billing_error": Outcome.LIMIT,
    **dict.fromkeys(
        ("account_on_hold", "verification_required", "oauth_org_not_allowed"),
        Outcome.PROVIDER_FAULT,
    ),
    "cloud_credential_error": Outcome.PROVIDER_FAULT,
}
_TOKEN_FIELDS = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")


def outcome_of(result: Json, fault: str, *, is_limited: bool) -> Outcome:
    """`fault` is its name for the error of the last request. `subtype` says "success" even then."""
    reason = text_at(result, "terminal_reason")
    if reason in _REASONS:
        return _REASONS[reason]
    if result.get("stop_reason") == "refusal":
        return Outcome.FATAL
    if not result.get("is_error"):
        is_blocked = number_at(result, "num_turns") == 0  # by a hook, before any request
        return Outcome.OK if reason in _MODEL_FINISHED and not is_blocked else Outcome.ERROR
    if is_limited or result.get("api_error") == "usage_limit_reached":
        return Outcome.LIMIT
    return _FAULTS.get(fault) or classify(error_of(result), number_at(result, "api_error_status"))


def error_of(result: Json) -> str:
    errors = " ".join(map(text_at, list_at(result, "errors")))
    reason = text_at(result, "terminal_reason")
    otherwise = f"It ended the turn: {reason}." if reason else "The turn failed."
    return text_at(result, "result") or errors or otherwise


def totals(by_model: Json) -> tuple[int, float, bool]:
    """The session's tokens and dollars, and whether a price was a guess."""
    models = by_model.values()
    return (
        sum(count_at(model, *_TOKEN_FIELDS) for model in models),
        sum(amount_at(model, "costUSD") for model in models),
        any(at(model, "costBasis") == "unknown" for model in models),
    )
