"""The third rule: a stopwatch that runs while the agent is expected to work."""

from ..settings import SupervisorSettings

_LONG_SHARE = 0.1  # of the idle limit: a command is long from 2 minutes, by default
LATE_SHARE = 0.25  # of it too: how late a change may be dated, since looks at the folder are rare
_CLOSE_SHARE = 0.5


class IdleRule:
    """Time that does not count is taken out by moving the starting points forward.

    Nobody knows that a command is short until it ends, so each one holds the stopwatch while it
    runs, and its time is charged afterwards unless it earned the pause.
    """

    def __init__(self, now: float) -> None:
        self._since = now
        self._paused_at: float | None = None
        self._running_since = now
        self._last_call = now
        self.commands_running = 0

    def restart(self, now: float) -> None:
        self._since = self._reading(now)

    def call_ended(self, now: float) -> None:
        self._last_call = self._reading(now)

    def restart_from_last_call(self, now: float, settings: SupervisorSettings) -> None:
        """A command that runs may have made the change instead, so it has until another look."""
        self._since = max(self._since, self._last_call)
        if self.commands_running:
            spent = settings.idle_minutes * 60 * (1 - LATE_SHARE)
            self._since = max(self._since, self._reading(now) - spent)

    def is_close(self, now: float, settings: SupervisorSettings) -> bool:
        """Whether to look after each edit. The look at the deadline is not enough: it may fail,
        and it cannot see an edit that has been taken back, such as a line for debugging."""
        share = (self._reading(now) - self._since) / (settings.idle_minutes * 60)
        return settings.idle_rule and share >= _CLOSE_SHARE

    def pause(self, now: float) -> None:
        self._paused_at = self._reading(now)

    def resume(self, now: float) -> None:
        paused_for = now - self._reading(now)
        self._since += paused_for
        self._running_since += paused_for
        self._last_call += paused_for
        self._paused_at = None

    def command_started(self, now: float) -> None:
        if not self.commands_running:
            self._running_since = self._reading(now)
        self.commands_running += 1

    def commands_ended(
        self, count: int, now: float, settings: SupervisorSettings, *, in_vain: bool = False
    ) -> None:
        """Commands that overlap are one long command, which ends with the last of them."""
        self.commands_running -= count
        ran_for = self._reading(now) - self._running_since
        long = ran_for >= settings.idle_minutes * 60 * _LONG_SHARE
        if long and not in_vain and not self.commands_running:
            self._since += self._excused(min(ran_for, settings.long_command_minutes * 60))

    def deadline(self, settings: SupervisorSettings) -> float | None:
        if self._paused_at is not None or not settings.idle_rule:
            return None
        due = self._since + settings.idle_minutes * 60
        if self.commands_running and self._running_since < due:
            return due + self._excused(settings.long_command_minutes * 60)
        return due

    def _excused(self, seconds: float) -> float:
        """How much of a command's first `seconds` came after the stopwatch was last restarted."""
        return max(0.0, seconds - max(0.0, self._since - self._running_since))

    def _reading(self, now: float) -> float:
        return now if self._paused_at is None else self._paused_at
