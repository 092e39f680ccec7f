"""Helpers: who may open one, and what a parent may know of its own."""

from collections.abc import Sequence

from ..decisions import Reason
from ..effects import Alert
from ..errors import NoRoomYet, Refused
from ..jobs import Job
from ..updates import CeilingMet, Collected
from .agent import Agent
from .roster import MAX_HELPERS_KEPT
from .world import World, label


class Family:
    """Refusals are written for the model that asked: the limit, and what to do instead."""

    def __init__(self, world: World) -> None:
        self._world = world

    def check_new(self, parent: Agent, job: Job) -> None:
        if parent.parent_id:
            raise Refused("Helpers cannot open agents. Do the work yourself.")
        if not parent.abilities.local:
            raise Refused("Only agents on the host's computer can open helpers.")
        if not job.access.within(parent.job.access) or job.network > parent.job.network:
            raise Refused(
                f"A helper cannot have wider access than yours, which is {parent.job.access}."
            )
        self.check_place(parent, job)

    def check_place(self, parent: Agent, job: Job) -> None:
        """Raise `Refused` unless one more helper of this parent may run now."""
        world, limits = self._world, self._world.settings.helpers
        if not limits.enabled:
            raise Refused("Helpers are switched off. Do the work yourself.")
        if parent.state.ended or parent.ending or parent.releasing or world.closed:
            raise Refused(f"Agent {parent.id} has ended, so it can have no helpers.")
        if parent.queues and parent.spawned >= limits.lifetime:
            self._report_runaway(parent, job)
            raise Refused(
                f"You have opened or resumed {parent.spawned} helpers, the ceiling for one "
                "background job. Do the rest yourself."
            )
        for hold in world.scheduler.usage.waits(job.account):
            if hold.reason is Reason.EXHAUSTED:
                raise Refused(f"No helper now: {hold.detail}. Choose another CLI, or do without.")
        if full := world.spawn_limits.check(parent.id):
            leaving = (a for a in world.roster.live.values() if a.parent_id and a.ending)
            is_own_limit = sum(bool(h.run_id) for h in parent.helpers) >= limits.per_agent
            soon = any(a.parent_id == parent.id or not is_own_limit for a in leaving)
            raise (NoRoomYet if soon else Refused)(
                f"No helper now: {full.detail}. Wait for one with wait_agent, stop one with "
                "stop_agent, or do the work yourself."
            )

    def take_place(self, parent: Agent, helper: Agent) -> None:
        world = self._world
        world.spawn_limits.commit(parent.id, helper.id)
        parent.spawned += 1
        helper.unread = False
        world.save(parent)
        if len(parent.helpers) > MAX_HELPERS_KEPT:
            world.forget(next(h for h in parent.helpers if h.state.ended and h is not helper))

    def own_helpers(self, parent: Agent, ids: Sequence[str]) -> list[Agent]:
        """These helpers of the parent, or with no ids, all of them."""
        own = {helper.id: helper for helper in parent.helpers}
        for helper_id in ids:
            if helper_id not in own:
                known = f"Yours are: {', '.join(own)}." if own else "You have none."
                raise Refused(f"{helper_id[:40]!r} is not one of your helpers. {known}")
        return [own[helper_id] for helper_id in dict.fromkeys(ids or own)]

    def collect(self, helper: Agent) -> None:
        if helper.has_news:
            helper.unread = False
            self._world.save(helper)
            self._world.tell(Collected(), helper)

    def _report_runaway(self, parent: Agent, job: Job) -> None:
        if not parent.told_of_ceiling:
            self._world.tell(CeilingMet(job), parent)
            parent.told_of_ceiling = True
            self._world.save(parent)
            body = f"It has opened {parent.spawned}, and is refused any more."
            self._world.alert(Alert(f"{label(parent)} keeps opening helpers", body), parent)
