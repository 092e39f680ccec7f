"""One writer at a time in a checkout."""


class FolderTurns:
    """Which job has its turn in each checkout. A job has one turn at most. O(1)."""

    def __init__(self) -> None:
        self.holders: dict[str, str] = {}  # by checkout
        self._checkouts: dict[str, str] = {}  # by holder

    def other_holder(self, checkout: str | None, job_id: str) -> str | None:
        holder = self.holders.get(checkout) if checkout else None
        return None if holder == job_id else holder

    def commit(self, checkout: str, job_id: str) -> None:
        """Give the job the turn, if the checkout is free."""
        if checkout not in self.holders and job_id not in self._checkouts:
            self.holders[checkout], self._checkouts[job_id] = job_id, checkout

    def release(self, job_id: str) -> str | None:
        """The checkout that is now free, if the job had one."""
        if checkout := self._checkouts.pop(job_id, None):
            del self.holders[checkout]
        return checkout
