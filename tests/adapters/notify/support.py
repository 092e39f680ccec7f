"""A loopback server that answers as Telegram's Bot API does, and a stand-in desktop program."""

import json
import sys
import threading
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anyio

from agentvera_core.adapters import TelegramNotifier

KEY = "not-a-real-key_0000000000000000000"
TOKEN = f"1234567:{KEY}"
CHAT = -1001234567890
OK = 200, {"ok": True, "result": {}}
SILENCE = None


async def until(condition):
    """For what happens in another thread or process."""
    with anyio.fail_after(60):
        while not condition():  # noqa: ASYNC110
            await anyio.sleep(0.005)


def refusal(status, description, **parameters):
    answer = {"ok": False, "error_code": status, "description": description}
    return status, answer | ({"parameters": parameters} if parameters else {})


def flood(seconds):
    return refusal(429, f"Too Many Requests: retry after {seconds}", retry_after=seconds)


class MockTelegram(ThreadingHTTPServer):
    """Gives the scripted `answers` in turn, and then judges each request as Telegram would."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answers = deque()
        self.requests = []
        self.delivered = []
        self.closing = threading.Event()

    def notifier(self, token=TOKEN, **options):
        return TelegramNotifier(token, CHAT, base_url=self.url, **options)

    def answer(self, path, message):
        self.requests.append(message)
        if self.answers:
            return self.answers.popleft()
        if path != f"/bot{TOKEN}/sendMessage":
            return refusal(401, "Unauthorized")
        if not message["text"].strip():
            return refusal(400, "Bad Request: message text is empty")
        if len(message["text"].encode("utf-16-le")) > 2 * 4096:
            return refusal(400, "Bad Request: message is too long")
        return OK


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        answer = self.server.answer(self.path, message)
        if answer is SILENCE:
            self.server.closing.wait()
        elif isinstance(answer, bytes):
            self.wfile.write(answer)
        else:
            if answer == OK:
                self.server.delivered.append(message["text"])
            self.send_response(answer[0])
            self.end_headers()
            self.wfile.write(json.dumps(answer[1]).encode())

    def log_message(self, *_):
        pass


class FakeDesktop:
    """Programs in a folder of their own that record how they were called."""

    def __init__(self, folder):
        self.folder = folder
        self._log = folder / "calls"
        self._log.touch()

    def install(self, name="notify-send", then=""):
        program = self.folder / name
        program.write_text(
            f"#!{sys.executable} -IS\n"
            "import json, os, sys, time\n"
            "call = {'args': sys.argv[1:], 'env': dict(os.environ), 'pid': os.getpid()}\n"
            f"with open({str(self._log)!r}, 'a') as log: log.write(json.dumps(call) + '\\n')\n"
            f"{then}\n"
        )
        program.chmod(0o755)

    @property
    def calls(self):
        return [json.loads(line) for line in self._log.read_text().split("\n")[:-1]]
