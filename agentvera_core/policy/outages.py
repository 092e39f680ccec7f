"""Holding the jobs of a CLI and account that cannot work just now."""

from collections.abc import Callable

import attrs

from ..decisions import Reason, Wait
from ..ports import Clock
from .backoff import Backoff

Lane = tuple[str, str]  # CLI and account

FAILED_LAUNCHES = 3
_HOLD = Backoff(60, 60 * 60)


@attrs.define
class Outage:
    failed_launches: int = 0  # in a row
    first_job: str = ""
    several_jobs: bool = False
    holds: int = 0  # in a row
    hold: Wait | None = None


class Outages:
    """Tells a broken CLI or provider from a broken job, and backs off the former. O(1)."""

    def __init__(
        self, *, clock: Clock, on_change: Callable[[str], None] = lambda account: None
    ) -> None:
        self._now, self._on_change = clock.now, on_change
        self.lanes: dict[Lane, Outage] = {}
        self._clis: set[str] = set()  # of any lane so far

    def restore(self, lanes: dict[Lane, Outage]) -> None:
        self.lanes, self._clis = lanes, {cli for cli, _ in lanes}

    def lanes_of(self, account: str) -> list[Lane]:
        return [(cli, account) for cli in sorted(self._clis) if (cli, account) in self.lanes]

    def check(self, lane: Lane) -> Wait | None:
        outage = self.lanes.get(lane)
        if outage and outage.hold and self._now() < (outage.hold.until or 0):
            return outage.hold
        return None

    def launch_failed(self, lane: Lane, job_id: str) -> bool:
        """Count a launch that died before any work. True if the lane is to blame, not the job."""
        outage = self._to_change(lane)
        outage.first_job = outage.first_job or job_id
        outage.several_jobs |= job_id != outage.first_job
        outage.failed_launches += 1
        return outage.several_jobs and outage.failed_launches >= FAILED_LAUNCHES

    def hold(self, lane: Lane, why: str) -> bool:
        """Back the lane off, for longer each time. True the first time, when a person is told."""
        if self.check(lane):
            return False
        outage = self._to_change(lane)
        outage.holds += 1
        outage.hold = Wait(Reason.BACK_OFF, why, self._now() + _HOLD.after(outage.holds))
        return outage.holds == 1

    def clear(self, lane: Lane) -> None:
        if self.lanes.pop(lane, None):
            self._on_change(lane[1])

    def _to_change(self, lane: Lane) -> Outage:
        self._clis.add(lane[0])
        self._on_change(lane[1])
        return self.lanes.setdefault(lane, Outage())
