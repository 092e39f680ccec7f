"""Turns in a checkout, jobs that build on earlier ones, and what becomes of a worktree."""

from ....effects import Prune, Release, Start
from ....events import Exited, Started, WorktreeReady, WorktreeReleased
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
    return [
        a for a in others if checkout and _checkout_written(a) == checkout and _has_turn(a, surely)
    ]


def awaited_jobs(job: Agent) -> list[Agent]:
    """Those in `Job.after` that have not been done at any time since it was submitted."""
    return [earlier for earlier in job.earlier if not _done_for(job, earlier)]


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
            require(what.commit == agent.status.handed_in, "What is handed in is committed")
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
    job, checkout = agent.job, agent.is_job and agent.last(Submitted).what.checkout
    if not checkout or job.shared_folder or job.access is Access.READ_ONLY:
        return None
    by_default = job.base or (job.source is Source.PARALLEL_TEAM and checkout.head)
    return None if job.worktree or (job.worktree is None and by_default) else checkout.path


def _has_turn(agent: Agent, surely: bool) -> bool:
    """From a start to its end, unless it never got as far as a process."""
    since = (Tag.ENDED,) if surely else ()
    had_process = any(entry.what.launched for entry in agent.find(Exited, since=since))
    has_started = agent.find(Start, since=(Tag.ENDED,))
    return agent.is_live or bool(has_started and (had_process or agent.find(Started, since=since)))


def _done_for(job: Agent, earlier: Agent) -> bool:
    submitted = job.last(Submitted).number
    return any(
        end.what.state is State.DONE
        and not any(end.number < e.number < submitted for e in earlier.find(State.QUEUED))
        for end in earlier.find(Tag.ENDED)
    )
