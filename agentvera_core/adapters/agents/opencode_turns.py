"""What OpenCode leaves out of ACP, read from the events of its own HTTP server.

Over ACP it gives the tokens of a turn's last request alone, calls an answer that was cut off
finished, and shows the summary of a compaction as the agent's words. Of a provider that fails it
gives neither the status nor the retries, and it runs a broken reply into the one that replaces it.
"""

import secrets
from typing import Any

import attrs

from ...events import Outcome
from ...text import clip
from .acp import Acp
from .dialect import EventSource
from .fields import Json, at, number_at, text_at
from .plan import Plan
from .spending import Tokens, amount_at, count_at
from .turns import Reply, remember


class OpenCodeTurns(Acp):
    tells_tokens = True
    needs_port = True

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.brand = self.quirks.fork or "opencode"
        self.untold = {}  # its settings name them
        self.password = secrets.token_urlsafe()
        self._is_listening = self._is_busy = self._was_cut = False
        self._greeting: Reply | None = None  # kept until we listen
        self._held_reply: Reply | None = None  # kept until the turn's last event is in
        self._messages: dict[str, Json] = {}  # the latest of the model's, by id
        self._reply_texts: dict[str, str] = {}  # of the model's latest reply, by the id of the part
        self._has_retried = False  # in this turn
        self._error_status: float | None = None  # of the latest request

    def command(self) -> list[str]:
        port = [f"--port={self.plan.port}", "--hostname=127.0.0.1"] if self.plan.port else []
        return [*super().command(), *port]

    def initialized(self, reply: Reply) -> None:
        if reply.error or not self.plan.port:
            return super().initialized(reply)
        # It serves the port before it answers, so what listens there is no other program.
        self._greeting = reply
        self.event_source = EventSource(self.plan.port, "/event", self.brand, self.password)
        return None

    def receive_event(self, event: Json) -> None:
        details = event.get("properties")
        match event.get("type"):
            case "server.connected":
                self._is_listening = True
                self._go_on()
            case "message.updated" if at(details, "info", "role") == "assistant":
                info = at(details, "info")
                kept = {name: info.get(name) for name in ("summary", "providerID", "modelID")}
                remember(self._messages, text_at(info, "id"), kept)
            case "message.part.updated" if at(details, "part", "type") == "step-finish":
                self._request_ended(at(details, "part"))
            case "message.part.updated" if at(details, "part", "sessionID") == self.session:
                self._part_updated(at(details, "part"))
            case "session.error" if at(details, "sessionID") == self.session:
                self._error_status = number_at(details, "error", "data", "statusCode")
            case "session.status" if at(details, "sessionID") == self.session:
                self._status_changed(at(details, "status"))

    def _part_updated(self, part: Any) -> None:
        if at(part, "type") == "step-start":
            self._reply_texts, self._error_status = {}, None
        elif at(part, "type") == "text" and text_at(part, "messageID") in self._messages:
            remember(self._reply_texts, text_at(part, "id"), text_at(part, "text"))

    def _status_changed(self, status: Any) -> None:
        self._is_busy = at(status, "type") != "idle"
        if at(status, "type") == "retry" and self.in_turn:
            self._has_retried = True
            self.note_retry(text_at(status, "message"))
        self._go_on()

    def events_closed(self, why: str) -> None:
        if self._greeting:
            self.give_up(f"does not serve its events: {why}")
        self._is_listening = self._is_busy = False
        self._go_on()

    def _go_on(self) -> None:
        if self._is_listening and (greeting := self._greeting):
            self._greeting = None
            super().initialized(greeting)
        if not self._is_busy and (reply := self._held_reply):
            self._held_reply = None
            self._drop_broken_replies()
            if reply.error and self._error_status:
                reply = attrs.evolve(reply, code=self._error_status)
            super().turn_over(reply)

    def _drop_broken_replies(self) -> None:
        """Only at the turn's end, since until then its events and its chunks are in no order."""
        words = clip("".join(self._reply_texts.values()))
        if self._has_retried and self._is_listening and words:
            self._chunks = words

    def _request_ended(self, step: Any) -> None:
        counts, reason = at(step, "tokens"), at(step, "reason")
        read, written = (count_at(at(counts, "cache"), kind) for kind in ("read", "write"))
        output = count_at(counts, "output", "reasoning")
        tokens = Tokens(count_at(counts, "input") + read + written, output, read, written)
        message = self._messages.get(text_at(step, "messageID"))
        model = f"{text_at(message, 'providerID')}/{text_at(message, 'modelID')}"
        # Its cost is zero where it knows no price.
        usd = amount_at(step, "cost") or self.plan.prices.cost(model, tokens)
        is_ours = at(step, "sessionID") == self.session
        if is_ours:
            self._was_cut = reason == "length"
        self.meter.request_ended(may_be_last=self.in_turn and is_ours and reason != "tool-calls")
        # It counts neither the request for a title, nor one whose call was cut short.
        self.meter.spend(tokens.total, usd, is_estimate=True)

    def usage_updated(self, update: Any) -> None:
        if self._is_listening:  # its events have told of this, so only note where the total stands
            self._usd.rise_to(amount_at(update, "cost", "amount"))
        else:
            super().usage_updated(update)

    def count_reply(self, result: Any) -> None:
        pass

    def are_own_words(self, message_id: str) -> bool:
        return at(self._messages.get(message_id), "summary") is not True

    def write_prompt(self, text: str) -> None:
        self._was_cut = self._has_retried = False
        self._reply_texts, self._error_status = {}, None
        super().write_prompt(text)

    def turn_over(self, reply: Reply) -> None:
        self._held_reply = reply
        self._go_on()

    def how_it_stopped(self, stop: str) -> tuple[Outcome, str]:
        return super().how_it_stopped(
            "max_tokens" if stop == "end_turn" and self._was_cut else stop
        )
