"""Waiting twice as long each time."""

import attrs


@attrs.frozen
class Backoff:
    first_seconds: float
    longest_seconds: float

    def after(self, failures: int) -> float:
        """The wait after this many failures in a row, the latest included."""
        return min(self.first_seconds * 2.0 ** min(failures - 1, 30), self.longest_seconds)
