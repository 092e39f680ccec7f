"""Codex, over its app-server protocol."""

from collections.abc import Callable
from typing import Any

from ...events import Outcome, Retrying, ToolKind, ToolStarted
from ...server import SERVER_NAME
from ...text import bare_command
from . import codex_options, usage
from .dialect import Reply, remember
from .faults import classify
from .fields import Json, as_json, at, list_at, number_at, text_at, words
from .plan import Plan
from .rpc import RpcDialect

_ERRORS = {
    "usageLimitExceeded": Outcome.LIMIT,
    "cyberPolicy": Outcome.FATAL,
    **dict.fromkeys(
        ("serverOverloaded", "internalServerError", "unauthorized", "rateLimitExceeded"),
        Outcome.PROVIDER_FAULT,
    ),
}


def _describe(item: Any) -> ToolStarted | None:
    match at(item, "type"):
        case "commandExecution":
            return ToolStarted(ToolKind.SHELL, "shell", bare_command(text_at(item, "command")))
        case "fileChange":
            return ToolStarted(ToolKind.EDIT, "apply_patch", as_json(at(item, "changes")))
        case "mcpToolCall":
            server, tool = text_at(item, "server"), text_at(item, "tool")
            name = tool if server == SERVER_NAME else f"{server}.{tool}"
            return ToolStarted(ToolKind.OTHER, name, as_json(at(item, "arguments")))
        case "webSearch":
            return ToolStarted(ToolKind.OTHER, "web_search", text_at(item, "query"))
        case "imageView":
            return ToolStarted(ToolKind.READ, "view_image", text_at(item, "path"))
    return None


class Codex(RpcDialect):
    tells_usage = True
    own_sandbox_needs = ()  # it brings its own bubblewrap

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._thread = ""
        self._turn = ""
        self._next_model: str | None = None
        self._patches: dict[str, list[str]] = {}  # the paths of each open patch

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
        options = codex_options.thread_options(self.plan, at(reply.result, "config"))
        if self.plan.resume:
            thread = {"threadId": self.plan.resume, "excludeTurns": True}
            self.call("thread/resume", options | thread, self._opened)
        else:
            self.call("thread/start", options, self._opened)

    def _opened(self, reply: Reply) -> None:
        self._thread = text_at(reply.result, "thread", "id")
        self.model = text_at(reply.result, "model") or None
        if self._thread:
            self.started(self._thread)
        else:
            self.could_not_open(reply.error or "It named no thread.")

    def write_prompt(self, text: str) -> None:
        def accepted(reply: Reply) -> None:
            if reply.error:
                self.end_turn(classify(reply.error), reply.error)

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
        if at(params, "threadId") not in (None, self._thread):
            return  # one of its own sub-agents
        match method:
            case "account/rateLimits/updated":
                readings = list(usage.codex_limits(at(params, "rateLimits")))
                self.report_usage(readings)
            case "thread/settings/updated":
                self.model = text_at(params, "threadSettings", "model") or self.model
            case "turn/started":
                self._turn = text_at(params, "turn", "id")
                self.begin_turn()
                if self.interrupted:
                    self.write_interrupt()
            case "item/started" | "item/completed" if at(params, "turnId") == self._turn:
                self._item(at(params, "item"), finished=method == "item/completed")
            case "error" if at(params, "willRetry"):
                reason = (text_at(params, "error", key) for key in ("message", "additionalDetails"))
                self.events.append(Retrying(" ".join(reason).strip()))
            case "error":
                self.limited = at(params, "error", "codexErrorInfo") == "usageLimitExceeded"
            case "serverRequest/resolved":
                self.withdraw(str(at(params, "requestId")))
            case "turn/completed":
                self._turn_over(at(params, "turn"))

    def _item(self, item: Any, *, finished: bool) -> None:
        key = text_at(item, "id")
        if finished and at(item, "type") == "agentMessage":
            self.say(text_at(item, "text"))
        if (call := _describe(item)) is None:
            return
        self.begin_call(key, call)
        if finished:
            result = words(at(item, "result", "content")) or text_at(item, "error", "message")
            failed = at(item, "status") in ("failed", "declined") or bool(at(item, "exitCode"))
            self.end_call(key, text_at(item, "aggregatedOutput") or result, failed, call)
            self._patches.pop(key, None)
        elif changes := list_at(item, "changes"):
            paths = [text_at(change, "path") for change in changes]
            moves = [text_at(change, "kind", "move_path") for change in changes]
            remember(self._patches, key, paths + list(filter(None, moves)))

    def _turn_over(self, turn: Any) -> None:
        self._turn, status = "", at(turn, "status")
        if status == "interrupted" or (self.interrupted and status == "completed"):
            outcome = Outcome.INTERRUPTED if status == "interrupted" else Outcome.OK
            # The running command survives an interrupt, until this.
            params = {"threadId": self._thread}
            self.call("thread/backgroundTerminals/clean", params, lambda _: self.end_turn(outcome))
        elif status == "completed":
            self.end_turn(Outcome.OK)
        else:
            error = text_at(turn, "error", "message") or "The turn failed."
            self.end_turn(self._blame(error, at(turn, "error", "codexErrorInfo")), error)

    @staticmethod
    def _blame(error: str, info: Any) -> Outcome:
        if isinstance(info, dict) and info:  # a connection's failure, such as httpConnectionFailed
            name, details = next(iter(info.items()))
            if name.startswith(("http", "response")):
                return classify(error, number_at(details, "httpStatusCode") or 503)
        return _ERRORS.get(text_at(info)) or classify(error)

    def requested(self, request: Any, method: str, params: Any) -> None:
        allowed = False
        yes: Json = {"decision": "accept"}
        no: Json = {"decision": "decline"}
        match method:
            case "item/commandExecution/requestApproval":  # to run outside the sandbox
                call = ToolStarted(
                    ToolKind.SHELL, "shell", bare_command(text_at(params, "command"))
                )
            case "item/fileChange/requestApproval":
                paths = self._patches.get(text_at(params, "itemId"), [])
                call = ToolStarted(ToolKind.EDIT, "apply_patch", as_json(paths))
                allowed = self.plan.may_edit(paths) and not at(params, "grantRoot")
            case "item/permissions/requestApproval":
                wanted = at(params, "permissions")
                call = ToolStarted(ToolKind.OTHER, "request_permissions", as_json(wanted))
                yes, no = {"permissions": wanted}, {"permissions": {}}
            case "mcpServer/elicitation/request":
                server = text_at(params, "serverName")
                call = ToolStarted(ToolKind.OTHER, server, text_at(params, "message"))
                allowed = server == SERVER_NAME
                yes, no = {"action": "accept", "content": {}}, {"action": "decline"}
            case _:
                return super().requested(request, method, params)
        return self.permit(
            str(request), call, allowed, lambda allow: self.respond(request, yes if allow else no)
        )
