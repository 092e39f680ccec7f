"""What an ACP agent tells of tokens and dollars, where the protocol or its entry says to look."""

from typing import Any

from .acp_session import AcpSession
from .fields import at, found_at
from .plan import Plan
from .spending import RunningTotal, amount_at, count_at


class AcpSpending(AcpSession):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._tokens = RunningTotal(None if plan.resume else 0)
        self._usd = RunningTotal(None if plan.resume else 0)
        self._tells_token_total = False

    def count_update(self, update: Any) -> None:
        """A `usage_update`, which may hold the session's totals."""
        tokens = usd = None
        if (total := at(update, "cumulativeUsage")) and not self.quirks.tokens:
            self._tells_token_total = True
            tokens = int(self._tokens.rise_to(count_at(total, "totalTokens")))
        if at(update, "cost", "currency") == "USD":
            usd = self._usd.rise_to(amount_at(update, "cost", "amount"))
        self.meter.spend(tokens, usd if self._usd.counted else None)

    def count_reply(self, result: Any) -> None:
        """Agents differ on what `usage` covers: the turn, or its last request."""
        if self.quirks.tokens:
            self.count_own_fields(result, may_be_last=True)
        elif not self._tells_token_total:
            self.meter.spend(count_at(at(result, "usage"), "totalTokens"), None, is_estimate=True)

    def count_own_fields(self, message: Any, *, may_be_last: bool) -> None:
        """Always an estimate: each agent leaves out some requests, such as that for a title."""
        quirks = self.quirks
        counts = [count for path in quirks.tokens for count in found_at(message, [path])]
        tokens = sum(map(amount_at, counts))
        if counts and quirks.tokens_per == "session":
            tokens = self._tokens.rise_to(tokens)
        usd = sum(self._usd.rise_to(amount_at(total)) for total in found_at(message, quirks.usd))
        # Out of a turn a count is history, replayed by session/load. A total says where it stands.
        if (tokens or usd) and (self.in_turn or (self.ready and quirks.tokens_per == "session")):
            if may_be_last and self.in_turn:
                self.meter.hold()
            self.meter.spend(int(tokens) or None, usd or None, is_estimate=True)
