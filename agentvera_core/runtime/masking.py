"""Keeping secrets out of the engine, and so out of all that is saved, recorded or shown.

What an agent or a port reports is masked for good. What is written for an agent must reach it
whole, so there a secret is concealed behind a placeholder, and revealed on the way out. The
placeholder is a digest of the value: it works after a restart, and only one who knows the value
can make it.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from hashlib import pbkdf2_hmac
from typing import Any

import attrs

from .._host_variables import host_variables
from .._logs import maskers
from .._secrets import MIN_SECRET_CHARS, is_commonplace, replace_keys, secret_values
from .._texts import with_texts_changed
from ..errors import AgentveraError
from ..jobs import Job
from ..text import CLIP_MARK, PLACEHOLDER

_MASK = "***"
_PLACEHOLDER = re.compile(PLACEHOLDER)
_JOB_TEXTS = ("prompt", "title", "setup", "check")
_MIN_LINE_CHARS = 20  # of a secret with several lines, those that are masked alone too
_MIN_PIECE_CHARS = 4  # of a secret that a clip has cut
_MIN_CLIPPED_CHARS = 2000
_PART_OF_WORD = re.compile(r"[\w+/=.:-]{1,2000}(?![\w+/=.:-])")
_STRONG_CHARS = 20  # a shorter secret could be guessed from a quick digest


class SecretUnknown(AgentveraError):
    """A placeholder stands for a secret that only an earlier host knew."""

    needs_person = True


class Masker:
    """Knows the secrets of the host's environment, and those that ports list in `secrets`."""

    def __init__(self) -> None:
        self._environment: object = None
        self._by_source: dict[object, frozenset[str]] = {}
        self._values: tuple[str, ...] = ()  # longest first, since one may hold another
        self._placeholders: dict[str, str] = {}  # by value
        self._concealed: dict[str, str] = {}  # by placeholder
        maskers.add(self)

    def read_environment(self) -> None:
        """A secret that the host has since removed from it stays known."""
        if (variables := host_variables()) is not self._environment:
            self._environment = variables
            earlier = self._by_source.get("environment", frozenset())
            self._set("environment", earlier | _spellings(secret_values(variables)))

    def read_secrets(self, source: object, port: object) -> None:
        """In place of those that were last read for this source, such as a run's id."""
        self._set(source, _spellings(getattr(port, "secrets", ())))

    def forget(self, source: object) -> None:
        self._set(source, frozenset())
        self._by_source.pop(source, None)

    def _set(self, source: object, values: frozenset[str]) -> None:
        if values != self._by_source.get(source, frozenset()):
            self._by_source[source] = values
            known = {value for each in self._by_source.values() for value in each}
            self._values = tuple(sorted(known, key=len, reverse=True))

    # What agents and ports report

    def mask(self, text: str) -> str:
        if len(text) < MIN_SECRET_CHARS:
            return text
        if "[secret:" in text:  # a helper's answer goes into its parent's prompt
            text = _PLACEHOLDER.sub(_MASK, text)
        if CLIP_MARK in text:
            return self._mask_clipped(text)
        return self._replace_secrets(text, _mask)

    def mask_fields(self, event: Any) -> Any:
        """The event itself if none of its text holds a secret, which is nearly always."""
        return with_texts_changed(event, self.mask)

    @contextmanager
    def masking_errors(self) -> Iterator[None]:
        """Around a call to a port whose exception goes straight to the caller."""
        try:
            yield
        except Exception as error:
            error.args = tuple(self.mask(x) if isinstance(x, str) else x for x in error.args)
            raise

    def _mask_clipped(self, text: str) -> str:
        """Events clip their text as they are made, which may have cut a secret in two."""
        middle = (len(text) - len(CLIP_MARK)) // 2
        is_one_clip = len(text) > _MIN_CLIPPED_CHARS and text.startswith(CLIP_MARK, middle)
        halves = [text[:middle], text[middle + len(CLIP_MARK) :]]
        parts = [
            self._replace_secrets(part, _mask)
            for part in (halves if is_one_clip else text.split(CLIP_MARK))
        ]
        for cut in range(1, len(parts)):
            before, after = parts[cut - 1][::-1], parts[cut]  # both read away from the cut
            before = _without_piece(before, (value[::-1] for value in self._values))
            after = _without_piece(after, self._values)
            if is_one_clip:  # half a key has no shape to know it by
                before, after = _without_first_word(before), _without_first_word(after)
            parts[cut - 1 : cut + 1] = before[::-1], after
        return CLIP_MARK.join(parts)

    def _replace_secrets(self, text: str, replacement: Callable[[str], str]) -> str:
        for value in self._values:
            if value in text:
                text = text.replace(value, replacement(value))
        return replace_keys(text, replacement)

    # What is written for an agent

    def conceal(self, value: Any) -> Any:
        """A job or a text with placeholders for its secrets. Anything else is left as it is."""
        return _in_text_or_job(value, self._conceal_text)

    def reveal(self, value: Any) -> Any:
        """A job or a text as it was written, as far as this host knows its secrets."""
        return _in_text_or_job(value, self._reveal_text)

    def check_can_reveal(self, text: str) -> None:
        """Raise `SecretUnknown` rather than let an agent be given what nobody wrote."""
        for placeholder in _PLACEHOLDER.findall(text):
            if self._value_of(placeholder) is None:
                raise SecretUnknown(
                    "It was given a secret, which is never saved, and the host has restarted "
                    "since. Send it a message that holds that secret, or one that holds the "
                    "placeholder from its job, to go on without the secret."
                )

    def _reveal_text(self, text: str) -> str:
        return _PLACEHOLDER.sub(lambda found: self._value_of(found[0]) or found[0], text)

    def _conceal_text(self, text: str) -> str:
        for quoted in _PLACEHOLDER.findall(text):
            if self._value_of(quoted) is None:
                self._concealed[quoted] = quoted
        return self._replace_secrets(text, self._placeholder_of)

    def _placeholder_of(self, value: str) -> str:
        if value not in self._placeholders:
            rounds = 1 if len(value) >= _STRONG_CHARS else 100_000
            digest = pbkdf2_hmac("sha256", value.encode(errors="surrogatepass"), b"secret", rounds)
            self._placeholders[value] = f"[secret:{digest[:6].hex()}]"
        self._concealed[self._placeholders[value]] = value
        return self._placeholders[value]

    def _value_of(self, placeholder: str) -> str | None:
        if placeholder not in self._concealed:  # it was concealed before a restart
            for value in self._values:  # the short ones, whose digests are slow, come last
                if self._placeholder_of(value) == placeholder:
                    break
        return self._concealed.get(placeholder)


def _mask(secret: str) -> str:
    return _MASK


def _spellings(values: Iterable[str]) -> frozenset[str]:
    """Each value that is worth masking: as it is, as JSON or Python has it, and by line."""
    found = set()
    for value in [values] if isinstance(values, str) else values:
        if not is_commonplace(value := value.strip()):
            lines = (line.strip() for line in value.splitlines())
            found |= {value, json.dumps(value)[1:-1], repr(value)[1:-1]}
            found |= {line for line in lines if len(line) >= _MIN_LINE_CHARS and " " not in line}
    return frozenset(found)


def _without_piece(text: str, secrets: Iterable[str]) -> str:
    """Without the longest end of a secret with which the text begins."""
    pieces = (
        len(secret) - start
        for secret in secrets
        if text[:_MIN_PIECE_CHARS] in secret
        for start in range(len(secret) - _MIN_PIECE_CHARS + 1)
        if text.startswith(secret[start:])
    )
    return text[max(pieces, default=0) :]


def _without_first_word(text: str) -> str:
    return text[word.end() :] if (word := _PART_OF_WORD.match(text)) else text


def _in_text_or_job(value: object, change: Callable[[str], str]) -> object:
    if isinstance(value, str):
        return change(value)
    if not isinstance(value, Job):
        return value
    texts = {name: text for name in _JOB_TEXTS if (text := getattr(value, name))}
    changed = {name: change(text) for name, text in texts.items()}
    return value if changed == texts else attrs.evolve(value, **changed)  # type: ignore[arg-type]
