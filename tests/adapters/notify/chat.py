"""The loopback Bot API with people in its chat, who reply and press buttons."""

import threading
from collections import defaultdict, deque
from itertools import count

from tests.adapters.notify.support import CHAT, OK, TOKEN, MockTelegram, refusal, until

ME, STRANGER = 5_000_000_001, 42
BOT = {"id": int(TOKEN.partition(":")[0]), "is_bot": True}
GROUP = {"id": CHAT, "type": "supergroup"}


def user(user_id):
    return {"id": user_id, "is_bot": False, "username": "the_same_name"}


class MockChat(MockTelegram):
    """As on Telegram, a poll is held until there is an update, and an update comes again until a
    poll with a higher offset confirms it. `scripted` has answers to give first, by method."""

    def __init__(self):
        super().__init__()
        self.scripted = defaultdict(deque)
        self.calls = defaultdict(list)
        self.messages = []  # the bot's
        self.updates = []
        self.update_ids, self._message_ids = count(900), count(1)
        self.hears_confirmations = True
        self._changed = threading.Condition()

    def answer(self, path, arguments):
        method = path.removeprefix(f"/bot{TOKEN}/")
        self.calls[method].append(arguments)
        if self.scripted[method]:
            return self.scripted[method].popleft()
        if method == "getUpdates":
            return self._poll(arguments)
        if method == "editMessageReplyMarkup":
            for message in self.messages:
                if message["message_id"] == arguments["message_id"]:
                    message["reply_markup"] = arguments["reply_markup"]
            return 200, {"ok": True, "result": True}
        if method == "answerCallbackQuery":
            is_short = len(arguments["text"]) <= 200
            return (200, {"ok": True, "result": True}) if is_short else refusal(400, "too long")
        if (answer := super().answer(path, arguments)) != OK:
            return answer
        if not all(0 < len(key.encode()) <= 64 for key in buttons(arguments).values()):
            return refusal(400, "Bad Request: BUTTON_DATA_INVALID")
        sent = {"message_id": next(self._message_ids), "chat": GROUP, "from": BOT, **arguments}
        self.messages.append(sent)
        return 200, {"ok": True, "result": sent}

    def _poll(self, arguments):
        def unconfirmed():
            offset = arguments.get("offset", 0)
            return [each for each in self.updates if each["update_id"] >= offset]

        with self._changed:
            if self.hears_confirmations:
                self.updates = unconfirmed()
            while not (unconfirmed() or self.closing.is_set()):
                self._changed.wait(0.1)
            return 200, {"ok": True, "result": unconfirmed()[: arguments["limit"]]}

    def push(self, **update):
        with self._changed:
            self.updates.append({"update_id": next(self.update_ids), **update})
            self._changed.notify_all()

    def reply(self, to, text, sender=ME, kind="message", **more):
        message = {"message_id": next(self._message_ids), "chat": GROUP, "from": user(sender)}
        self.push(**{kind: message | {"reply_to_message": to, "text": text} | more})

    async def press(self, message, key, sender=ME, **more):
        """Returns the notice that the presser is shown."""
        query_id, notices = str(next(self._message_ids)), self.calls["answerCallbackQuery"]
        query = {"id": query_id, "from": user(sender), "message": message, "data": key}
        self.push(callback_query=query | more)
        await until(lambda: any(each["callback_query_id"] == query_id for each in notices))
        return next(each["text"] for each in notices if each["callback_query_id"] == query_id)

    async def message_with(self, words, number=1):
        """The bot's first, or second, message that has these words, once it has come."""

        def found():
            return [message for message in self.messages if words in message["text"]]

        await until(lambda: len(found()) >= number)
        return found()[number - 1]

    async def all_handled(self):
        """Updates are taken in order, so a press that does nothing shows the end of them."""
        await self.press({}, "", STRANGER)


def buttons(message):
    rows = message.get("reply_markup", {}).get("inline_keyboard", [])
    return {button["text"]: button["callback_data"] for row in rows for button in row}
