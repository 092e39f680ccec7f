"""The scripted agent's process. It runs as a file, on the standard library, to start quickly."""

import json
import os
import queue
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

Json = dict[str, Any]

MARK = "SCRIPT:"
MODELS = {"simple": "scripted-small", "normal": "scripted-medium", "hard": "scripted-large"}
ACTIONS = (
    *("shell", "write", "say", "sleep", "end_turn", "helper"),
    *("usage", "spend", "limit", "error", "crash", "garbage"),
)
_KEPT_SECONDS = 7 * 24 * 3600
_LOOP_PAUSE_SECONDS = 0.02


class Failure(Exception):
    """A JSON-RPC error: its code and its message."""


class Conversation:
    """The script and the place in it. Saved before each step, so that none is played twice."""

    def __init__(self, session: str | None) -> None:
        folder = Path(tempfile.gettempdir(), f"agentvera-scripted-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        if folder.lstat().st_uid != os.getuid():  # its files hold commands
            raise Failure(-32603, f"{folder} belongs to another user. Set TMPDIR.")
        self.id = session or os.urandom(8).hex()
        self._file = folder / Path(self.id).name
        self.state: Json = {"steps": [], "at": 0, "played": 0, "model": MODELS["normal"]}
        if session is None:
            for old in folder.iterdir():
                with suppress(OSError):
                    if old.stat().st_mtime < time.time() - _KEPT_SECONDS:
                        old.unlink()
            self.update()
        elif self._file.is_file():
            self.state = json.loads(self._file.read_text())
        else:
            raise Failure(-32002, "There is no such conversation.")

    def update(self, **changes: Any) -> None:
        self.state |= changes
        draft = self._file.with_suffix(f".{threading.get_ident()}")
        draft.write_text(json.dumps(self.state))
        draft.replace(self._file)

    @property
    def _current(self) -> Json:
        steps = self.state["steps"][self.state["at"] :]
        return steps[0] if steps else {}

    def take_prompt(self, prompt: str) -> None:
        found = re.findall(f"^{MARK}(.*)", prompt, re.MULTILINE)
        steps = json.loads(found[-1]) if found else None
        if steps is not None and (steps != self.state["steps"] or not self._current):
            self.update(steps=steps, at=0, played=0)
        else:
            self.leave_loop("message")

    def leave_loop(self, reason: str) -> None:
        if self.state["played"] and self._current.get("until") == reason:
            self.update(at=self.state["at"] + 1, played=0)

    def next_step(self) -> Json:
        step, played = self._current, int(self.state["played"])
        body: list[Json] = step.get("loop", [step])
        if "loop" in step and played + 1 < step.get("times", sys.maxsize) * len(body):
            self.update(played=played + 1)
            time.sleep(_LOOP_PAUSE_SECONDS)
        elif step:
            self.update(at=self.state["at"] + 1, played=0)
        return body[played % len(body)]


class Agent:
    conversation: Conversation

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._cancelled = threading.Event()
        self._answers: queue.SimpleQueue[Json] = queue.SimpleQueue()
        self._servers: list[Json] = []
        self._count = 0

    def serve(self) -> None:
        for line in sys.stdin.buffer:
            message = json.loads(line)
            if "method" not in message:
                self._answers.put(message)
            elif message["method"] == "session/cancel":
                self._cancelled.set()
            elif message["method"] == "session/prompt":
                self._cancelled.clear()
                threading.Thread(target=self._respond, args=[message], daemon=True).start()
            else:
                self._respond(message)

    def _respond(self, request: Json) -> None:
        try:
            self._send(id=request["id"], result=self._handle(request["method"], request["params"]))
        except Exception as error:
            code, text = error.args if isinstance(error, Failure) else (-32603, repr(error))
            self._send(id=request["id"], error={"code": code, "message": text})

    def _handle(self, method: str, params: Json) -> Json:
        if method == "initialize":
            can = {"sessionCapabilities": {"resume": {}}, "mcpCapabilities": {"http": True}}
            about = {"name": "scripted", "title": "Scripted agent (no model)", "version": "1"}
            return {"protocolVersion": 1, "agentCapabilities": can, "agentInfo": about}
        if method == "session/prompt":
            return {"stopReason": self._turn(params["prompt"][0]["text"])}
        if method in ("session/new", "session/resume"):
            self.conversation = Conversation(params.get("sessionId"))
            self._servers = params["mcpServers"]
            if "spent" in self.conversation.state:
                self._spend({"spend": 0})  # where the totals stand
        elif method == "session/set_config_option":
            self.conversation.update(model=params["value"])
            self.conversation.leave_loop("switch")
        else:
            raise Failure(-32601, "Method not found")
        option = {"id": "model", "name": "Model", "category": "model", "type": "select"}
        choices = [{"value": model, "name": model} for model in MODELS.values()]
        current = {"currentValue": self.conversation.state["model"], "options": choices}
        return {"sessionId": self.conversation.id, "configOptions": [option | current]}

    def _turn(self, prompt: str) -> str:
        self.conversation.take_prompt(prompt)
        if not self.conversation.state["steps"]:
            self._say({"say": "I am a scripted agent, and this prompt holds no script."})
            return "end_turn"
        is_silent = True
        while not self._cancelled.is_set():
            step = self.conversation.next_step()
            if not step or "end_turn" in step:
                if is_silent:  # an empty turn would be taken for a broken CLI
                    self._say({"say": "Done."})
                return "end_turn"
            self._count += 1
            action = next(action for action in ACTIONS if action in step)
            is_silent &= action not in ("shell", "write", "helper", "say")
            getattr(self, f"_{action}")(step)
        return "cancelled"

    def _print(self, line: str) -> None:
        with self._lock:
            print(line, flush=True)

    def _send(self, **message: Any) -> None:
        self._print(json.dumps({"jsonrpc": "2.0", **message}))

    def _update(self, kind: str, /, **update: Any) -> None:
        params = {"sessionId": self.conversation.id, "update": {"sessionUpdate": kind, **update}}
        self._send(method="session/update", params=params)

    def _permitted(self, **call: Any) -> bool:
        call["toolCallId"] = str(self._count)
        self._update("tool_call", status="pending", **call)
        options = [{"optionId": k, "name": k, "kind": k} for k in ("allow_once", "reject_once")]
        params = {"sessionId": self.conversation.id, "toolCall": call, "options": options}
        self._send(id=self._count, method="session/request_permission", params=params)
        if self._answers.get()["result"]["outcome"].get("optionId") == "allow_once":
            return True
        self._finish("Permission denied.", 1)
        return False

    def _finish(self, output: str, code: int) -> None:
        self._update(
            "tool_call_update",
            toolCallId=str(self._count),
            status="failed" if code else "completed",
            rawOutput={"output": output, "metadata": {"exit": code}},
        )

    def _shell(self, step: Json) -> None:
        command = step["shell"]
        if not self._permitted(kind="execute", title=command, rawInput={"command": command}):
            return
        with tempfile.TemporaryFile() as output:  # a background child would hold a pipe open
            child = subprocess.Popen(
                command,
                shell=True,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=0,
            )
            while child.poll() is None:
                if self._cancelled.wait(0.005):
                    os.killpg(child.pid, signal.SIGKILL)
                    child.wait()
            output.seek(0)
            self._finish(output.read(2**20).decode(errors="replace"), child.returncode)

    def _write(self, step: Json) -> None:
        path, text = Path(step["write"]).absolute(), step.get("text", "")
        arguments = {"path": str(path), "text": text}
        if self._permitted(kind="edit", title=f"Write {path.name}", rawInput=arguments):
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text, encoding="utf-8")
                self._finish(f"Wrote {path.name}.", 0)
            except OSError as error:
                self._finish(str(error), 1)

    def _helper(self, step: Json) -> None:
        tool, newest = step["helper"], json.dumps(self.conversation.state.get("helper", ""))
        arguments = json.loads(json.dumps(step.get("args", {})).replace('"$helper"', newest))
        if not self._permitted(kind="other", title=f"agentvera-agents_{tool}", rawInput=arguments):
            return
        replies: queue.SimpleQueue[tuple[str, bool]] = queue.SimpleQueue()
        threading.Thread(
            target=lambda: replies.put(self._call_tool(tool, arguments)), daemon=True
        ).start()
        while not self._cancelled.is_set():
            with suppress(queue.Empty):
                text, failed = replies.get(timeout=0.02)
                if tool == "spawn_agent" and (named := re.search(r"Helper (\S+) \(", text)):
                    self.conversation.update(helper=named[1])
                self._finish(text, failed)
                return

    def _call_tool(self, tool: str, arguments: Json) -> tuple[str, bool]:
        from urllib.request import ProxyHandler, Request, build_opener  # slow to import

        if not self._servers:
            return "This agent has no helper tools.", True
        headers = {header["name"]: header["value"] for header in self._servers[0]["headers"]}
        headers["Content-Type"] = "application/json"
        headers["Accept"] = "application/json, text/event-stream"
        params = {"name": tool, "arguments": arguments}
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
        request = Request(self._servers[0]["url"], body.encode(), headers)
        try:
            with build_opener(ProxyHandler({})).open(request) as response:
                reply = json.load(response)
        except Exception as error:
            return repr(error), True
        if "error" in reply:
            return reply["error"]["message"], True
        return reply["result"]["content"][0]["text"], bool(reply["result"].get("isError"))

    def _say(self, step: Json) -> None:
        content = {"type": "text", "text": step["say"]}
        self._update("agent_message_chunk", messageId=str(self._count), content=content)

    def _sleep(self, step: Json) -> None:
        self._cancelled.wait(step["sleep"])

    def _usage(self, step: Json) -> None:
        reset = time.time() + step["resets_in"] if "resets_in" in step else step.get("resets_at")
        meter = {"usedPercent": step["usage"], "window": "PT5H", "resetsAt": reset}
        self._send(method="quota/status_update", params={"pools": [{"meters": [meter]}]})

    def _spend(self, step: Json) -> None:
        tokens, usd = self.conversation.state.get("spent", (0, 0))
        tokens, usd = tokens + step["spend"], usd + step.get("usd", 0)
        self.conversation.update(spent=(tokens, usd))
        cost = {"amount": usd, "currency": "USD"}
        self._update("usage_update", cumulativeUsage={"totalTokens": tokens}, cost=cost)

    def _limit(self, step: Json) -> None:
        if "resets_in" in step or "resets_at" in step:
            self._usage(step | {"usage": 100})
        raise Failure(-32003, "The scripted usage limit is reached.")

    def _error(self, step: Json) -> None:
        raise Failure(step.get("status", 400), step["error"])

    def _crash(self, step: Json) -> None:
        print("The scripted agent crashed, as scripted.", file=sys.stderr, flush=True)
        os._exit(step["crash"])

    def _garbage(self, step: Json) -> None:
        self._print("#" * step["garbage"])


if __name__ == "__main__":
    Agent().serve()
