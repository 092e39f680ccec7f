"""A scripted model server for driving real coding-agent CLIs in tests (stdlib only).

Speaks streaming Anthropic Messages, OpenAI Responses, OpenAI chat completions and Gemini.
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

from __future__ import annotations

import json
import re
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from tests.support.scripted_model_apis import (
    APIS,
    FULL_CONTEXT,
    TOKENS,
    Call,
    Json,
    Request,
    cut_short,
    whole_message,
)

MARK = "SCRIPT:"
_COUNT = re.compile(r'(?:(?<=_tokens": )|(?<=TokenCount": ))\d+')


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
        options["exec_command"] = {"cmd": step["shell"]}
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


class Handler(BaseHTTPRequestHandler):
    server: ScriptedModel

    def do_GET(self) -> None:
        self.server.pages.append(self.path)
        if self.path.endswith("/wham/usage"):  # what Codex asks a subscription's server
            return self.send_json(200, subscription_usage(self.server))
        return self.not_found()

    def not_found(self) -> None:
        self.send_json(404, {"error": {"type": "not_found_error", "message": "not scripted"}})

    def do_POST(self) -> None:
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        path = self.path.partition("?")[0]
        route = next((route for suffix, route in APIS.items() if path.endswith(suffix)), None)
        if route is None:
            return self.not_found()
        api, read, write = route
        body = json.loads(raw)
        request = Request(api, body.get("model") or re.split("[/:]", path)[-2], body)
        read(request)
        step = self.server.outage or self.server.answer(request)
        step = step or next_step(request, self.server.rules)
        if request.model in self.server.missing_models:
            step = {"error": 404, "message": f"The model {request.model} does not exist."}
        self.server.requests.append(request)
        time.sleep(step.get("delay", 0))
        if "full" in step:
            return self.send_full_context(api)
        if "limit" in step or "error" in step:
            return self.send_failure(api, step)
        reply = step["say"] if "say" in step else tool_call(step, request.tools)
        if step.get("quote"):
            reply += " " + next(
                t for role, t in request.history[::-1] if role in ("user", "result")
            )
        self.server.served += TOKENS * self.server.scale * bool(request.tools)
        if path.endswith(":generateContent"):
            return self.send_json(200, next(write(request.model, reply))[1])
        if api == "anthropic" and not body.get("stream"):
            return self.send_json(200, whole_message(request.model, reply))
        stream = "".join(
            (f"event: {kind}\n" if kind else "")
            + f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n"
            for kind, data in write(request.model, reply)
        )
        stream = _COUNT.sub(lambda count: str(int(count[0]) * self.server.scale), stream)
        stream = cut_short(api, stream, step["cut"]) if step.get("cut") else stream
        return self.send(200, "text/event-stream", stream, self.server.usage)

    def send_full_context(self, api: str) -> None:
        error = {"code": "context_length_exceeded", "message": FULL_CONTEXT[api]}
        if api != "responses":
            return self.send_json(400, {"error": error | {"type": "invalid_request_error"}})
        failed = {"type": "response.failed", "response": {"id": "resp_full", "error": error}}
        return self.send(200, "text/event-stream", f"data: {json.dumps(failed)}\n\n", None)

    def send_failure(self, api: str, step: Json) -> None:
        if "error" in step:
            error = {
                "type": "invalid_request_error",
                "message": step.get("message", "scripted failure"),
            }
            return self.send_json(step["error"], {"type": "error", "error": error})
        error = {"type": "rate_limit_error", "message": "The usage limit has been reached"}
        if api == "responses":
            error |= {"type": "usage_limit_reached", "resets_at": self.server.resets_at}
        elif api == "gemini":
            quota = {"violations": [{"quotaId": "RequestsPerDay"}]}
            quota["@type"] = "type.googleapis.com/google.rpc.QuotaFailure"
            error |= {"code": 429, "status": "RESOURCE_EXHAUSTED", "details": [quota]}
        body = json.dumps({"type": "error", "error": error})
        return self.send(429, "application/json", body, 1.0, step.get("headers"))

    def send_json(self, status: int, body: Json) -> None:
        self.send(status, "application/json", json.dumps(body), None)

    def send(
        self,
        status: int,
        content_type: str,
        body: str,
        usage: float | None,
        more: Json | None = None,
    ) -> None:
        data = body.encode()
        headers = {"content-type": content_type, "content-length": len(data)}
        if usage is not None:
            headers |= usage_headers(usage, self.server, rejected=status == 429)
        headers |= self.server.headers | (more or {})
        try:
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data)
        except ConnectionError:
            pass  # the CLI was interrupted while waiting

    def log_message(self, *args: Any) -> None:
        pass


def subscription_usage(model: ScriptedModel) -> Json:
    window = {"used_percent": round((model.usage or 0) * 100), "limit_window_seconds": 5 * 3600}
    window |= {"reset_after_seconds": 3600, "reset_at": model.resets_at}
    limit = {"allowed": True, "limit_reached": False, "primary_window": window}
    return {"plan_type": "plus", "rate_limit": limit}


def usage_headers(usage: float, model: ScriptedModel, rejected: bool) -> Json:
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


class ScriptedModel(ThreadingHTTPServer):
    """``with ScriptedModel() as model:`` serves on `model.url`; `model.requests` is the log."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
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
        self.pages: list[str] = []  # the paths of GET requests

    @property
    def turns(self) -> list[Request]:
        """The requests of conversations, without side requests such as for a title."""
        return [request for request in self.requests if request.tools]

    def __enter__(self) -> ScriptedModel:
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *exc: object) -> None:
        self.shutdown()
        self.server_close()
