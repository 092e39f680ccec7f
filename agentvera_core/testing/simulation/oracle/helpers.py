"""No helper opens beyond a limit, none is refused without one, and none outlives its parent."""

from ....effects import Start
from ....errors import Refused
from ....jobs import Job
from ....status import State
from ....updates import Messaged
from ..calls import Spawned
from .fleet import Agent, Fleet
from .history import Tag
from .promise import on, require
from .spending import SPENDING, is_at_limit


@on(Spawned, Messaged)
def helpers_open_within_limits(fleet: Fleet, helper: Agent, what: object) -> None:
    if helper.parent and (helper.has_ended or isinstance(what, Spawned)):
        rule = _limit_reached(fleet, helper.parent, helper.job, surely=True)
        require(not rule, rule)
        require(helper.has_ended or helper.parent.can.local, "Only local agents have helpers")


@on(Refused)
def a_refusal_has_a_cause(fleet: Fleet, agent: Agent, what: object) -> None:
    parent, job = (
        (agent, what.job) if isinstance(what, Spawned) else (agent.parent or agent, agent.job)
    )
    is_unfit = parent.status.state is State.STOPPING or not parent.can.local
    require(is_unfit or _limit_reached(fleet, parent, job, surely=False), "A refusal has a cause")


@on(Start, Tag.ENDED)
def helpers_depend_on_their_parent(fleet: Fleet, agent: Agent, what: object) -> None:
    if isinstance(what, Start):
        gets_tools = fleet.settings.helpers.enabled and not agent.parent
        require(what.helper_tools == gets_tools, "Only top agents get helper tools")
        require(not (agent.parent and agent.parent.has_ended), "No helper outlives its parent")
    else:
        require(all(helper.has_ended for helper in agent.helpers), "No helper outlives its parent")


def _limit_reached(fleet: Fleet, parent: Agent, job: Job, *, surely: bool) -> str:
    """The rule that forbids one more helper, if any. One that is leaving may count."""
    limits, helpers = fleet.settings.helpers, (a for a in fleet.agents.values() if a.parent)
    alive = [helper for helper in helpers if (helper.is_live if surely else not helper.has_ended)]
    # A resume counts too, and any message may have been one.
    opened = sum(
        len(h.find(Spawned) if surely else h.find(Spawned, Messaged)) for h in parent.helpers
    )
    rules = {
        "Helpers can be switched off": not limits.enabled,
        "Helpers cannot open agents": parent.parent,
        "An ended agent has no helpers": parent.has_ended or fleet.is_closed,
        "A helper's access is no wider": not job.access.within(parent.job.access),
        "At most per_agent helpers": sum(h.parent is parent for h in alive) >= limits.per_agent,
        "At most total helpers": len(alive) >= limits.total,
        "A job's helpers have a ceiling": parent.is_job and opened >= limits.lifetime,
        "No helper opens past a limit": is_at_limit(fleet, parent, *SPENDING, surely=surely),
        "An exhausted account refuses": fleet.usage(job.account).is_exhausted(
            fleet.now, surely=surely
        ),
    }
    return next((rule for rule, applies in rules.items() if applies), "")
