"""Permission requests that wait for an answer, and how a person is asked for one."""

import attrs

from ..effects import Alert
from ..events import PermissionAsked
from ..text import clip, mask_secrets

_NOTICE_SECONDS = 60  # a host that answers by rule is done long before
_MAX_TOLD = 5  # at once; the others get their alerts as these are settled
_MAX_SHOWN_CHARS = 3000


@attrs.define
class Approvals:
    open: tuple[PermissionAsked, ...] = ()  # oldest first
    asked_at: tuple[float, ...] = ()  # for each, in awake time
    told: int = 0  # how many of the oldest have been left to a person

    @property
    def needs_person(self) -> bool:
        return self.told > 0

    @property
    def next_notice_at(self) -> float | None:
        """When no rule is going to answer the next request any more, in awake time."""
        if self.told >= min(len(self.open), _MAX_TOLD):
            return None
        wait = 0 if self.open[self.told].for_person else _NOTICE_SECONDS
        return self.asked_at[self.told] + wait

    def find(self, request_id: str) -> PermissionAsked | None:
        return next((asked for asked in self.open if asked.request == request_id), None)

    def add(self, request: PermissionAsked, awake: float) -> None:
        self.open, self.asked_at = (*self.open, request), (*self.asked_at, awake)

    def remove(self, request_id: str) -> None:
        kept = [i for i, asked in enumerate(self.open) if asked.request != request_id]
        self.open = tuple(self.open[i] for i in kept)
        self.asked_at = tuple(self.asked_at[i] for i in kept)
        self.told = sum(i < self.told for i in kept)

    def leave_next_to_person(self) -> PermissionAsked:
        self.told += 1
        return self.open[self.told - 1]

    def clear(self) -> None:
        self.open, self.asked_at, self.told = (), (), 0


def approval_alert(agent_label: str, asked: PermissionAsked) -> Alert:
    """The alert cuts and masks more than the status does, and says whether it shows it all."""
    action = f"{asked.name or asked.kind} {asked.input}".strip()
    masked = mask_secrets(clip(action, 2 * _MAX_SHOWN_CHARS))
    shown = clip("".join(map(_visible, masked)), _MAX_SHOWN_CHARS)
    is_whole = attrs.evolve(asked, input=asked.input and shown).is_whole
    body = f"It asks to use: {shown}" + ("" if is_whole else "\nThat is not the whole action.")
    title = f"{agent_label} needs your answer"
    return Alert(title, body, request=asked.request, shows_whole_action=is_whole)


def _visible(character: str) -> str:
    """Control codes and marks that turn the text round are spelt out."""
    return character if character.isprintable() or character == "\n" else ascii(character)[1:-1]
