"""Which looks at the agent's folder show work of its own."""

from .recent import Recent

_LOOK_SECONDS = 20.0  # how long a look at a large folder may take


class Folder:
    """The contents seen so far, and whether the agent can have made the next."""

    def __init__(self) -> None:
        self.watched = False
        self.calls_since_look = 0
        self._contents: Recent[bool] = Recent(1024)
        self._look_owed_until = self._baseline_until = float("-inf")

    def expect_baseline(self, now: float) -> None:
        """The look that is asked for now shows older work, even if the agent has gone on."""
        self.calls_since_look, self._baseline_until = 0, now + _LOOK_SECONDS

    def look(self, content: int, now: float, *, busy: bool) -> bool:
        """Whether this is new content that the agent made. The first look is the baseline."""
        by_agent = busy or self.calls_since_look > 0 or now < self._look_owed_until
        # A look that one call set off can miss the work of the next, which the next look shows.
        self._look_owed_until = now + (_LOOK_SECONDS if self.calls_since_look > 1 else 0)
        self.calls_since_look = 0
        seen = self._contents.swap(content, True)
        baseline = not self.watched or now < self._baseline_until
        self.watched, self._baseline_until = True, float("-inf")
        return by_agent and not seen and not baseline
