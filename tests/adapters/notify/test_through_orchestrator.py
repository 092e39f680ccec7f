"""From a stuck agent to the mock Telegram server and the stand-in desktop program."""

import logging
import math
import re
from contextlib import asynccontextmanager
from itertools import islice

import anyio
import pytest

from agentvera_core import Job, Orchestrator, Settings
from agentvera_core.adapters import DesktopNotifier, SqliteStore
from agentvera_core.errors import DeliveryError
from agentvera_core.events import Abilities, ToolCall
from agentvera_core.testing import FakeNotifier, FakeProcesses, ManualClock, MemoryStore
from agentvera_core.updates import DeliveryFailed
from tests.adapters.notify.support import KEY, OK, SILENCE, flood, refusal, until

pytestmark = pytest.mark.anyio

# An agent that can be neither messaged nor switched is reported at the first finding.
UNREACHABLE = Abilities(message=False, interrupt=False, switch_model=False)


def play(agent, prompt):
    if prompt.startswith("loop on "):
        call = ToolCall("shell", "sh", prompt.removeprefix("loop on "), "1 failed", failed=True)
        agent.emit(*[call] * 5)
    else:
        agent.finish()


class Host:
    def __init__(self):
        self.clock = ManualClock()
        self.updates = []

    @asynccontextmanager
    async def open(self, *notifiers, store=None):
        async with Orchestrator(
            Settings(),
            process=FakeProcesses(play, UNREACHABLE),
            notifier=notifiers,
            store=store,
            clock=self.clock,
            listener=self.updates.append,
        ) as self.fleet:
            yield

    async def run(self, prompt, title=None):
        job = Job(prompt, source="automation", agent="fake", title=title)
        return await self.fleet.wait(await self.fleet.submit(job))

    async def get_stuck(self, title="nightly", command="pytest"):
        status = await self.run(f"loop on {command}", title)
        assert status.attention
        await self.fleet.stop(status.id)

    async def hold_lasts(self, seconds, telegram):
        """No request is made a second early, and one is made on time."""
        before = len(telegram.requests)
        self.clock.advance(seconds - 1)
        await anyio.sleep(0.05)  # room for a request that must not come
        assert len(telegram.requests) == before
        self.clock.advance(1)
        await until(lambda: len(telegram.requests) > before)

    @property
    def failures(self):
        return [update.what for update in self.updates if isinstance(update.what, DeliveryFailed)]


@pytest.fixture
def host():
    return Host()


async def test_markup_characters_reach_telegram_unchanged(host, telegram):
    async with host.open(telegram.notifier()):
        await host.get_stuck(command="test_a.py <T> && [x](")
    [request] = telegram.requests
    assert "test_a.py <T> && [x](" in request["text"]
    assert "parse_mode" not in request


async def test_a_secret_in_a_command_reaches_no_channel(host, telegram, desktop):
    desktop.install()
    async with host.open(telegram.notifier(), DesktopNotifier()):
        await host.get_stuck(title="DB_PASS=swordfish", command="mysql -pswordfish")
    for text in (telegram.delivered[0], " ".join(desktop.calls[0]["args"])):
        assert "mysql -p***" in text
        assert "swordfish" not in text


async def test_flood_control_is_waited_out(host, telegram):
    telegram.answers.append(flood(30))
    async with host.open(telegram.notifier()):
        await host.get_stuck()
        await until(lambda: host.failures)
        await host.hold_lasts(30, telegram)
    assert len(telegram.delivered) == 1
    assert [failure.will_retry for failure in host.failures] == [True]


@pytest.mark.parametrize("restart", [False, True])
async def test_a_held_channel_holds_up_nothing_and_its_alerts_go_out_together(
    host, telegram, desktop, tmp_path, restart
):
    def opened():
        store = SqliteStore(tmp_path / "state.db")
        return host.open(telegram.notifier(), DesktopNotifier(), store=store)

    desktop.install()
    telegram.answers.append(flood(1000))
    titles = [f"job-{letter}" for letter in "abcdef"]
    async with opened():
        for title in titles:
            await host.get_stuck(title)
            await until(lambda: host.failures)
        assert (await host.run("an ordinary job")).state == "done"
        await until(lambda: len(desktop.calls) == 6)
        if not restart:
            await host.hold_lasts(1000, telegram)
    if restart:
        host.clock.advance(400)
        async with opened():
            await host.hold_lasts(600, telegram)
    async with opened():
        host.clock.advance(2000)  # nothing is left to send again

    [message] = telegram.delivered
    assert [message.count(title) for title in titles] == [1] * 6
    assert (len(telegram.requests), len(desktop.calls)) == (2, 6)


async def test_a_backlog_too_long_for_one_message_arrives_whole(host, telegram):
    telegram.answers.append(flood(30))
    titles = [f"job-{number:02}" for number in range(30)]
    async with host.open(telegram.notifier()):
        for title in titles:
            await host.get_stuck(title, command="pytest " + "-v " * 50)
        await until(lambda: host.failures)
        host.clock.advance(30)
        await until(lambda: titles[-1] in "".join(telegram.delivered))
    assert len(telegram.delivered) > 1
    assert {"".join(telegram.delivered).count(title) for title in titles} == {1}


async def test_a_backlog_that_grows_between_failures_and_restarts_repeats_nothing(host, telegram):
    store, titles = MemoryStore(), (f"job-{number:03}" for number in range(99))
    telegram.answers += [flood(30), OK, flood(30), OK, flood(30)]
    for failures, more in (1, 30), (2, 3), (3, 3):
        async with host.open(telegram.notifier(), store=store):
            host.clock.advance(30)
            await until(lambda: len(host.failures) == failures or failures == 1)  # noqa: B023
            for title in islice(titles, more):
                await host.get_stuck(title, command="pytest " + "-v " * 50)
                await until(lambda: host.failures)
    async with host.open(telegram.notifier(), store=store):
        host.clock.advance(30)
        await until(lambda: "job-035" in "".join(telegram.delivered))
    assert re.findall(r"job-(\d+)", "".join(telegram.delivered)) == [f"{n:03}" for n in range(36)]


async def test_a_backlog_on_the_desktop_is_not_cut(host, desktop):
    desktop.install(then="sys.exit('Timeout was reached')")
    async with host.open(DesktopNotifier()):
        for number in range(6):
            await host.get_stuck(f"job-{number}", command="pytest " + "-v " * 50)
            await until(lambda: host.failures)
        desktop.install()
        host.clock.advance(5)
        await until(lambda: "job-5" in str([call["args"] for call in desktop.calls]))
    shown = str([call["args"] for call in desktop.calls[1:]])
    assert re.findall(r"job-(\d)", shown) == list("012345")


@pytest.mark.parametrize(
    ("answer", "will_retry"),
    [(SILENCE, True), (refusal(401, "Unauthorized"), False), (refusal(500, f"No {KEY}"), True)],
    ids=["time-out", "401", "500"],
)
async def test_a_failure_is_reported_without_the_token(
    host, telegram, answer, will_retry, caplog, tmp_path
):
    caplog.set_level(logging.DEBUG)
    telegram.answers.append(answer)
    notifier = telegram.notifier(timeout=0.2 if answer is SILENCE else 15)
    store = SqliteStore(tmp_path / "state.db")
    async with host.open(notifier, store=store):
        await host.get_stuck()
        await until(lambda: host.failures)
        seen = host.updates, caplog.text, vars(host.fleet), host.fleet.status(), await store.load()
    assert [failure.will_retry for failure in host.failures] == [will_retry]
    assert KEY not in repr(seen)


async def test_awkward_text_reaches_the_desktop_program_as_data(host, desktop):
    desktop.install()
    async with host.open(DesktopNotifier()):
        await host.get_stuck(title="--icon='x'", command='echo "a\\b"; $(pwd)')
    *options, title, body = desktop.calls[0]["args"]
    assert options == ["--app-name=agentvera", "--print-id", "--"]
    assert "--icon='x'" in title
    assert 'echo "a\\\\b"; $(pwd)' in body
    assert "\n" in body


async def test_with_no_desktop_the_failure_is_reported_and_telegram_still_goes_out(
    host, telegram, desktop
):
    async with host.open(DesktopNotifier(), telegram.notifier()):
        await host.get_stuck()
    [failure] = host.failures
    assert (failure.channel, failure.will_retry) == ("DesktopNotifier", False)
    assert failure.error.startswith("No desktop")
    assert len(telegram.delivered) == 1


async def test_a_silent_telegram_holds_up_neither_jobs_nor_the_desktop(host, telegram, desktop):
    desktop.install()
    telegram.answers.append(SILENCE)
    async with host.open(telegram.notifier(timeout=600), DesktopNotifier()):
        await host.get_stuck()
        await until(lambda: telegram.requests and desktop.calls)
        assert (await host.run("an ordinary job")).state == "done"
        assert host.failures == []
        telegram.closing.set()


async def arrives_after(seconds, host, notifier):
    await anyio.wait_all_tasks_blocked()
    host.clock.advance(seconds - 1)
    await anyio.wait_all_tasks_blocked()
    assert notifier.alerts == []
    host.clock.advance(1)
    await anyio.wait_all_tasks_blocked()
    assert len(notifier.alerts) == 1


@pytest.mark.parametrize(
    ("asked", "seconds"),
    [
        ("30", 30),
        ("Wed, 21 Oct 2026 07:28:00 GMT", 5),
        (-3, 5),
        (math.nan, 5),
        ([30], 5),
        (1_800_000_030, 24 * 3600),
        (math.inf, 24 * 3600),
    ],
)
async def test_an_odd_retry_after_neither_ends_the_host_nor_silences_it(host, asked, seconds):
    notifier = FakeNotifier(failures=[DeliveryError("Slow down.", retry_after=asked)])
    async with host.open(notifier):
        await host.get_stuck()
        await arrives_after(seconds, host, notifier)


async def test_a_clock_set_back_between_hosts_does_not_lengthen_a_hold(host):
    store = MemoryStore()
    notifier = FakeNotifier(failures=[DeliveryError("Slow down.", retry_after=30)])
    async with host.open(notifier, store=store):
        await host.get_stuck()
    host.clock.jump(-8 * 3600)
    async with host.open(notifier, store=store):
        await arrives_after(30, host, notifier)


@pytest.mark.parametrize(
    ("failures", "arrives"),
    [
        ([DeliveryError("No network.")], True),
        ([DeliveryError("No network.")] * 2, False),
        ([DeliveryError("Slow down.", retry_after=30)], False),
    ],
)
async def test_closing_cuts_a_back_off_short_once_but_not_flood_control(host, failures, arrives):
    store, notifier = MemoryStore(), FakeNotifier(failures=list(failures))
    async with host.open(notifier, store=store):
        await host.get_stuck()
    assert (len(notifier.alerts), notifier.failures) == (arrives, [])
    host.clock.advance(30)
    async with host.open(notifier, store=store):
        await anyio.wait_all_tasks_blocked()
    assert len(notifier.alerts) == 1
