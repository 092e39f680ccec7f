"""The Agent Client Protocol, version 1."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from ...events import Outcome
from ...server import SERVER_NAME
from ...text import clip
from . import usage
from .acp_calls import AcpCall
from .cli import AgentCli
from .dialect import LIMIT_REACHED
from .faults import classify
from .fields import Json, at, list_at, number_at, text_at, time_at
from .plan import Plan
from .rpc import RpcDialect
from .spending import RunningTotal, amount_at, count_at
from .turns import Reply, remember

_VERSION = 1
_LOGIN_CODE = -32000
_LIMIT_CODE = -32003
_STATUSES: Mapping[float | None, int] = {_LOGIN_CODE: 401, -32004: 503}  # as HTTP would put it


class Acp(RpcDialect):
    stops: ClassVar[Mapping[str, tuple[Outcome, str]]] = {
        "end_turn": (Outcome.OK, ""),
        "refusal": (Outcome.FATAL, "The model refused to go on."),
        "max_tokens": (Outcome.ERROR, "The model's answer reached its length limit."),
        "max_turn_requests": (Outcome.ERROR, "The CLI ended the turn itself, as too long."),
    }

    @classmethod
    def asks(cls, cli: AgentCli) -> bool:
        return cli.asks  # the protocol does not make it

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.session = plan.resume or ""
        self._capabilities: Any = None
        self._model_option = ""  # the id of the option that selects the model, if there is one
        self._tool_calls: dict[str, AcpCall] = {}
        self._chunks = ""
        self._message_id = ""
        self._words_are_an_error = False
        self._has_just_spoken = False  # since its last call
        self._tokens = RunningTotal(None if plan.resume else 0)
        self._usd = RunningTotal(None if plan.resume else 0)
        self._tells_token_total = False

    def open(self) -> None:
        # With no capabilities offered, the agent uses its own shell and files.
        params = {"protocolVersion": _VERSION, "clientCapabilities": {}}
        self.call("initialize", params, self.initialized)

    def initialized(self, reply: Reply) -> None:
        self._capabilities = at(reply.result, "agentCapabilities")
        params: Json = {"cwd": self.plan.folder, "mcpServers": self._mcp_servers()}
        if reply.error:
            self.give_up(f"could not start: {reply.error}")
        elif (version := number_at(reply.result, "protocolVersion")) not in (None, _VERSION):
            self.give_up(f"speaks version {version} of ACP, and not {_VERSION}.", fatal=True)
        elif not self.plan.resume:
            self.call("session/new", params, self._opened)
        elif self._resume_method:
            self.call(self._resume_method, {"sessionId": self.session, **params}, self._opened)
        else:
            self.could_not_open("It cannot reopen a conversation.")

    @property
    def _resume_method(self) -> str:
        if at(self._capabilities, "sessionCapabilities", "resume") not in (None, False):
            return "session/resume"
        return "session/load" if at(self._capabilities, "loadSession") else ""

    def _mcp_servers(self) -> list[Json]:
        if (helpers := self.plan.helpers) is None:
            return []
        if at(self._capabilities, "mcpCapabilities", "http"):
            headers = [{"name": "Authorization", "value": f"Bearer {helpers.token}"}]
            return [{"type": "http", "name": SERVER_NAME, "url": helpers.url, "headers": headers}]
        program, *arguments = helpers.bridge
        variables = [{"name": name, "value": value} for name, value in helpers.variables.items()]
        return [{"name": SERVER_NAME, "command": program, "args": arguments, "env": variables}]

    def _opened(self, reply: Reply) -> None:
        if reply.code == _LOGIN_CODE:
            return self.give_up(f"is not logged in: {reply.error}")
        self.session = self.session or text_at(reply.result, "sessionId")
        if reply.error or not self.session:
            return self.could_not_open(reply.error or "It named no session.")
        self.model = text_at(reply.result, "models", "currentModelId") or None
        self._read_options(reply.result)

        def chosen(choice: Reply) -> None:
            if choice.error:
                self.give_up(f"cannot use the model {wanted}: {choice.error}", fatal=True)
            else:
                can_resume = bool(self._resume_method)
                self.started(self.session, switch_model=bool(self.model), resume=can_resume)

        # Also after a resume, which puts some agents back on their default model.
        if (wanted := self.plan.model) and wanted != self.model:
            return self.write_model(wanted, chosen)
        return chosen(Reply())

    def _read_options(self, holder: Any) -> None:
        for option in list_at(holder, "configOptions"):
            if at(option, "category") == "model":
                self._model_option = text_at(option, "id")
                self.model = text_at(option, "currentValue") or self.model

    def write_model(self, model: str, then: Callable[[Reply], None]) -> None:
        def note(reply: Reply) -> None:
            if not reply.error:
                self.model = model
                self._read_options(reply.result)
            then(reply)

        if self._model_option:
            option = {"configId": self._model_option, "value": model}
            self.call("session/set_config_option", {"sessionId": self.session, **option}, note)
        else:
            self.call("session/set_model", {"sessionId": self.session, "modelId": model}, note)

    def write_prompt(self, text: str) -> None:
        # The protocol has no system prompt, and a compaction may drop an earlier copy.
        blocks = [{"type": "text", "text": text}]
        blocks += [{"type": "text", "text": f"\n\n{notice}"} for notice in self.plan.notices]
        self.call("session/prompt", {"sessionId": self.session, "prompt": blocks}, self.turn_over)
        self.begin_turn()

    def write_interrupt(self) -> None:
        self.notify("session/cancel", {"sessionId": self.session})
        self.deny_all()

    def turn_over(self, reply: Reply) -> None:
        self.meter.hold()
        self.count_reply(reply.result)
        stop, error = text_at(reply.result, "stopReason"), reply.error
        if self._words_are_an_error or (error and self._chunks.strip() in error):
            error, self._chunks = error or self._chunks.strip() or "The turn failed.", ""
        self._flush_words()
        self._tool_calls.clear()
        self._words_are_an_error = self._has_just_spoken = False
        self.is_models_limit = "on this model" in error  # as Gemini CLI says of a daily quota
        if reply.code == _LIMIT_CODE or at(reply.result, "errorKind") == "rate_limit":
            self.resets_at = self.resets_at or time_at(reply.result, "rateLimit", "resetsAt")
            self.end_turn(Outcome.LIMIT, error)
        elif self.limited and (error or self.interrupted):
            self.end_turn(Outcome.LIMIT, error or LIMIT_REACHED)
        elif self.interrupted or stop == "cancelled":  # some call a cancelled turn "end_turn"
            self.end_turn(Outcome.INTERRUPTED)
        elif error:
            self.end_turn(classify(error, _STATUSES.get(reply.code, reply.code)), error)
        else:
            self.end_turn(*self.how_it_stopped(stop), still_running=self.left_running())

    def how_it_stopped(self, stop: str) -> tuple[Outcome, str]:
        return self.stops.get(stop, (Outcome.ERROR, f"It ended the turn: {stop or 'no reason'}."))

    def left_running(self) -> list[str]:
        """The protocol does not tell."""
        return []

    def usage_updated(self, update: Any) -> None:
        self.meter.request_ended(may_be_last=self._has_just_spoken)
        self.count_update(update)

    def count_update(self, update: Any) -> None:
        """A `usage_update`, which may hold the session's totals."""
        tokens = usd = None
        if total := at(update, "cumulativeUsage"):
            self._tells_token_total = True
            tokens = int(self._tokens.rise_to(count_at(total, "totalTokens")))
        if at(update, "cost", "currency") == "USD":
            usd = self._usd.rise_to(amount_at(update, "cost", "amount"))
        self.meter.spend(tokens, usd if self._usd.counted else None)

    def count_reply(self, result: Any) -> None:
        """Agents differ on what `usage` covers: the turn, or its last request."""
        if not self._tells_token_total:
            self.meter.spend(count_at(at(result, "usage"), "totalTokens"), None, is_estimate=True)

    def notified(self, method: str, params: Any) -> None:
        if method == "quota/status_update":
            readings = usage.acp_quota(params)
            self.report_usage(readings)
            if readings and self.in_turn:
                self.limited = any(reading.percent >= 100 for reading in readings)
        elif method == "session/update" and at(params, "sessionId") == self.session:
            self._updated(at(params, "update"))

    def _updated(self, update: Any) -> None:
        self.report_usage(usage.claude_event(at(update, "_meta", "_claude/rateLimit")))
        self._read_options(update)
        if at(update, "sessionUpdate") == "usage_update":
            self.usage_updated(update)
        elif self.in_turn:  # or else it is history, replayed by session/load
            self.updated_in_turn(update)

    def updated_in_turn(self, update: Any) -> None:
        if at(update, "_meta", "retry") or at(update, "_meta", "reset"):
            self._chunks = ""  # a broken stream begins again
        if at(update, "_meta", "codex", "threadStatus", "type") == "systemError":
            self._flush_words()
            self._words_are_an_error = True
        match at(update, "sessionUpdate"):
            case "agent_message_chunk":
                if (message_id := text_at(update, "messageId")) != self._message_id:
                    self._flush_words()
                    self._message_id = message_id
                self._chunks = clip(self._chunks + text_at(update, "content", "text"))
                self._has_just_spoken = True
            case "agent_thought_chunk":
                self.note_thinking()
            case "tool_call" | "tool_call_update":
                self._track(update)

    def _flush_words(self) -> None:
        if self.are_own_words(self._message_id):
            self.say(self._chunks)
        self._chunks = ""

    def are_own_words(self, message_id: str) -> bool:
        return True

    def _track(self, update: Any, *, asking: bool = False) -> AcpCall:
        key = text_at(update, "toolCallId")
        call = self._tool_calls.get(key)
        if call is None or (call.closed and at(update, "sessionUpdate") == "tool_call"):
            self._flush_words()
            self._has_just_spoken = False
            remember(self._tool_calls, key, call := AcpCall())
        call.merge(update)
        # A pending call often has no arguments yet.
        if not call.closed and (asking or call.finished or call.status == "in_progress"):
            self.begin_call(key, call.describe())
            if call.finished:
                self.close_call(key, call, call.tidy_output, call.failed)
        return call

    def close_call(self, key: str, call: AcpCall, output: str, failed: bool | None) -> None:
        self.end_call(key, output, failed, call.describe())
        remember(self._tool_calls, key, AcpCall(closed=True))

    def requested(self, request: Any, method: str, params: Any) -> None:
        if method != "session/request_permission":
            return super().requested(request, method, params)
        options = {text_at(o, "kind"): at(o, "optionId") for o in list_at(params, "options")}
        call = self._track(at(params, "toolCall"), asking=True)

        def settle(allow: bool) -> None:
            # Never "always", which would outlast this answer and be written to the user's settings.
            option = options.get("allow_once" if allow else "reject_once")
            if option is None or self.interrupted:
                self.respond(request, {"outcome": {"outcome": "cancelled"}})
            else:
                self.respond(request, {"outcome": {"outcome": "selected", "optionId": option}})
            if not allow:  # not every agent reports the end of a call that it never ran
                self.close_call(text_at(params, "toolCall", "toolCallId"), call, "Denied.", True)

        return self.permit(str(request), call.describe(), self.allows(call), settle)

    def allows(self, call: AcpCall) -> bool:
        return call.allowed(self.plan)
