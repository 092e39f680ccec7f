"""What each call and each look at the folder brought that was not there before."""

from collections import OrderedDict
from typing import TypeVar

import attrs

from ..events import ToolCall, ToolKind
from .compare import key, same_result

MEMORY = 256

_Value = TypeVar("_Value")


class Recent(OrderedDict[int, _Value]):
    """The values of the `MEMORY` keys last stored."""

    def swap(self, key: int, value: _Value) -> _Value | None:
        """Store a value, and return the one it replaces."""
        old = self.pop(key, None)
        self[key] = value
        if old is None and len(self) > MEMORY:
            self.popitem(last=False)
        return old


@attrs.define
class Call:
    """A finished call, compared once with the earlier ones for all the rules to use."""

    key: int
    text: str
    output: str
    failed: bool
    command: bool
    known: bool = False
    same_result: bool = False
    edited_since: bool = False
    new_edit: bool = False


class History:
    def __init__(self) -> None:
        self.edits = 0
        self._calls: Recent[tuple[str, int]] = Recent()

    def add(self, event: ToolCall, text: str, command: bool) -> Call:
        failed = bool(event.failed)
        call = Call(
            key(text if command else f"{event.name} {text}"), text, event.output, failed, command
        )
        wrote = event.changed_files
        if wrote is None:
            wrote = event.kind is ToolKind.EDIT and not failed
        if wrote and call.key not in self._calls:
            call.new_edit = True
            self.edits += 1
        if last := self._calls.swap(call.key, (call.output, self.edits)):
            call.known = True
            call.same_result = same_result(last[0], call.output)
            call.edited_since = last[1] != self.edits
        return call
