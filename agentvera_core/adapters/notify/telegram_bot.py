"""Calls to Telegram's Bot API.

The token is part of each request's address, and network errors like to quote addresses. So only
`Bot` handles it, and `Bot.call` never raises: no frame or exception that held the token can end
up in a traceback, even one printed with its local variables.
"""

import json
import urllib.request
from collections.abc import Mapping
from typing import Any

import attrs

from ...errors import DeliveryError
from ...text import excerpt

_MAX_ANSWER_BYTES = 10_000_000


@attrs.frozen
class Failure:
    message: str
    status: int | None = None
    retry_after: float | None = None
    moved_to: int | None = None

    def as_error(self) -> DeliveryError:
        is_refused = self.status in range(400, 500) and self.status not in (408, 429)
        permanent = is_refused and not (self.retry_after or self.moved_to)
        return DeliveryError(self.message, retry_after=self.retry_after, permanent=permanent)


@attrs.frozen(repr=False)
class Bot:
    _base_url: str
    _token: str

    @property
    def id(self) -> int:
        """The part of the token before the colon, which is public."""
        return int(self._token.partition(":")[0])

    @property
    def key(self) -> str:
        return self._token.partition(":")[2]

    def call(self, method: str, arguments: Mapping[str, Any], timeout: float) -> Any:
        """The method's result, or a `Failure`. It blocks."""
        try:
            request = urllib.request.Request(
                f"{self._base_url}/bot{self._token}/{method}",
                json.dumps(arguments).encode(),
                {"Content-Type": "application/json"},
            )
            with _opener().open(request, timeout=timeout) as response:
                return self._judge(response.status, response.read(_MAX_ANSWER_BYTES))
        except Exception as error:
            return Failure(f"Telegram could not be reached: {self._quote(error)}")

    def _judge(self, status: int, body: bytes) -> Any:
        match _parsed(body):
            case {"ok": True} as answer:
                return answer.get("result")
            case {"ok": False} as answer:
                said = f"Telegram answered {status}: {self._quote(answer.get('description'))}"
            case _:
                return Failure(f"The answer ({status}) did not come from Telegram's Bot API.")
        match answer.get("parameters"):
            case {"retry_after": int(seconds)} if seconds > 0:
                return Failure(said, status, retry_after=float(seconds))
            case {"migrate_to_chat_id": int(chat_id)}:
                return Failure(said, status, moved_to=chat_id)
        return Failure(said, status)

    def _quote(self, cause: object) -> str:
        return excerpt(str(cause).replace(self.key, "***"))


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
