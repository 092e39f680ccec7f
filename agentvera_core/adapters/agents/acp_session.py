"""An ACP agent up to its first prompt: its launch, the handshake, its session and its model."""

import json
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...server import SERVER_NAME
from .cli import AgentCli
from .fields import Json, as_toml, at, list_at, number_at, parse_settings, text_at
from .footprint import expand
from .plan import Plan
from .rpc import RpcDialect
from .turns import Reply

LOGIN_CODE = -32000
_VERSION = 1
_ASSIGNMENT = re.compile(r"(?P<name>[A-Z_][A-Z0-9_]*)(?P<adds>\+?)=(?P<value>.*)", re.S)


class AcpSession(RpcDialect):
    @classmethod
    def asks(cls, cli: AgentCli) -> bool:
        return cli.asks and "asking" not in cli.quirks.lacks  # the protocol does not make it

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.quirks = plan.cli.quirks
        self.session = plan.resume or ""
        self._capabilities: Any = None
        self._model_option = ""  # the id of the option that selects the model, if there is one

    # The launch

    def command(self) -> list[str]:
        arguments = (word for word in self._switches() if not _ASSIGNMENT.match(word))
        return [*super().command(), *map(self._with_model, arguments)]

    def variables(self) -> dict[str, str]:
        theirs, ours = self.plan.environment.for_cli, dict[str, str]()
        for setting in filter(None, map(_ASSIGNMENT.match, self._switches())):
            name, value = setting["name"], self._with_model(setting["value"])
            before = setting["adds"] and (ours.get(name) or theirs.get(name))
            ours[name] = f"{before},{value}" if before else value
        return ours

    def _switches(self) -> Iterator[str]:
        plan, quirks = self.plan, self.quirks
        for words, applies in (
            (quirks.local, not plan.cli.prefix),
            (quirks.restricted, not plan.unrestricted),
            (quirks.offline, not plan.online),
            (quirks.unattended, plan.unattended),
            (quirks.supervised, not plan.own_subagents),
            (quirks.model, plan.model),
        ):
            for word in words if applies else ():
                name, equals, value = word.rpartition("=")
                yield name + equals + expand(value, plan.environment.for_cli)

    def _with_model(self, word: str) -> str:
        """Last of all, since an agent may have chosen the name, and it could read as a variable."""
        return word.replace("{model}", self.plan.model or "")

    def files(self) -> dict[str, str]:
        return {path.name: text for path, text in self._restricted_settings().items()}

    def stand_ins(self) -> dict[Path, str]:
        return {path: path.name for path in self._restricted_settings()}

    def _restricted_settings(self) -> dict[Path, str]:
        texts = {}
        for name, ours in self.quirks.restricted_settings.items() if self.plan.confinement else ():
            for path, text in self.plan.user_settings(name).items():
                if path.suffix == ".json":
                    texts[path] = json.dumps(_merged(parse_settings(text), ours))
                    continue
                with suppress(tomllib.TOMLDecodeError):  # the CLI will say what is wrong with it
                    settings = _merged(tomllib.loads(text), ours).items()
                    texts[path] = "".join(f"{json.dumps(k)} = {as_toml(v)}\n" for k, v in settings)
        return texts

    # The handshake

    def open(self) -> None:
        # With no capabilities offered, the agent uses its own shell and files.
        params = {"protocolVersion": _VERSION, "clientCapabilities": {}}
        self.call("initialize", params, self.initialized)

    def initialized(self, reply: Reply) -> None:
        self._capabilities = at(reply.result, "agentCapabilities")
        params: Json = {"cwd": self.plan.folder, "mcpServers": self._mcp_servers()}
        if reply.error:
            self.give_up(f"could not start: {reply.error}")
        elif (version := number_at(reply.result, "protocolVersion")) not in (None, _VERSION):
            self.give_up(f"speaks version {version} of ACP, and not {_VERSION}.", fatal=True)
        elif not self.plan.resume:
            self.call("session/new", params, self._opened)
        elif self._resume_method:
            self.call(self._resume_method, {"sessionId": self.session, **params}, self._opened)
        else:
            self.could_not_open("It cannot reopen a conversation.")

    @property
    def _resume_method(self) -> str:
        if "resume" in self.quirks.lacks:
            return ""
        if at(self._capabilities, "sessionCapabilities", "resume") not in (None, False):
            return "session/resume"
        return "session/load" if at(self._capabilities, "loadSession") else ""

    @property
    def takes_mcp(self) -> bool:
        lacks = self.quirks.lacks
        return "mcp" not in lacks and not (self.plan.resume and "mcp_after_resume" in lacks)

    def _mcp_servers(self) -> list[Json]:
        if (helpers := self.plan.helpers) is None or not self.takes_mcp:
            return []
        declares_http = at(self._capabilities, "mcpCapabilities", "http")
        if declares_http and "mcp_over_http" not in self.quirks.lacks:
            headers = [{"name": "Authorization", "value": f"Bearer {helpers.token}"}]
            return [{"type": "http", "name": SERVER_NAME, "url": helpers.url, "headers": headers}]
        program, *arguments = helpers.bridge
        variables = [{"name": name, "value": value} for name, value in helpers.variables.items()]
        return [{"name": SERVER_NAME, "command": program, "args": arguments, "env": variables}]

    def _opened(self, reply: Reply) -> None:
        if reply.code == LOGIN_CODE:
            return self.give_up(f"is not logged in: {reply.error}")
        self.session = self.session or text_at(reply.result, "sessionId")
        if reply.error or not self.session:
            return self.could_not_open(reply.error or "It named no session.")
        self.model = text_at(reply.result, "models", "currentModelId") or None
        self.read_options(reply.result)

        def chosen(choice: Reply) -> None:
            if choice.error:
                self.give_up(f"cannot use the model {wanted}: {choice.error}", fatal=True)
            else:
                can_switch = bool(self.model) and "switch_model" not in self.quirks.lacks
                can_resume = bool(self._resume_method)
                self.started(self.session, switch_model=can_switch, resume=can_resume)

        if (wanted := self.plan.model) and self.quirks.model:
            self.model = wanted
        # Also after a resume, which puts some agents back on their default model.
        if wanted and wanted != self.model:
            return self.write_model(wanted, chosen)
        return chosen(Reply())

    # Its model

    def read_options(self, holder: Any) -> None:
        for option in list_at(holder, "configOptions"):
            if at(option, "category") == "model":
                self._model_option = text_at(option, "id")
                self.model = text_at(option, "currentValue") or self.model

    def write_model(self, model: str, then: Callable[[Reply], None]) -> None:
        def note(reply: Reply) -> None:
            if not reply.error:
                self.model = model
                self.read_options(reply.result)
            then(reply)

        if "switch_model" in self.quirks.lacks:
            then(Reply(error="It cannot be given one here. Choose it in the CLI's own settings."))
        elif self._model_option:
            option = {"configId": self._model_option, "value": model}
            self.call("session/set_config_option", {"sessionId": self.session, **option}, note)
        else:
            self.call("session/set_model", {"sessionId": self.session, "modelId": model}, note)


def _merged(theirs: Any, ours: Any) -> Any:
    """Lists are joined, and None takes a key out.

    >>> _merged({"a": {"deny": [1], "mode": "any"}}, {"a": {"deny": [2], "mode": "ask"}})
    {'a': {'deny': [1, 2], 'mode': 'ask'}}
    """
    if isinstance(ours, Mapping):
        table = theirs if isinstance(theirs, dict) else {}
        both = table | {key: _merged(table.get(key), value) for key, value in ours.items()}
        return {key: value for key, value in both.items() if value is not None}
    return [*theirs, *ours] if isinstance(theirs, list) and isinstance(ours, list) else ours
