"""What one agent has spent, with its helpers."""

import attrs

from ..spend import Spend


@attrs.define
class Meter:
    counted: Spend = Spend()  # its minutes lag by a few seconds while it is active
    over_budget: str = ""  # the limit that it has reached
    is_told_as_long: bool = False
    is_told_as_unmeasured: bool = False
    due_at: float | None = None  # when its minutes next need a look, in awake time
    _began: tuple[float, float] | None = None  # this active spell: its awake time, and the minutes

    @property
    def is_active(self) -> bool:
        return self._began is not None

    def total(self, awake: float) -> Spend:
        if self._began is None:
            return self.counted
        (since, minutes), counted = self._began, self.counted
        return Spend(
            counted.tokens, counted.usd, minutes + (awake - since) / 60, counted.is_estimate
        )

    def add(self, spend: Spend) -> None:
        self.counted += spend

    def set_active(self, is_active: bool, awake: float) -> float:
        """Bring `counted` up to date, and return the minutes that this added."""
        before, self.counted = self.counted.minutes, self.total(awake)
        if is_active != self.is_active:
            self._began = (awake, self.counted.minutes) if is_active else None
        return self.counted.minutes - before

    def plan(self, over_budget: str, due_at: float | None) -> None:
        self.over_budget, self.due_at = over_budget, due_at

    def note_told_as_long(self) -> None:
        self.is_told_as_long = True

    def note_told_as_unmeasured(self) -> None:
        self.is_told_as_unmeasured = True
