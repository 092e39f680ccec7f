"""Alerts on Telegram, as plain text through the Bot API's ``sendMessage``.

The token is part of the request's address, and network errors like to quote addresses. So only
`_Bot` handles it, and `_Bot.send` never raises: no frame or exception that held the token can end
up in a traceback, even one printed with its local variables.
"""

import json
import re
import urllib.request
from collections.abc import Callable
from typing import Any

import anyio.to_thread
import attrs

from ...errors import ConfigError, DeliveryError
from ...text import excerpt
from .channel import Channel

MAX_MESSAGE_UNITS = 4096  # UTF-16 units, the stricter reading of Telegram's limit
_MAX_ANSWER_BYTES = 1_000_000

_RULES = {
    "token": (r"\d+:[\w-]+", "digits, a colon and a key with no space, as @BotFather gave it"),
    "chat_id": (r"-?\d+|@\w+", "a whole number, or a public channel's @name"),
    "base_url": (r"https?://[\w.:\[\]-]+(/[\w.~%/-]*)?", "an http or https address with no query"),
}


@attrs.frozen
class _Failure:
    message: str
    permanent: bool = False
    retry_after: float | None = None
    moved_to: int | None = None


@attrs.frozen(repr=False)
class _Bot:
    _base_url: str
    _token: str

    def send(self, chat_id: int | str, text: str, timeout: float) -> _Failure | None:
        # With a preview, Telegram would fetch any link that an agent's output holds.
        message = {"chat_id": chat_id, "text": text, "link_preview_options": {"is_disabled": True}}
        try:
            request = urllib.request.Request(
                f"{self._base_url}/bot{self._token}/sendMessage",
                json.dumps(message).encode(),
                {"Content-Type": "application/json"},
            )
            with _opener().open(request, timeout=timeout) as response:
                return self._judge(response.status, response.read(_MAX_ANSWER_BYTES))
        except Exception as error:
            return _Failure(f"Telegram could not be reached: {self._quote(error)}")

    def _judge(self, status: int, body: bytes) -> _Failure | None:
        match _parsed(body):
            case {"ok": True}:
                return None
            case {"ok": False} as answer:
                said = f"Telegram answered {status}: {self._quote(answer.get('description'))}"
            case _:
                return _Failure(f"The answer ({status}) did not come from Telegram's Bot API.")
        match answer.get("parameters"):
            case {"retry_after": int(seconds)} if seconds > 0:
                return _Failure(said, retry_after=float(seconds))
            case {"migrate_to_chat_id": int(chat_id)}:
                return _Failure(said, moved_to=chat_id)
        return _Failure(said, permanent=400 <= status < 500 and status not in (408, 429))

    @property
    def key(self) -> str:
        """The part of the token after the bot's id, which is public."""
        return self._token.partition(":")[2]

    def _quote(self, cause: object) -> str:
        return excerpt(str(cause).replace(self.key, "***"))


class TelegramNotifier(Channel):
    """Sends alerts to one chat, in as many messages as they need.

    When a group becomes a supergroup its id changes. The notifier follows, updates `chat_id`, and
    calls `on_chat_moved` with the new id so that the host can save it.
    """

    def __init__(
        self,
        token: str,
        chat_id: int | str,
        *,
        base_url: str = "https://api.telegram.org",
        timeout: float = 15.0,
        on_chat_moved: Callable[[int], object] | None = None,
    ) -> None:
        problems = _problems(token=token, chat_id=chat_id, base_url=base_url)
        self._bot = _Bot(str(base_url).strip().rstrip("/"), str(token).strip())
        self.chat_id = chat_id.strip() if isinstance(chat_id, str) else chat_id
        self._on_chat_moved = on_chat_moved
        self._already_sent = ""  # of an alert that failed part of the way through
        del token, chat_id, base_url  # if they were mixed up, any of them may be the token
        if problems:
            self.chat_id = ""
            raise ConfigError(*problems)
        super().__init__(timeout)

    def __repr__(self) -> str:
        return f"TelegramNotifier(chat_id={self.chat_id!r})"

    @property
    def secrets(self) -> list[str]:
        return [self._bot.key]

    async def _deliver(self, title: str, body: str) -> None:
        text = f"{title}\n\n{body}".strip() or "Alert"
        done = len(self._already_sent) if text.startswith(self._already_sent) else 0
        while part := _first_message(text[done : done + MAX_MESSAGE_UNITS + 1]):
            if not part.isspace():  # Telegram would refuse it as empty
                await self._send(part)
            done += len(part)
            self._already_sent = text[:done]
        self._already_sent = ""

    async def _send(self, text: str) -> None:
        failure = await self._post(text)
        if failure and failure.moved_to:
            self.chat_id = failure.moved_to
            if self._on_chat_moved:
                self._on_chat_moved(failure.moved_to)
            failure = await self._post(text)
        if failure:
            raise DeliveryError(
                failure.message, retry_after=failure.retry_after, permanent=failure.permanent
            )

    async def _post(self, text: str) -> _Failure | None:
        return await anyio.to_thread.run_sync(
            self._bot.send, self.chat_id, text, self._timeout, abandon_on_cancel=True
        )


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


def _parsed(body: bytes) -> Any:
    try:
        return json.loads(body)
    except ValueError:
        return None


def _opener() -> urllib.request.OpenerDirector:
    """One that follows no redirect, prints no request, and uses a proxy only as a TLS tunnel."""
    tunnels = {key: url for key, url in urllib.request.getproxies().items() if key == "https"}
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.ProxyHandler(tunnels))
    opener.add_handler(urllib.request.HTTPHandler(debuglevel=0))
    opener.add_handler(urllib.request.HTTPSHandler(debuglevel=0))
    return opener
