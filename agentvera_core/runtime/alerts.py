"""Delivering alerts: one task a channel, so that none holds up another."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence

import anyio

from ..effects import MAX_UNSENT_ALERTS, Alert
from ..errors import DeliveryError
from ..policy.backoff import Backoff
from ..ports import AsyncClock, Notifier, Record
from ..text import excerpt
from ..updates import DeliveryFailed
from .exceptions import calling_port, describe
from .masking import Masker
from .saver import Saver
from .stream import UpdateStream
from .wakeup import Wakeup

_RETRY = Backoff(5, 900)
_ATTEMPT_SECONDS = 120


class _Channel:
    def __init__(self, name: str, notifier: Notifier, saved: Record) -> None:
        self.name = name
        self.notifier = notifier
        self.sent_through: int = saved.get("sent_through", 0)
        self.not_before: float = saved.get("not_before", 0.0)
        self.unsent: deque[Alert] = deque(maxlen=MAX_UNSENT_ALERTS)
        self.failures = 0
        self.wakeup = Wakeup()
        self.settled = anyio.Event()  # nothing is being sent just now

    def add(self, alert: Alert) -> None:
        self.unsent.append(alert)
        if self.settled.is_set() and not self.not_before:
            self.settled = anyio.Event()
        self.wakeup.set()


class Alerts:
    """A channel that fails is held, and what piles up meanwhile goes out as one alert."""

    def __init__(
        self,
        notifiers: Sequence[Notifier],
        records: Mapping[str, Record],
        *,
        clock: AsyncClock,
        saver: Saver,
        stream: UpdateStream,
        masker: Masker,
        on_sent: Callable[[int], None],
    ) -> None:
        self._clock, self._saver, self._stream, self._on_sent = clock, saver, stream, on_sent
        self._masker = masker
        self._channels: list[_Channel] = []
        for index, notifier in enumerate(notifiers):
            twins = sum(type(other) is type(notifier) for other in notifiers[:index])
            name = type(notifier).__name__ + (f" {twins + 1}" if twins else "")
            self._channels.append(_Channel(name, notifier, records.get(f"channel/{name}", {})))

    def add(self, alert: Alert) -> None:
        for channel in self._channels:
            if alert.id > channel.sent_through:
                channel.add(alert)
        if not any(queued.id for channel in self._channels for queued in channel.unsent):
            self._on_sent(alert.id)

    def add_unsaved(self, alert: Alert) -> None:
        """An alert about the store itself: the engine does not know of it, and its id is 0."""
        for channel in self._channels:
            channel.add(alert)

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            for channel in self._channels:
                tasks.start_soon(self._serve, channel)

    async def finish(self) -> None:
        """Until each channel has sent all that it has, or is held."""
        for channel in self._channels:
            await channel.settled.wait()

    async def _serve(self, channel: _Channel) -> None:
        while True:
            if not channel.unsent:
                channel.settled.set()
                await channel.wakeup.wait()
            elif channel.not_before:
                channel.settled.set()
                await self._clock.sleep_until(channel.not_before)
                channel.settled = anyio.Event()
                await self._send(channel, tuple(channel.unsent))
            else:
                await self._saver.save_if_possible()
                await self._send(channel, (channel.unsent[0],))

    async def _send(self, channel: _Channel, alerts: Sequence[Alert]) -> None:
        alert, delay = _together(alerts), None
        try:
            with calling_port(_ATTEMPT_SECONDS):
                await channel.notifier.notify(alert)
        except Exception as error:
            known = error if isinstance(error, DeliveryError) else DeliveryError(describe(error))
            if not known.permanent:
                channel.failures += 1
                delay = known.retry_after or _RETRY.after(channel.failures)
            why = excerpt(self._masker.mask(str(known)), 500)
            failure = DeliveryFailed(channel.name, alert, why, bool(delay))
            self._stream.announce(failure, alert.agent_id)
        channel.not_before = self._clock.now() + delay if delay else 0.0
        if not delay:
            channel.sent_through, channel.failures = max(channel.sent_through, alert.id), 0
            for sent in alerts:
                if channel.unsent[0] is sent:  # unless newer ones have pushed it out meanwhile
                    channel.unsent.popleft()
            self._on_sent(min(each.sent_through for each in self._channels))
        record = {"sent_through": channel.sent_through, "not_before": channel.not_before}
        self._saver.note({f"channel/{channel.name}": record})


def _together(alerts: Sequence[Alert]) -> Alert:
    if len(alerts) == 1:
        return alerts[0]
    body = "\n\n".join(f"{alert.title}\n{alert.body}" for alert in alerts)
    return Alert(f"{len(alerts)} alerts", body, id=max(alert.id for alert in alerts))
