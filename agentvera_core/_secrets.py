"""What is a secret: a value among environment variables, or a key of a well-known shape.

Unlike `text.mask_secrets`, which guesses from labels, these rules leave code and prose alone.
"""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from string import ascii_letters, digits
from urllib.parse import unquote

from .text import names_a_secret

MIN_SECRET_CHARS = 8

# Each search for a closing mark is limited, or a text with many openings takes quadratic time.
_URL_LOGIN = re.compile(r"://(?P<user>[^\s/:@]*)(?::(?!\d+/)(?P<password>(?:(?!://)[^\s,])+))?@")
_QUOTED = r""" "((?:\\.|[^"\\])++)" | "([^"]+)" | '([^']+)' | \{((?:[^}]|\}\}){1,256})\} """
# As in a URL's query, a program's options, or JSON.
_LABELLED = re.compile(
    rf"""(?ix) (?: passw(?:or)?d | passphrase | pwd | secret | token
                 | (?:api|access|account|secret|private)[-_]?key | [?&](?:key|sig) )
      (?: = | ["']\s*:\s*(?=["']) )
      (?: {_QUOTED} | (?!\$)([^\s;&"']+) )"""
)
# In a connection string only a semicolon ends a password, which may hold a space or an "&".
_BETWEEN_SEMICOLONS = re.compile(
    rf"(?ix) (?:^|;) \s*+ (?:password|pwd) \s*+ = \s*+ (?: {_QUOTED} | ([^;]+) )"
)
_NEXT_OPTION = re.compile(r",[\w.-]+=")
_REFERENCE = re.compile(r"\$[A-Z_][A-Z0-9_]*|\$\{[^}]+\}|\$\([^)]+\)")  # as a shell has it
_PATH = re.compile(r"[~.][\w.]*(?:/[\w.@ -]+)+/?|(?:/[a-z0-9_.@ -]+)+/?")
_COMMON_WORDS = re.compile(
    r"""(?ix) \d{1,11} | password | postgres(?:ql)? | rabbitmq | changeme | localhost | disabled
        | required | optional | development | production | undefined | placeholder"""
)

_KEY = re.compile(
    r"""(?ax)
      gh[pousr]_[A-Za-z0-9]{30,}
    | sk-ant-[\w-]{20,}
    | AIza[\w-]{35,}
    | eyJ[\w-]{8,500}\.eyJ[\w-]{8,}(?:\.[\w-]+)?
    | (?<![0-9])[0-9]{6,12}:AA[\w-]{30,}
    # The rest could be the end of a word, so they must begin one: maybe after "\n" or a colour.
    | (?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=[0-9]m))
      (?: (?:sk-(?:proj|or|svcacct|admin)-|[sr]k_(?:live|test)_|github_pat_|gl(?:pat|dt|rt|ptt)-
            |xox[a-z]-|xapp-|dop_v1_|shp(?:at|ca|ss)_|whsec_|pypi-AgE|tskey-|ya29\.(?:c\.)?)
          (?=[\w-]{0,40}[A-Z0-9]) [\w-]{20,}
        | (?:sk-|hf_|npm_|gsk_|xai-) [A-Za-z0-9]{32,}
        | A[KS]IA[A-Z0-9]{16}\b
        | SG\.[\w-]{20,30}\.[\w-]{40,}
      )"""
)
_PRIVATE_KEY = re.compile(
    r"(?s)-----BEGIN[ A-Z]{0,20}PRIVATE KEY[ A-Z]{0,6}-----.*?(?:-----END|\Z)"
)
_PRIVATE_KEY_LINE = re.compile(
    r"(?<!\\)(?:[A-Za-z0-9+/=]{40,}|[A-Za-z0-9+/=]{4,}(?=(?:[\s\d→|]|\\[nr]){1,20}-----END))"
)

# Every key holds a run of 20 word characters. Finding those is ten times quicker than `_KEY`.
_WORDS_AS_X = bytes(ord("x" if chr(n) in f"{ascii_letters}{digits}_-" else " ") for n in range(256))
_LONG_WORD = b"x" * 20
_AROUND_WORD = 40  # how far from that run a key's first or last needed character can be


def secret_values(variables: Mapping[str, str | None]) -> Iterator[str]:
    """The values of the secret-named variables, and the passwords inside any variable.

    >>> list(secret_values({"DEPLOY_TOKEN": "t0ps3cret", "DB": "mysql://me:hunter2@db", "A": "b"}))
    ['t0ps3cret', 'me:hunter2']
    >>> list(secret_values({"DB": "Server=db;User Id=me;Password=swordfish;"}))
    ['swordfish']
    """
    for name, value in variables.items():
        yield from _secrets_in(name, value) if value else ()


@lru_cache(maxsize=1024)  # every launch asks about every variable
def _secrets_in(name: str, value: str) -> tuple[str, ...]:
    found = [value] if names_a_secret(name) else []
    if not name.startswith("BASH_FUNC_"):  # an exported function is code
        found += _labelled_values(value)
    for login in _URL_LOGIN.finditer(value):
        user, password = login["user"], login["password"]
        if password is None:
            if len(user) >= len(_LONG_WORD):  # a token in place of a name
                found.append(user)
        elif len(password) < MIN_SECRET_CHARS:
            found.append(f"{user}:{password}")  # alone, it could be any word
        else:
            found += {password, unquote(password)}
    return tuple(found)


def _labelled_values(text: str) -> set[str]:
    """Each as it is written, and as each syntax that the text may be in would read it."""
    found = _LABELLED.findall(text) + (_BETWEEN_SEMICOLONS.findall(text) if ";" in text else [])
    values = set()
    for value in map("".join, found):
        if not _REFERENCE.fullmatch(value):
            values |= {value, unquote(value), value.replace("}}", "}")}
            values.add(_NEXT_OPTION.split(value, maxsplit=1)[0])
            with suppress(ValueError):
                values.add(json.loads(f'"{value}"'))
    return values


def is_commonplace(value: str) -> bool:
    """Whether masking this value would blank ordinary text, such as "true" or a path."""
    return (
        len(value) < MIN_SECRET_CHARS
        or bool(_COMMON_WORDS.fullmatch(value) or _PATH.fullmatch(value))
        or (value.startswith("/") and os.path.exists(value))  # noqa: PTH110
    )


def replace_keys(text: str, replacement: Callable[[str], str]) -> str:
    """With each key of a well-known shape replaced, and each line of a private key."""
    if "PRIVATE KEY" in text:
        text = _PRIVATE_KEY.sub(lambda key: _replace(_PRIVATE_KEY_LINE, key[0], replacement), text)
    words, end = text.encode("ascii", "replace").translate(_WORDS_AS_X) + b" ", 0
    while (start := words.find(_LONG_WORD, end)) >= 0:
        end = words.find(b" ", start)
        if _KEY.search(text, max(0, start - _AROUND_WORD), end + _AROUND_WORD):
            return _replace(_KEY, text, replacement)
    return text


def _replace(pattern: re.Pattern[str], text: str, replacement: Callable[[str], str]) -> str:
    return pattern.sub(lambda found: replacement(found[0]), text)
