"""Alerts on Telegram, as plain text, and the replies and button presses that come back."""

import re
import secrets
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import anyio
import anyio.to_thread
import attrs

from ...effects import Alert
from ...errors import ConfigError, DeliveryError
from ...ports import Inbox
from ...text import clip
from ...updates import Messaged
from .channel import Channel
from .telegram_answers import Chat, Choice, Order, Press, Refusal, keyboard
from .telegram_bot import Bot, Failure

MAX_MESSAGE_UNITS = 4096  # UTF-16 units, the stricter reading of Telegram's limit
_MAX_NOTICE_CHARS = 100  # for a press: 200 units, even if all are emoji
_POLL_SECONDS = 25
_POLL = {"timeout": _POLL_SECONDS, "limit": 20, "allowed_updates": ["message", "callback_query"]}
_LEAST_POLL_SECONDS = 1

_RULES = {
    "token": (r"\d+:[\w-]+", "digits, a colon and a key with no space, as @BotFather gave it"),
    "chat_id": (r"-?\d+|@\w+", "a whole number, or a public channel's @name"),
    "base_url": (r"https?://[\w.:\[\]-]+(/[\w.~%/-]*)?", "an http or https address with no query"),
    "answer_from": (r"([1-9]\d*( |$))*", "the numeric ids of users; a name can be changed"),
}


class TelegramNotifier(Channel):
    """Sends alerts to one chat, in as many messages as they need.

    The users in `answer_from`, by numeric id, may reply to an alert there and press its buttons.
    With none, there are no buttons and nothing is read. The bot must serve one orchestrator only.

    When a group becomes a supergroup its id changes. The notifier follows, updates `chat_id`, and
    calls `on_chat_moved` with the new id so that the host can save it.
    """

    max_chars = MAX_MESSAGE_UNITS

    def __init__(
        self,
        token: str,
        chat_id: int | str,
        *,
        answer_from: Iterable[int | str] | int | str = (),
        base_url: str = "https://api.telegram.org",
        timeout: float = 15.0,
        on_chat_moved: Callable[[int], object] | None = None,
    ) -> None:
        users = _spaced(answer_from)
        problems = _problems(token=token, chat_id=chat_id, base_url=base_url, answer_from=users)
        if users and str(chat_id).strip().startswith("@"):
            problems.append("Telegram's chat_id must be a number with answer_from, not an @name.")
        self._bot = Bot(str(base_url).strip().rstrip("/"), str(token).strip())
        self.chat_id = chat_id.strip() if isinstance(chat_id, str) else chat_id
        self._users = frozenset(() if problems else map(int, users.split()))
        # If they were mixed up, any of them may be the token.
        del token, chat_id, base_url, answer_from, users
        if problems:
            self.chat_id = ""
            raise ConfigError(*problems)
        super().__init__(timeout)
        self._on_chat_moved = on_chat_moved
        self._given_chat_id = self.chat_id
        self._already_sent = ""  # of an alert that failed part of the way through
        self._inbox: Inbox | None = None
        self._offset: int | None = None  # for the next poll, to confirm the updates of the last
        self._sending: anyio.Lock | None = None

    def __repr__(self) -> str:
        return f"TelegramNotifier(chat_id={self.chat_id!r})"

    @property
    def secrets(self) -> list[str]:
        return [self._bot.key]

    # Alerts

    async def _deliver(self, alert: Alert) -> None:
        text = f"{alert.title}\n\n{alert.body}".strip() or "Alert"
        done = len(self._already_sent) if text.startswith(self._already_sent) else 0
        while part := _first_message(text[done : done + MAX_MESSAGE_UNITS + 1]):
            done += len(part)
            if not part.isspace():  # Telegram would refuse it as empty
                await self._send_part(part, alert, is_last=done == len(text))
            self._already_sent = text[:done]
        self._already_sent = ""

    async def _send_part(self, text: str, alert: Alert, *, is_last: bool) -> None:
        if not (self._inbox and self._sending):
            await self._send(text, {})
            return
        inbox = self._inbox
        async with self._sending:
            choices = inbox.choices(alert) if is_last else ()
            buttons = {secrets.token_urlsafe(16): choice for choice in choices}
            match await self._send(text, buttons):
                case {"message_id": int(sent)}:
                    if self.chat_id != self._given_chat_id:
                        inbox.keep({self._move_key: {"to": self.chat_id}})
                    saved, now = inbox.saved, inbox.now()
                    inbox.keep(self._chat.record_sent(sent, alert.agent_id, buttons, saved, now))

    async def _send(self, text: str, buttons: Mapping[str, Choice]) -> Any:
        # With a preview, Telegram would fetch any link that an agent's output holds.
        message = {"text": text, "link_preview_options": {"is_disabled": True}}
        message |= {"reply_markup": keyboard(buttons)} if buttons else {}
        sent = await self._call("sendMessage", {"chat_id": self.chat_id, **message})
        if isinstance(sent, Failure) and sent.moved_to:
            self.chat_id = sent.moved_to
            if self._on_chat_moved:
                self._on_chat_moved(sent.moved_to)
            sent = await self._call("sendMessage", {"chat_id": self.chat_id, **message})
        if isinstance(sent, Failure):
            raise sent.as_error()
        return sent

    # Answers

    @property
    def takes_answers(self) -> bool:
        return bool(self._users)

    def connect(self, inbox: Inbox) -> None:
        self._inbox, self._offset, self._sending = inbox, None, anyio.Lock()

    async def receive(self) -> None:
        """Telegram repeats an update until a later poll confirms it, so the ids of the last ones
        are saved with what they did. An offset is used once only: after a quiet week Telegram
        counts from anywhere, and an old offset could throw new updates away."""
        assert self._inbox is not None
        assert self._sending is not None
        inbox, updates = self._inbox, await self._poll()
        record, ids = f"updates/{self._bot.id}", [update["update_id"] for update in updates]
        handled, presses = inbox.saved.get(record, {}).get("ids", []), []
        if updates:
            async with self._sending:  # an answer can arrive before the id of its message does
                for count, update in enumerate(updates, 1):
                    if update["update_id"] not in handled:
                        inbox.keep({record: {"ids": ids[:count]}})
                        presses += self._act(inbox, update)
            self._offset = max(ids) + 1
        elif handled:
            inbox.keep({record: None})
        for press, outcome in presses:
            await self._end_press(press, outcome)

    async def _poll(self) -> list[Mapping[str, Any]]:
        offset, self._offset, began = self._offset, None, anyio.current_time()
        arguments = _POLL if offset is None else {**_POLL, "offset": offset}
        match await self._call("getUpdates", arguments, wait=_POLL_SECONDS):
            case Failure(message, 409):
                raise DeliveryError(f"{message}\n{_advice_on_conflict(message)}", permanent=True)
            case Failure() as failure:
                raise failure.as_error()
            case []:
                # A server that does not hold the poll must not make us spin.
                await anyio.sleep_until(began + _LEAST_POLL_SECONDS)
                return []
            case list(updates) if all(map(_is_update, updates)):
                return updates
        raise DeliveryError("The answer to getUpdates did not come from Telegram's Bot API.")

    def _act(self, inbox: Inbox, update: Mapping[str, Any]) -> list[tuple[Press, str]]:
        """Returns the press that this was, if any, with what became of it."""
        match self._chat.judge(update, inbox.saved, inbox.now()):
            case Order(agent_id, what, press, changes):
                if isinstance(what, Messaged):
                    what = attrs.evolve(what, text=what.text.replace(self._bot.key, "***"))
                inbox.keep(changes)
                inbox.tell(outcome := inbox.give(agent_id, what), agent_id)
                return [(press, outcome)] if press else []
            case Refusal(why, Press() as press):
                return [(press, why)]
            case Refusal(why):
                inbox.tell(why)
        return []

    async def _end_press(self, press: Press, outcome: str) -> None:
        """Neither call may undo the decision, so a failure is let go."""
        notice = {"callback_query_id": press.id, "text": clip(outcome, _MAX_NOTICE_CHARS)}
        await self._call("answerCallbackQuery", notice)
        if press.spent_message is not None:
            message = {"chat_id": self._chat.id, "message_id": press.spent_message}
            await self._call("editMessageReplyMarkup", {**message, "reply_markup": keyboard({})})

    @property
    def _chat(self) -> Chat:
        """A host that restarts with a moved group's old id hears of the move only when it next
        sends. Answers come before that, so the move is saved."""
        assert self._inbox is not None
        chat_id = self.chat_id
        if chat_id == self._given_chat_id:
            chat_id = self._inbox.saved.get(self._move_key, {}).get("to", chat_id)
        return Chat(self._bot.id, int(chat_id), self._users)

    @property
    def _move_key(self) -> str:
        return f"moved/{self._given_chat_id}"

    async def _call(self, method: str, arguments: Mapping[str, Any], wait: float = 0) -> Any:
        return await anyio.to_thread.run_sync(
            self._bot.call, method, arguments, wait + self._timeout, abandon_on_cancel=True
        )


def _spaced(users: object) -> str:
    """From a list, one id, or text as an environment variable has it."""
    listed = users if isinstance(users, Iterable) and not isinstance(users, str) else [users]
    return " ".join(" ".join(map(str, listed)).replace(",", " ").split())


def _problems(**given: object) -> list[str]:
    return [
        f"Telegram's {name} must be {rule}."
        for name, (shape, rule) in _RULES.items()
        if not re.fullmatch(shape, str(given[name]).strip(), re.ASCII)
    ]


def _first_message(text: str) -> str:
    """As much as one message holds, up to the end of a line if one is near."""
    units = text.encode("utf-16-le")[: 2 * MAX_MESSAGE_UNITS]
    fits = units.decode("utf-16-le", errors="ignore")  # leaves out half an emoji
    if fits == text:
        return text
    return fits[: fits.rfind("\n", len(fits) // 2) + 1 or None]


def _is_update(update: object) -> bool:
    return isinstance(update, dict) and isinstance(update.get("update_id"), int)


def _advice_on_conflict(description: str) -> str:
    if "webhook" in description.lower():
        return "This bot has a webhook, which is left as it is. Give the orchestrator its own bot."
    return "Another program reads this bot's updates, and may take your answers. Use one bot each."
