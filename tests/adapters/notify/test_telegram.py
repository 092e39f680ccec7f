import http.client
import logging
import socket
import traceback

import anyio
import pytest

from agentvera_core.adapters import TelegramNotifier
from agentvera_core.effects import Alert
from agentvera_core.errors import ConfigError, DeliveryError
from tests.adapters.notify.support import CHAT, KEY, OK, SILENCE, TOKEN, flood, refusal, until

pytestmark = pytest.mark.anyio

ALERT = Alert("Stuck", "pytest ran 5 times")
LONG = Alert("Backlog", "".join(f"line {number}\n" for number in range(1000)) + "end")


async def failure_of(notifier, alert=ALERT):
    with pytest.raises(DeliveryError) as caught:
        await notifier.notify(alert)
    return caught.value


def everything_about(error):
    """What a crash reporter would keep: each exception of the chain, and our frames' locals."""
    if error is None:
        return ""
    frames = traceback.StackSummary.extract(
        traceback.walk_tb(error.__traceback__), capture_locals=True
    )
    ours = [frame.locals for frame in frames if frame.filename != __file__]
    chain = everything_about(error.__cause__) + everything_about(error.__context__)
    return f"{error!r} {vars(error)} {ours} {chain}"


async def test_an_alert_is_one_plain_message_with_no_link_preview(telegram):
    await telegram.notifier().notify(ALERT)
    assert telegram.requests == [
        {
            "chat_id": CHAT,
            "text": "Stuck\n\npytest ran 5 times",
            "link_preview_options": {"is_disabled": True},
        }
    ]


async def test_a_test_message_shows_whether_the_token_works(telegram):
    await telegram.notifier(f" {TOKEN}\n").send_test()
    assert telegram.delivered[0].startswith("Test alert")
    with pytest.raises(DeliveryError, match="401: Unauthorized"):
        await telegram.notifier("1:revoked").send_test()


@pytest.mark.parametrize(
    ("text", "lengths"),
    [
        ("x" * 4096, [4096]),
        ("x" * 4097, [4096, 1]),
        ("🙂" * 2048, [2048]),
        ("🙂" * 2049, [2048, 1]),
        ("x" + "🙂" * 2048, [2048, 1]),
        ("x" * 3000 + "\n" + "y" * 3000, [3001, 3000]),
    ],
    ids=["full", "one over", "emoji", "one emoji over", "emoji on the edge", "at a line's end"],
)
async def test_long_text_is_split_and_nothing_is_lost(telegram, text, lengths):
    await telegram.notifier().notify(Alert("", text))
    assert [len(part) for part in telegram.delivered] == lengths
    assert "".join(telegram.delivered) == text


@pytest.mark.parametrize("body", ["", "a" + " " * 9000 + "b", "half \ud83d pair, \0"], ids=len)
async def test_text_that_telegram_would_refuse_still_goes_out(telegram, body):
    await telegram.notifier().notify(Alert("", body))
    assert len(telegram.delivered) == len(telegram.requests) > 0


async def test_a_retry_goes_on_from_the_part_that_failed(telegram):
    notifier = telegram.notifier()
    telegram.answers += [OK, flood(3)]
    await failure_of(notifier, LONG)
    await notifier.notify(LONG)
    await notifier.notify(LONG)
    assert "".join(telegram.delivered) == f"{LONG.title}\n\n{LONG.body}" * 2


async def test_another_alert_after_a_part_failed_goes_out_whole(telegram):
    notifier = telegram.notifier()
    telegram.answers += [OK, flood(3)]
    await failure_of(notifier, LONG)
    await notifier.notify(ALERT)
    assert telegram.delivered[-1] == "Stuck\n\npytest ran 5 times"


@pytest.mark.parametrize(
    ("answer", "permanent", "retry_after"),
    [
        (flood(30), False, 30),
        (refusal(429, "Too Many Requests", retry_after="soon"), False, None),
        (refusal(400, "Bad Request: chat not found"), True, None),
        (refusal(401, "Unauthorized"), True, None),
        (refusal(403, "Forbidden: bot was blocked by the user"), True, None),
        (refusal(421, "Misdirected Request: unallowed token specified"), True, None),
        (refusal(500, "Internal Server Error"), False, None),
        (b"HTTP/1.0 200 OK\r\n\r\n<html>Sign in to this network</html>", False, None),
        (b"HTTP/1.0 302 Found\r\nLocation: /elsewhere\r\n\r\n", False, None),
        ((200, ["ok"]), False, None),
        (b"", False, None),
    ],
)
async def test_a_failure_says_whether_and_when_to_retry(telegram, answer, permanent, retry_after):
    telegram.answers.append(answer)
    error = await failure_of(telegram.notifier())
    assert (error.permanent, error.retry_after) == (permanent, retry_after)
    assert len(telegram.requests) == 1


async def test_a_server_that_is_down_is_a_passing_fault():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        error = await failure_of(TelegramNotifier(TOKEN, CHAT, base_url=url, timeout=1))
    assert not error.permanent
    assert KEY not in everything_about(error)


async def test_a_silent_server_holds_up_neither_the_loop_nor_a_cancellation(telegram):
    telegram.answers.append(SILENCE)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(telegram.notifier(timeout=600).notify, ALERT)
        await until(lambda: telegram.requests)
        tasks.cancel_scope.cancel()
    assert telegram.delivered == []


async def test_a_group_that_moved_is_followed_and_the_host_is_told(telegram):
    told = []
    notifier = telegram.notifier(on_chat_moved=told.append)
    telegram.answers.append(refusal(400, "group chat was upgraded", migrate_to_chat_id=-1009))
    await notifier.notify(ALERT)
    await notifier.notify(ALERT)
    assert [request["chat_id"] for request in telegram.requests] == [CHAT, -1009, -1009]
    assert told == [notifier.chat_id] == [-1009]


async def test_a_chat_that_keeps_moving_is_not_chased(telegram):
    telegram.answers += [refusal(400, "upgraded", migrate_to_chat_id=-n) for n in range(1, 9)]
    await failure_of(telegram.notifier())
    assert len(telegram.requests) == 2


@pytest.mark.parametrize(
    "answer",
    [
        SILENCE,
        refusal(401, "Unauthorized"),
        refusal(500, f"No route for /bot{TOKEN.replace(':', '%3A')}/sendMessage"),
        f"HTTP/1.0 404 Not Found\r\n\r\nCannot POST /bot{TOKEN}".encode(),
        f"POST /bot{TOKEN}/sendMessage HTTP/1.1\r\n".encode(),
    ],
    ids=["time-out", "401", "500 that quotes it", "page that quotes it", "echo"],
)
async def test_the_token_is_in_no_error_log_or_repr(telegram, answer, caplog, capfd, monkeypatch):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setattr(http.client.HTTPConnection, "debuglevel", 1)
    telegram.answers.append(answer)
    notifier = telegram.notifier(timeout=0.2 if answer is SILENCE else 15)
    error = await failure_of(notifier)
    seen = everything_about(error), caplog.text, capfd.readouterr(), notifier, vars(notifier)
    assert KEY not in repr(seen)


async def test_a_proxy_never_sees_an_unencrypted_request(telegram, monkeypatch):
    monkeypatch.setenv("http_proxy", telegram.url)  # as a proxy, it would be sent a full address
    monkeypatch.setenv("no_proxy", "")
    await telegram.notifier().notify(ALERT)
    assert len(telegram.delivered) == 1


@pytest.mark.parametrize(
    ("mistake", "named"),
    [
        ({"token": f"1234567: {KEY}"}, ["token"]),
        ({"token": f"bot{TOKEN}"}, ["token"]),
        ({"token": None}, ["token"]),
        ({"token": CHAT, "chat_id": TOKEN}, ["token", "chat_id"]),
        ({"chat_id": "my group"}, ["chat_id"]),
        ({"base_url": f"127.0.0.1/bot{TOKEN}"}, ["base_url"]),
        ({"timeout": 0}, ["timeout"]),
        ({"answer_from": ["@me"]}, ["answer_from"]),
        ({"answer_from": True}, ["answer_from"]),
        ({"answer_from": [CHAT]}, ["answer_from"]),
        ({"answer_from": TOKEN}, ["answer_from"]),
        ({"answer_from": [7], "chat_id": "@channel"}, ["chat_id"]),
    ],
)
def test_a_bad_argument_is_named_and_the_token_is_not_shown(telegram, mistake, named):
    with pytest.raises(ConfigError) as caught:
        TelegramNotifier(**{"token": TOKEN, "chat_id": CHAT, "base_url": telegram.url} | mistake)
    assert [problem.split(" must ")[0].split()[-1] for problem in caught.value.problems] == named
    assert KEY not in everything_about(caught.value)
