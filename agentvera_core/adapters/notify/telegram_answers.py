"""What a reply or a button press on Telegram means. There is no I/O here.

Agents influence an alert's text, so it is never read back. Each message that we send gets a record
under its id, with its agent and the random keys of its buttons, and an update counts only by that
record. The records live in the orchestrator's store, so they end with the agent ids that they name.
"""

import re
from collections.abc import Mapping
from typing import Any

import attrs

from ...ports import Changes, Record
from ...updates import Answered, Messaged, StopAsked

BUTTON_SECONDS = 12 * 3600  # a night
MAX_MESSAGES_KEPT = 1000

_MESSAGE = "message/"
# With any of these, the words are not those of the sender.
_SECOND_HAND = {"forward_origin", "forward_date", "via_bot", "is_automatic_forward"}
_ADDRESSED = re.compile(r"\s*(a\d+)(?:[:,]|\s)\s*(\S.*)", re.ASCII | re.IGNORECASE | re.DOTALL)

Choice = Answered | StopAsked


@attrs.frozen
class Press:
    """Telegram shows it as under way until it is answered."""

    id: str
    spent_message: int | None = None  # whose buttons are to go


@attrs.frozen
class Order:
    """Give this to the agent."""

    agent_id: str
    what: Messaged | Choice
    press: Press | None = None
    changes: Changes = attrs.Factory(dict)


@attrs.frozen
class Refusal:
    """Do nothing, and tell the sender why."""

    why: str
    press: Press | None = None


@attrs.frozen
class Chat:
    """One bot in one chat, and the users who may answer there."""

    bot_id: int
    id: int
    users: frozenset[int]

    def record_sent(
        self,
        message_id: int,
        agent_id: str | None,
        buttons: Mapping[str, Choice],
        saved: Mapping[str, Record],
        now: float,
    ) -> Changes:
        """The record of a message of ours, and the end of the oldest ones."""
        record = {
            "agent": agent_id,
            "at": now,
            "buttons": {key: attrs.asdict(choice) for key, choice in buttons.items()},
        }
        by_age = sorted((it["at"], key) for key, it in saved.items() if key.startswith(_MESSAGE))
        oldest = dict.fromkeys(key for _, key in by_age[: 1 - MAX_MESSAGES_KEPT])
        return {**oldest, self._key(message_id): record}

    def judge(
        self, update: Mapping[str, Any], saved: Mapping[str, Record], now: float
    ) -> Order | Refusal | None:
        """None for what deserves no word: edits, channel posts, strangers and a group's talk."""
        match update:
            case {"callback_query": {"id": str()} as query}:
                return self._judge_press(query, saved, now)
            case {"message": dict(message)} if self._is_here(message) and self._may_answer(message):
                return self._judge_message(message, saved)
        return None

    def _judge_message(
        self, message: Mapping[str, Any], saved: Mapping[str, Record]
    ) -> Order | Refusal | None:
        match message:
            case {"reply_to_message": {"message_id": int(ours), "from": {"id": self.bot_id}}}:
                record = saved.get(self._key(ours))
            case {"chat": {"type": "private"}}:
                return Refusal("Nothing was done. To reach an agent, reply to one of its alerts.")
            case _:
                return None
        if message.keys() & _SECOND_HAND or not isinstance(text := message.get("text"), str):
            return Refusal("Nothing was done: only text that you type yourself is passed on.")
        if record is None:
            return Refusal("Nothing was done: that message is too old, or from another store.")
        if record["agent"]:
            return Order(record["agent"], Messaged(text))
        if addressed := _ADDRESSED.fullmatch(text):
            return Order(addressed[1].lower(), Messaged(addressed[2]))
        return Refusal(
            "Nothing was done: that message is not about one agent. "
            'Begin your reply with the id of the agent, as in "a3 try again".'
        )

    def _judge_press(
        self, query: Mapping[str, Any], saved: Mapping[str, Record], now: float
    ) -> Order | Refusal:
        press = Press(query["id"])
        if not self._may_answer(query):
            return Refusal("You are not one of those who may answer.", press)
        match query:
            case {"message": {"message_id": int(message_id)} as message} if self._is_here(message):
                record = saved.get(self._key(message_id))
            case _:
                return Refusal("Nothing was done: that button is not in the alerts' chat.", press)
        spent = Press(query["id"], message_id)
        if record is None or not record["buttons"] or abs(now - record["at"]) > BUTTON_SECONDS:
            return Refusal("Nothing was done: those buttons were used, or are too old.", spent)
        if (button := record["buttons"].get(str(query.get("data")))) is None:
            return Refusal("Nothing was done: that is no button of this message.", press)
        choice = Answered(**button) if button else StopAsked()
        used = {self._key(message_id): {**record, "buttons": {}}}
        return Order(record["agent"], choice, spent, used)

    def _is_here(self, message: Mapping[str, Any]) -> bool:
        chat = message.get("chat")
        return isinstance(chat, dict) and chat.get("id") == self.id

    def _may_answer(self, sent: Mapping[str, Any]) -> bool:
        match sent:
            case {"sender_chat": _} | {"from": {"is_bot": True}}:
                return False
            case {"from": {"id": int(user_id)}}:
                return user_id in self.users
        return False

    def _key(self, message_id: int) -> str:
        """Message ids repeat between chats, and a private chat has the same id with every bot."""
        return f"{_MESSAGE}{self.bot_id}/{self.id}/{message_id}"


def keyboard(buttons: Mapping[str, Choice]) -> dict[str, Any]:
    row = [{"text": _label(choice), "callback_data": key} for key, choice in buttons.items()]
    return {"inline_keyboard": [row] if row else []}


def _label(choice: Choice) -> str:
    if isinstance(choice, StopAsked):
        return "Stop agent"
    return "Allow" if choice.allow else "Deny"
