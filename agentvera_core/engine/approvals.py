"""Permission requests that wait for the host's answer."""

import attrs

from ..events import PermissionAsked


@attrs.define
class Approvals:
    open: tuple[PermissionAsked, ...] = ()  # oldest first
    asked_at: tuple[float, ...] = ()  # for each, in awake time
    needs_person: bool = False  # one was open for so long that no rule is going to answer it

    def find(self, request_id: str) -> PermissionAsked | None:
        return next((asked for asked in self.open if asked.request == request_id), None)

    def add(self, request: PermissionAsked, awake: float) -> None:
        self.open, self.asked_at = (*self.open, request), (*self.asked_at, awake)

    def remove(self, request_id: str) -> None:
        kept = [i for i, asked in enumerate(self.open) if asked.request != request_id]
        self.open = tuple(self.open[i] for i in kept)
        self.asked_at = tuple(self.asked_at[i] for i in kept)
        self.needs_person &= bool(kept)

    def leave_to_person(self) -> None:
        self.needs_person = True

    def clear(self) -> None:
        self.open, self.asked_at, self.needs_person = (), (), False
