"""How Gemini CLI tells of a turn's end and of its tokens, where plain ACP would mislead."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from ...events import Outcome
from .acp import Acp
from .acp_calls import AcpCall
from .fields import at, list_at, text_at
from .plan import Plan
from .spending import Tokens, count_at
from .turns import remember

_RETRY_REASON = re.compile(r"\[Retry \d+/\d+\] (\w+)")
_BACKGROUND = re.compile(r"Command moved to background \(PID: (\d+)\)")


class GeminiTurns(Acp):
    """After each request it tells one sum of tokens. Only a turn that ends well splits them by
    kind, so dollars go in at the least that they can be, and the rest follows then."""

    tells_tokens = True
    stops: ClassVar[Mapping[str, tuple[Outcome, str]]] = {
        **Acp.stops,
        "max_tokens": (
            Outcome.CONTEXT_FULL,
            "The conversation no longer fits the model's context.",
        ),
        "max_turn_requests": (Outcome.LOOP, "Gemini CLI ended the turn, as looping or too long."),
    }

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._rejected = ""  # why it threw the model's last reply away
        self._background: dict[str, str] = {}  # commands, by process id
        self._context = 0  # the size of the last request, which the next can find in the cache
        self._requests_in_turn = self._tokens_in_turn = 0
        self._usd_in_turn = 0.0

    def updated_in_turn(self, update: Any) -> None:
        match at(update, "sessionUpdate"):
            case "agent_thought_chunk":
                if reason := _RETRY_REASON.match(text_at(update, "content", "text")):
                    self._rejected = reason[1]
                return  # it gives its own notices as thoughts, so these are no sign of the model
            case "agent_message_chunk" | "tool_call" | "tool_call_update":
                self._rejected = ""
        super().updated_in_turn(update)

    def how_it_stopped(self, stop: str) -> tuple[Outcome, str]:
        if stop == "end_turn" and self._rejected:  # its retries are spent
            return Outcome.ERROR, f"The model gave no usable reply: {self._rejected}."
        return super().how_it_stopped(stop)

    def close_call(self, key: str, call: AcpCall, output: str, failed: bool | None) -> None:
        """It never says that a background command has ended. So one counts as running until a
        later call names its process, to read it or to stop it."""
        text = call.describe().input
        for number in re.findall(r"\d+", text):
            self._background.pop(number, None)
        if moved := _BACKGROUND.match(output):
            remember(self._background, moved[1], text)
        super().close_call(key, call, output, failed)

    def left_running(self) -> list[str]:
        return list(self._background.values())

    def count_update(self, update: Any) -> None:
        if not self.in_turn:
            return
        used = count_at(update, "used")
        least = Tokens(input=used, cache_read=min(used, self._context))
        self._context = used
        self._requests_in_turn += 1
        self._spend(used, self.plan.prices.cost(self.model, least))

    def count_reply(self, result: Any) -> None:
        counts = at(result, "usage")
        tokens = Tokens(
            input=count_at(counts, "inputTokens"),
            output=count_at(counts, "outputTokens", "thoughtTokens"),
            cache_read=count_at(counts, "cachedReadTokens"),
        )
        # It may have put another model in the place of the one asked for.
        models = [
            text_at(each, "model") for each in list_at(result, "_meta", "quota", "model_usage")
        ]
        model = models[-1] if models else self.model
        usd = self.plan.prices.cost(model, tokens, self._requests_in_turn or 1)
        rest = None if usd is None else max(0, usd - self._usd_in_turn)
        self._spend(max(0, tokens.total - self._tokens_in_turn), rest)
        self._requests_in_turn = self._tokens_in_turn = 0
        self._usd_in_turn = 0.0

    def write_prompt(self, text: str) -> None:
        self._rejected = ""
        super().write_prompt(text)

    def _spend(self, tokens: int, usd: float | None) -> None:
        self._tokens_in_turn += tokens
        self._usd_in_turn += usd or 0
        self.meter.spend(tokens, usd, is_estimate=True)
