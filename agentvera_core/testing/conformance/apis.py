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
    words: str = ""  # said just before it
    id: str = attrs.Factory(lambda: _new_id("call"))


def _new_id(kind: str) -> str:
    return f"{kind}_{uuid.uuid4().hex[:12]}"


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


# Writing answers


def _parts(reply: Call | str) -> list[Call | str]:
    return [reply.words, reply] if isinstance(reply, Call) and reply.words else [reply]


def whole_anthropic(model: str, reply: Call | str) -> Json:
    blocks = [
        {"type": "tool_use", "id": part.id, "name": part.name, "input": part.args}
        if isinstance(part, Call)
        else {"type": "text", "text": part}
        for part in _parts(reply)
    ]
    message = {"id": _new_id("msg"), "type": "message", "role": "assistant", "model": model}
    stop = "tool_use" if isinstance(reply, Call) else "end_turn"
    usage = {"input_tokens": 10, "cache_read_input_tokens": 2, "output_tokens": 3}
    return {**message, "content": blocks, "stop_reason": stop, "usage": usage}


def whole_responses(model: str, reply: Call | str) -> Json:
    def item(part: Call | str) -> Json:
        if isinstance(part, str):
            text = {"type": "output_text", "text": part}
            return {"type": "message", "id": _new_id("msg"), "role": "assistant", "content": [text]}
        call = {"call_id": part.id, "name": part.name, "namespace": part.namespace}
        if isinstance(part.args, str):
            return call | {"type": "custom_tool_call", "input": part.args}
        return call | {"type": "function_call", "arguments": json.dumps(part.args)}

    usage: Json = {"input_tokens": 10, "output_tokens": 5, "total_tokens": TOKENS}
    usage["input_tokens_details"] = {"cached_tokens": 4}
    usage["output_tokens_details"] = {"reasoning_tokens": 2}
    output = [item(part) for part in _parts(reply)]
    return {"id": _new_id("resp"), "model": model, "output": output, "usage": usage}


def whole_chat(model: str, reply: Call | str) -> Json:
    message: Json = {"role": "assistant", "content": reply}
    if isinstance(reply, Call):
        function = {"name": reply.name, "arguments": json.dumps(reply.args)}
        call = {"index": 0, "id": reply.id, "type": "function", "function": function}
        message |= {"content": reply.words or None, "tool_calls": [call]}
    finish = "tool_calls" if isinstance(reply, Call) else "stop"
    usage: Json = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": TOKENS}
    usage["prompt_tokens_details"] = {"cached_tokens": 4}
    usage["completion_tokens_details"] = {"reasoning_tokens": 2}
    completion = {"id": _new_id("chat"), "object": "chat.completion", "created": 1, "model": model}
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return {**completion, "choices": [choice], "usage": usage}


def whole_gemini(model: str, reply: Call | str) -> Json:
    parts = [
        {"functionCall": {"name": part.name, "args": part.args}}
        if isinstance(part, Call)
        else {"text": part}
        for part in _parts(reply)
    ]
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": TOKENS}
    usage["cachedContentTokenCount"] = 4
    return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": model}


# The same, as streams


def write_anthropic(model: str, reply: Call | str) -> Events:
    whole = whole_anthropic(model, reply)
    first = {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
    events: list[tuple[str, Json]] = [("message_start", {"message": whole | first})]
    for index, block in enumerate(whole["content"]):
        if block["type"] == "tool_use":
            empty = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        else:
            empty, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
        events.append(("content_block_start", {"index": index, "content_block": empty}))
        events.append(("content_block_delta", {"index": index, "delta": delta}))
        events.append(("content_block_stop", {"index": index}))
    end = {"delta": {"stop_reason": whole["stop_reason"]}, "usage": whole["usage"]}
    for kind, data in (*events, ("message_delta", end), ("message_stop", {})):
        yield kind, {"type": kind, **data}


def write_responses(model: str, reply: Call | str) -> Events:
    whole = whole_responses(model, reply)
    response = {"id": whole["id"], "model": model}
    events: list[tuple[str, Json]] = [("response.created", {"response": response})]
    for item in whole["output"]:
        if item["type"] == "message":
            delta = {"item_id": item["id"], "delta": item["content"][0]["text"]}
            events.append(("response.output_item.added", {"item": item | {"content": []}}))
            events.append(("response.output_text.delta", delta))
        events.append(("response.output_item.done", {"item": item}))
    for kind, data in (*events, ("response.completed", {"response": whole})):
        yield kind, {"type": kind, **data}


def write_chat(model: str, reply: Call | str) -> Events:
    whole: Json = whole_chat(model, reply) | {"object": "chat.completion.chunk"}
    (choice,), usage = whole.pop("choices"), whole.pop("usage")
    message = choice["message"]
    end = {"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}
    for part in [part for part in ("content", "tool_calls") if message.get(part) is not None]:
        delta = {"role": "assistant", part: message[part]}
        yield None, {**whole, "choices": [{"index": 0, "delta": delta}]}
    yield None, {**whole, "choices": [end], "usage": usage}
    yield None, "[DONE]"


def write_gemini(model: str, reply: Call | str) -> Events:
    yield None, whole_gemini(model, reply)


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
