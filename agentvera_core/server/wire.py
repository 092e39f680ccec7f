"""What the server and the command agree on, beyond MCP itself."""

from enum import StrEnum

from ..text import MAX_PROMPT_CHARS

LOOPBACK = "127.0.0.1"
URL_VARIABLE = "AGENTVERA_URL"
TOKEN_VARIABLE = "AGENTVERA_TOKEN"

# JSON may spell one character in 12 bytes, and the longest prompt must fit in any spelling.
MAX_REQUEST_BYTES = 13 * MAX_PROMPT_CHARS
TOO_LARGE = (
    f"The request is too large: the limits are {MAX_REQUEST_BYTES:,} bytes in all, and "
    f"{MAX_PROMPT_CHARS:,} characters for a prompt. Put the bulk in a file and name that file."
)

# A call with this key in its `_meta` gets the answer as data too, under the same key. Models get
# only text: given `structuredContent`, some clients show it to them in place of the text.
REPORT_KEY = "agentvera/report"


class Result(StrEnum):
    """How a call went."""

    OK = "ok"
    REFUSED = "refused"
    INVALID = "invalid"
    UNAVAILABLE = "unavailable"
    STILL_WORKING = "still_working"
    HELPER_IN_TROUBLE = "helper_in_trouble"
