"""How many background agents run at once."""

from ..decisions import Reason, Wait
from ..settings import ALLOWED

_LIMIT = ALLOWED["scheduler"]["max_running"]


class SlotPolicy:
    """Slots, tracked by holder so that a repeated release frees nothing more. O(1).

    >>> slots = SlotPolicy(limit=1)
    >>> slots.commit("nightly")
    >>> slots.check().detail
    'all slots are taken (1)'
    >>> slots.release("nightly"), slots.release("nightly")
    (True, False)
    """

    def __init__(self, limit: int = _LIMIT.default) -> None:
        self._holders: dict[str, bool] = {}
        self.configure(limit)

    @property
    def holders(self) -> tuple[str, ...]:
        return tuple(self._holders)

    def configure(self, limit: int) -> None:
        """Change the limit (1 to 12). Lowering it stops nobody: new jobs wait for longer."""
        self._limit = _LIMIT.checked("limit", limit)
        self._full = Wait(Reason.SLOTS, f"all slots are taken ({self._limit})")

    def check(self) -> Wait | None:
        return self._full if len(self._holders) >= self._limit else None

    def commit(self, holder: str) -> None:
        self._holders[holder] = True

    def release(self, holder: str) -> bool:
        return self._holders.pop(holder, False)
