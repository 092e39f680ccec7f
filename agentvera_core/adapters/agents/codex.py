"""Codex, over its app-server protocol."""

from collections.abc import Callable
from typing import Any

from ...events import Outcome, Overage, ToolKind, ToolStarted
from ...server import SERVER_NAME
from . import codex_options, usage
from .codex_calls import CodexCalls
from .codex_requests import command_asked, patch_asked, server_call_asked
from .faults import classify
from .fields import Json, as_json, as_text, at, number_at, text_at
from .plan import Plan
from .rpc import RpcDialect
from .spending import Tokens, count_at
from .turns import Reply, remember

_ERRORS = {
    "contextWindowExceeded": Outcome.CONTEXT_FULL,
    **dict.fromkeys(
        ("usageLimitExceeded", "apiKeySpendLimitExceeded", "projectSpendLimitExceeded"),
        Outcome.LIMIT,
    ),
    "organizationSpendLimitExceeded": Outcome.LIMIT,
    **dict.fromkeys(
        ("cyberPolicy", "bioPolicy", "misalignmentPolicyViolation", "modelNotFound"), Outcome.FATAL
    ),
    **dict.fromkeys(
        ("serverOverloaded", "internalServerError", "unauthorized", "rateLimitExceeded"),
        Outcome.PROVIDER_FAULT,
    ),
}
_TOKEN_FIELDS = ("inputTokens", "outputTokens", "cachedInputTokens", "cacheWriteInputTokens")


def _tokens(breakdown: Any) -> Tokens:
    return Tokens(*(count_at(breakdown, name) for name in _TOKEN_FIELDS))


class Codex(RpcDialect):
    tells_usage = tells_tokens = True
    own_sandbox_needs = ()  # it brings its own bubblewrap

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._thread = ""
        self._turn = ""
        self._next_model: str | None = None
        self._rerouted_to = ""  # in this turn
        self._tools = CodexCalls(self)
        self._goal = ""  # while it has one, it begins turn after turn by itself
        self._is_prompt_pending = False  # it has not yet said which turn takes our prompt
        self._early_end: Any = None  # of a turn that ended meanwhile
        self._thread_total: Tokens | None = None if plan.resume else Tokens()
        self._counted_early = Tokens()  # of requests that the thread's total does not have yet
        self._subagent_totals: dict[str, Tokens] = {}  # by thread

    def command(self) -> list[str]:
        return [*super().command(), "app-server", *codex_options.flags(self.plan)]

    def variables(self) -> dict[str, str]:
        return codex_options.variables(self.plan)

    def open(self) -> None:
        client = {"name": "agentvera", "version": "1"}
        params = {"clientInfo": client, "capabilities": {"experimentalApi": True}}
        self.call("initialize", params, self._initialized)

    def _initialized(self, reply: Reply) -> None:
        if reply.error:
            return self.give_up(f"could not start: {reply.error}")
        self.notify("initialized", {})
        if self.plan.usage_only:
            return self.call(
                "account/rateLimits/read",
                {},
                lambda got: self.finish_usage(usage.codex_limits(at(got.result, "rateLimits"))),
            )
        return self.call("account/read", {}, self._account_read)

    def _account_read(self, reply: Reply) -> None:
        if at(reply.result, "requiresOpenaiAuth") and not at(reply.result, "account"):
            self.give_up("is not logged in.")
        else:
            self.call("config/read", {}, self._config_read)

    def _config_read(self, reply: Reply) -> None:
        self.has_after_turn_hook = bool(at(reply.result, "config", "notify"))
        options = codex_options.thread_options(self.plan, at(reply.result, "config"))
        if self.plan.resume:
            thread = {"threadId": self.plan.resume, "excludeTurns": True}
            self.call("thread/resume", options | thread, self._opened)
        else:
            # Raw events show the calls that it hides, and each request's tokens at once.
            self.call("thread/start", options | {"experimentalRawEvents": True}, self._opened)

    def _opened(self, reply: Reply) -> None:
        self._thread = text_at(reply.result, "thread", "id")
        self.model = text_at(reply.result, "model") or None
        if self._thread:
            self.started(self._thread)
        else:
            self.could_not_open(reply.error or "It named no thread.")

    def write_prompt(self, text: str) -> None:
        def accepted(reply: Reply) -> None:
            early_end, self._early_end, self._is_prompt_pending = self._early_end, None, False
            if reply.error:
                self.end_turn(classify(reply.error), reply.error)
            elif early_end and at(early_end, "id") == at(reply.result, "turn", "id"):
                self._turn_over(early_end)

        self._is_prompt_pending = True
        params: Json = {"threadId": self._thread, "input": [{"type": "text", "text": text}]}
        if self._next_model:
            params["model"] = self._next_model
        self.call("turn/start", params, accepted)

    def write_interrupt(self) -> None:
        if self._turn:  # or else as soon as the turn has an id
            self.call("turn/interrupt", {"threadId": self._thread, "turnId": self._turn})

    def write_model(self, model: str, then: Callable[[Reply], None]) -> None:
        self._next_model = model
        then(Reply())

    def notified(self, method: str, params: Any) -> None:
        if at(params, "threadId") not in (None, self._thread):  # one of its own sub-agents
            if self.ready and method == "thread/tokenUsage/updated":
                self._subagent_total_read(text_at(params, "threadId"), at(params, "tokenUsage"))
            return
        is_of_this_turn = bool(self._turn) and at(params, "turnId") == self._turn
        match method:
            case "account/rateLimits/updated":
                self._limits_read(at(params, "rateLimits"))
            case "thread/tokenUsage/updated":
                self._total_read(at(params, "tokenUsage"), is_of_this_turn)
            case "rawResponse/completed":
                self._request_ended(_tokens(at(params, "usage")))
            case "rawResponseItem/completed" if is_of_this_turn:
                self._tools.raw_item(at(params, "item"))
            case "item/commandExecution/terminalInteraction" | "turn/plan/updated":
                self._tools.shown()
            case "thread/goal/updated" | "thread/goal/cleared":
                is_active = at(params, "goal", "status") == "active"
                objective = text_at(params, "goal", "objective")
                self._goal = f"its goal: {objective}" if is_active else ""
                self._tools.shown()
            case "model/rerouted":
                self._rerouted_to = text_at(params, "toModel")
                self.note_model(self._rerouted_to)
            case "thread/settings/updated":
                self.model = text_at(params, "threadSettings", "model") or self.model
            case "turn/started":
                self._turn = text_at(params, "turn", "id")
                self.begin_turn()
                if self.interrupted:
                    self.write_interrupt()
            case "item/started" | "item/completed":
                item, finished = at(params, "item"), method == "item/completed"
                self._tools.item(item, finished=finished, is_of_this_turn=is_of_this_turn)
                if at(item, "type") == "reasoning":
                    self.note_thinking()
                if finished and is_of_this_turn and at(item, "type") == "agentMessage":
                    self.say(text_at(item, "text"))
            case "error" if at(params, "willRetry"):
                reason = (text_at(params, "error", key) for key in ("message", "additionalDetails"))
                self.note_retry(" ".join(reason).strip())
            case "error":
                self.limited = at(params, "error", "codexErrorInfo") == "usageLimitExceeded"
            case "serverRequest/resolved":
                self.withdraw(str(at(params, "requestId")))
            case "turn/completed" if self._is_prompt_pending and self._turn:
                self._turn, self._early_end = "", at(params, "turn")  # it may be one of its own
            case "turn/completed":
                self._turn_over(at(params, "turn"))

    def _limits_read(self, limits: Any) -> None:
        spent = [window for window in usage.codex_windows(limits) if window.percent >= 100]
        resets_at = max((window.resets_at or 0 for window in spent), default=0) or None
        if not usage.is_of_one_model(limits):
            self.report_usage(usage.codex_windows(limits))
            self.is_models_limit &= not spent
            can_pay = at(limits, "credits", "hasCredits") or at(limits, "credits", "unlimited")
            self.meter.note_overage(Overage(resets_at) if spent and can_pay else None)
        elif spent and self.resets_at is None:  # or else the account is spent too
            self.is_models_limit, self.resets_at = True, resets_at

    def _request_ended(self, tokens: Tokens) -> None:
        self._counted_early += tokens
        self.meter.request_ended(may_be_last=not self._tools.has_raw_call)
        self._spend(tokens)

    def _total_read(self, counts: Any, is_of_this_turn: bool) -> None:
        """It comes once a request's calls have ended, and again at a resume."""
        total, before = _tokens(at(counts, "total")), self._thread_total
        if before is None:
            before = total - _tokens(at(counts, "last")) if is_of_this_turn else total
        self._thread_total, new = total, total - before
        if not new.total:
            return
        if (uncounted := new - self._counted_early).total:
            self.meter.request_ended(may_be_last=self.in_turn and self._tools.may_be_last_round)
            self._spend(uncounted)
        self._counted_early -= new
        if is_of_this_turn:
            self._tools.round_ended()

    def _subagent_total_read(self, thread: str, counts: Any) -> None:
        """Its total may begin at its parent's. It is priced as its parent, as no model is named."""
        total = _tokens(at(counts, "total"))
        before = self._subagent_totals.get(thread, total - _tokens(at(counts, "last")))
        remember(self._subagent_totals, thread, total)
        self._spend(total - before)

    def _spend(self, tokens: Tokens) -> None:
        usd = self.plan.prices.cost(self._rerouted_to or self.model, tokens)
        # Without raw events, a request is never told of if Codex is killed during its calls.
        self.meter.spend(tokens.total, usd, is_estimate=usd is not None or bool(self.plan.resume))

    def _turn_over(self, turn: Any) -> None:
        self._turn, status = "", at(turn, "status")
        if status == "interrupted" or (self.interrupted and status == "completed"):
            outcome = Outcome.INTERRUPTED if status == "interrupted" else Outcome.OK
            # The running command survives an interrupt, until this.
            self._tools.forget_commands()
            params = {"threadId": self._thread}
            self.call("thread/backgroundTerminals/clean", params, lambda _: self._end(outcome))
        elif status == "completed":
            self._end(Outcome.OK)
        else:
            error = text_at(turn, "error", "message") or "The turn failed."
            self._end(self._blame(error, at(turn, "error", "codexErrorInfo")), error)

    def _end(self, outcome: Outcome, error: str = "") -> None:
        still_running = [*self._tools.turn_ended(), *filter(None, [self._goal])]
        self.end_turn(outcome, error, still_running=still_running)
        self._rerouted_to = ""
        self._tools.tell_news()

    @staticmethod
    def _blame(error: str, info: Any) -> Outcome:
        if isinstance(info, dict) and info:  # a connection's failure, such as httpConnectionFailed
            name, details = next(iter(info.items()))
            if name.startswith(("http", "response")):
                return classify(error, number_at(details, "httpStatusCode") or 503)
        return _ERRORS.get(as_text(info)) or classify(error)

    def requested(self, request: Any, method: str, params: Any) -> None:
        allowed = False
        yes: Json = {"decision": "accept"}
        no: Json = {"decision": "decline"}
        match method:
            case "item/commandExecution/requestApproval":  # to run outside the sandbox
                call = command_asked(params, self.plan)
            case "item/fileChange/requestApproval":
                paths, changes = self._tools.patches.get(text_at(params, "itemId"), ([], ""))
                call = patch_asked(params, changes)
                allowed = self.plan.may_edit(paths) and not at(params, "grantRoot")
            case "item/permissions/requestApproval":
                wanted = at(params, "permissions")
                call = ToolStarted(ToolKind.OTHER, "request_permissions", as_json(wanted))
                yes, no = {"permissions": wanted}, {"permissions": {}}
            case "mcpServer/elicitation/request":
                if at(params, "mode") == "url" or at(params, "requestedSchema", "properties"):
                    return self.respond(request, {"action": "decline"})  # a yes is no answer to it
                call = server_call_asked(params)
                allowed = call.name == SERVER_NAME
                yes, no = {"action": "accept", "content": {}}, {"action": "decline"}
            case _:
                return super().requested(request, method, params)
        return self.permit(
            str(request), call, allowed, lambda allow: self.respond(request, yes if allow else no)
        )
