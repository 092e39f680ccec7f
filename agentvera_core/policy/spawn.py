"""How many helpers may be alive."""

from collections import Counter

from ..decisions import Reason, Wait
from ..settings import ALLOWED

_PER_AGENT = ALLOWED["helpers"]["per_agent"]
_TOTAL = ALLOWED["helpers"]["total"]


class SpawnLimits:
    """Helpers alive at once, per parent and in all. At a limit it refuses; nothing queues. O(1).

    >>> limits = SpawnLimits(per_agent=1)
    >>> limits.commit("parent", "helper")
    >>> limits.check("parent").detail
    'you already have 1 helper alive, the limit per agent'
    >>> limits.release("helper"); limits.check("parent")
    """

    def __init__(self, per_agent: int = _PER_AGENT.default, total: int = _TOTAL.default) -> None:
        self._parent_of: dict[str, str] = {}
        self._alive: Counter[str] = Counter()
        self.configure(per_agent, total)

    def configure(self, per_agent: int, total: int) -> None:
        """Change the limits (1 to 8, and 1 to 20). Lowering them stops nobody."""
        per_agent = _PER_AGENT.checked("per_agent", per_agent)
        total = _TOTAL.checked("total", total)
        self._per_agent, self._total = per_agent, total

    def check(self, parent: str) -> Wait | None:
        if (own := self._alive[parent]) >= self._per_agent:
            detail = f"you already have {_helpers(own)} alive, the limit per agent"
        elif (everyone := len(self._parent_of)) >= self._total:
            detail = f"this computer already has {_helpers(everyone)} alive, the limit in all"
        else:
            return None
        return Wait(Reason.HELPERS, detail)

    def commit(self, parent: str, helper: str) -> None:
        if helper not in self._parent_of:
            self._parent_of[helper] = parent
            self._alive[parent] += 1

    def release(self, helper: str) -> None:
        if (parent := self._parent_of.pop(helper, None)) is not None:
            self._alive[parent] -= 1
            if not self._alive[parent]:
                del self._alive[parent]


def _helpers(count: int) -> str:
    return "1 helper" if count == 1 else f"{count} helpers"
