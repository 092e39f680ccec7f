"""Changing the free text of an event, as masking does."""

from collections.abc import Callable
from functools import cache
from typing import Any

import attrs

from .events import ToolCall, ToolStarted, Worktree
from .text import CLIP_MARK

# These fields name things, which would no longer be found if they were changed.
_IDENTIFIERS = {
    *("request", "check_id", "path", "folder", "repository", "source"),
    *("branch", "base", "base_branch", "commit"),
}


def with_texts_changed(value: Any, change: Callable[[str], str]) -> Any:
    """The value itself if that changes nothing in it, which is nearly always."""
    if isinstance(value, tuple):
        return tuple(map(change, value))
    kind: type = type(value)
    if kind is ToolCall or kind is ToolStarted:  # most events, so one search serves for all fields
        text = f"{value.name}\n{value.input}\n{value.output if kind is ToolCall else ''}"
        if CLIP_MARK not in text and change(text) == text:
            return value
    for name in _text_fields(kind):
        if old := getattr(value, name):
            new = change(old) if isinstance(old, str) else with_texts_changed(old, change)
            if new != old:
                value = attrs.evolve(value, **{name: new})
    return value


@cache
def _text_fields(kind: type) -> tuple[str, ...]:
    return tuple(
        field.name
        for field in (attrs.fields(kind) if attrs.has(kind) else ())
        if field.type in (str, tuple[str, ...], Worktree) and field.name not in _IDENTIFIERS
    )
