"""Reading requests and writing answers in the four model APIs that agent CLIs speak."""

import json
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import attrs

Json = dict[str, Any]
Events = Iterator[tuple[str | None, Any]]

# Of each reply. Some are cached and some are thinking, which each API counts in its own way.
TOKENS = 15


@attrs.define
class Request:
    """One model request, reduced to what is common to the four APIs."""

    api: str
    model: str
    body: Json
    wants_stream: bool
    history: list[tuple[str, str]] = attrs.Factory(list)  # (role | call | result, text)
    tools: dict[str, Json] = attrs.Factory(dict)

    def mentions(self, text: str) -> bool:
        return any(text in entry for _, entry in self.history)


@attrs.define
class Call:
    name: str
    args: Json | str  # a string is the input of a free-form (Responses "custom") tool
    namespace: str | None = None
    id: str = attrs.Factory(lambda: "call_" + uuid.uuid4().hex[:12])


def text_of(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(text_of(part) for part in content)
    if isinstance(content, dict):
        return str(content.get("text", ""))
    return content or ""


# Reading requests


def read_anthropic(request: Request) -> None:
    request.tools = {tool["name"]: tool for tool in request.body.get("tools", [])}
    for message in request.body["messages"]:
        content = message["content"]
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            if block["type"] == "tool_use":
                request.history.append(("call", block["name"]))
            elif block["type"] == "tool_result":
                request.history.append(("result", text_of(block.get("content"))))
            else:
                request.history.append((message["role"], text_of(block)))


def read_responses(request: Request) -> None:
    tools = list(request.body.get("tools") or [])
    for item in request.body["input"]:
        kind = item.get("type", "message")
        tools += item.get("tools", [])  # recent Codex models carry their tools in the input
        if kind in ("function_call", "custom_tool_call"):
            request.history.append(("call", item["name"]))
        elif kind.endswith("_call_output"):
            request.history.append(("result", text_of(item["output"])))
        elif kind == "message":
            request.history.append((item["role"], text_of(item["content"])))
    for tool in tools:
        if tool["type"] == "namespace":
            for inner in tool["tools"]:
                request.tools[inner["name"]] = {**inner, "namespace": tool["name"]}
        else:
            request.tools[tool.get("name", tool["type"])] = tool


def read_chat(request: Request) -> None:
    functions = (tool["function"] for tool in request.body.get("tools") or [])
    request.tools = {function["name"]: function for function in functions}
    for message in request.body["messages"]:
        role = "result" if message["role"] == "tool" else message["role"]
        request.history.append((role, text_of(message.get("content"))))
        calls = message.get("tool_calls") or []
        request.history += [("call", c["function"]["name"]) for c in calls]


def read_gemini(request: Request) -> None:
    for group in request.body.get("tools", []):
        request.tools |= {tool["name"]: tool for tool in group.get("functionDeclarations", [])}
    for message in request.body["contents"]:
        for part in message["parts"]:
            if "functionCall" in part:
                request.history.append(("call", part["functionCall"]["name"]))
            elif "functionResponse" in part:
                request.history.append(("result", json.dumps(part["functionResponse"]["response"])))
            else:
                request.history.append((message["role"], text_of(part)))


# Writing streams


def write_anthropic(model: str, reply: Call | str) -> Events:
    block: Json
    if isinstance(reply, Call):
        block = {"type": "tool_use", "id": reply.id, "name": reply.name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(reply.args)}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": reply}
    stop = "tool_use" if isinstance(reply, Call) else "end_turn"
    usage = {"input_tokens": 10, "cache_read_input_tokens": 2, "output_tokens": 3}
    first = {"content": [], "usage": usage | {"output_tokens": 1}}
    message = {"id": "msg_" + uuid.uuid4().hex[:12], "type": "message", "role": "assistant"}
    for kind, data in (
        ("message_start", {"message": {**message, "model": model, **first}}),
        ("content_block_start", {"index": 0, "content_block": block}),
        ("content_block_delta", {"index": 0, "delta": delta}),
        ("content_block_stop", {"index": 0}),
        ("message_delta", {"delta": {"stop_reason": stop}, "usage": usage}),
        ("message_stop", {}),
    ):
        yield kind, {"type": kind, **data}


def write_responses(model: str, reply: Call | str) -> Events:
    key = uuid.uuid4().hex[:12]
    response = {"id": "resp_" + key, "model": model}
    events: list[tuple[str, Json]] = [("response.created", {"response": response})]
    if isinstance(reply, Call):
        item: Json = {"call_id": reply.id, "name": reply.name, "namespace": reply.namespace}
        if isinstance(reply.args, str):
            item |= {"type": "custom_tool_call", "input": reply.args}
        else:
            item |= {"type": "function_call", "arguments": json.dumps(reply.args)}
    else:
        item = {"type": "message", "id": "msg_" + key, "role": "assistant", "content": []}
        events.append(("response.output_item.added", {"item": item}))
        events.append(("response.output_text.delta", {"item_id": item["id"], "delta": reply}))
        item = {**item, "content": [{"type": "output_text", "text": reply}]}
    usage: Json = {"input_tokens": 10, "output_tokens": 5, "total_tokens": TOKENS}
    usage["input_tokens_details"] = {"cached_tokens": 4}
    usage["output_tokens_details"] = {"reasoning_tokens": 2}
    events.append(("response.output_item.done", {"item": item}))
    events.append(("response.completed", {"response": {**response, "usage": usage}}))
    for kind, data in events:
        yield kind, {"type": kind, **data}


def write_chat(model: str, reply: Call | str) -> Events:
    delta: Json
    if isinstance(reply, Call):
        function = {"name": reply.name, "arguments": json.dumps(reply.args)}
        call = {"index": 0, "id": reply.id, "type": "function", "function": function}
        delta, finish = {"tool_calls": [call]}, "tool_calls"
    else:
        delta, finish = {"content": reply}, "stop"
    chunk = {
        "id": "chat_" + uuid.uuid4().hex[:12],
        "object": "chat.completion.chunk",
        "created": 1,
        "model": model,
    }
    usage: Json = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": TOKENS}
    usage["prompt_tokens_details"] = {"cached_tokens": 4}
    usage["completion_tokens_details"] = {"reasoning_tokens": 2}
    yield None, {**chunk, "choices": [{"index": 0, "delta": {"role": "assistant", **delta}}]}
    yield (
        None,
        {**chunk, "choices": [{"index": 0, "delta": {}, "finish_reason": finish}], "usage": usage},
    )
    yield None, "[DONE]"


def write_gemini(model: str, reply: Call | str) -> Events:
    part: Json
    if isinstance(reply, Call):
        part = {"functionCall": {"name": reply.name, "args": reply.args}}
    else:
        part = {"text": reply}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": TOKENS}
    usage["cachedContentTokenCount"] = 4
    yield None, {"candidates": [candidate], "usageMetadata": usage, "modelVersion": model}


# Writing whole answers, for a request that wants no stream


def whole_anthropic(model: str, reply: Call | str) -> Json:
    start, block, _, _, end, _ = (data for _, data in write_anthropic(model, reply))
    filled = {"input": reply.args} if isinstance(reply, Call) else {"text": reply}
    whole = {"content": [block["content_block"] | filled], "usage": end["usage"]}
    return {**start["message"], **end["delta"], **whole}


def whole_responses(model: str, reply: Call | str) -> Json:
    *_, done, end = (data for _, data in write_responses(model, reply))
    return {**end["response"], "status": "completed", "output": [done["item"]]}


def whole_chat(model: str, reply: Call | str) -> Json:
    first, last, _ = (data for _, data in write_chat(model, reply))
    message = {"content": None, **first["choices"][0]["delta"]}
    choice = {"index": 0, "message": message, "finish_reason": last["choices"][0]["finish_reason"]}
    return {**last, "object": "chat.completion", "choices": [choice]}


def whole_gemini(model: str, reply: Call | str) -> Json:
    return dict(next(write_gemini(model, reply))[1])


@attrs.frozen
class Api:
    path_end: str
    read: Callable[[Request], None]
    write: Callable[[str, Call | str], Events]
    write_whole: Callable[[str, Call | str], Json]


APIS = {
    "anthropic": Api("/messages", read_anthropic, write_anthropic, whole_anthropic),
    "responses": Api("/responses", read_responses, write_responses, whole_responses),
    "chat": Api("/chat/completions", read_chat, write_chat, whole_chat),
    # :generateContent and :streamGenerateContent
    "gemini": Api("enerateContent", read_gemini, write_gemini, whole_gemini),
}
