"""Making text from users and agents fit to keep and to show."""

import re
from collections.abc import Iterable

MAX_PROMPT_CHARS = 1_000_000
MAX_OUTPUT_CHARS = 100_000

_SECRET = re.compile(
    r"""
      -----BEGIN[ A-Z]*PRIVATE\ KEY-----[^-]*
    | \b(?:[sr]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|npm_|hf_|AIza|AKIA|ASIA|eyJ)[\w.-]{12,}
    | \d{6,12}:[\w-]{30,}
    | (?P<url>://[^\s/:@]{0,100}:)[^\s/]{1,200}(?=@)
    | (?P<flag>(?:\s-u|--user)[ =]["']?[^\s:]{1,100}:)\S+
    | (?P<label>(?i:
          \b(?:bearer|authorization:\ *(?:basic|token))\ +
        | --(?:token|secret|password|api-?key)\ +
        | (?:token|secret|passw(?:or)?d|credential|(?:api|access|secret|private)[-_]?key)
          \w{0,20}\\?["']?\ *[=:]\ *
      ))(?:\\?"[^"\n]*"|'[^'\n]*'|\S+)
    """,
    re.VERBOSE,
)


def clip(text: str, limit: int = MAX_OUTPUT_CHARS) -> str:
    """At most `limit` characters: both ends, which is where commands say what matters.

    >>> clip("abcdefghijklmnopqrstuvwxyz", 11)
    'abc […] xyz'
    """
    if len(text) <= limit:
        return text
    half = (limit - 5) // 2
    return f"{text[:half]} […] {text[-half:]}"


def mask_secrets(text: str) -> str:
    """Hide what looks like a key, a token or a password.

    >>> mask_secrets("curl -H 'Authorization: Bearer abc123' https://me:hunter2@example.org")
    "curl -H 'Authorization: Bearer *** https://me:***@example.org"
    """
    return _SECRET.sub(lambda m: (m["url"] or m["flag"] or m["label"] or "") + "***", text)


def excerpt(text: str, limit: int = 200) -> str:
    """One short line with no secret in it, for an alert or a status."""
    # Masking comes before the last cut, which could otherwise part a secret from its label.
    return clip(" ".join(mask_secrets(clip(text, 4000)).split()), limit)


def did_you_mean(word: object, known: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing when no known word is close."""
    from difflib import get_close_matches  # only errors pay for this import

    close = get_close_matches(str(word)[:100].lower(), list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""
