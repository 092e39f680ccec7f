"""Delivering alerts: one task a channel, so that none holds up another, and one for its answers."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeGuard

import anyio
import anyio.lowlevel

from ..effects import MAX_UNSENT_ALERTS, Alert
from ..engine import Engine
from ..errors import DeliveryError, StoreError
from ..policy.backoff import Backoff
from ..ports import AsyncClock, Notifier, Record, TwoWayNotifier
from ..text import excerpt
from ..updates import Answered, DeliveryFailed
from .exceptions import calling_port, describe
from .gateway import EngineGateway
from .inbox import ChannelInbox, records_under
from .masking import Masker
from .saver import Saver
from .stream import UpdateStream
from .wakeup import Wakeup

_RETRY = Backoff(5, 900)
_RETRY_RECEIVING = Backoff(1, 30)  # a chat service may keep a press for only a minute or two
_ATTEMPT_SECONDS = 120
_MAX_HOLD_SECONDS = 24 * 3600
_MAX_CHARS = 4000
_HEADING_CHARS = 20


def takes_answers(notifier: Notifier) -> TypeGuard[TwoWayNotifier]:
    return bool(getattr(notifier, "takes_answers", False))


class _Channel:
    def __init__(self, name: str, notifier: Notifier, saved: Record, now: float) -> None:
        self.name = name
        self.notifier = notifier
        self.sent_through: int = saved.get("sent_through", 0)
        self.hold_seconds: float = saved.get("hold_seconds", _MAX_HOLD_SECONDS)
        # The clock may have been set back since, which must not make the hold longer.
        self.not_before: float = min(saved.get("not_before", 0.0), now + self.hold_seconds)
        self.unsent: deque[Alert] = deque(maxlen=MAX_UNSENT_ALERTS)
        self.unsent += (Alert(text, "", agent) for text, agent in saved.get("receipts", ()))
        self.failures = 0
        self.is_backing_off = False  # held by our own guess, and not because the service asked
        self.hold = anyio.CancelScope()
        self.is_catching_up = False  # on what piled up while it was held
        self.inbox: ChannelInbox | None = None
        self.wakeup = Wakeup()
        self.settled = anyio.Event()  # nothing is being sent just now

    @property
    def record(self) -> Record:
        """The engine saves its own alerts, but knows nothing of the receipts for answers."""
        receipts = [[it.title, it.agent_id] for it in self.unsent if not (it.id or it.body)]
        record = {"sent_through": self.sent_through, "not_before": self.not_before}
        record |= {"hold_seconds": self.hold_seconds} if self.not_before else {}
        return {**record, "receipts": receipts} if receipts else record

    def add(self, alert: Alert) -> None:
        self.unsent.append(alert)
        if self.settled.is_set() and not self.not_before:
            self.settled = anyio.Event()
        self.wakeup.set()

    async def finish(self) -> None:
        await self.settled.wait()
        if self.not_before and self.is_backing_off:
            self.settled = anyio.Event()
            self.hold.cancel()
            await self.settled.wait()

    def backlog(self) -> list[Alert]:
        """As many of the oldest as fit in one message, so that a failure repeats none that has
        arrived. One that asks for an approval goes alone, to keep its buttons."""
        room = getattr(self.notifier, "max_chars", _MAX_CHARS) - _HEADING_CHARS
        batch: list[Alert] = []
        for alert in self.unsent:
            room -= len(f"{_text(alert)}\n\n".encode("utf-16-le", "replace")) // 2
            choices = self.inbox.choices(alert) if self.inbox else ()
            if room < 0 or any(isinstance(choice, Answered) for choice in choices):
                return batch or [alert]
            batch.append(alert)
        return batch


class Alerts:
    """A channel that fails is held, and what piles up meanwhile goes out in few messages."""

    def __init__(
        self,
        notifiers: Sequence[Notifier],
        records: Mapping[str, Record],
        *,
        clock: AsyncClock,
        saver: Saver,
        stream: UpdateStream,
        masker: Masker,
        engine: EngineGateway,
        can_answer: Callable[[str], bool],
    ) -> None:
        self._clock, self._saver, self._stream, self._engine = clock, saver, stream, engine
        self._masker = masker
        self._channels: list[_Channel] = []
        for index, notifier in enumerate(notifiers):
            twins = sum(type(other) is type(notifier) for other in notifiers[:index])
            name = type(notifier).__name__ + (f" {twins + 1}" if twins else "")
            channel = _Channel(name, notifier, records.get(f"channel/{name}", {}), clock.now())
            self._channels.append(channel)
            if takes_answers(notifier):
                channel.inbox = ChannelInbox(
                    saved=records_under(f"inbox/{name}/", records),
                    prefix=f"inbox/{name}/",
                    clock=clock,
                    engine=engine,
                    saver=saver,
                    can_answer=can_answer,
                    send=partial(self._add_receipt, channel),
                )
                notifier.connect(channel.inbox)
        self._receiving = anyio.CancelScope()

    def add(self, alert: Alert) -> None:
        for channel in self._channels:
            if alert.id > channel.sent_through:
                channel.add(alert)
        if not any(queued.id for channel in self._channels for queued in channel.unsent):
            self._engine.call(Engine.alerts_sent, alert.id)

    def add_unsaved(self, alert: Alert) -> None:
        """An alert about the store itself: the engine does not know of it, and its id is 0."""
        for channel in self._channels:
            channel.add(alert)

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            for channel in self._channels:
                tasks.start_soon(self._serve, channel)
            with self._receiving:
                async with anyio.create_task_group() as receivers:
                    for channel in self._channels:
                        if takes_answers(channel.notifier):
                            receivers.start_soon(self._receive, channel.name, channel.notifier)

    def stop_receiving(self) -> None:
        """What comes from now on waits at the service for the next opening."""
        self._receiving.cancel()

    async def finish(self) -> None:
        """Until each channel has sent all that it has, or is held. One that is backing off tries
        once more: its network may be back, and the next opening may be days away."""
        async with anyio.create_task_group() as tasks:
            for channel in self._channels:
                tasks.start_soon(channel.finish)

    async def _serve(self, channel: _Channel) -> None:
        while True:
            if not channel.unsent:
                channel.is_catching_up = False
                channel.settled.set()
                await channel.wakeup.wait()
            elif channel.not_before:
                channel.settled.set()
                with anyio.CancelScope() as channel.hold:
                    await self._clock.sleep_until(channel.not_before)
                if channel.settled.is_set():
                    channel.settled = anyio.Event()
                channel.not_before, channel.is_catching_up = 0.0, True
            else:
                await self._saver.save_if_possible()
                alerts = channel.backlog() if channel.is_catching_up else [channel.unsent[0]]
                await self._send(channel, alerts)

    async def _receive(self, name: str, notifier: TwoWayNotifier) -> None:
        failures, told = 0, set()
        while True:
            try:
                await self._saver.save()  # asking for more tells the service to forget the last
                with calling_port(_ATTEMPT_SECONDS):
                    await notifier.receive()
            except Exception as error:
                known = _as_delivery_error(error)
                failures += 1
                if failures == 1 and not isinstance(error, StoreError):
                    self._stream.port_failed(f"receiving answers through {name}", error)
                if known.permanent and (why := self._masker.mask(str(known))) not in told:
                    told.add(why)
                    self.add_unsaved(Alert(f"Answers through {name} do not arrive", why))
                delay = _wait_asked(known) or _RETRY_RECEIVING.after(failures)
                await self._clock.sleep_until(self._clock.now() + delay)
            else:
                failures = 0
                await anyio.lowlevel.checkpoint()

    async def _send(self, channel: _Channel, alerts: Sequence[Alert]) -> None:
        alert, delay = _together(alerts), None
        try:
            with calling_port(_ATTEMPT_SECONDS):
                await channel.notifier.notify(alert)
        except Exception as error:
            known = _as_delivery_error(error)
            if not known.permanent:
                channel.failures += 1
                asked = _wait_asked(known)
                channel.is_backing_off = not asked
                delay = channel.hold_seconds = asked or _RETRY.after(channel.failures)
            why = excerpt(self._masker.mask(str(known)), 500)
            failure = DeliveryFailed(channel.name, alert, why, bool(delay))
            self._stream.announce(failure, alert.agent_id)
        channel.not_before = self._clock.now() + delay if delay else 0.0
        if not delay:
            channel.sent_through, channel.failures = max(channel.sent_through, alert.id), 0
            for sent in alerts:
                if channel.unsent[0] is sent:  # unless newer ones have pushed it out meanwhile
                    channel.unsent.popleft()
            sent_by_all = min(each.sent_through for each in self._channels)
            self._engine.call(Engine.alerts_sent, sent_by_all)
        self._note(channel)

    def _add_receipt(self, channel: _Channel, text: str, agent_id: str | None) -> None:
        channel.add(Alert(self._masker.mask(text), "", agent_id))
        self._note(channel)

    def _note(self, channel: _Channel) -> None:
        self._saver.note({f"channel/{channel.name}": channel.record})


def _together(alerts: Sequence[Alert]) -> Alert:
    if len(alerts) == 1:
        return alerts[0]
    agents = {alert.agent_id for alert in alerts}
    return Alert(
        f"{len(alerts)} alerts",
        "\n\n".join(map(_text, alerts)),
        agents.pop() if len(agents) == 1 else None,
        id=max(alert.id for alert in alerts),
    )


def _text(alert: Alert) -> str:
    return f"{alert.title}\n{alert.body}".rstrip()


def _wait_asked(error: DeliveryError) -> float | None:
    """A notifier may pass on whatever its server sent, such as the text of a Retry-After header."""
    with suppress(TypeError, ValueError, OverflowError):
        if (seconds := float(error.retry_after or 0)) > 0:
            return min(seconds, _MAX_HOLD_SECONDS)
    return None


def _as_delivery_error(error: Exception) -> DeliveryError:
    return error if isinstance(error, DeliveryError) else DeliveryError(describe(error))
