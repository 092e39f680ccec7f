"""Building HTML in which text stays text, and making an agent's text fit to show."""

import re
from html import escape

from .._secrets import replace_keys
from ..text import mask_secrets

# Control codes, half surrogates, and marks that would make text read in another order than it has.
_UNSHOWABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOUR_OR_RETURN = re.compile(r"\x1b\[[0-9;]*m|\r(?=\n)")
_CODE_BLOCK = re.compile(r"(?s)(```.*?```)")
_LONGEST_SECRET_CHARS = 4000  # a private key


class Html(str):
    """Markup that was made here. Any other string is text."""


def tag(name: str, classes: str, *children: str, **attributes: str) -> Html:
    named = {"class": classes, **attributes}
    pairs = "".join(f' {key}="{_escaped(value)}"' for key, value in named.items() if value)
    return Html(f"<{name}{pairs}>{join(*children)}</{name}>")


def join(*children: str) -> Html:
    return Html("".join(each if isinstance(each, Html) else _escaped(each) for each in children))


def folded(summary: str, *children: str) -> Html:
    return tag("details", "fold", tag("summary", "", summary), *children)


def prose(text: str, limit: int) -> str:
    """Its beginning, with what looks like a secret masked. Blocks of code are treated as `code`."""
    parts = _CODE_BLOCK.split(_COLOUR_OR_RETURN.sub("", text[: limit + _LONGEST_SECRET_CHARS]))
    parts[::2] = map(mask_secrets, parts[::2])
    return _cut(_without_keys("".join(parts)), limit, len(text))


def code(text: str, limit: int) -> str:
    """Its beginning as written, but for keys of well-known shapes."""
    return _cut(_without_keys(text[: limit + _LONGEST_SECRET_CHARS]), limit, len(text))


def _without_keys(text: str) -> str:
    return replace_keys(text, lambda key: "***")


def _cut(text: str, limit: int, whole_length: int) -> str:
    if whole_length <= limit:
        return text
    return (
        f"{text[:limit]}\n[Cut here, of {whole_length:,} characters: see agentvera status --json]"
    )


def _escaped(text: str) -> str:
    return escape(_UNSHOWABLE.sub("\ufffd", text))
