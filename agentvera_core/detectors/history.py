"""Each finished call, compared once with the earlier ones for all the rules to use.

A text is remembered by its hash. That differs between processes, but only equality matters.
"""

import attrs

from ..events import ToolCall
from .compare import same_result
from .recent import Recent

_OUTPUTS_KEPT = 32  # an older result is recognised only if it comes back letter for letter


@attrs.define
class Call:
    event: ToolCall
    command: str  # bare, or empty if the call is not one that the first rule counts
    key: int
    output: str
    output_key: int
    wrote: bool
    known: bool = False  # it was made before
    same_result: bool = False  # as the last time
    edited_since: bool = False  # the last time

    @property
    def text(self) -> str:
        return self.command or f"{self.event.name} {self.event.input}"

    @property
    def seems_shell_edit(self) -> bool:
        """A new command that succeeds in silence, as `sed -i` does."""
        return bool(self.command) and not (self.output or self.known or self.event.failed)


class History:
    """The last few hundred distinct calls, and how many real edits had been made at each."""

    def __init__(self) -> None:
        self._edits = 0
        self._edit_unconfirmed = False
        self._calls: Recent[tuple[int, int]] = Recent()
        self._outputs: Recent[str] = Recent(_OUTPUTS_KEPT)

    def add(self, event: ToolCall, command: str) -> Call:
        call_key = hash(command or (event.name, event.input))
        output = event.output.strip()
        call = Call(event, command, call_key, output, hash(output), event.wrote)
        if call.wrote and call_key not in self._calls:
            self._edits += 1
            self._edit_unconfirmed = True
        last_output = self._outputs.swap(call_key, output)
        if last := self._calls.swap(call_key, (call.output_key, self._edits)):
            call.known = True
            call.edited_since = last[1] != self._edits
            call.same_result = event.output_known and (
                last[0] == call.output_key
                or (last_output is not None and same_result(last_output, output))
            )
        return call

    def looked(self, *, changed: bool, vouched_for: bool, is_explained: bool) -> None:
        """A look comes late. It must not pass for a second edit if it confirms one, nor for an
        edit between two runs of a command if it `is_explained` by the calls before those."""
        if vouched_for or (changed and not (is_explained or self._edit_unconfirmed)):
            self._edits += 1
        self._edit_unconfirmed = False
