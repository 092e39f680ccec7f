"""A model that plays a list of steps, in the words of one CLI's tools."""

import logging
import threading
import time
from collections import deque
from collections.abc import Mapping
from typing import Any

import attrs

from .apis import Call, Json, Request
from .cli_setup import CliSetup, fill
from .model import ModelServer, Response, failure, reply_to

log = logging.getLogger(__package__)

_FILLERS: Mapping[str, object] = {"boolean": False, "integer": 120, "number": 120, "array": []}


@attrs.frozen(eq=False)
class Use:
    """A call of the set-up's "shell", "write" or "helper" tool."""

    tool: str
    values: Mapping[str, Any]
    words: str = ""  # said just before it


@attrs.frozen(eq=False)
class Say:
    text: str


@attrs.frozen(eq=False)
class Fail:
    """An HTTP 400."""

    message: str


Step = Use | Say | Fail


class ScriptedModel(ModelServer):
    """Each request of the conversation gets the next step, and the last step repeats.

    A step whose tool the CLI does not offer is skipped, and noted in `skipped`.
    """

    def __init__(self, setup: CliSetup) -> None:
        super().__init__()
        self.delay = 0.0  # seconds before each reply
        self.requests: list[Request] = []  # of the conversation
        self.asides: list[Request] = []  # for a title and the like
        self.played: dict[Step, int] = {}  # with the index of the request that each first answered
        self.skipped: dict[Step, str] = {}  # with the reason
        self.last_words = ""
        self._setup = setup
        self._steps: deque[Step] = deque()
        self._lock = threading.Lock()

    def play(self, *steps: Step) -> None:
        with self._lock:
            self._steps = deque(steps)

    def result_of(self, step: Step) -> str:
        """What the model was told of that call, if anything."""
        following = self.requests[self.played[step] + 1 :] if step in self.played else []
        history = following[0].history if following else []
        return next((text for role, text in reversed(history) if role == "result"), "")

    def respond(self, request: Request) -> Response:
        if self._is_aside(request):
            self.asides.append(request)
            return reply_to(request, "ok")
        with self._lock:
            self.requests.append(request)
            reply = self._next_reply(request)
        log.debug("%s was told %.600r and gave %r", request.model, request.history[-1], reply)
        time.sleep(self.delay)
        return failure(400, reply.message) if isinstance(reply, Fail) else reply_to(request, reply)

    def _is_aside(self, request: Request) -> bool:
        wants_json = (request.body.get("text") or {}).get("format")
        if wants_json or (self._setup.has_tools and not request.tools):
            return True
        text = " ".join([request.history[-1][1], *request.tools])
        return any(words in text for words in self._setup.asides)

    def _next_reply(self, request: Request) -> Call | str | Fail:
        words = ""  # a CLI with no tools takes its edits and the answer in one reply
        while self._steps:
            step = self._steps[0]
            if words and isinstance(step, Fail):
                break
            if len(self._steps) > 1:
                self._steps.popleft()
            elif step in self.skipped:
                break
            reply = self._reply_for(step, request)
            if reply is None:
                continue
            self.played.setdefault(step, len(self.requests) - 1)
            if not isinstance(reply, str):
                return reply
            words += reply
            if isinstance(step, Say):
                break
        self.last_words = words or "BLOCKED: a tool is missing."
        return self.last_words

    def _reply_for(self, step: Step, request: Request) -> Call | str | Fail | None:
        if not isinstance(step, Use):
            return step.text if isinstance(step, Say) else step
        call = fill(getattr(self._setup, step.tool), step.values)
        if call is None:
            self.skipped[step] = f"The set-up names no {step.tool} tool."
        elif "words" in call:
            return str(call["words"])
        elif (tool := request.tools.get(call["tool"])) is None:
            self.skipped[step] = f"It offered no {call['tool']}, only {', '.join(request.tools)}."
        else:
            arguments = _completed(call["arguments"], tool)
            return Call(call["tool"], arguments, tool.get("namespace"), step.words)
        return None


def _completed(arguments: Json | str, tool: Json) -> Json | str:
    """With a value for each required argument that is missing."""
    if isinstance(arguments, str):
        return arguments
    schema = tool.get("parameters") or tool.get("input_schema") or tool.get("parametersJsonSchema")
    required = {
        name: (kind.get("enum") or [_FILLERS.get(str(kind.get("type")), "scripted")])[0]
        for name, kind in (schema or {}).get("properties", {}).items()
        if name in ((schema or {}).get("required") or ())
    }
    return required | arguments
