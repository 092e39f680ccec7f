"""Whose fault a failed turn or call is, from its HTTP status where known, or from its words."""

import re

from ...events import Outcome

_PROVIDER_STATUSES = (401, 403, 404, 408, 429, *range(500, 600))
_PAYMENT_REQUIRED = 402
_OUTAGES = range(502, 600)  # 500 is also what Gemini CLI says when it does not know the status
_LOGIN = re.compile(
    r"not logged in|/login|unauthori[sz]ed|authenticat|api[ _-]?key|token (has )?expired", re.I
)
_LIMIT = re.compile(
    r"usage.limit|hit your .{0,30}limit|exhausted your|exceeded your .{0,20}quota"
    r"|quota.exceeded|insufficient.quota|credit balance",
    re.I,
)
_PER_MINUTE = re.compile(r"per[ _-]?(minute|second)|retry in \d\d?(\.\d+)?m?s\b", re.I)
_PER_DAY = re.compile(r"per[ _-]?day|daily", re.I)
# Codex calls these a broken stream.
_INCOMPLETE = {"reason: content_filter": Outcome.FATAL, "reason: max_output_tokens": Outcome.ERROR}
_NO_SUCH_MODEL = re.compile(
    r"model.{0,120}(not.found|not exist|not supported)"
    r"|(unknown|invalid|unsupported) model|requested entity was not found",
    re.I,
)
_PROVIDER = re.compile(
    r"overloaded|rate.limit|too many requests|high demand|at capacity|unavailable|bad gateway"
    r"|internal server error|timed out|fetch failed|network error|stream disconnected"
    r"|connection (error|refused|reset|closed|failed)|(unable to|cannot) connect"
    r"|\bE(CONN\w+|NOTFOUND|TIMEDOUT|AI_AGAIN)\b|(status|error|http)(=|:? )(5\d\d|429)\b",
    re.I,
)
# How Gemini CLI and OpenCode begin to say that one of their rules forbids a call.
_FORBIDDEN = re.compile(
    r"Tool execution for .{0,200} denied by policy|The user has specified a rule"
)
_READ_ONLY = re.compile(r"Read-only file system|\bEROFS\b")
_OFFLINE = re.compile(
    r"Network is unreachable|Could not resolve host|failure in name resolution|\bEAI_AGAIN\b"
)


def is_refusal(output: str, *, in_sandbox: bool) -> bool:
    return bool(_FORBIDDEN.match(output) or (in_sandbox and _READ_ONLY.search(output)))


def is_network_refusal(output: str) -> bool:
    return bool(_OFFLINE.search(output))


def needs_login(error: str) -> bool:
    return bool(_LOGIN.search(error))


def classify(error: str, status: float | None = None) -> Outcome:
    """
    >>> classify("boom", 400), classify("boom", 529)
    (<Outcome.ERROR: 'error'>, <Outcome.PROVIDER_FAULT: 'provider_fault'>)
    """
    if status == _PAYMENT_REQUIRED:
        return Outcome.LIMIT
    if _LIMIT.search(error):
        is_brief = _PER_MINUTE.search(error) and not _PER_DAY.search(error)
        return Outcome.PROVIDER_FAULT if is_brief else Outcome.LIMIT
    for words, outcome in _INCOMPLETE.items():
        if words in error:
            return outcome
    # This ends the job, so it takes more than the 404 or the 502 of a gateway having a bad night.
    no_such_model = _NO_SUCH_MODEL.search(error) or (status == 404 and "model" in error.lower())
    if no_such_model and status not in _OUTAGES:
        return Outcome.FATAL
    if status in _PROVIDER_STATUSES or needs_login(error) or _PROVIDER.search(error):
        return Outcome.PROVIDER_FAULT
    return Outcome.ERROR
