"""What keeps one agent from its next run or turn.

| Reason    | Is released                                                            |
|-----------|------------------------------------------------------------------------|
| BACK_OFF  | at its time                                                            |
| HELPERS   | when a helper has news, or none works                                  |
| ATTENTION | by a message; or, before it has begun, when an earlier job is done anew |
| any other | by a message; it tells a parent at which limit its helper was stopped  |

A message releases them all. What holds many jobs at once, such as the slots or an account's usage,
is a gate of the scheduler.
"""

import attrs

from ..decisions import Reason, Wait


@attrs.define
class Holds:
    waits: tuple[Wait, ...] = ()  # one at most for each reason
    back_off_ends: float | None = None  # in awake time, which no change of the clock can put off

    def has(self, reason: Reason) -> bool:
        return any(wait.reason is reason for wait in self.waits)

    def add(self, wait: Wait) -> None:
        self.release(wait.reason)
        self.waits += (wait,)

    def back_off(self, why: str, seconds: float, now: float, awake: float) -> None:
        self.add(Wait(Reason.BACK_OFF, why, now + seconds))
        self.back_off_ends = awake + seconds

    def restore(self, now: float, awake: float) -> None:
        """Awake time begins anew with each host, so a back-off's end is taken from the calendar."""
        for wait in self.waits:
            if wait.reason is Reason.BACK_OFF:
                self.back_off_ends = awake + (wait.until or 0) - now
        self.release_if_over(awake)

    def release_if_over(self, awake: float) -> None:
        if self.back_off_ends is not None and self.back_off_ends <= awake:
            self.release(Reason.BACK_OFF)

    def release(self, *reasons: Reason) -> None:
        self.waits = tuple(wait for wait in self.waits if wait.reason not in reasons)
        if Reason.BACK_OFF in reasons:
            self.back_off_ends = None

    def release_all(self) -> None:
        self.waits, self.back_off_ends = (), None
