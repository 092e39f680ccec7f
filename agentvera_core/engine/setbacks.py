"""What an agent's errors, crashes, limits and provider faults lead to."""

import contextlib

from ..errors import ConfigError
from ..events import Exited, TurnEnded
from ..policy.backoff import Backoff
from ..policy.outages import FAILED_LAUNCHES
from ..status import State
from .accounts import Accounts
from .agent import Agent
from .lifecycle import CONTINUE, Lifecycle
from .timers import Timer
from .world import World

_MAX_ERRORS = 10
_FAULT_SECONDS = 600
_RETRY = Backoff(5, 300)
_UNTRIED_FIRST_SECONDS = 5


class Setbacks:
    """The user's own agent is only told what happened: retrying is for those left unattended."""

    def __init__(self, world: World, lifecycle: Lifecycle, accounts: Accounts) -> None:
        self._world = world
        self._lifecycle = lifecycle
        self._accounts = accounts

    def error(self, agent: Agent) -> None:
        """A turn ended in an error, or the process crashed after some work."""
        agent.errors += 1
        if agent.errors >= _MAX_ERRORS:
            why = f"{_MAX_ERRORS} errors in a row. The last: {agent.error}"
            self._lifecycle.stop(agent, State.FAILED, why)
        elif agent.abilities.message:
            self._lifecycle.back_off(agent, "retrying after an error", _RETRY.after(agent.errors))

    def fault(self, agent: Agent, error: str) -> None:
        """The provider failed, inside a turn or at its end."""
        agent.faults += 1
        agent.error = error or agent.error
        self._lifecycle.supervision.run_idle_clock(agent)
        if not agent.unattended:
            return
        if agent.faults == 1:
            self._world.timers.set(Timer.FAULT, agent.id, _FAULT_SECONDS)
        if agent.state is State.IDLE and agent.abilities.message:
            self._lifecycle.back_off(agent, "its provider is failing", _RETRY.after(agent.faults))

    def fault_cleared(self, agent: Agent) -> None:
        agent.faults, agent.error = 0, ""
        self._world.timers.cancel(Timer.FAULT, agent.id)
        self._lifecycle.supervision.run_idle_clock(agent)

    def fault_lasted(self, agent: Agent) -> None:
        if agent.state is not State.STOPPING:
            self._accounts.outage(agent, "cannot reach its provider")
            self._park(agent)

    def limit(self, agent: Agent, event: TurnEnded) -> None:
        account = agent.job.account
        with contextlib.suppress(ConfigError):
            self._accounts.limit(account, event.resets_at, event.error)
        if not self._world.scheduler.usage.check(account):  # its reset time made no sense
            self._accounts.limit(account, None, event.error)
        if agent.unattended:
            self._park(agent)

    def crash(self, agent: Agent, event: Exited) -> None:
        """The run ended badly by itself. The agent is stopping, and has no ending yet."""
        agent.error = event.error or f"Its process exited with code {event.code}."
        agent.hold = None
        if not agent.queues:
            self._lifecycle.stop(agent, State.FAILED)
        elif agent.worked:
            self.error(agent)
        else:
            self._launch_failed(agent)

    def backed_off(self, agent: Agent) -> None:
        """The agent's own back-off has ended."""
        agent.hold = None
        if agent.state is State.IDLE:
            # Errors go on being counted even once the agent needs attention.
            if agent.attention and not agent.inbox:
                agent.inbox = (CONTINUE,)
            return
        outage = self._world.scheduler.outages.check(agent.lane)
        if outage and agent.failed_launches:
            # Untried jobs go first after an outage, in case only the tried ones are broken.
            seconds = (outage.until or 0) - self._world.clock.now() + _UNTRIED_FIRST_SECONDS
            self._lifecycle.back_off(agent, "its launch failed", seconds)
        self._lifecycle.enqueue(agent)

    def _launch_failed(self, agent: Agent) -> None:
        agent.failed_launches += 1
        self._world.fleet_changed = True
        if not agent.began:
            agent.conversation = None  # it may be one that the CLI never stored
        if self._world.scheduler.outages.launch_failed(agent.lane, agent.id):
            self._accounts.outage(agent, "keeps failing to launch")
        elif agent.failed_launches >= FAILED_LAUNCHES:
            self._lifecycle.stop(agent, State.INTERRUPTED if agent.began else State.FAILED)
            return
        self._lifecycle.back_off(agent, "its launch failed", _RETRY.first_seconds)

    def _park(self, agent: Agent) -> None:
        """A job queues again behind what holds its lane; a helper leaves that to its parent."""
        scheduler = self._world.scheduler
        agent.hold = None if agent.queues else scheduler.usage.check(agent.job.account)
        self._lifecycle.stop(agent, None if agent.queues else State.STOPPED)
