"""Checking single values: a setting against its range, and a word against an enum."""

from collections.abc import Callable
from enum import StrEnum
from typing import Any, TypeVar

import attrs

from .errors import ConfigError
from .text import did_you_mean, excerpt

_Member = TypeVar("_Member", bound=StrEnum)


def read_member(
    enum: type[_Member], name: str, value: object, error: type[ValueError] = ValueError
) -> _Member:
    """The member that `value` names, in any case and with "-", "_" or " " between its words."""
    if isinstance(value, enum):
        return value
    words = _words(value)
    for member in enum:
        if _words(member) == words:
            return member
    raise error(
        f"{name} must be one of {', '.join(enum)}; got {excerpt(repr(value), 80)}."
        + did_you_mean(value, map(str, enum))
    )


def _words(value: object) -> list[str]:
    return str(value).lower().replace("-", " ").replace("_", " ").split()


@attrs.frozen(kw_only=True)
class Allowed:
    """The default and the range of one setting.

    A value is of `kind` (between `low` and `high` for numbers), or one of `words` in any case.
    """

    default: Any
    kind: type | None
    low: float = 0
    high: float = 0
    words: tuple[str, ...] = ()
    meaning: str = ""  # of a text, as in "a name"
    help: str = ""
    _accepts: Callable[[str], bool] = attrs.field(default=bool, repr=False)

    @property
    def span(self) -> str:
        return f"{self.low:g} to {self.high:{',.0f' if self.high > 9999 else 'g'}}"

    def __str__(self) -> str:
        span = self.span
        kinds = {bool: "true or false", int: f"a whole number from {span}", float: span}
        first = [kinds.get(self.kind, self.meaning)] if self.kind else []
        return ", or ".join([*first, *map(repr, self.words)])

    def clean(self, value: object) -> Any:
        """The value in its usual spelling, or None if it is not allowed."""
        if isinstance(value, str):
            text = value.strip()
            if text.lower() in self.words:
                return text.lower()
            return text if self.kind is str and self._accepts(text) else None
        if isinstance(value, bool):
            return value if self.kind is bool else None
        if isinstance(value, int | float) and self.low <= value <= self.high:
            if self.kind is int and value == int(value):
                return int(value)
            if self.kind is float:
                return value
        return None

    def checked(self, name: str, value: object) -> Any:
        """The value in its usual spelling, or a `ConfigError` about the argument `name`."""
        if (clean := self.clean(value)) is None:
            raise ConfigError(self.complaint(name, value))
        return clean

    def complaint(self, name: str, value: object) -> str:
        return f"{name} must be {self}; got {excerpt(repr(value), 80)}.{self._hint(value)}"

    def _hint(self, value: object) -> str:
        if isinstance(value, float) and "unlimited" in self.words and self.clean(value * 100):
            return f" Did you mean {value * 100:g}?"
        if not isinstance(value, str):
            return ""
        bare = value.strip(" %$").lower()
        if self.kind is not str and (bare.replace(".", "").isdigit() or bare in ("true", "false")):
            return f" Write {bare}, without quotes{' or $' if '$' in value else ''}."
        return did_you_mean(value, self.words)
