"""The settings' keys as data: a plain description, and a JSON Schema."""

import re
from collections.abc import Callable, Mapping
from typing import Any
from zoneinfo import available_timezones

from ._validation import Allowed
from .spend import MAX_FALLBACKS
from .tiers import Tier

_TYPES: Mapping[type | None, str] = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    None: "string",
}
_TIME = r"(?:(?:[01]?[0-9]|2[0-3])(?:[:.][0-5][0-9])?|24(?:[:.]00)?)"
_TEXT_PATTERNS: Mapping[str, Callable[[], str]] = {
    "model": lambda: r"\S(?:[\s\S]*\S)?",
    "timezone": lambda: re.sub(r"[+.]", r"[\g<0>]", "|".join(sorted(available_timezones()))),
    "hours": lambda: f"{_TIME} *(?:[-\u2013\u2014]|to) *{_TIME}",
}


class Description(dict[str, Any]):
    """One setting as JSON. Its keys can be read as attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"A setting's description has {', '.join(self)}; not {name!r}.")
        return self[name]


def describe(allowed: Allowed) -> Description:
    is_number = allowed.kind in (int, float)
    return Description(
        help=allowed.help,
        type=_TYPES[allowed.kind],
        default=allowed.default,
        low=allowed.low if is_number else None,
        high=allowed.high if is_number else None,
        words=list(allowed.words),
    )


def json_schema(
    sections: Mapping[str, Mapping[str, Allowed]], help_lines: Mapping[str, str]
) -> dict[str, Any]:
    tables = {
        name: _table(help_lines[name], {key: _setting(key, each) for key, each in keys.items()})
        for name, keys in sections.items()
    }
    tables |= {"accounts": _accounts(), "models": _models()}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "agentvera_core settings",
        **_table("Every limit. Each key is optional.", tables),
    }


def _setting(key: str, allowed: Allowed) -> dict[str, Any]:
    kind = _TYPES[allowed.kind]
    schema = {"description": allowed.help, "type": kind, "default": allowed.default}
    if allowed.kind in (int, float):
        schema |= {"minimum": allowed.low, "maximum": allowed.high}
    if allowed.words:
        # Not an `enum`, which would refuse the other cases and the padding that `Settings` takes.
        texts = [_in_any_case(word) for word in allowed.words]
        texts += [_TEXT_PATTERNS[key]()] if allowed.kind is str else []
        schema["type"] = kind if kind == "string" else [kind, "string"]
        schema |= {"pattern": rf"^\s*(?:{'|'.join(texts)})\s*$", "examples": list(allowed.words)}
    return schema


def _in_any_case(word: str) -> str:
    return "".join(f"[{letter.upper()}{letter}]" for letter in word)


def _accounts() -> dict[str, Any]:
    overage = {
        "description": "Go on at a price once the subscription is spent.",
        "type": "boolean",
        "default": False,
    }
    fallback = {
        "description": "Where its jobs move when it is blocked for long, unless they name a place.",
        "anyOf": [{"type": "array", "items": _place(), "maxItems": MAX_FALLBACKS}, _place()],
    }
    account = _table("One account.", {"paid_overage": overage, "fallback": fallback})
    return _table("Each account, by its name.", {}, others=account)


def _place() -> dict[str, Any]:
    help_lines = {"agent": "Another CLI.", "account": "Another account.", "model": "Its model."}
    names = {key: _name(line) | {"type": ["string", "null"]} for key, line in help_lines.items()}
    has_either = [
        {"required": [key], "properties": {key: _name(help_lines[key])}}
        for key in ("agent", "account")
    ]
    return _table("Another CLI, account or both.", names) | {"anyOf": has_either}


def _models() -> dict[str, Any]:
    tiers = {str(tier): _name(f"The model for a job that is rated {tier}.") for tier in Tier}
    return _table("Each CLI's models, by its name.", {}, others=_table("One CLI's models.", tiers))


def _name(help_line: str) -> dict[str, Any]:
    return {"description": help_line, "type": "string", "pattern": r"\S"}


def _table(help_line: str, keys: dict[str, Any], others: object = False) -> dict[str, Any]:
    return {
        "description": help_line,
        "type": "object",
        "properties": keys,
        "additionalProperties": others,
    }
