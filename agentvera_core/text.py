"""Making text from users and agents fit to keep and to show."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from functools import lru_cache

__all__ = ["clip", "excerpt"]

MAX_PROMPT_CHARS = 1_000_000
MAX_OUTPUT_CHARS = 100_000
CLIP_MARK = " […] "
PLACEHOLDER = r"\[secret:[0-9a-f]{12}\]"  # in a prompt, until it is sent

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_SHELL_WRAPPER = re.compile(
    r"(?:\S{0,200}/)?(?:env +)?(?:ba|z|da|k|fi)?sh(?: +-[a-z-]+){0,3}? +-[a-z]{0,3}c\s++"
)
_SHELL_WORD_PART = re.compile(r"""(?s:'([^']*+)'|"((?:[^"\\]++|\\.)*+)"|\\(.)|([^\s'"\\]++))""")
_ESCAPED_IN_QUOTES = re.compile(r'\\(["\\$`])')

# A secret is known by its shape, or by the label before it, which stays.
_SECRET = r"""(?x)
      -----BEGIN[ A-Z]{0,20}PRIVATE\ KEY[ A-Z]{0,6}----- (?s:.*?) (?:-----END[ A-Z]*-----|\Z)
    | \b(?:[sr]k[-_]|gh[pousr]_|github_pat_|gl\w\w\w?-|xox[a-z]-|xapp-|npm_|hf_|pypi-|dop_v1_
         |shp\w\w_|whsec_|ya29\.|SG\.|AIza|AKIA|ASIA|eyJ) (?=[\w.-]{0,40}[A-Z0-9]) [\w.-]{16,}
    | \d{6,12}:[\w-]{30,}
    | (?P<url>://[^\s/:@]{0,100}:) (?!\d+/) \S{1,200}(?=@)
    | (?P<url_user>://) [\w-]{20,200}(?=@)
    | (?P<label>
          (?:\s-u|--user)[ =]["']?(?!\d+:)[^\s:]{1,100}:
        | \b(?:mysql\w{0,5}|mariadb)\ [^\n|;&]{0,100}?(?<=\ )-p
        | \b(?:sshpass|login)\ [^\n|;&]{0,100}?(?<=\ )-p\ *
        | \bredis-cli\ [^\n|;&]{0,100}?(?<=\ )-a\ +
        | (?:_(?:KEY|PASS|PWD|PAT|AUTH)|AccountKey|[?&](?:key|sig|[\w-]{0,10}[Ss]ignature))=
        | (?i:
              \bbearer\ +
            | (?:authorization|"auth)\\?["']?:\ *(?:\\?["']?(?:basic|bearer|token)\ +)?
            | (?:--(?:\w{1,20}-){0,2}(?:token|secret|password|api-?key)|_access_key)\ +
            | \blogin\ \S{1,100}\ password\ + | <password>
            | (?<!unexpected\ )
              (?:token(?!s|iz)|secret|passw(?:or)?d|passphrase|credential
                |(?:api|access|secret|private)[-_]?key)
              \w{0,20}\\?["']?\ *(?:=>|:=|=(?!=)|:(?!:))\ *
      )) (?:\\"[^"\n]*"|"(?:\\.|[^"\\\n])*"|'[^'\n]*'|\S+)
    | (?P<cookie>(?i:\bcookie:\ *)) [^\n"']+
"""
_SECRET_NAME = re.compile(
    r"""(?ix) (?: TOKEN | SECRETS? | PASSW(?:OR)?D | PASSPHRASE | CREDENTIALS? | WEBHOOK | _PWD
              | (?:API|ACCESS|SECRET|PRIVATE|SSH)KEY | (?:CUSTOM|OTLP\w*)_HEADERS
              | (?<![a-z])(?:KEYS?|PASS|PAT|AUTH|AUTHORIZATION|COOKIE|DSN) ) (?![a-z])"""
)
# These say something about a secret, and hold none.
_NAME_OF_DETAIL = re.compile(
    r"""(?ix) ^GIT_CONFIG_KEY_ | PUBLIC_?KEY | (?<!WEBHOOK)_UR[LI]$
        | _(?:FILE|PATH|DIR|SOCK|NAME|USER|USERNAME|HOST|ENDPOINT|TYPE|MODE|METHOD|PROVIDER
             |BACKEND|HELPER|STORE)$"""
)
_LONG_WORD = r"[A-Za-z0-9+]{20,}"
_WORD_PART = r"[A-Z]?[a-z]+|[A-Z]+|[0-9]+"


def clip(text: str, limit: int = MAX_OUTPUT_CHARS) -> str:
    """At most `limit` characters: both ends, which is where commands say what matters.

    >>> clip("abcdefghijklmnopqrstuvwxyz", 11)
    'abc […] xyz'
    """
    if len(text) <= limit:
        return text
    half = (limit - len(CLIP_MARK)) // 2
    return text[:half] + CLIP_MARK + text[-half:]


def tail(text: str, limit: int) -> str:
    """At most the last `limit` characters, less a word that the cut splits: it may be a secret.

    >>> tail("key 0123456789 was refused", 16)
    'was refused'
    """
    if len(text) <= limit:
        return text
    return re.sub(r"^\S{0,500}\s+(?=\S)", "", text[-limit - 1 :])[-limit:]


def bare_command(text: str) -> str:
    r"""A command without outer white space and shell wrapper.

    >>> print(bare_command(r'''/bin/bash -lc "grep \"a b\" notes" '''))
    grep "a b" notes
    """
    text = text.strip()
    if "sh " not in text or not (wrapper := _SHELL_WRAPPER.match(text)):
        return text
    inner = text[wrapper.end() :]
    # Not `shlex`, whose time grows with the square of a word's length.
    if _SHELL_WORD_PART.sub("", inner):  # more than one word
        return inner
    return "".join(
        single or _ESCAPED_IN_QUOTES.sub(r"\1", double) or escaped or plain
        for single, double, escaped, plain in _SHELL_WORD_PART.findall(inner)
    ).strip()


@lru_cache(maxsize=1024)
def names_a_secret(variable: str) -> bool:
    """Whether an environment variable of this name holds a secret.

    >>> [names_a_secret(name) for name in ("NPM_TOKEN", "MAX_TOKENS", "GIT_CONFIG_KEY_0")]
    [True, False, False]
    """
    return bool(_SECRET_NAME.search(variable)) and not _NAME_OF_DETAIL.search(variable)


def mask_secrets(text: str) -> str:
    """Hide what looks like a key, a token or a password.

    >>> mask_secrets("curl -H 'Authorization: Bearer abc123' https://me:hunter2@example.org")
    "curl -H 'Authorization: Bearer *** https://me:***@example.org"
    """
    text = re.sub(PLACEHOLDER, "***", text)
    text = re.sub(_SECRET, lambda m: "".join(m.groups("")) + "***", text)
    return re.sub(_LONG_WORD, lambda m: "***" if _looks_random(m[0]) else m[0], text)


def _looks_random(word: str) -> bool:
    """Both cases and digits, in shorter parts than a name has. A commit's hash has one case."""
    mixed = word != word.lower() and word != word.upper() and not word.isalpha()
    return mixed and len(word) < 3 * len(re.findall(_WORD_PART, word))


def excerpt(text: str, limit: int = 200) -> str:
    """One short line with no secret and no control code in it, for an alert or a status."""
    # Masking comes before the last cut, which could otherwise part a secret from its label.
    return clip(_masked_line(clip(text, 4000)), limit)


@lru_cache(maxsize=256)  # a status names one job in the waits of hundreds, several times a second
def _masked_line(text: str) -> str:
    return " ".join(_UNPRINTABLE.sub(" ", mask_secrets(_COLOUR.sub("", text))).split())


def did_you_mean(word: object, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence to append to an error, or nothing when no known word is close."""
    close = get_close_matches(str(word)[:100].lower(), list(known), n=1, cutoff=cutoff)
    return f" Did you mean {close[0]!r}?" if close else ""
