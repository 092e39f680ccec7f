"""The notifier port's contract."""

import secrets
from collections.abc import Callable, Iterable
from contextlib import nullcontext

import attrs

from ...effects import Alert
from ...errors import DeliveryError
from ...ports import Notifier
from ...text import clip
from .runner import PATIENCE_SECONDS, Contract, Unmet, expect, needs, opened


async def check_notifier(
    notifier: Notifier,
    delivered: Callable[[], Iterable[str]],
    *,
    unreachable: Notifier | None = None,
    only: str | None = None,
    patience: float = PATIENCE_SECONDS,
) -> list[str]:
    """Check a notifier, by really sending through it: aim it at a stand-in for its service.

    - `delivered`: every text that has arrived so far, as a person would see it.
    - `unreachable`: one of the same kind whose deliveries fail.
    """
    async with opened(notifier):
        subject = _Subject(notifier, delivered, unreachable)
        return await CONTRACT.run(lambda: nullcontext(subject), only, patience)


@attrs.frozen
class _Subject:
    notifier: Notifier
    delivered: Callable[[], Iterable[str]]
    unreachable: Notifier | None

    async def expect_once(self, alert: Alert, *parts: str) -> None:
        before = "\n".join(self.delivered())
        await self.notifier.notify(alert)
        after = "\n".join(self.delivered())
        for part in parts:
            times = after.count(part) - before.count(part)
            new = clip(after.removeprefix(before), 200)
            expect(times == 1, f"{part!r} arrived {times} times; what came was {new!r}.")


def _word() -> str:
    return "check" + secrets.token_hex(4)


CONTRACT = Contract[_Subject]()


@CONTRACT.check
async def an_alert_has_arrived_when_notify_returns(it: _Subject) -> None:
    """An alert is forgotten once `notify` returns: send its title and body once, and wait."""
    title, body = _word(), _word()
    await it.expect_once(Alert(title, body), title, body)


@CONTRACT.check
async def text_stays_text(it: _Subject) -> None:
    """Alerts quote agents. Pass their text as data, never as markup, an option or a script."""
    title, body = f"--{_word()} 'é'", 'test_a.py <T> && [x]( *b* "$HOME" \\n %s {0}\n🙂'
    await it.expect_once(Alert(title, body), title, body)


@CONTRACT.check
async def a_long_alert_arrives(it: _Subject) -> None:
    """Alerts that piled up go out as one. Split or shorten what the service would refuse."""
    title = _word()
    await it.expect_once(Alert(title, "One of many alerts.\n" * 1000), title)


@CONTRACT.check
async def unsendable_characters_cost_no_alert(it: _Subject) -> None:
    """Agents' output can hold NUL and lone surrogates. Replace what cannot be sent."""
    title = _word()
    await it.expect_once(Alert(title, "It printed \0 and \ud83d."), title)


@CONTRACT.check
async def a_failure_is_a_delivery_error(it: _Subject) -> None:
    """Raise `DeliveryError` with the cause and no secret, so that the alert is sent again."""
    async with opened(needs(it.unreachable)) as notifier:
        try:
            await notifier.notify(Alert(_word(), _word()))
        except DeliveryError:
            return
    raise Unmet("It reported no failure.")
