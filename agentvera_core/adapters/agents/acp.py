"""A turn of the Agent Client Protocol, version 1."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from ...events import Denied, Outcome, Said
from ...text import clip
from . import usage
from .acp_calls import AcpCall
from .acp_session import LOGIN_CODE
from .acp_spending import AcpSpending
from .dialect import LIMIT_REACHED
from .faults import classify
from .fields import at, found_at, list_at, number_at, text_at, time_at, words
from .plan import HELPERS_NOTICE, Plan
from .prompts import without_hidden_mentions
from .turns import Reply, remember

_LIMIT_CODE = -32003
_STATUSES: Mapping[float | None, int] = {LOGIN_CODE: 401, -32004: 503}  # as HTTP would put it
_LEADING_STATUS = re.compile(r"\W*(?:error\W+)?([45]\d\d)\b", re.I)
_REPEATS_OF_A_LOOP = 3  # no CLI's own guard is known to act sooner


class Acp(AcpSpending):
    stops: ClassVar[Mapping[str, tuple[Outcome, str]]] = {
        "end_turn": (Outcome.OK, ""),
        "refusal": (Outcome.FATAL, "The model refused to go on."),
        "max_tokens": (Outcome.ERROR, "The model's answer reached its length limit."),
        "max_turn_requests": (Outcome.ERROR, "The CLI ended the turn itself, as too long."),
    }

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._tool_calls: dict[str, AcpCall] = {}
        self._gives_output = self.tells_all or bool(self.quirks.output or self.quirks.output_pieces)
        self._message_id = ""
        # The repository's instructions, which it does not read in a folder that it distrusts.
        self.untold = plan.confinement.instructions if plan.confinement else {}
        self._forget_turn()

    @property
    def tells_all(self) -> bool:
        return self.quirks.tells_all

    def _forget_turn(self) -> None:
        self._tool_calls.clear()
        self._chunks = ""
        self._error_words = ""  # the last chunk, if it is an error of the CLI's
        self._last_retry = ""  # if nothing has come from the model since
        self._words_are_an_error = False
        self._has_just_spoken = False  # since its last call
        self._has_begun_a_call = False
        self._last_call = ""
        self._repeats = 0  # of the last call, in a row
        self._was_just_denied = False

    def write_prompt(self, text: str) -> None:
        # The protocol has no system prompt, and a compaction may drop an earlier copy.
        notices = self.plan.notices
        if self.plan.helpers and not self.takes_mcp:
            notices.append(HELPERS_NOTICE)
        notices += (
            f"The repository's instructions, in {p}:\n\n{t}" for p, t in self.untold.items()
        )
        self.untold = {}
        texts = [text, *(f"\n\n{notice}" for notice in notices)]
        blocks = [{"type": "text", "text": without_hidden_mentions(t, self.plan)} for t in texts]
        self.call("session/prompt", {"sessionId": self.session, "prompt": blocks}, self.turn_over)
        self.begin_turn()

    def write_interrupt(self) -> None:
        self.notify("session/cancel", {"sessionId": self.session})
        self.deny_all()

    # How it ends

    def turn_over(self, reply: Reply) -> None:
        self.meter.hold()
        self.count_reply(reply.result)
        stop, error = text_at(reply.result, "stopReason"), reply.error
        if self._error_words:
            error, self._chunks = error or self._error_words.strip(), ""
        elif self._words_are_an_error or (error and self._chunks.strip() in error):
            error, self._chunks = error or self._chunks.strip() or "The turn failed.", ""
        self._flush_words()
        self.is_models_limit = "on this model" in error  # as Gemini CLI says of a daily quota
        if reply.code == _LIMIT_CODE or at(reply.result, "errorKind") == "rate_limit":
            self.resets_at = self.resets_at or time_at(reply.result, "rateLimit", "resetsAt")
            self.end_turn(Outcome.LIMIT, error)
        elif self.limited and (error or self.interrupted):
            self.end_turn(Outcome.LIMIT, error or LIMIT_REACHED)
        elif self.interrupted:  # some call a cancelled turn "end_turn"
            self.end_turn(Outcome.INTERRUPTED)
        elif error:
            self.end_turn(classify(error, _status_of(reply, error)), error)
        else:
            ending = self._how_it_broke_off(stop) or self.how_it_stopped(stop)
            self.end_turn(*ending, still_running=self.left_running())
        self._forget_turn()

    def _how_it_broke_off(self, stop: str) -> tuple[Outcome, str] | None:
        """Most agents say "end_turn" also when they end it themselves, with no word of why."""
        if stop == "cancelled" and self.tells_all:
            return Outcome.INTERRUPTED, ""
        if self.tells_all or stop not in ("end_turn", "cancelled"):
            return None
        if self._last_retry:
            return Outcome.PROVIDER_FAULT, f"It gave up on its provider: {self._last_retry}"
        if stop == "end_turn" and (self._has_just_spoken or not self._has_begun_a_call):
            return None
        if self._was_just_denied:
            return Outcome.ERROR, f"The CLI ended the turn when it was denied: {self._last_call}"
        if stop == "cancelled" or self._repeats >= _REPEATS_OF_A_LOOP:
            return Outcome.LOOP, "The CLI ended the turn itself, as looping."
        return Outcome.ERROR, "The turn ended after a call, with no answer and no reason."

    def how_it_stopped(self, stop: str) -> tuple[Outcome, str]:
        return self.stops.get(stop, (Outcome.ERROR, f"It ended the turn: {stop or 'no reason'}."))

    def left_running(self) -> list[str]:
        """The protocol does not tell."""
        return []

    def provider_failed(self, error: str) -> None:
        """The CLI is about to try again."""
        if classify(error) is Outcome.LIMIT:  # it would go on trying until the reset
            self.limited = True
            self.interrupt()
        else:
            self._last_retry = error
            self.note_retry(error)

    # What it tells meanwhile

    def receive_stderr(self, line: str) -> None:
        super().receive_stderr(line)
        pattern = self.quirks.retry_logged
        # A log is in no order with the turn, and covers side requests, so it decides no ending.
        awaits_model = self.in_turn and not self.has_open_calls
        if pattern and awaits_model and (retry := re.search(pattern, line)):
            self.note_retry(retry[0].strip())

    def notified(self, method: str, params: Any) -> None:
        if method == "quota/status_update":
            readings = usage.acp_quota(params)
            self.report_usage(readings)
            if readings and self.in_turn:
                self.limited = any(reading.percent >= 100 for reading in readings)
        elif at(params, "sessionId") == self.session:
            if method == "session/update":
                self._updated(at(params, "update"))
            self.count_own_fields(params, may_be_last=self._has_just_spoken)
            for reason in found_at(params, self.quirks.retry_reason) if self.in_turn else ():
                self.provider_failed(words(reason))

    def _updated(self, update: Any) -> None:
        self.report_usage(usage.claude_event(at(update, "_meta", "_claude/rateLimit")))
        self.read_options(update)
        if at(update, "sessionUpdate") == "usage_update":
            self.usage_updated(update)
        elif self.in_turn:  # or else it is history, replayed by session/load
            self.updated_in_turn(update)

    def usage_updated(self, update: Any) -> None:
        self.meter.request_ended(may_be_last=self._has_just_spoken)
        self.count_update(update)

    def updated_in_turn(self, update: Any) -> None:
        if at(update, "_meta", "retry") or at(update, "_meta", "reset"):
            self._chunks = ""  # a broken stream begins again
        if at(update, "_meta", "codex", "threadStatus", "type") == "systemError":
            self._flush_words()
            self._words_are_an_error = True
        match at(update, "sessionUpdate"):
            case "agent_message_chunk":
                self._hear(text_at(update, "content", "text"), text_at(update, "messageId"))
            case "agent_thought_chunk":
                self.note_thinking()
            case "tool_call" | "tool_call_update":
                self._track(update)

    def _hear(self, text: str, message_id: str) -> None:
        quirks = self.quirks
        if quirks.retry and re.match(quirks.retry, text):
            self._chunks, self._has_just_spoken = "", False
            self.provider_failed(text.strip())
        elif text and not (quirks.notice and re.match(quirks.notice, text)):
            if message_id != self._message_id:
                self._flush_words()
                self._message_id = message_id
            self._chunks = clip(self._chunks + text)
            if text.strip():
                self._error_words = text if quirks.error and re.match(quirks.error, text) else ""
                self._has_just_spoken, self._last_retry = True, ""

    def _flush_words(self) -> None:
        if self.are_own_words(self._message_id):
            self.say(self._chunks)
        self._chunks = ""

    def are_own_words(self, message_id: str) -> bool:
        return True

    # Its calls

    def _track(self, update: Any, *, asking: bool = False) -> AcpCall:
        key = text_at(update, "toolCallId")
        call = self._tool_calls.get(key)
        if call is None or (call.closed and _begins_anew(call, update)):
            self._flush_words()
            self._has_just_spoken = self._was_just_denied = False
            self._error_words = self._last_retry = ""
            remember(self._tool_calls, key, call := AcpCall(self.quirks))
        call.merge(update, asking=asking)
        # A pending call often has no arguments yet.
        if not call.closed and (asking or call.finished or call.status == "in_progress"):
            self.begin_call(key, call.describe())
            if call.finished:
                self.close_call(key, call, call.tidy_output, call.failed)
        elif not (self._has_begun_a_call or self.tells_all):
            self.events.append(Said(""))  # it may run with no further word, so work has begun
        self._has_begun_a_call = True
        return call

    def close_call(self, key: str, call: AcpCall, output: str, failed: bool | None) -> None:
        final, is_command = call.describe(), call.kind == "execute"
        self._gives_output |= is_command and bool(output) and not failed
        is_known = self._gives_output or bool(output) or not is_command
        self.end_call(key, output, failed, final, has_output=is_known)
        text = f"{final.name} {final.input}"
        self._repeats = self._repeats + 1 if text == self._last_call else 1
        self._last_call = text
        remember(self._tool_calls, key, AcpCall(self.quirks, closed=True, denied=call.denied))

    def requested(self, request: Any, method: str, params: Any) -> None:
        if method != "session/request_permission":
            return super().requested(request, method, params)
        # The first of a kind is the plain one. Later ones also change its mode, for good.
        offered = reversed(list_at(params, "options"))
        options = {text_at(option, "kind"): at(option, "optionId") for option in offered}
        calls = self._calls_asked_about(at(params, "toolCall"))

        def settle(allow: bool) -> None:
            # Never "always", which would outlast this answer and be written to the user's settings.
            option = options.get("allow_once" if allow else "reject_once")
            if option is None or self.interrupted:
                self.respond(request, {"outcome": {"outcome": "cancelled"}})
            else:
                self.respond(request, {"outcome": {"outcome": "selected", "optionId": option}})
            for key, call in () if allow else calls.items():
                call.denied = self._was_just_denied = True
                self.close_call(key, call, "Denied.", True)  # not every agent reports that end

        if not self.plan.own_subagents and any(call.opens_subagent for call in calls.values()):
            self.events += (Denied(c.describe().name, c.describe().input) for c in calls.values())
            return settle(False)
        doubtful = [call for call in calls.values() if not self.allows(call)]
        shown = AcpCall.describe_together(doubtful or list(calls.values()), self.plan)
        is_summary = any(call.is_known_by_title_only for call in doubtful)
        return self.permit(str(request), shown, not doubtful, settle, is_summary=is_summary)

    def _calls_asked_about(self, subject: Any) -> dict[str, AcpCall]:
        announced = {key: call for key, call in self._tool_calls.items() if not call.closed}
        if announced and self.quirks.confirmation == at(subject, "title") != "":
            return announced
        return {text_at(subject, "toolCallId"): self._track(subject, asking=True)}

    def allows(self, call: AcpCall) -> bool:
        return call.allowed(self.plan) or (not self.takes_mcp and call.is_helper_command)


def _begins_anew(closed: AcpCall, update: Any) -> bool:
    """An id may be used again. But some agents announce a call only once it has been denied."""
    return at(update, "sessionUpdate") == "tool_call" and not closed.denied


def _status_of(reply: Reply, error: str) -> float | None:
    if status := number_at(reply.result, "http_status"):
        return status
    if not reply.error and (told := _LEADING_STATUS.match(error)):
        return int(told[1])
    return _STATUSES.get(reply.code, reply.code)
