"""Speaks Claude Code's protocol as a healthy agent would, and answers with the CPU that it used.

The prompt's last line is JSON: how many calls to make, the seconds between them, and a seed.
"""

import json
import random
import sys
import time
from collections.abc import Iterator
from pathlib import Path


def calls(count: int, seed: int) -> Iterator[tuple[str, dict, str]]:
    """It searches, reads, edits, and reruns its tests with fewer failures."""
    choose = random.Random(seed)
    for n in range(count):
        lines = "".join(f"src/m{n}.py:{i}: v{n * i} = f(x)\n" for i in range(choose.randint(3, 60)))
        kind = choose.choices(("search", "read", "edit", "test"), (45, 25, 15, 15))[0]
        if kind == "search":
            yield "Bash", {"command": f"grep -rn name_{n} src"}, lines
        elif kind == "read":
            yield "Read", {"file_path": f"src/m{n}.py"}, lines
        elif kind == "edit":
            Path("part0/file0.py").write_text(f"{seed} {count} {n}")
            yield "Edit", {"file_path": "part0/file0.py", "new_string": lines[:200]}, "Updated."
        else:
            yield "Bash", {"command": "pytest -q"}, f"{lines}{count - n} failed"


def send(kind: str, **fields: object) -> None:
    sys.stdout.write(json.dumps({"type": kind, "session_id": "s", **fields}) + "\n")


def take_turn(count: int, gap: float, seed: int) -> None:
    send("system", subtype="init", model="m", claude_code_version="2.1.358")
    usage = {"input_tokens": 10, "output_tokens": 5}
    for n, (name, arguments, output) in enumerate(calls(count, seed)):
        use = {"type": "tool_use", "id": f"t{n}", "name": name, "input": arguments}
        send("assistant", message={"id": f"m{n}", "model": "m", "content": [use], "usage": usage})
        result = {"type": "tool_result", "tool_use_id": f"t{n}", "content": output}
        send("user", message={"content": [result]})
        if gap:
            sys.stdout.flush()
            time.sleep(gap)
    times = {"duration_ms": 1, "duration_api_ms": 1, "num_turns": 1}
    send("result", subtype="success", is_error=False, result=str(time.process_time()), **times)


if __name__ == "__main__":
    for message in map(json.loads, sys.stdin):
        if message["type"] == "control_request":
            reply = {"subtype": "success", "request_id": message["request_id"], "response": {}}
            send("control_response", response=reply)
        elif message["type"] == "user":
            take_turn(*json.loads(message["message"]["content"].splitlines()[-1]))
        sys.stdout.flush()
