"""A scripted model for Claude Code, Codex, Gemini CLI and OpenCode at once, with their limits.

It keeps no conversation state: each request is answered from the history it carries.

The script is found in the newest user message that either contains ``SCRIPT:`` followed by
a JSON list of steps (see `script`) or contains a key of `ScriptedModel.rules` (for prompts
the test does not write itself). Step N is played once N tool calls follow that message.

    {"shell": "ls"}                           run a command with the CLI's own shell tool
    {"write": "/abs/file", "text": "hi\\n"}    create a file with the CLI's own edit tool
    {"mcp": "wait_agent", "args": {...}}      call an MCP tool, whatever prefix the CLI gave it
    {"tool": "Edit", "args": {...}}           call a tool by its exact name
    {"say": "done"}                           final answer (also played after the last step)
    {"say": "It gave:", "quote": true}        the same, followed by the last thing that it was told
    {"say": "Half a", "cut": "length"}        an answer stopped by the output limit, or a "filter"
    {"full": true}                            the request does not fit the context
    {"error": 400, "message": "boom"}         HTTP error
    {"limit": true}                           HTTP 429, the 5-hour usage limit is reached

Any step may add "delay": seconds before answering, and "loop": true to repeat it forever.
`usage` and `weekly_usage` (0..1) and `resets_at` (Unix seconds) fill the rate-limit headers.
`headers` adds to them, as do the "headers" of a limit's step. While `outage` holds a step, it
answers every request; the function `answer` may give a step for any one. `served` counts the
tokens of conversations, and `scale` multiplies those of each streamed reply.
"""

import json
import re
import time
from collections.abc import Callable

import attrs

from agentvera_core.testing.conformance.apis import TOKENS, Call, Json, Request
from agentvera_core.testing.conformance.model import ModelServer, Response, failure, reply_to

MARK = "SCRIPT:"
_COUNT = re.compile(r'(?:(?<=_tokens": )|(?<=TokenCount": ))\d+')
# How each API's stream says why a reply ended.
_FINISHES = {
    "anthropic": {"whole": '"end_turn"', "length": '"max_tokens"', "filter": '"refusal"'},
    "chat": {"whole": '"stop"', "length": '"length"', "filter": '"content_filter"'},
    "gemini": {"whole": '"STOP"', "length": '"MAX_TOKENS"', "filter": '"SAFETY"'},
}
# Each provider's own words for a request that does not fit.
FULL_CONTEXT = {
    "anthropic": "prompt is too long: 250000 tokens > 200000 maximum",
    "responses": "Your input exceeds the context window of this model.",
    "chat": "This model's maximum context length is 128000 tokens.",
    "gemini": "The input token count exceeds the maximum number of tokens allowed (1048576).",
}


def script(*steps: Json) -> str:
    """The prompt text that makes the model play these steps."""
    return MARK + json.dumps(steps)


def next_step(request: Request, rules: dict[str, list[Json]]) -> Json:
    if not request.tools or (request.body.get("text") or {}).get("format"):
        return {"say": "ok"}  # a side request: title, summary, routing
    role, text = request.history[-1]
    if role == "result" and (cell := re.match(r"Script running with cell ID (\S+)", text)):
        return {"tool": "wait", "args": {"cell_id": cell[1]}}  # Codex yields long calls: poll
    played = 0
    for role, text in reversed(request.history):
        played += role == "call" and text != "wait"
        if role != "user":
            continue
        if MARK in text:
            steps = json.JSONDecoder().raw_decode(text.rpartition(MARK)[2])[0]
        elif (steps := next((s for key, s in rules.items() if key in text), None)) is None:
            continue
        for index, step in enumerate(steps):
            if index == played or step.get("loop"):
                return step
        break
    return {"say": "done"}


def tool_call(step: Json, tools: dict[str, Json]) -> Call | str:
    """Translate a step to whichever tool this CLI offers, or explain that it offers none."""
    if "shell" in step:
        command = {"command": step["shell"], "description": "scripted"}
        options = dict.fromkeys(("Bash", "bash", "run_shell_command"), command)
        # By default Codex goes on after 10 s, without the output of a command that a busy or cold
        # machine has slowed down.
        options["exec_command"] = {"cmd": step["shell"], "yield_time_ms": 25_000}
    elif "write" in step:
        path, text = step["write"], step.get("text", "")
        added = "".join(f"+{line}\n" for line in text.splitlines())
        arguments = {"file_path": path, "content": text}
        options = dict.fromkeys(("Write", "write_file"), arguments)
        options["write"] = {"filePath": path, "content": text}
        options["apply_patch"] = f"*** Begin Patch\n*** Add File: {path}\n{added}*** End Patch\n"
    elif "mcp" in step:
        names = [name for name in tools if name.endswith("_" + step["mcp"])]
        if tools.get(step["mcp"], {}).get("namespace", "").startswith("mcp__"):
            names.append(step["mcp"])
        options = dict.fromkeys([*names, "__" + step["mcp"]], step.get("args", {}))
    else:
        options = {step["tool"]: step.get("args", {})}
    for name, args in options.items():
        if name in tools:
            return Call(name, args, tools[name].get("namespace"))
    if "exec" in tools:  # Codex "code mode": tools are JavaScript functions behind one tool
        name = list(options)[-1]
        source = (
            f"const tool = ALL_TOOLS.find(t => t.name.endsWith({json.dumps(name)}));\n"
            f"text(await tools[tool.name]({json.dumps(options[name])}));"
        )
        return Call("exec", source, tools["exec"].get("namespace"))
    return f"no tool for {json.dumps(step)} among {sorted(tools)}"


def full_context(api: str) -> Response:
    error = {"code": "context_length_exceeded", "message": FULL_CONTEXT[api]}
    if api != "responses":
        return Response(400, json.dumps({"error": error | {"type": "invalid_request_error"}}))
    failed = {"type": "response.failed", "response": {"id": "resp_full", "error": error}}
    return Response(200, f"data: {json.dumps(failed)}\n\n", "text/event-stream")


def subscription_usage(model: "ScriptedModel") -> Json:
    window = {"used_percent": round((model.usage or 0) * 100), "limit_window_seconds": 5 * 3600}
    window |= {"reset_after_seconds": 3600, "reset_at": model.resets_at}
    limit = {"allowed": True, "limit_reached": False, "primary_window": window}
    return {"plan_type": "plus", "rate_limit": limit}


def usage_headers(usage: float, model: "ScriptedModel", rejected: bool) -> Json:
    resets_at, next_week = model.resets_at, model.resets_at + 6 * 24 * 3600
    status = "rejected" if rejected else "allowed"
    return {
        "anthropic-ratelimit-unified-status": status,
        "anthropic-ratelimit-unified-reset": resets_at,
        "anthropic-ratelimit-unified-representative-claim": "five_hour",
        "anthropic-ratelimit-unified-5h-status": status,
        "anthropic-ratelimit-unified-5h-utilization": usage,
        "anthropic-ratelimit-unified-5h-reset": resets_at,
        "anthropic-ratelimit-unified-7d-status": "allowed",
        "anthropic-ratelimit-unified-7d-utilization": model.weekly_usage,
        "anthropic-ratelimit-unified-7d-reset": next_week,
        "x-codex-secondary-used-percent": round(model.weekly_usage * 100, 2),
        "x-codex-secondary-window-minutes": 7 * 24 * 60,
        "x-codex-secondary-reset-at": next_week,
        "x-codex-primary-used-percent": round(usage * 100, 2),
        "x-codex-primary-window-minutes": 300,
        "x-codex-primary-reset-at": resets_at,
    }


class ScriptedModel(ModelServer):
    """``with ScriptedModel() as model:`` serves on `model.url`; `model.requests` is the log."""

    def __init__(self) -> None:
        super().__init__()
        self.rules: dict[str, list[Json]] = {}
        self.outage: Json | None = None
        self.answer: Callable[[Request], Json | None] = lambda request: None
        self.headers: Json = {}
        self.served = 0
        self.scale = 1
        self.missing_models: set[str] = set()
        self.usage: float | None = None
        self.weekly_usage = 0.12
        self.resets_at = int(time.time()) + 3600
        self.requests: list[Request] = []

    @property
    def turns(self) -> list[Request]:
        """The requests of conversations, without side requests such as for a title."""
        return [request for request in self.requests if request.tools]

    def page(self, path: str) -> Response:
        if path.endswith("/wham/usage"):  # what Codex asks a subscription's server
            return Response(200, json.dumps(subscription_usage(self)))
        return super().page(path)

    def respond(self, request: Request) -> Response:
        step = self.outage or self.answer(request) or next_step(request, self.rules)
        if request.model in self.missing_models:
            step = {"error": 404, "message": f"The model {request.model} does not exist."}
        self.requests.append(request)
        time.sleep(step.get("delay", 0))
        if "full" in step:
            response = full_context(request.api)
        elif "error" in step:
            response = failure(step["error"], step.get("message", "scripted failure"))
        elif "limit" in step:
            response = self._limit(request.api)
        else:
            response = self._reply(request, step)
        headers = {**response.headers, **self.headers, **step.get("headers", {})}
        return attrs.evolve(response, headers=headers)

    def _reply(self, request: Request, step: Json) -> Response:
        reply = step["say"] if "say" in step else tool_call(step, request.tools)
        if step.get("quote"):
            reply += " " + next(
                t for role, t in request.history[::-1] if role in ("user", "result")
            )
        self.served += TOKENS * self.scale * bool(request.tools)
        response = reply_to(request, reply)
        if not request.wants_stream:
            return response
        body = _COUNT.sub(lambda count: str(int(count[0]) * self.scale), response.body)
        if why := step.get("cut"):
            body = body.replace(_FINISHES[request.api]["whole"], _FINISHES[request.api][why])
        headers = {} if self.usage is None else usage_headers(self.usage, self, rejected=False)
        return attrs.evolve(response, body=body, headers=headers)

    def _limit(self, api: str) -> Response:
        error = {"type": "rate_limit_error", "message": "The usage limit has been reached"}
        if api == "responses":
            error |= {"type": "usage_limit_reached", "resets_at": self.resets_at}
        elif api == "gemini":
            quota = {"violations": [{"quotaId": "RequestsPerDay"}]}
            quota["@type"] = "type.googleapis.com/google.rpc.QuotaFailure"
            error |= {"code": 429, "status": "RESOURCE_EXHAUSTED", "details": [quota]}
        body = json.dumps({"type": "error", "error": error})
        return Response(429, body, headers=usage_headers(1.0, self, rejected=True))
