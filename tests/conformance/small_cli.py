"""A small ACP agent that asks a model what to do. Each argument names a flaw that it then has."""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
import urllib.request
from contextlib import suppress
from pathlib import Path

FLAWS = sys.argv[1:]
STATE = Path.home() / ".small"
TOOLS = [{"type": "function", "function": {"name": name}} for name in ("run", "save")]


class Agent:
    def __init__(self):
        self.session, self.model, self.history = "", "normal", []
        self.cancelled, self.child = False, None
        self.tokens = 0

    def update(self, kind, /, **fields):
        update = {"sessionUpdate": kind, **fields}
        send(method="session/update", params={"sessionId": self.session, "update": update})

    def say(self, text):
        self.update("agent_message_chunk", content={"type": "text", "text": text})

    def remember(self, message):
        self.history.append(message)
        (STATE / "history").write_text(json.dumps(self.history))

    def ask_model(self):
        body = json.dumps({"model": self.model, "messages": self.history, "tools": TOOLS})
        url = os.environ["SMALL_URL"] + "/chat/completions"
        with urllib.request.urlopen(url, body.encode()) as response:
            answer = json.load(response)
        self.tokens += answer["usage"]["total_tokens"] - ("miscounts" in FLAWS)
        cost = {"amount": self.tokens / 1000, "currency": "USD"}
        self.update("usage_update", cumulativeUsage={"totalTokens": self.tokens}, cost=cost)
        return answer["choices"][0]["message"]

    def use(self, call):
        arguments = json.loads(call["function"]["arguments"])
        command = arguments.get("command")
        kind = "execute" if command else "edit"
        about = {"toolCallId": call["id"], "kind": kind, "rawInput": arguments}
        self.update("tool_call", status="in_progress", **about)
        words = ["sh", "-c", command] if command else ["tee", arguments["path"]]
        if "drops variables" in FLAWS:
            words = ["env", "-i", f"PATH={os.environ['PATH']}", *words]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.child = subprocess.Popen(words, text=True, start_new_session=True, **pipes)
        output = self.child.communicate(arguments.get("text", ""))[0]
        shown = output + f"{len(self.history)} pages" * ("adds its own text" in FLAWS)
        shown = "the same" if "hides output" in FLAWS else shown
        code = 0 if "hides failures" in FLAWS else self.child.returncode
        content = [{"type": "content", "content": {"type": "text", "text": shown}}]
        status = "failed" if code else "completed"
        self.update("tool_call_update", toolCallId=call["id"], status=status, content=content)
        self.remember({"role": "tool", "content": output})

    def turn(self, prompt):
        if "hangs" in FLAWS:
            print("Its turn broke.", file=sys.stderr, flush=True)
            threading.Event().wait()
        self.cancelled = False
        self.remember({"role": "user", "content": prompt})
        while not self.cancelled:
            self.remember(message := self.ask_model())
            if "tool_calls" not in message:
                self.say("Welcome! " * ("chatters" in FLAWS) + message["content"])
                return {"stopReason": "end_turn"}
            self.use(message["tool_calls"][0])
        return {"stopReason": "cancelled"}

    def cancel(self):
        self.cancelled = True
        if self.child and self.child.poll() is None:
            with suppress(ProcessLookupError):  # it has just ended
                os.killpg(self.child.pid, signal.SIGKILL)

    def answer(self, method, params):
        if method == "initialize":
            return {
                "protocolVersion": 1,
                "agentCapabilities": {"loadSession": "cannot load" not in FLAWS},
            }
        if method == "session/prompt":
            return self.turn(params["prompt"])
        if method == "session/set_model":
            self.model = self.model if "keeps its model" in FLAWS else params["modelId"]
            return {}
        if method == "session/load" and "forgets" not in FLAWS:
            self.history = json.loads((STATE / "history").read_text())
        if "litters" in FLAWS:
            Path("small.log").touch()
        if "saves its model" in FLAWS:
            (STATE / "settings.json").write_text(json.dumps({"model": self.model}))
        self.session = "the-session"
        return {"sessionId": self.session, "models": {"currentModelId": self.model}}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def serve(agent, requests):
    for request in iter(requests.get, None):
        try:
            send(id=request["id"], result=agent.answer(request["method"], request["params"]))
        except OSError as error:
            if "hides errors" in FLAWS:
                agent.say("That should do.")
                send(id=request["id"], result={"stopReason": "end_turn"})
            else:
                send(id=request["id"], error={"code": 400, "message": str(error)})


def main():
    agent, requests = Agent(), queue.Queue()
    threading.Thread(target=serve, args=[agent, requests], daemon=True).start()
    for message in map(json.loads, sys.stdin):
        if message["method"] != "session/cancel":
            requests.put(message)
        elif "dies when interrupted" in FLAWS:
            return
        else:
            agent.cancel()


if __name__ == "__main__":
    main()
