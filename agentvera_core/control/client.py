"""The caller's end of the socket."""

import json
import os
import socket
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import cattrs

from .. import errors
from .._converter import converter
from ..errors import AgentveraError
from ..status import AgentStatus, FleetStatus, State
from .wire import address_of, line_of

_T = TypeVar("_T")
_LOOK_SECONDS = 30
_CHANGE_SECONDS = 300  # a stop returns once the agent is gone, and its worktree is wound up


class NoHost(AgentveraError):
    """No host answers for this store: none runs, or it does not offer control."""


class Host:
    """The running host of a store, from any process of the same user. Its calls block.

    Each does what the `Orchestrator`'s method of that name does, and raises what that raises.
    `NoHost` means that nothing was asked.
    """

    def __init__(self, store: str | os.PathLike[str]) -> None:
        self._store = store

    def process_id(self) -> int:
        return int(self._call("process_id", seconds=_LOOK_SECONDS))

    def status(
        self,
        *,
        states: Iterable[State | str] | None = None,
        attention: bool = False,
        limit: int | None = None,
    ) -> FleetStatus:
        """To ask for less than the whole, give a `limit` too, of 1,000 at most."""
        names = states if states is None or isinstance(states, str) else list(states)
        is_whole = states is None and not attention and limit is None
        wanted = () if is_whole else (names, attention, limit)
        return _read(self._call("status", *wanted, seconds=_LOOK_SECONDS), FleetStatus)

    def agent(self, agent_id: str) -> AgentStatus:
        return _read(self._call("agent", agent_id, seconds=_LOOK_SECONDS), AgentStatus)

    def find(self, key: str) -> AgentStatus | None:
        found = self._call("find", key, seconds=_LOOK_SECONDS)
        return _read(found, AgentStatus) if found else None

    def message(self, agent_id: str, text: str, *, interrupt: bool = False) -> None:
        self._call("message", agent_id, text, interrupt)

    def answer(self, agent_id: str, request: str, *, allow: bool) -> bool:
        return bool(self._call("answer", agent_id, request, allow))

    def stop(self, agent_id: str) -> AgentStatus:
        return _read(self._call("stop", agent_id), AgentStatus)

    def set_budget(self, agent_id: str, budget: Mapping[str, Any]) -> None:
        self._call("set_budget", agent_id, dict(budget))

    def _call(self, name: str, *arguments: object, seconds: float = _CHANGE_SECONDS) -> Any:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(seconds)
            try:
                address = address_of(self._store)
                key = address.key_file.read_text()
                connection.connect(str(address.socket))
            except OSError as error:
                is_usual = isinstance(error, FileNotFoundError | ConnectionRefusedError)
                why = "" if is_usual else f" ({error})"
                raise NoHost(f"No host answers for {self._store}{why}.") from None
            try:
                connection.sendall(line_of({"key": key, "call": name, "arguments": arguments}))
                with connection.makefile("rb") as replies:
                    reply = json.loads(replies.readline())
            except (OSError, ValueError) as error:
                is_slow = isinstance(error, TimeoutError)
                why = f"gave no answer in {seconds:g} s" if is_slow else "closed before it answered"
                raise AgentveraError(f"The host of {self._store} {why}.") from None
        if "error" in reply:
            kind = reply["kind"] if reply["kind"] in errors.__all__ else "AgentveraError"
            raise getattr(errors, kind)(reply["error"])
        return reply["result"]


def _read(data: object, kind: type[_T]) -> _T:
    try:
        return converter().structure(data, kind)
    except cattrs.BaseValidationError as error:
        why = "; ".join(cattrs.transform_error(error))
        raise AgentveraError(f"The host is of another release: {why}.") from error
