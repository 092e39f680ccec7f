import html

import pytest

from agentvera_core.adapters import DesktopNotifier
from agentvera_core.errors import DeliveryError
from agentvera_core.testing import FakeNotifier, check_notifier
from agentvera_core.testing.contracts.notifier import CONTRACT
from tests.adapters.notify.conftest import desktop, run_on, telegram  # noqa: F401
from tests.contracts.support import assert_caught

pytestmark = pytest.mark.anyio


class Naive:
    def __init__(self, show):
        self.show, self.shown = show, []

    async def notify(self, alert):
        self.shown.append(self.show(f"{alert.title}\n{alert.body}"))


BROKEN = {
    "an_alert_has_arrived_when_notify_returns": (lambda text: "", "arrived 0 times"),
    "text_stays_text": (lambda text: text.replace("<T>", ""), "arrived 0 times"),
    "a_long_alert_arrives": (lambda text: text if len(text) < 4096 else "", "arrived 0 times"),
    "unsendable_characters_cost_no_alert": (lambda text: text.encode().decode(), "UnicodeEncode"),
    "a_failure_is_a_delivery_error": (lambda text: "", "no failure"),
}


async def test_telegram_notifier_passes(telegram):  # noqa: F811
    passed = await check_notifier(
        telegram.notifier(), lambda: telegram.delivered, unreachable=telegram.notifier("1:wrong")
    )
    assert passed == list(CONTRACT.checks)


async def test_desktop_notifier_passes(desktop):  # noqa: F811
    def shown():
        for *_, title, body in (call["args"] for call in desktop.calls):
            yield title + "\n" + html.unescape(body.replace("\\\\", "\\"))

    desktop.install()
    passed = await check_notifier(DesktopNotifier(), shown)
    desktop.install(then="sys.exit(1)")
    passed += await check_notifier(
        DesktopNotifier(),
        shown,
        unreachable=DesktopNotifier(),
        only="a_failure_is_a_delivery_error",
    )
    assert passed == list(CONTRACT.checks)


async def test_fake_notifier_passes():
    fake, down = FakeNotifier(), FakeNotifier(failures=[DeliveryError("It is down.")])
    passed = await check_notifier(
        fake, lambda: [f"{alert.title}\n{alert.body}" for alert in fake.alerts], unreachable=down
    )
    assert passed == list(CONTRACT.checks)


@pytest.mark.parametrize("name", CONTRACT.checks)
async def test_each_check_catches_a_broken_notifier(name):
    show, saying = BROKEN[name]
    naive = Naive(show)
    await assert_caught(
        check_notifier, naive, lambda: naive.shown, unreachable=naive, only=name, saying=saying
    )
