"""The runtime's one way into the engine."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Concatenate, ParamSpec, Protocol, TypeVar

from ..engine import Engine
from ..events import Event, TurnEnded
from ..settings import Settings
from ..status import AgentStatus, FleetStatus, State
from .masking import Masker

_P = ParamSpec("_P")
_T = TypeVar("_T")
_E = TypeVar("_E", bound=Event)


class EngineView(Protocol):
    """The calls of an `Engine` that change nothing."""

    @property
    def settings(self) -> Settings: ...

    def status(
        self,
        *,
        states: Iterable[State | str] | None = None,
        attention: bool = False,
        limit: int | None = None,
    ) -> FleetStatus: ...

    def status_in_parts(self) -> Iterator[list[AgentStatus]]: ...

    def agent(self, agent_id: str) -> AgentStatus: ...

    def needs_look(self, agent_id: str, turn: TurnEnded) -> bool: ...

    def find(self, key: str) -> AgentStatus | None: ...

    def waiting_messages(self, agent_id: str) -> tuple[str, ...]: ...

    def queued_ids(self) -> Iterator[str]: ...

    def folders_in_use(self) -> set[str]: ...
    def bases_in_use(self) -> set[str]: ...

    def helpers(self, parent_id: str, ids: Sequence[str] = ()) -> list[AgentStatus]: ...


class EngineGateway:
    """Every input passes here, and `follow_up` then acts on what the engine made of it.

    Nothing waits in between, so no task can see a decision that has not been handed on. Every
    input has its secrets taken out here, so the engine never holds one.
    """

    def __init__(self, engine: Engine, masker: Masker, follow_up: Callable[[], None]) -> None:
        self.view: EngineView = engine
        self._engine = engine
        self._masker = masker
        self._follow_up = follow_up

    def call(
        self, method: Callable[Concatenate[Engine, _P], _T], *args: _P.args, **kwargs: _P.kwargs
    ) -> _T:
        """Make a request, as in ``call(Engine.stop, agent_id)``."""
        self._masker.read_environment()
        try:
            return method(self._engine, *map(self._masker.conceal, args), **kwargs)
        finally:
            self._follow_up()  # a refusal can have effects too, such as an alert

    def observe(self, agent_id: str, event: _E, run_id: str | None = None) -> _E:
        """Report an event, and return it as the engine saw it."""
        self._masker.read_environment()
        masked: _E = self._masker.mask_fields(event)
        self._engine.observe(agent_id, masked, run_id)
        if not self._engine.was_routine:
            self._follow_up()
        return masked
