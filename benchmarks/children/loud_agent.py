"""An ACP agent whose one tool call prints N bytes. The scripted agent would clip them itself."""

import json
import sys


def send(**message: object) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call_tool(size: int) -> None:
    log = "".join(f"{n:09} error: 0x{n * 7919:08x} at /tmp/b.c\n" for n in range(size // 40))
    call = {"kind": "execute", "title": "make", "rawInput": {"command": "make"}}
    result = {"status": "failed", "rawOutput": {"output": log, "metadata": {"exit": 2}}}
    answer = {"content": {"type": "text", "text": "It does not build."}}
    updates = {"tool_call": call, "tool_call_update": result, "agent_message_chunk": answer}
    for kind, fields in updates.items():
        update = {"sessionUpdate": kind, "toolCallId": "1", **fields}
        send(method="session/update", params={"sessionId": "s", "update": update})


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if request["method"] == "session/prompt":
            call_tool(int(sys.argv[1]))
        if "id" in request:
            answer = {"protocolVersion": 1, "sessionId": "s", "stopReason": "end_turn"}
            send(id=request["id"], result=answer)
