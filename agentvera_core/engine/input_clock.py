"""The engine's own clock, which stands still while an input is being decided."""

from ..ports import Clock


class InputClock:
    """All that an input brings about happens at the time that is recorded with it, however long
    the host is held up meanwhile. So a replay meets the same deadlines at the same inputs."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._held: tuple[float, float] | None = None

    def hold(self) -> None:
        self._held = self._clock.now(), self._clock.awake()

    def release(self) -> None:
        self._held = None

    def now(self) -> float:
        return self._held[0] if self._held else self._clock.now()

    def awake(self) -> float:
        return self._held[1] if self._held else self._clock.awake()
