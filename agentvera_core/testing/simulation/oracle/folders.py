"""Turns in a checkout, jobs that build on earlier ones, and what becomes of a worktree."""

from ....effects import Prune, Release, Start
from ....events import Started, ToolStarted, WorktreeReady, WorktreeReleased
from ....jobs import Access, Source
from ....status import State
from ....updates import Forgotten, Submitted
from .fleet import Agent, Fleet
from .history import Tag
from .promise import on, require


def other_writers(fleet: Fleet, job: Agent, *, surely: bool) -> list[Agent]:
    """The jobs that have their turn in the checkout in which this one would write."""
    checkout = _checkout_written(job)
    others = (agent for agent in fleet.agents.values() if agent is not job and not agent.has_ended)
    writers = (agent for agent in others if checkout and _has_turn(agent, surely))
    return [agent for agent in writers if _checkout_written(agent) == checkout]


def awaited_jobs(job: Agent) -> list[Agent]:
    return [earlier for earlier in job.earlier if earlier.status.state is not State.DONE]


def has_begun(job: Agent, *, surely: bool) -> bool:
    signs = (Tag.WORK,) if surely else (Tag.GOOD_END, Started, WorktreeReady, ToolStarted)
    return bool(job.last(*signs).what)


@on(Start)
def a_job_starts_where_it_should(fleet: Fleet, agent: Agent, start: Start) -> None:
    if not agent.is_job or agent.find(Start):
        return
    checkout = agent.last(Submitted).what.checkout
    if checkout and start.wants_worktree:
        require(start.base == (agent.job.base or checkout.head), "The base is fixed at submit")
    made = [earlier.last(WorktreeReady, WorktreeReleased).what for earlier in agent.earlier]
    given = {worktree.branch for worktree in start.builds_on}
    needed = {event.worktree.branch for event in made if event and not event.worktree.removed}
    allowed = {event.worktree.branch for event in made if event}
    require(needed <= given <= allowed, "A job builds on the worktrees of its earlier jobs")


@on(Release, Prune, Forgotten, Tag.ENDED)
def a_worktree_loses_nothing(fleet: Fleet, agent: Agent, what: object) -> None:
    match what:
        case Release():
            require(
                not any(a.is_live for a in (agent, *agent.helpers)),
                "No worktree in use is released",
            )
            is_due = agent.status.handed_in and not agent.status.checked  # a check commits first
            require(what.commit == is_due, "What is handed in is committed, and no more")
        case Prune():
            require(agent.find(Forgotten), "Only a forgotten agent's worktree is pruned")
        case Forgotten():
            is_left = agent.status.worktree and not agent.status.worktree.removed
            require(not is_left or fleet.call.led_to(agent.id, Prune), "No worktree is left behind")
        case _:
            ready, asked, released = (
                agent.last(tag).number for tag in (WorktreeReady, Release, WorktreeReleased)
            )
            require(ready <= asked <= released, "An ended agent's worktree is released")


def _checkout_written(agent: Agent) -> str | None:
    if not agent.is_job or agent.job.shared_folder or agent.job.access is Access.READ_ONLY:
        return None
    if agent.status.worktree:
        return agent.status.worktree.path
    checkout = agent.last(Submitted).what.checkout
    return checkout.path if checkout and not _gets_worktree(agent) else None


def _gets_worktree(agent: Agent) -> bool:
    job, checkout = agent.job, agent.last(Submitted).what.checkout
    if job.base or job.worktree is not None:
        return bool(job.base or job.worktree)
    follows_one = any(
        each.last(Submitted).what.checkout == checkout and _gets_worktree(each)
        for each in agent.earlier
    )
    return bool(checkout and checkout.head) and (job.source is Source.PARALLEL_TEAM or follows_one)


def _has_turn(agent: Agent, surely: bool) -> bool:
    """From a start to its end, unless it never got as far as any work."""
    has_started = agent.find(Tag.RUN, since=(Tag.ENDED,))
    is_leaving = not surely and agent.status.state is State.STOPPING
    return agent.is_live or bool(has_started and (is_leaving or has_begun(agent, surely=surely)))
