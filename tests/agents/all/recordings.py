"""Recording all that a dialect is given in the suite's scenes, and giving it that again.

A recording has one JSON list a line: the name of a dialect's method and its arguments. A line
"scene" comes before each scene's first launch, with what its plan needs.
"""

import json
import re
import socket
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import attrs

from agentvera_core import Access
from agentvera_core.adapters.agents import CATALOGUE
from agentvera_core.adapters.agents.connection import Connection
from agentvera_core.adapters.agents.fields import at
from agentvera_core.adapters.agents.local import _DIALECTS
from agentvera_core.adapters.agents.plan import Plan
from agentvera_core.events import Abilities
from tests.agents.all import pinned

FOLDER = pinned.HERE / "recordings"
_SCENES = ("work", "loop", "trespass", "provider_error")
_HEARD = ("feed", "receive_stderr", "receive_event", "events_closed", "close")
_CONTROLS = ("send", "interrupt", "switch_model", "answer")
_LONG_LISTS = (
    *("availableCommands", "availableModels", "availableModes", "availableSkillDetails"),
    *("authMethods", "skills"),
)
_SYSTEM_PROMPT = re.compile(r"(?<=^System Prompt:).*", re.DOTALL)  # its makers' own words
_MAX_TEXT = 700
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Recording:
    """Of one CLI. All that passes is also logged."""

    def __init__(self, name, log):
        self._name, self._log = name, log
        self._scenes = {}

    @contextmanager
    def tapping(self):
        connect = Connection.__init__

        def tap_and_connect(connection, dialect, *arguments, **options):
            if dialect.plan.cli.name == self._name:
                self._tap(dialect)
            connect(connection, dialect, *arguments, **options)

        with mock.patch.object(Connection, "__init__", tap_and_connect):
            yield

    def _tap(self, dialect):
        calls, open_calls = [], []

        def tapped(method, real):
            def call(*arguments):
                self._log.debug("%s %.3000s", method, arguments)
                if not open_calls:  # or else the dialect called itself, as it will in a replay
                    calls.append((method, *arguments))
                open_calls.append(method)
                try:
                    return real(*arguments)
                finally:
                    open_calls.pop()

            return call

        for method in (*_HEARD, *_CONTROLS, "write"):
            setattr(dialect, method, tapped(method, getattr(dialect, method)))
        scene = Path(dialect.plan.folder).parent.name.partition("-")[0]
        self._scenes.setdefault(scene, (dialect, calls))

    def save(self):
        text = "".join(self._text_of(scene) for scene in _SCENES if scene in self._scenes)
        FOLDER.mkdir(exist_ok=True)
        (FOLDER / f"{self._name}.jsonl").write_text(_trimmed(self._name, text))

    def _text_of(self, scene):
        dialect, calls = self._scenes[scene]
        plan, lines, unfinished = dialect.plan, [], b""
        for method, *arguments in calls:
            if method == "send" and scene == "loop" and any(line[0] == "send" for line in lines):
                break  # one turn of it will do
            if method == "feed" and dialect.talks:
                *whole, unfinished = (unfinished + arguments[0]).split(b"\n")
                lines += [[method, json.loads(line)] for line in whole if line.startswith(b"{")]
            elif method == "feed":
                lines.append([method, arguments[0].decode(errors="replace")])
            elif method != "write" and arguments != [""]:
                lines.append([method, *arguments])
        lacking = [name for name, has in attrs.asdict(plan.abilities).items() if not has]
        lines.insert(0, ["scene", scene, plan.model, plan.network, lacking])
        shortened = map(_shortened, lines) if dialect.talks else lines
        text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in shortened)
        private = {
            str(Path(plan.folder).parent): "/trial",
            Path(plan.folder).parent.name: "trial",
            str((pinned.ROOT / ".tools/all").resolve()): "/tools",
            str(pinned.ROOT): "/source",
            plan.helpers.token: "token",
        }
        for word, stand_in in private.items():
            text = text.replace(word, stand_in)
        text = re.sub("(/|%2F)var(/|%2F)tmp", "", text)  # in a path that is wrapped or encoded
        return re.sub(rf'"{re.escape(socket.gethostname())}"', '"host"', text)


def _trimmed(name, text):
    """With short ids, and just one line of each kind that makes no difference to the events."""
    ids = {}
    text = _UUID.sub(lambda found: ids.setdefault(found[0], f"id{len(ids)}"), text)
    lines = text.splitlines(keepends=True)
    kinds = {line: _kind(*json.loads(line)) for line in lines}
    events = _replay(name, lines)
    for kind in dict.fromkeys(filter(None, kinds.values())):
        first = next(index for index, line in enumerate(lines) if kinds[line] == kind)
        fewer = [line for index, line in enumerate(lines) if kinds[line] != kind or index == first]
        lines = fewer if _replay(name, fewer) == events else lines
    return "".join(lines)


def _kind(method, heard=None, *_):
    """None for a control, a request or a reply, which all stay."""
    if method == "receive_event":
        return heard["type"], at(heard, "properties", "part", "type")
    if method == "feed" and isinstance(heard, dict) and "id" not in heard:
        return heard["method"], at(heard, "params", "update", "sessionUpdate")
    return method == "receive_stderr" or None


def _shortened(value):
    if isinstance(value, dict):
        return {key: [] if key in _LONG_LISTS else _shortened(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_shortened(each) for each in value[:8]]
    return _SYSTEM_PROMPT.sub("", value)[:_MAX_TEXT] if isinstance(value, str) else value


def replay(name):
    """By scene, the events that the CLI's entry and dialect make of its recording."""
    return _replay(name, (FOLDER / f"{name}.jsonl").read_text().splitlines())


def _replay(name, lines):
    cli, events = CATALOGUE[name], {}
    for line in lines:
        method, *arguments = json.loads(line)
        if method == "scene":
            scene, model, network, lacking = arguments
            plan = Plan(
                cli=cli,
                folder="/trial/repo",
                abilities=Abilities(**dict.fromkeys(lacking, False)),
                access=Access.WORKSPACE,
                network=network,
                model=model,
                unattended=True,
            )
            dialect = _DIALECTS[cli.protocol](plan)
            events[scene] = dialect.events
            dialect.open()
        elif method == "feed":
            (heard,) = arguments
            dialect.feed((heard if isinstance(heard, str) else json.dumps(heard) + "\n").encode())
        else:
            getattr(dialect, method)(*arguments)
    return events
