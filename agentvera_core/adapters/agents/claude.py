"""Claude Code, over stream-json."""

import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...events import Outcome, Overage, ToolKind, ToolStarted
from ...server import SERVER_NAME
from ...text import clip
from . import claude_results, usage
from .claude_options import EDIT_TOOLS, ClaudeOptions
from .dialect import Dialect
from .fields import Json, as_json, as_text, at, list_at, table_at, text_at, time_at, words
from .plan import Plan
from .spending import RunningTotal
from .turns import Reply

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


def _blocks(message: Json) -> list[Json]:
    content = at(message, "message", "content")
    return [each for each in content if isinstance(each, dict)] if isinstance(content, list) else []


def _describe(name: str, arguments: Any) -> ToolStarted:
    kind = _KINDS.get(name, ToolKind.OTHER)
    text = text_at(arguments, "command") if kind is ToolKind.SHELL else as_json(arguments)
    return ToolStarted(kind, name.removeprefix(_HELPER_PREFIX), text)


class Claude(Dialect):
    tells_usage = tells_tokens = tells_usd = True
    own_sandbox_needs = ("bwrap", "socat")
    leaves_placeholders = True

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._session = plan.resume or str(uuid.uuid4())
        self._prompt = ""  # the id of ours, until it is answered
        self._background: list[str] = []
        self._refused: set[str] = set()  # the keys of the calls that its own rules refused
        self._cut_answer = ""  # what it said before the output limit made it begin a new message
        self._last_words = ""
        self._fault = ""  # its name for the error of this turn's last request
        self._tells_when_idle = False
        self._has_news = False  # a background command has ended in this turn
        self._held_result: Json | None = None  # until it is idle, or begins another turn
        self._tokens, self._usd = RunningTotal(), RunningTotal()
        self._has_missed_some = False
        self._uncounted_requests = 0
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
            "--include-partial-messages",  # the only sign that a model request has ended
        ]
        if plan.model:
            flags.append(f"--model={plan.model}")
        return [*super().command(), *flags, *self._options.flags()]

    def variables(self) -> dict[str, str]:
        return self._options.variables() | {"CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS": "1"}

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
            self._read_usage(
                lambda got: self.finish_usage(usage.claude_report(at(got, "rate_limits")))
            )
        else:
            self._control("get_settings", self._settings_read)

    def _settings_read(self, reply: Reply) -> None:
        self._effective = at(reply.result, "effective")
        if refusal := self._options.refusal(self._effective):
            self.give_up(refusal)
        elif self.plan.resume:
            self._read_usage(self._resumed)
        else:
            self.started(self._session)

    def _resumed(self, report: Any) -> None:
        """Its totals go on from those of the last run, or from zero if that one was killed."""
        tokens, usd, _ = claude_results.totals(table_at(report, "session", "model_usage"))
        self._tokens, self._usd = RunningTotal(tokens), RunningTotal(usd)
        if report is None:  # to miss what the first reading adds is better than to count all again
            self._tokens.counted = self._usd.counted = None
            self._has_missed_some = True
        self.started(self._session)

    def _read_usage(self, then: Callable[[Any], None]) -> None:
        # With behaviours, it would read a week of transcripts.
        self._control("get_usage", lambda reply: then(reply.result), skip_behaviors=True)

    def _control(self, subtype: str, then: Callable[[Reply], None] | None, **fields: Any) -> None:
        request = {"subtype": subtype, **fields}
        self.write({"type": "control_request", "request_id": self.expect(then), "request": request})

    def write_prompt(self, text: str) -> None:
        self._prompt = str(uuid.uuid4())
        self._held_result = None  # it is of an earlier turn, and would pass for the answer
        content = {"role": "user", "content": text}
        self.write({"type": "user", "uuid": self._prompt, "message": content})

    def write_interrupt(self) -> None:
        self._control("interrupt", None)

    def write_model(self, model: str, then: Callable[[Reply], None]) -> None:
        self._control("set_model", then, model=model)

    def receive(self, message: Json) -> None:
        match message.get("type"):
            case "assistant" if message.get("is_api_error_message"):
                self._fault = text_at(message, "error")
            case "assistant":
                self._assistant(message)
            case "user":
                for block in _blocks(message):
                    key, output = as_text(block.get("tool_use_id")), words(block.get("content"))
                    failed = bool(block.get("is_error"))
                    self.end_call(key, output, failed, is_refused=key in self._refused)
            case "stream_event" if at(message, "event", "type") == "message_delta":
                self._request_ended(message)
            case "stream_event" if at(message, "event", "delta", "type") == "thinking_delta":
                self.note_thinking()
            case "system":
                self._system(message)
            case "rate_limit_event":
                self._rate_limit(message.get("rate_limit_info"))
            case "result":
                self._result(message)
            case "control_request":
                self._requested(text_at(message, "request_id"), message.get("request"))
            case "control_cancel_request":
                self.withdraw(text_at(message, "request_id"))
            case "control_response":
                response = message.get("response")
                failed = at(response, "subtype") != "success"
                error = (text_at(response, "error") or "It refused.") if failed else ""
                self.replied(at(response, "request_id"), Reply(at(response, "response"), error))

    def _system(self, message: Json) -> None:
        match message.get("subtype"):
            case "init":  # opens every turn, also one that a background command starts
                self.model = text_at(message, "model") or self.model
                self._held_result, self._has_news = None, False
                if self.ready:
                    self.begin_turn()
                if self.interrupted:  # it ignores one that overtakes its prompt
                    self.write_interrupt()
            case "api_retry":
                reason = f"{message.get('error_status') or ''} {text_at(message, 'error')}"
                self.note_retry(as_text(reason.strip()))
            case "background_tasks_changed":
                tasks = [task for task in list_at(message, "tasks") if not at(task, "ambient")]
                self._background = [text_at(task, "description") or "a command" for task in tasks]
            case "task_notification":
                self._has_news = True
            case "session_state_changed":
                self._tells_when_idle = True
                if message.get("state") == "idle" and self._held_result:
                    self._end(self._held_result)
            case "permission_denied":
                self._refused.add(text_at(message, "tool_use_id"))
            case "model_refusal_fallback" if message.get("scope") != "local":
                self.note_model(text_at(message, "fallback_model"))

    def _assistant(self, message: Json) -> None:
        for block in _blocks(message):
            if block.get("type") == "tool_use":
                call = _describe(as_text(block.get("name")), block.get("input"))
                self.begin_call(as_text(block.get("id")), call)
            elif not message.get("parent_tool_use_id"):
                self._last_words += text_at(block, "text")
                self.say(text_at(block, "text"))

    def _request_ended(self, message: Json) -> None:
        stop = at(message, "event", "delta", "stop_reason")
        if not message.get("parent_tool_use_id"):
            if stop == "max_tokens":
                self._cut_answer = clip(self._cut_answer + self._last_words)
            elif stop == "tool_use":
                self._cut_answer = ""
            self._last_words = ""
        self.meter.request_ended(may_be_last=stop != "tool_use")
        self._uncounted_requests += 1
        if self._uncounted_requests == 1:
            self._ask_for_totals()

    def _ask_for_totals(self) -> None:
        """One question at a time, since an answer may wait for the provider's usage figures."""

        def answered(report: Any) -> None:
            self._count(table_at(report, "session", "model_usage"))
            self._uncounted_requests -= covered
            if self._uncounted_requests:
                self._ask_for_totals()

        covered = self._uncounted_requests
        self._read_usage(answered)

    def _count(self, by_model: Json) -> None:
        if not by_model:
            return
        tokens, usd, is_guess = claude_results.totals(by_model)
        new_tokens, new_usd = int(self._tokens.rise_to(tokens)), self._usd.rise_to(usd)
        self.meter.spend(new_tokens, new_usd, is_estimate=is_guess or self._has_missed_some)

    def _rate_limit(self, info: Any) -> None:
        self.report_usage(readings := list(usage.claude_event(info)))
        is_paying, resets_at = at(info, "isUsingOverage"), time_at(info, "resetsAt")
        self.meter.note_overage(Overage(resets_at) if is_paying else None)
        self.limited = at(info, "status") == "rejected" and not is_paying
        if self.limited:
            is_of_model = text_at(info, "rateLimitType").startswith("seven_day_")  # then "opus"
            self.is_models_limit = is_of_model and all(each.percent < 100 for each in readings)
            self.resets_at = resets_at or self.resets_at

    def _result(self, message: Json) -> None:
        if not self.ready:
            error = claude_results.error_of(message)
            if at(message, "startup_failure_reason") == "resume_target_not_found":
                return self.could_not_open(error)
            return self.give_up(f"could not start: {error}")
        self.meter.hold()
        self._count(table_at(message, "modelUsage"))
        took_our_prompt = self._prompt in list_at(message, "user_message_uuids")
        if self._prompt and message.get("origin") and not took_our_prompt:
            return None  # a turn of its own got in ahead of our prompt, whose result is yet to come
        self._prompt = ""
        is_in_doubt = self._has_news and not self._background and not message.get("is_error")
        if is_in_doubt and self._tells_when_idle:
            # A command that ended during the last request is in no list, yet brings another turn.
            self._held_result = message
            return None
        return self._end(message)

    def _end(self, result: Json) -> None:
        outcome = claude_results.outcome_of(result, self._fault, is_limited=self.limited)
        is_failure = outcome not in (Outcome.OK, Outcome.INTERRUPTED)
        error = claude_results.error_of(result) if is_failure else ""
        self.end_turn(
            outcome, error, self._cut_answer + text_at(result, "result"), self._background
        )
        self._cut_answer = self._last_words = self._fault = ""
        self._held_result = None
        self._refused.clear()

    def _requested(self, key: str, request: Any) -> None:
        def respond(**response: Any) -> None:
            self.write({"type": "control_response", "response": {"request_id": key, **response}})

        def settle(allow: bool) -> None:
            allowed = {"behavior": "allow", "updatedInput": arguments}
            denied = {"behavior": "deny", "message": _DENIED}
            respond(subtype="success", response=allowed if allow else denied)

        if at(request, "subtype") == "elicitation":  # an MCP server's form, which nobody can fill
            return respond(subtype="success", response={"action": "decline"})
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
