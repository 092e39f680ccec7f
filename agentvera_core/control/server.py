"""The host's end of the socket."""

import json
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio
import anyio.lowlevel
import attrs
from anyio.abc import SocketListener, SocketStream, TaskStatus
from anyio.streams.buffered import BufferedByteReceiveStream

from .._converter import converter
from .._groups import ungrouped
from .._logs import masked_logger
from .._own_files import real_path
from ..errors import AgentveraError, ConfigError
from ..status import FleetStatus
from .wire import MAX_REQUEST_BYTES, MAX_STATUS_LIMIT, Address, address_of, line_of

if TYPE_CHECKING:
    from ..runtime import Orchestrator

_REQUEST_SECONDS = 30
_LOOK_SECONDS = 2.0
_LAST_REPLIES_SECONDS = 2
_PIECE_BYTES = 50_000
_HUNG_UP = (anyio.BrokenResourceError, anyio.IncompleteRead, anyio.DelimiterNotFound, OSError)

_log = masked_logger(__name__)


@asynccontextmanager
async def offer_control(
    fleet: "Orchestrator", store: str | os.PathLike[str]
) -> AsyncIterator[None]:
    """Let the ``agentvera`` command, or any `Host`, reach this open fleet by its store's path.

    For a fleet whose store is no file, any path will do as its name. Only this user can connect,
    and no agent with less than full access. Raises `AgentveraError` if that name is taken.
    """
    with ungrouped():
        async with anyio.create_task_group() as tasks:
            server = _Server(fleet, real_path(store))
            await tasks.start(server.serve)
            try:
                yield
            finally:
                # A stop may be what ends the host's work, and its caller is still owed a reply.
                with anyio.move_on_after(_LAST_REPLIES_SECONDS, shield=True):
                    await server.until_idle()
                tasks.cancel_scope.cancel()


async def _pieces(status: object) -> list[bytes]:
    """The line with this result. A status is encoded, and let go of, a few agents at a time."""
    if not isinstance(status, FleetStatus):
        return [line_of({"result": status})]
    agents, rest = list(reversed(status.agents)), attrs.evolve(status, agents=())
    del status
    fields = converter().unstructure(rest)
    del fields["agents"]
    piece = f'{{"result": {json.dumps(fields)[:-1]}, "agents": ['
    pieces = []
    while agents:
        piece += json.dumps(converter().unstructure(agents.pop())) + "," * bool(agents)
        if len(piece) >= _PIECE_BYTES:
            pieces.append(piece.encode())
            piece = ""
            await anyio.lowlevel.checkpoint()
    return [*pieces, f"{piece}]}}}}\n".encode()]


class _Server:
    def __init__(self, fleet: "Orchestrator", store: Path) -> None:
        self._fleet, self._store = fleet, store
        self._key = secrets.token_hex(32)
        self._calls = 0

    async def until_idle(self) -> None:
        while self._calls:  # noqa: ASYNC110
            await anyio.sleep(0.01)

    async def serve(self, *, task_status: TaskStatus[None]) -> None:
        address, listener = await self._listen()
        task_status.started()
        while True:
            await self._serve_until_deleted(address, listener)
            while True:
                with suppress(AgentveraError):
                    address, listener = await self._listen()
                    break
                await anyio.sleep(_LOOK_SECONDS)

    async def _listen(self) -> tuple[Address, SocketListener]:
        try:
            address = address_of(self._store)
            with suppress(FileNotFoundError, ConnectionRefusedError):  # none, or a dead host's
                await (await anyio.connect_unix(address.socket)).aclose()
                raise AgentveraError(f"Another host already answers for {self._store}.")
            address.key_file.touch(0o600)
            address.key_file.write_text(self._key)
            return address, await anyio.create_unix_listener(address.socket, mode=0o600)
        except OSError as error:
            raise AgentveraError(f"No socket could be made for {self._store}: {error}.") from error

    async def _serve_until_deleted(self, address: Address, listener: SocketListener) -> None:
        """Systems clean their temporary folder, and a host may outlast that."""
        try:
            async with listener, anyio.create_task_group() as tasks:
                tasks.start_soon(listener.serve, self._take_call)
                while self._is_ours(address) and address.socket.exists():  # noqa: ASYNC110
                    await anyio.sleep(_LOOK_SECONDS)
                tasks.cancel_scope.cancel()
        except* OSError as errors:  # out of file handles, say, which must not end the night
            _log.warning("The control socket failed, and is made again: %s", errors.exceptions[0])
            await anyio.sleep(_LOOK_SECONDS)
        finally:
            for file in address if self._is_ours(address) else ():
                file.unlink(missing_ok=True)

    def _is_ours(self, address: Address) -> bool:
        with suppress(OSError):
            return address.key_file.read_bytes() == self._key.encode()
        return False

    async def _take_call(self, stream: SocketStream) -> None:
        with suppress(*_HUNG_UP):
            async with stream:
                with anyio.fail_after(_REQUEST_SECONDS):
                    reader = BufferedByteReceiveStream(stream)
                    line = await reader.receive_until(b"\n", MAX_REQUEST_BYTES)
                self._calls += 1
                try:
                    for piece in await self._reply(line):
                        await stream.send(piece)
                finally:
                    self._calls -= 1

    async def _reply(self, line: bytes) -> list[bytes]:
        """Nothing that a caller sends may end the night, so every exception becomes a reply."""
        try:
            request = json.loads(line)
            if not secrets.compare_digest(str(request["key"]).encode(), self._key.encode()):
                raise AgentveraError("That is not this host's key.")
            return await _pieces(await self._call(request["call"], request["arguments"]))
        except AgentveraError as error:
            return [line_of({"error": str(error), "kind": type(error).__name__})]
        except Exception as error:
            _log.debug("A request on the control socket failed", exc_info=True)
            why = f"The host could not take that request: {error!r}."
            return [line_of({"error": why, "kind": ""})]

    async def _call(self, name: str, arguments: list[Any]) -> object:
        fleet = self._fleet
        match name, arguments:
            case "process_id", []:
                return os.getpid()
            case "status", []:
                return await fleet.whole_status()
            case "status", [states, bool(attention), limit]:
                if limit is None or limit > MAX_STATUS_LIMIT:
                    raise ConfigError(
                        f"A host gives its whole status, or one with a limit of {MAX_STATUS_LIMIT} "
                        f"at most; got {limit}."
                    )
                return fleet.status(states=states, attention=attention, limit=limit)
            case "agent", [str(agent)]:
                return converter().unstructure(fleet.agent(agent))
            case "find", [str(key)]:
                return converter().unstructure(fleet.find(key))
            case "message", [str(agent), str(text), bool(interrupt)]:
                await fleet.message(agent, text, interrupt=interrupt)
            case "answer", [str(agent), str(request), bool(allow)]:
                return await fleet.answer(agent, request, allow=allow)
            case "stop", [str(agent)]:
                return converter().unstructure(await fleet.stop(agent))
            case "set_budget", [str(agent), dict(budget)]:
                await fleet.set_budget(agent, budget)
            case _:
                raise AgentveraError(f"The host knows no such {name!r}. Is it of another release?")
        return None
