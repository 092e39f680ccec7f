"""Replies and buttons, from the loopback Bot API through an orchestrator to its agents."""

import logging
from contextlib import asynccontextmanager
from itertools import count

import pytest

from agentvera_core import Orchestrator, Settings, State
from agentvera_core.adapters import SqliteStore, TelegramNotifier
from agentvera_core.adapters.notify.telegram_answers import MAX_MESSAGES_KEPT, Chat
from agentvera_core.effects import Alert
from agentvera_core.events import PermissionAsked, ToolCall
from agentvera_core.testing import FakeNotifier, FakeProcesses, ManualClock, MemoryStore
from agentvera_core.updates import AlertsSent, Answered, DeliveryFailed, Messaged, PortFailed
from tests.adapters.notify.chat import BOT, GROUP, ME, STRANGER, buttons, user
from tests.adapters.notify.support import CHAT, KEY, TOKEN, flood, refusal, until
from tests.support.scenario import job

pytestmark = pytest.mark.anyio


def play(agent, prompt):
    task = agent.start.job.prompt
    if task.startswith("ask "):
        agent.emit(PermissionAsked("0", "shell", "Bash", task.removeprefix("ask ")))
    elif prompt == task:
        agent.emit(ToolCall("read", "Read", "notes"))
        agent.finish(f"BLOCKED: which database is {task} for?")


class Host:
    def __init__(self, chat):
        self.chat, self.clock, self.store, self.updates = chat, ManualClock(), MemoryStore(), []

    @asynccontextmanager
    async def open(self, *notifiers, approve=None):
        self.process = FakeProcesses(play)
        async with Orchestrator(
            Settings(),
            approve=approve,
            process=self.process,
            notifier=notifiers or self.chat.notifier(answer_from=[ME]),
            store=self.store,
            clock=self.clock,
            listener=self.updates.append,
        ) as self.fleet:
            yield self.fleet

    async def alerted(self, prompt):
        """A new agent's id, and the message about it."""
        agent_id = await self.fleet.submit(job(prompt))
        return agent_id, await self.chat.message_with(f'{agent_id} "{prompt[:5]}')

    def given(self, kind):
        return [(each.agent_id, each.what) for each in self.updates if type(each.what) is kind]

    @property
    def replies(self):
        return [(agent_id, message.text) for agent_id, message in self.given(Messaged)]


@pytest.fixture
def host(chat):
    return Host(chat)


@pytest.fixture
def anyio_backend(request):
    return getattr(request, "param", "asyncio")


on_both_loops = pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"], indirect=True)


async def test_with_nobody_named_there_are_no_buttons_and_no_polls_and_requests_are_denied(
    host, chat
):
    async with host.open(chat.notifier()) as fleet:
        _, alert = await host.alerted("migrate")
        asker = await fleet.submit(job("ask ls"))
        await until(lambda: fleet.agent(asker).denials)
    assert (buttons(alert), chat.calls["getUpdates"]) == ({}, [])


async def test_a_host_can_take_replies_and_still_deny_every_request(host):
    async with host.open(approve="deny") as fleet:
        asker = await fleet.submit(job("ask ls"))
        await until(lambda: fleet.agent(asker).denials)


@pytest.mark.parametrize("users", [ME, str(ME), f" 7, {ME}\n", (7, str(ME))])
async def test_users_can_be_named_as_a_file_or_a_variable_has_them(host, chat, users):
    async with host.open(
        TelegramNotifier(TOKEN, f"{CHAT}\n", base_url=chat.url, answer_from=users)
    ):
        chat.reply((await host.alerted("migrate"))[1], "Postgres.")
        await until(lambda: host.replies)


# Replies


@on_both_loops
async def test_a_reply_reaches_the_agent_of_that_alert_and_the_person_is_told(host, chat):
    async with host.open():
        (first, about_first), (second, about_second) = [await host.alerted(t) for t in "xy"]
        chat.reply(about_second | {"text": about_first["text"]}, f"{first} is wrong; use Postgres.")
        receipt = await chat.message_with(f'Passed on to {second} "y".')
        await until(lambda: "use Postgres." in "".join(host.process.agents[second].prompts))
        chat.reply(receipt, "Version 16.")
        await chat.all_handled()
    assert host.replies == [(second, f"{first} is wrong; use Postgres."), (second, "Version 16.")]
    assert buttons(receipt) == {}
    assert chat.calls["getUpdates"][-1]["allowed_updates"] == ["message", "callback_query"]


async def test_only_the_typed_words_of_a_named_user_in_that_chat_count(host, chat):
    async with host.open():
        _, alert = await host.alerted("migrate")
        chat.reply(alert, "a stranger", STRANGER)
        chat.reply(alert, "a bot", **{"from": user(ME) | {"is_bot": True}})
        chat.reply(alert, "as a channel", sender_chat=GROUP)
        chat.reply(alert, "elsewhere", chat={"id": ME, "type": "private"})
        chat.reply(alert, "an edit", kind="edited_message")
        chat.reply(alert, "a post", kind="channel_post")
        chat.reply(alert | {"from": user(STRANGER)}, "to someone else")
        chat.reply(None, "/allow", external_reply=alert)
        for odd in None, [], {"chat": 1}, {"chat": GROUP, "from": {"id": [ME]}}:
            chat.push(message=odd, callback_query=odd)
        chat.reply(alert, "a forward", forward_origin={"type": "hidden_user"})
        chat.reply(alert, "through a bot", via_bot=BOT)
        chat.reply(alert, None, photo=[])
        await chat.message_with("only text that you type yourself", 3)
    assert (host.replies, len(chat.messages)) == ([], 4)


async def test_a_private_message_that_replies_to_nothing_gets_a_hint(host, chat):
    async with host.open():
        chat.reply(None, "a1 stop", chat=GROUP | {"type": "private"})
        await chat.message_with("reply to one of its alerts")


async def test_words_never_settle_an_approval(host, chat):
    async with host.open() as fleet:
        agent_id, alert = await host.alerted("ask git push")
        chat.reply(alert, "allow")
        await chat.message_with("use the buttons")
        assert fleet.agent(agent_id).approvals


async def test_a_backlog_keeps_approvals_apart_and_a_reply_to_it_must_name_the_agent(host, chat):
    chat.scripted["sendMessage"].append(flood(30))
    async with host.open() as fleet:
        for prompt in "x", "y", "ask git push", "z":
            await fleet.wait(await fleet.submit(job(prompt)))
        await until(lambda: host.given(DeliveryFailed))
        host.clock.advance(30)
        merged, approval = await chat.message_with("2 alerts"), await chat.message_with("git push")
        assert (list(buttons(merged)), len(buttons(approval))) == ([], 3)
        for text in "Postgres.", "a99 Postgres.", "A2: Postgres.":
            chat.reply(merged, text)
        for words in "Begin your reply with the id", "'a99' does not exist", "Passed on to a2":
            await chat.message_with(words)
    assert host.replies == [("a2", "Postgres.")]


# Buttons


@on_both_loops
@pytest.mark.parametrize(("label", "told"), [("Allow", "Allowed"), ("Deny", "Denied")])
async def test_a_button_settles_its_own_request_once(host, chat, label, told):
    async with host.open() as fleet:
        (other, _), (asker, alert) = await host.alerted("ask ls"), await host.alerted("ask rm x")
        keys = buttons(alert)
        assert (await chat.press(alert, keys[label])).startswith(f"{told} the request of {asker}")
        for key in keys.values():
            assert "Nothing was done" in await chat.press(alert, key)
        await chat.message_with(told)
        await until(lambda: host.process.agents[asker].answers)
        assert host.process.agents[asker].answers == {"0": label == "Allow"}
        assert (len(host.given(Answered)), buttons(alert)) == (1, {})
        assert fleet.agent(other).approvals
        assert fleet.agent(asker).state is State.WORKING


async def test_a_wrong_press_does_nothing_and_leaves_the_buttons_working(host, chat):
    async with host.open():
        (_, other), (_, alert) = await host.alerted("ask ls"), await host.alerted("ask rm x")
        allow = buttons(alert)["Allow"]
        assert "not one of those" in await chat.press(alert, allow, STRANGER)
        assert "no button of this message" in await chat.press(other, allow)
        assert "no button of this message" in await chat.press(alert, "allow")
        assert "not in the alerts' chat" in await chat.press(alert | {"chat": {"id": 1}}, allow)
        assert "not in the alerts' chat" in await chat.press(None, allow)
        assert (host.given(Answered), len(buttons(alert))) == ([], 3)
        inaccessible = {"chat": GROUP, "message_id": alert["message_id"], "date": 0}
        assert "Allowed" in await chat.press(inaccessible, allow)


async def test_allow_is_not_offered_for_an_action_that_is_not_shown_whole(host, chat):
    async with host.open():
        _, alert = await host.alerted("ask echo" + " word" * 1000)
        assert list(buttons(alert)) == ["Deny", "Stop agent"]


async def test_an_alert_in_two_messages_has_its_buttons_under_the_end(host, chat):
    async with host.open():
        agent_id, first = await host.alerted("ask echo " + "🙂" * 2500 + " the end")
        last = await chat.message_with("the end\n")
        chat.reply(first, "Why?")
        assert (buttons(first), len(buttons(last))) == ({}, 3)
        assert "Allowed" in await chat.press(last, buttons(last)["Allow"])
    assert host.replies == [(agent_id, "Why?")]


async def test_a_request_that_was_answered_elsewhere_stays_so(host, chat):
    async with host.open() as fleet:
        agent_id, alert = await host.alerted("ask git push")
        await fleet.answer(agent_id, fleet.agent(agent_id).approvals[0].request, allow=False)
        assert "no longer open" in await chat.press(alert, buttons(alert)["Allow"])
    assert [answer.allow for _, answer in host.given(Answered)] == [False]


async def test_stop_works_for_twelve_hours(host, chat):
    async with host.open() as fleet:
        (first, early), (second, late) = await host.alerted("x"), await host.alerted("y")
        await chat.all_handled()
        host.clock.advance(12 * 3600)
        assert "Stopping" in await chat.press(early, buttons(early)["Stop agent"])
        host.clock.advance(1)
        assert "too old" in await chat.press(late, buttons(late)["Stop agent"])
        assert (await fleet.wait(first, until_ended=True)).state is State.STOPPED
        assert (await fleet.wait(second)).state is State.QUEUED


async def test_failing_to_confirm_undoes_nothing_and_the_person_is_told_after_a_restart(host, chat):
    async with host.open():
        _, alert = await host.alerted("ask git push")
        chat.scripted["answerCallbackQuery"].append(refusal(400, "query is too old"))
        chat.scripted["sendMessage"].append(flood(30))
        await chat.press(alert, buttons(alert)["Allow"])
        await until(lambda: host.given(DeliveryFailed))
    async with host.open():
        host.clock.advance(30)
        await chat.message_with("Allowed the request")
    assert len(host.given(Answered)) == 1


# Restarts


@on_both_loops
async def test_replies_from_before_and_during_a_restart_arrive_once(host, chat, tmp_path):
    chat.hears_confirmations = False  # as when the host dies before its next poll
    host.store = SqliteStore(tmp_path / "state.db")
    async with host.open():
        (first, about_first), (second, about_second) = [await host.alerted(t) for t in "xy"]
        chat.reply(about_first, "before")
        await chat.message_with("Passed on")
    chat.reply(about_second, "while it was down")
    host.store = SqliteStore(tmp_path / "state.db")
    async with host.open():
        await chat.all_handled()
        await until(lambda: second in host.process.agents and host.process.agents[second].prompts)
        assert "while it was down" in host.process.agents[second].prompts[0]
    assert host.replies == [(first, "before"), (second, "while it was down")]


async def test_a_reply_that_could_not_be_saved_is_not_confirmed_and_comes_again(host, chat):
    async with host.open():
        agent_id, alert = await host.alerted("migrate")
        await until(lambda: host.given(AlertsSent))
        await host.fleet.resume()  # returns once all is saved
        host.store.is_full = True
        chat.reply(alert, "Postgres.")
        await chat.message_with("Passed on")
    assert len(chat.updates) == 1
    host.store.is_full, host.updates = False, []
    async with host.open():
        await chat.all_handled()
    assert host.replies == [(agent_id, "Postgres.")]


async def test_a_button_from_before_a_restart_does_not_settle_the_new_request(host, chat):
    async with host.open():
        agent_id, old = await host.alerted("ask git push")
    async with host.open() as fleet:
        new = await chat.message_with("needs your answer", 2)
        assert "no longer open" in await chat.press(old, buttons(old)["Allow"])
        assert fleet.agent(agent_id).approvals
        assert "Allowed" in await chat.press(new, buttons(new)["Allow"])


@pytest.mark.parametrize("make_store", [MemoryStore, lambda: None], ids=["new store", "none"])
async def test_an_agent_that_has_an_old_id_gets_nothing_meant_for_the_old_one(
    host, chat, make_store
):
    notifier, host.store = chat.notifier(answer_from=[ME]), make_store()
    async with host.open(notifier):
        old_id, old = await host.alerted("ask ls")
    host.store = make_store()
    async with host.open(notifier) as fleet:
        assert (await host.alerted("ask rm x"))[0] == old_id
        chat.reply(old, "Go on.")
        for key in buttons(old).values():
            assert "Nothing was done" in await chat.press(old, key)
        await chat.message_with("from another store")
        assert (host.replies, len(fleet.agent(old_id).approvals)) == ([], 1)


async def test_an_update_with_a_lower_id_is_not_lost(host, chat):
    async with host.open():
        _, alert = await host.alerted("migrate")
        chat.reply(alert, "one")
        await until(lambda: not chat.updates)
    chat.update_ids = count(5)
    chat.reply(alert, "two")
    async with host.open():
        await chat.all_handled()
    assert [text for _, text in host.replies] == ["one", "two"]


async def test_answers_in_a_group_that_moved_count_after_a_restart_with_its_old_id(host, chat):
    def as_configured():
        return TelegramNotifier(TOKEN, -77, base_url=chat.url, answer_from=[ME])

    chat.scripted["sendMessage"].append(refusal(400, "upgraded", migrate_to_chat_id=CHAT))
    async with host.open(as_configured()):
        agent_id, alert = await host.alerted("migrate")
    chat.reply(alert, "Postgres.")
    async with host.open(as_configured()):
        await chat.all_handled()
        assert host.replies == [(agent_id, "Postgres.")]
        assert "Stopping" in await chat.press(alert, buttons(alert)["Stop agent"])
        await until(lambda: not buttons(alert))
    assert [call["chat_id"] for call in chat.calls["editMessageReplyMarkup"]] == [CHAT]


def test_only_the_latest_messages_are_remembered():
    chat, saved = Chat(1, 2, frozenset()), {"updates/1": {"ids": [7]}}
    saved |= {f"message/1/2/{number}": {"at": number} for number in range(MAX_MESSAGES_KEPT)}
    changes = chat.record_sent(5000, "a1", {}, saved, now=5000)
    assert [key for key, record in changes.items() if record is None] == ["message/1/2/0"]


# Failures


@pytest.mark.parametrize(
    ("description", "advice"),
    [
        ("Conflict: terminated by other getUpdates request", "Another program"),
        ("Conflict: can't use getUpdates method while webhook is active", "has a webhook"),
    ],
)
async def test_a_conflict_is_told_once_and_polling_goes_on(host, chat, description, advice):
    def polled_again():
        host.clock.advance(30)
        return not chat.scripted["getUpdates"] and len(chat.calls["getUpdates"]) > 8

    chat.scripted["getUpdates"] += [refusal(409, description)] * 8
    async with host.open(chat.notifier(answer_from=[ME]), desktop := FakeNotifier()):
        await until(polled_again)
        await chat.all_handled()
    assert [advice in alert.body for alert in desktop.alerts] == [True]
    assert set(chat.calls) == {"getUpdates", "sendMessage", "answerCallbackQuery"}


async def test_the_token_reaches_no_agent_store_log_or_error(host, chat, caplog):
    caplog.set_level(logging.DEBUG)
    chat.scripted["getUpdates"].append(refusal(502, f"No route for /bot{TOKEN}/getUpdates"))
    async with host.open():
        agent_id, alert = await host.alerted("migrate")
        await until(lambda: host.given(PortFailed))
        host.clock.advance(1)
        chat.reply(alert, f"Use {TOKEN}")
        await until(lambda: "Use " in "".join(host.process.agents[agent_id].prompts))
    prompts, saved = host.process.agents[agent_id].prompts, await host.store.load()
    assert KEY not in repr((prompts, saved, host.updates, caplog.text, chat.messages))


async def test_a_test_message_needs_no_orchestrator(chat):
    await chat.notifier(answer_from=[ME]).notify(Alert("Hello", "", "a1", id=1))
    assert buttons(chat.messages[0]) == {}
