"""`Job.after`: keeps each job up to date with how the earlier ones stand."""

from collections.abc import Iterable

from ..errors import JobError
from ..events import Checkout, Worktree
from ..jobs import Job
from ..status import State
from ..text import excerpt
from .agent import Agent
from .earlier import EarlierJobs
from .roster import Roster

_ENDINGS = {
    State.FAILED: "failed",
    State.STOPPED: "was stopped",
    State.INTERRUPTED: "was interrupted",
}


class Dependencies:
    """A job can name only those that exist already, so there is never a cycle."""

    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self.later: dict[str, dict[str, Agent]] = {}  # by the id that they name
        self._passed_on: dict[str, tuple[bool, str]] = {}

    def resolve(self, job: Job, checkout: Checkout | None) -> EarlierJobs:
        """The jobs that it names, by key or else by id. Raises `JobError` for an unknown name."""
        earlier: dict[str, Agent] = {}
        for name in job.after:
            agent = self._roster.with_key(name) or self._roster.agents.get(name)
            if agent is None or not agent.is_background_job:
                raise JobError(
                    f"after names {excerpt(name, 80)!r}, which is not the key or id of a "
                    "background job. Submit that job first."
                )
            earlier[agent.id] = agent
        in_worktrees = {
            a.checkout.path for a in earlier.values() if a.checkout and a.wants_worktree
        }
        return EarlierJobs(tuple(earlier), checkout is not None and checkout.path in in_worktrees)

    def add(self, agent: Agent) -> None:
        for earlier in self._earlier_than(agent):
            self.later.setdefault(earlier.id, {})[agent.id] = agent
            is_done, problem = self._passed_on.setdefault(earlier.id, _standing(earlier))
            agent.earlier.note(earlier.id, is_done=is_done, problem=problem)

    def pass_on(self, earlier: Agent) -> Iterable[Agent]:
        """Tell the jobs that come after this one if it stands differently, and return them."""
        if (standing := _standing(earlier)) == self._passed_on[earlier.id]:
            return ()
        is_done, problem = self._passed_on[earlier.id] = standing
        for agent in (later := self.later[earlier.id].values()):
            agent.earlier.note(earlier.id, is_done=is_done, problem=problem)
        return later

    def forget(self, agent: Agent) -> Iterable[Agent]:
        """Returns the jobs that came after it."""
        for earlier in self._earlier_than(agent):
            del self.later[earlier.id][agent.id]
            if not self.later[earlier.id]:
                del self.later[earlier.id], self._passed_on[earlier.id]
        self._passed_on.pop(agent.id, None)
        for each in (later := self.later.pop(agent.id, {}).values()):
            each.earlier.note_forgotten(agent.id, agent.folder.worktree)
        return later

    def worktrees_before(self, agent: Agent) -> tuple[Worktree, ...]:
        worktrees = (earlier.folder.worktree for earlier in self._earlier_than(agent))
        return (*agent.earlier.worktrees_left, *filter(None, worktrees))

    def _earlier_than(self, agent: Agent) -> list[Agent]:
        agents = self._roster.agents
        return [agents[job_id] for job_id in agent.earlier.ids if job_id in agents]


def _standing(agent: Agent) -> tuple[bool, str]:
    """Whether it is done, and why it will not be unless a person steps in."""
    if ending := _ENDINGS.get(agent.state):
        return False, f"it comes after {agent.label}, which {ending}"
    return agent.state is State.DONE, agent.earlier.problem if agent.waits_for_earlier else ""
