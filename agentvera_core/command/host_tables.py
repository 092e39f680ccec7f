"""The tables of a jobs file that a Python host would write as code: CLIs, accounts and alerts."""

import os
import re
import shlex
from pathlib import Path
from typing import Any, Literal

import attrs

from ..adapters import (
    AgentCli,
    DesktopNotifier,
    Footprint,
    GitWorkspace,
    LocalAgents,
    TelegramNotifier,
)
from ..adapters.agents import CATALOGUE
from ..errors import ConfigError
from ..testing import SCRIPTED
from ..text import excerpt
from .tables import Problems, Table, checked

HOST_TABLES = ("agents", "alerts", "host", "prices")
TOKEN_VARIABLE = "TELEGRAM_BOT_TOKEN"

_HOST = {"approvals": str, "record": bool, "variables": list, "worktrees": str}
_ALERTS = {"desktop": bool, "telegram": dict}
_TELEGRAM: dict[str, Any] = {
    "chat_id": int | str,
    "answer_from": list | int | str,
    "token_variable": str,
    "base_url": str,
}
_CLI: dict[str, Any] = {
    **dict.fromkeys(("command", "prefix"), str | list),
    **dict.fromkeys(("protocol", "install", "login"), str),
    **dict.fromkeys(("models", "environment", "footprint"), dict),
    **dict.fromkeys(("asks", "tells_spend"), bool),
}
_FOOTPRINT: dict[str, Any] = {
    field.name: str | list if field.default == () else type(field.default)
    for field in attrs.fields(Footprint)
}


@attrs.define
class HostSetup:
    clis: list[AgentCli] = attrs.Factory(lambda: [SCRIPTED])
    accounts: dict[str, dict[str, str | None]] = attrs.field(factory=dict, repr=False)
    notifiers: list[DesktopNotifier | TelegramNotifier] = attrs.Factory(list)
    prices: Table = attrs.Factory(dict)
    variables: list[str] = attrs.Factory(list)
    worktrees: str | None = None
    approve: Literal["later", "deny"] = "later"
    records: bool = True

    def agents(self) -> LocalAgents:
        return LocalAgents(
            *self.clis,
            accounts=self.accounts,
            variables=self.variables,
            prices=self.prices,
            workspace=GitWorkspace(self.worktrees),
        )


def read_host(document: Table, folder: Path, problems: Problems) -> HostSetup:
    """Takes what it reads out of the document, which leaves the settings."""
    host = HostSetup()
    with problems.of():
        options = checked("host", document.pop("host", {}), _HOST)
        if (approvals := options.get("approvals", "ask")) not in ("ask", "deny"):
            raise ConfigError(f"host.approvals must be 'ask' or 'deny'; got {approvals!r}.")
        host.approve = "later" if approvals == "ask" else "deny"
        host.records = options.get("record", True)
        host.variables = _texts("host.variables", options.get("variables", []))
        host.worktrees = in_full(options["worktrees"], folder) if "worktrees" in options else None
    with problems.of():
        for name, table in checked("agents", document.pop("agents", {})).items():
            with problems.of():
                host.clis.append(_cli(name, table, folder))
    accounts = document.get("accounts")  # the settings say what else is wrong with it
    for name, table in accounts.items() if isinstance(accounts, dict) else ():
        if isinstance(table, dict) and "environment" in table:
            with problems.of():
                place = f"accounts.{name}.environment"
                host.accounts[name] = _environment(place, table.pop("environment"), folder)
    with problems.of():
        alerts = checked("alerts", document.pop("alerts", {}), _ALERTS)
        host.notifiers += [DesktopNotifier()] * alerts.get("desktop", True)
        host.notifiers += [_telegram(alerts["telegram"])] if "telegram" in alerts else []
    with problems.of():
        host.prices = checked("prices", document.pop("prices", {}))
        host.agents()
    return host


def in_full(path: str, folder: Path) -> str:
    if "\0" in path:
        raise ConfigError(f"A path cannot hold a NUL; got {path!r}.")
    return os.path.normpath(folder / os.path.expanduser(path))  # noqa: PTH111 - never raises


def _cli(name: str, table: object, folder: Path) -> AgentCli:
    """A table under the name of a known CLI changes just the keys that it has."""
    place = f"agents.{name}"
    fields = checked(place, table, _CLI)
    if "command" not in fields and name not in CATALOGUE:
        raise ConfigError(f"{place} needs a command.")
    for key in {"command", "prefix"} & fields.keys():
        fields[key] = _words(f"{place}.{key}", fields[key])
    if fields.get("command") and not fields.get("prefix"):
        program, *arguments = fields["command"]
        program = in_full(program, folder) if "/" in program else program
        fields["command"] = [program, *(_if_path(word, folder) for word in arguments)]
    if "environment" in fields:
        is_far = bool(fields.get("prefix"))
        variables = _environment(
            f"{place}.environment", fields["environment"], None if is_far else folder
        )
        fields["environment"] = {key: text for key, text in variables.items() if text is not None}
    _texts(f"{place}.models", list(fields.get("models", {}).values()))
    if "footprint" in fields:
        fields["footprint"] = checked(f"{place}.footprint", fields["footprint"], _FOOTPRINT)
    try:
        if "footprint" in fields:
            fields["footprint"] = Footprint(**fields["footprint"])
        known = CATALOGUE.get(name)
        return attrs.evolve(known, **fields) if known else AgentCli(name, **fields)
    except ConfigError as error:
        raise ConfigError(f"{place}: {error}") from None


def _words(place: str, command: str | list[Any]) -> list[str]:
    try:
        words = shlex.split(command) if isinstance(command, str) else command
    except ValueError as error:
        raise ConfigError(f"{place} is no command line: {error}.") from None
    return _texts(place, words)


def _texts(place: str, values: list[Any]) -> list[str]:
    for value in values:
        if not isinstance(value, str) or "\0" in value:
            got = excerpt(repr(value), 80)
            raise ConfigError(f"{place} takes only text, with no NUL; got {got}.")
    return values


def _if_path(text: str, folder: Path) -> str:
    return in_full(text, folder) if text.startswith(("~/", "./", "../")) else text


def _environment(place: str, table: object, folder: Path | None) -> dict[str, str | None]:
    """``${NAME}`` is the host's variable, so that no key need be in the file. False removes one."""
    variables: dict[str, str | None] = {}
    for name, value in checked(place, table).items():
        if not name or "=" in name or "\0" in name:
            raise ConfigError(f"{place} has {name!r}, which is no variable's name.")
        if value is False:
            variables[name] = None
            continue
        if not isinstance(value, str) or "\0" in value:  # perhaps a secret, so it is not shown
            raise ConfigError(f"{place}.{name} takes only text, in quotes and with no NUL.")
        parts = re.split(r"\$\{(\w+)\}", _if_path(value, folder) if folder else value)
        parts[1::2] = [_variable(f"{place}.{name}", each) for each in parts[1::2]]
        variables[name] = "".join(parts)
    return variables


def _variable(place: str, name: str) -> str:
    if not name.isidentifier():  # and so perhaps the secret itself, which must not be shown
        raise ConfigError(f"{place} must be the name of an environment variable.")
    if not (value := os.environ.get(name)):
        raise ConfigError(f"{place} needs the environment variable {name}, which is not set.")
    return value


def _telegram(table: Table) -> TelegramNotifier:
    place = "alerts.telegram"
    if "token" in table:
        raise ConfigError(
            f"{place}.token cannot be in the file, which agents may read. "
            f"Put it in the environment variable {TOKEN_VARIABLE}."
        )
    fields = checked(place, table, _TELEGRAM)
    if "chat_id" not in fields:
        raise ConfigError(f"{place} needs a chat_id.")
    name = fields.pop("token_variable", TOKEN_VARIABLE)
    token = _variable(f"{place}.token_variable" if "token_variable" in table else place, name)
    del os.environ[name]  # whoever holds it can answer for the person, so no agent may inherit it
    try:
        return TelegramNotifier(token, **fields)
    except ConfigError as error:
        raise ConfigError(*(f"{place}: {problem}" for problem in error.problems)) from None
