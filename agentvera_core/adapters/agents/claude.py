"""Claude Code, over stream-json."""

import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...events import Outcome, Retrying, ToolKind, ToolStarted
from ...server import SERVER_NAME
from . import usage
from .claude_options import EDIT_TOOLS, ClaudeOptions
from .dialect import Dialect, Reply
from .faults import classify
from .fields import Json, as_json, at, list_at, number_at, text_at, time_at, words
from .plan import Plan

_HELPER_PREFIX = f"mcp__{SERVER_NAME}__"
_ONLINE = ("WebFetch", "WebSearch", "SandboxNetworkAccess")
_KINDS = {
    "Bash": ToolKind.SHELL,
    **dict.fromkeys(EDIT_TOOLS, ToolKind.EDIT),
    **dict.fromkeys(("Read", "Glob", "Grep"), ToolKind.READ),
}
_DENIED = (
    "This job's access does not allow that. Do without it, or say what you need: "
    "the job's `readable` and `writable` grant paths, and `network` the network."
)


def _describe(name: str, arguments: Any) -> ToolStarted:
    kind = _KINDS.get(name, ToolKind.OTHER)
    text = text_at(arguments, "command") if kind is ToolKind.SHELL else as_json(arguments)
    return ToolStarted(kind, name.removeprefix(_HELPER_PREFIX), text)


class Claude(Dialect):
    tells_usage = True
    own_sandbox_needs = ("bwrap", "socat")
    leaves_placeholders = True

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._session = plan.resume or str(uuid.uuid4())
        self._prompted = False
        self._options = ClaudeOptions(plan)
        self._effective: Any = None  # its settings, once merged with the user's

    def command(self) -> list[str]:
        plan = self.plan
        flags = ["-p", "--verbose", "--input-format=stream-json", "--output-format=stream-json"]
        if plan.usage_only:
            return [*super().command(), *flags, "--no-session-persistence", "--strict-mcp-config"]
        flags += [
            f"--resume={self._session}" if plan.resume else f"--session-id={self._session}",
            "--permission-prompt-tool=stdio",
        ]
        if plan.model:
            flags.append(f"--model={plan.model}")
        return [*super().command(), *flags, *self._options.flags()]

    def variables(self) -> dict[str, str]:
        return self._options.variables()

    def files(self) -> dict[str, str]:
        return self._options.files()

    def stand_ins(self) -> dict[Path, str]:
        return self._options.stand_ins()

    def open(self) -> None:
        self._control("initialize", self._initialized)

    def _initialized(self, reply: Reply) -> None:
        account = at(reply.result, "account")
        if reply.error:
            self.give_up(f"could not start: {reply.error}")
        elif account == {"tokenSource": "none", "apiProvider": "firstParty"}:
            self.give_up("is not logged in.")
        elif self.plan.usage_only:
            self._control(
                "get_usage",
                lambda got: self.finish_usage(usage.claude_report(at(got.result, "rate_limits"))),
            )
        else:
            self._control("get_settings", self._settings_read)

    def _settings_read(self, reply: Reply) -> None:
        self._effective = at(reply.result, "effective")
        if refusal := self._options.refusal(self._effective):
            self.give_up(refusal)
        else:
            self.started(self._session)

    def _control(self, subtype: str, then: Callable[[Reply], None] | None, **fields: str) -> None:
        request = {"subtype": subtype, **fields}
        self.write({"type": "control_request", "request_id": self.expect(then), "request": request})

    def write_prompt(self, text: str) -> None:
        self._prompted = True
        self.write({"type": "user", "message": {"role": "user", "content": text}})

    def write_interrupt(self) -> None:
        self._control("interrupt", None)

    def write_model(self, model: str, then: Callable[[Reply], None]) -> None:
        self._control("set_model", then, model=model)

    def receive(self, message: Json) -> None:
        match message.get("type"), message.get("subtype"):
            case "system", "init":  # opens every turn, also one that a background command starts
                self.model = text_at(message, "model") or self.model
                if self.ready:
                    self.begin_turn()
                if self.interrupted:  # it ignores one that overtakes its prompt
                    self.write_interrupt()
            case "system", "api_retry":
                reason = f"{message.get('error_status') or ''} {text_at(message, 'error')}"
                self.events.append(Retrying(text_at(reason.strip())))
            case "assistant", _ if not message.get("is_api_error_message"):
                self._assistant(message)
            case "user", _:
                for block in list_at(message, "message", "content"):
                    output, failed = words(at(block, "content")), bool(at(block, "is_error"))
                    self.end_call(text_at(block, "tool_use_id"), output, failed)
            case "rate_limit_event", _:
                self._rate_limit(message.get("rate_limit_info"))
            case "result", _:
                self._result(message)
            case "control_request", _:
                self._requested(text_at(message, "request_id"), message.get("request"))
            case "control_cancel_request", _:
                self.withdraw(text_at(message, "request_id"))
            case "control_response", _:
                response = message.get("response")
                failed = at(response, "subtype") != "success"
                error = (text_at(response, "error") or "It refused.") if failed else ""
                self.replied(at(response, "request_id"), Reply(at(response, "response"), error))

    def _assistant(self, message: Json) -> None:
        for block in list_at(message, "message", "content"):
            if at(block, "type") == "tool_use":
                call = _describe(text_at(block, "name"), at(block, "input"))
                self.begin_call(text_at(block, "id"), call)
            elif not message.get("parent_tool_use_id"):
                self.say(text_at(block, "text"))

    def _rate_limit(self, info: Any) -> None:
        self.report_usage(usage.claude_event(info))
        self.limited = at(info, "status") == "rejected" and not at(info, "isUsingOverage")
        if self.limited:
            self.resets_at = time_at(info, "resetsAt") or self.resets_at

    def _result(self, message: Json) -> None:
        text = text_at(message, "result")
        error = text or " ".join(map(text_at, list_at(message, "errors"))) or "The turn failed."
        if not self.ready:
            if at(message, "startup_failure_reason") == "resume_target_not_found":
                return self.could_not_open(error)
            return self.give_up(f"could not start: {error}")
        if self._prompted and message.get("origin") and message.get("queued_turn_count"):
            return None  # a turn of its own got in ahead of our prompt, whose result is yet to come
        self._prompted = False
        if text_at(message, "terminal_reason").startswith("aborted"):
            return self.end_turn(Outcome.INTERRUPTED)
        if message.get("stop_reason") == "refusal":
            return self.end_turn(Outcome.FATAL, error)
        if not message.get("is_error"):  # `subtype` says "success" even for an API error
            return self.end_turn(Outcome.OK, text=text)
        if self.limited or message.get("api_error") == "usage_limit_reached":
            return self.end_turn(Outcome.LIMIT, error)
        return self.end_turn(classify(error, number_at(message, "api_error_status")), error)

    def _requested(self, key: str, request: Any) -> None:
        def respond(**response: Any) -> None:
            self.write({"type": "control_response", "response": {"request_id": key, **response}})

        def settle(allow: bool) -> None:
            allowed = {"behavior": "allow", "updatedInput": arguments}
            denied = {"behavior": "deny", "message": _DENIED}
            respond(subtype="success", response=allowed if allow else denied)

        if at(request, "subtype") != "can_use_tool":
            return respond(subtype="error", error="Not supported.")
        name, arguments = text_at(request, "tool_name"), at(request, "input")
        call = _describe(name, arguments)
        named = (text_at(arguments, field) for field in ("file_path", "notebook_path", "path"))
        paths = list(filter(None, named))
        if call.kind is ToolKind.EDIT:
            allowed = self.plan.may_edit(paths)
        elif call.kind is ToolKind.READ:
            pattern = text_at(arguments, "pattern") if name == "Glob" else ""
            allowed = self.plan.may_read([*paths, str(Path(*paths, pattern))])
        elif call.kind is ToolKind.SHELL:
            reason = text_at(request, "decision_reason_type")
            allowed = self._options.allows_command(call.input, reason, self._effective)
        elif name in _ONLINE:
            allowed = self.plan.online
        else:
            allowed = name.startswith(_HELPER_PREFIX)
        return self.permit(key, call, allowed, settle)
