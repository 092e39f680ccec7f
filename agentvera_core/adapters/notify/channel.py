"""What the built-in notifiers share."""

from abc import ABC, abstractmethod

import anyio
import attrs

from ..._validation import Allowed
from ...effects import Alert
from ...errors import ConfigError, DeliveryError

_TIMEOUT = Allowed(default=15.0, kind=float, low=0.01, high=600)


class Channel(ABC):
    """Makes one attempt for each call. Trying again is the orchestrator's job."""

    def __init__(self, timeout: float) -> None:
        if _TIMEOUT.clean(timeout) is None:
            raise ConfigError(_TIMEOUT.complaint("timeout", timeout))
        self._timeout = timeout

    async def notify(self, alert: Alert) -> None:
        """Return once delivered, or raise `DeliveryError` within the time-out."""
        sendable = attrs.evolve(alert, title=_sendable(alert.title), body=_sendable(alert.body))
        with anyio.move_on_after(self._timeout):
            return await self._deliver(sendable)
        raise DeliveryError(f"{type(self).__name__} got no answer within {self._timeout:g} s.")

    async def send_test(self) -> None:
        """Send a test message now. A `DeliveryError` says what to put right."""
        await self.notify(Alert("Test alert", "Alerts about your agents will arrive here."))

    @abstractmethod
    async def _deliver(self, alert: Alert) -> None: ...


def _sendable(text: str) -> str:
    # An agent's output can hold NUL, which no argument can, and half a surrogate pair.
    return text.replace("\0", "?").encode(errors="replace").decode()
