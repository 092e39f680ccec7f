"""All that the engine knows, apart from what each agent knows of itself."""

from collections.abc import Callable, Iterable

from ..effects import Prune
from ..policy import Scheduler, SpawnLimits
from ..ports import Clock
from ..settings import Settings
from ..updates import Forgotten, Update
from .accounts import Accounts
from .agent import Agent
from .dependencies import Dependencies
from .outbox import Outbox
from .places import Places
from .roster import Roster
from .spending import Spending
from .timers import Timers
from .troubles import Troubles


class Fleet:
    def __init__(
        self, settings: Settings, clock: Clock, listener: Callable[[Update], None] | None
    ) -> None:
        self.settings = settings
        self.clock = clock
        self.roster = Roster()
        self.dependencies = Dependencies(self.roster)
        self.places = Places(settings)
        self.timers = Timers()
        self.scheduler = Scheduler(settings.scheduler, clock=clock)
        self.spawn_limits = SpawnLimits(settings.helpers.per_agent, settings.helpers.total)
        self.outbox = Outbox(clock, listener, self.scheduler.queue)
        self.accounts = Accounts(self.scheduler, clock, self.outbox)
        self.troubles = Troubles(clock, self.outbox)
        self.spending = Spending(self.scheduler.budget, self.roster, clock, self.outbox)
        self.is_closed = False
        self.stays_paused = False  # across a restart
        # Those whom an input has reached since the records were last taken. None: forgotten.
        self.touched: dict[str, Agent | None] = {}
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        self.settings = settings
        self.places.configure(settings)
        self.scheduler.configure(settings.scheduler)
        self.scheduler.budget.configure(settings.budget, settings.scheduler.timezone)
        self.scheduler.usage.allow_overage(settings.paying_accounts)
        self.spawn_limits.configure(settings.helpers.per_agent, settings.helpers.total)
        self.accounts.plan_reading(*self.scheduler.usage.accounts)

    def pause(self, is_paused: bool, *, lasts: bool = True) -> None:
        self.scheduler.paused = is_paused
        if lasts:
            self.stays_paused = is_paused

    def close(self) -> None:
        self.is_closed = True

    @property
    def version(self) -> object:
        """Differs whenever the fleet's own record may."""
        return self.scheduler.version, self.roster.last_number_forgotten, self.stays_paused

    def add(self, agent: Agent) -> None:
        self.roster.add(agent)
        self.dependencies.add(agent)

    def restore(self, agent: Agent) -> None:
        """Give a saved agent back what it held."""
        self.add(agent)
        if agent.folder.has_turn and (checkout := agent.checkout_to_write):
            self.scheduler.turns.commit(checkout, agent.id)
        if agent.run_id and agent.is_background_job:
            self.scheduler.slots.commit(agent.id)
        if agent.parent_id and not agent.state.ended:
            self.spawn_limits.commit(agent.parent_id, agent.id)

    def forget(self, agent: Agent) -> Iterable[Agent]:
        """Drop an ended agent and its helpers. Returns the jobs that came after it."""
        for each in (*agent.helpers, agent):
            if (worktree := each.folder.worktree) and not worktree.removed:
                self.outbox.emit(Prune(each.id, worktree), each)
            self.roster.remove(each)
            self.touched[each.id] = None
            self.outbox.tell(Forgotten(), each)
        return self.dependencies.forget(agent)

    def next_timer(self) -> float | None:
        """In awake time."""
        times = self.timers.earliest(), self.accounts.next_reading_at, self.troubles.next_at
        return min([at for at in times if at is not None], default=None)
