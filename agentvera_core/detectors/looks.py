"""The looks at the agent's folder: what has happened since the last, and which show its work."""

from ..events import ToolKind
from .history import Call
from .recent import Recent

_LOOK_SECONDS = 20.0  # how long a look at a large folder may take


class Looks:
    """The contents seen so far, and whether the agent can have made the next."""

    def __init__(self, now: float) -> None:
        self.have_begun = False
        self.called_at = now  # when the latest call ended
        self.known_at = now  # the latest look, or sign of progress
        self._calls = 0  # since the last look
        self._unseen_calls = 0  # those that may have written
        self._last_key = self._run_length = 0  # of the latest such call, and how many in a row
        self._contents: Recent[bool] = Recent(1024)
        self._owed_until = self._baseline_until = float("-inf")

    @property
    def has_unseen_calls(self) -> bool:
        return self._unseen_calls > 0 and self.have_begun

    @property
    def has_calls_before_repeat(self) -> bool:
        """Whether the unseen calls end in a repeated one, and others came before it."""
        return self._unseen_calls > self._run_length > 1

    def called(self, call: Call, now: float) -> None:
        self.called_at = now
        self._calls += 1
        if call.event.kind is not ToolKind.READ:
            self._unseen_calls += 1
            self._run_length = self._run_length + 1 if call.key == self._last_key else 1
            self._last_key = call.key

    def expect_baseline(self, now: float) -> bool:
        """Whether there is older work to look for. If so, that is all the next look will show,
        even if the agent has gone on."""
        if self._unseen_calls < 2 or not self.have_begun:
            return False
        self._calls, self._baseline_until = 0, now + _LOOK_SECONDS
        return True

    def look(self, content: int | None, now: float, *, busy: bool) -> bool:
        """Whether this is new content that the agent made, as None vouches that it is. The first
        look is the baseline."""
        self._unseen_calls, self.known_at = 0, now
        if content is None:
            return True
        by_agent = busy or self._calls > 0 or now < self._owed_until
        # A look that one call set off can miss the work of the next, which the next look shows.
        self._owed_until = now + (_LOOK_SECONDS if self._calls > 1 else 0)
        self._calls = 0
        seen = self._contents.swap(content, True)
        baseline = not self.have_begun or now < self._baseline_until
        self.have_begun, self._baseline_until = True, float("-inf")
        return by_agent and not seen and not baseline
