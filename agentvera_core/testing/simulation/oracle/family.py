"""Helpers: their limits, each refusal's cause, and their end with their parent's."""

from ....effects import Release, Start
from ....errors import Refused
from ....jobs import Job
from ....status import State
from ....updates import Messaged, StateChanged
from .admission import Admission
from .model import Exchange, Facts, Known, Rules, Spawned, require


class Family(Rules):
    def __init__(self, facts: Facts, admission: Admission) -> None:
        super().__init__(facts)
        self._gates = admission.gates
        self._alive: dict[str, Known] = {}

    def refused(self, exchange: Exchange) -> None:
        if isinstance(spawn := exchange.input, Spawned):
            parent, job = self.facts.agents[spawn.parent_id], spawn.job
        elif isinstance(exchange.refusal, Refused) and exchange.agent_id:
            helper = self.facts.agents[exchange.agent_id]
            parent, job = helper.parent or helper, helper.job
        else:
            return
        is_ending = parent.state is State.STOPPING or not parent.can.local
        require(is_ending or self._bar(parent, job, surely=False), "A refusal has a cause", parent)

    def on_Spawned(self, helper: Known, _: Spawned) -> None:
        assert helper.parent
        require(helper.parent.can.local, "Only local agents have helpers", helper)
        self._admit(helper.parent, helper)

    def on_Messaged(self, agent: Known, _: Messaged) -> None:
        if agent.parent and agent.state.ended:
            self._admit(agent.parent, agent)
        elif agent.parent and agent.state is State.STOPPING:
            agent.parent.may_have_opened += 1

    def on_Start(self, agent: Known, start: Start) -> None:
        may_have_tools = self.facts.settings.helpers.enabled and agent.parent is None
        require(start.helper_tools == may_have_tools, "Only top agents get helper tools", agent)
        if agent.parent:
            is_over = agent.parent.state.ended or agent.parent.cancelled
            require(not is_over, "No helper starts for a parent that has ended", agent)

    def on_Release(self, agent: Known, _: Release) -> None:
        is_in_use = agent.run or any(helper.run for helper in agent.helpers)
        require(not is_in_use, "A worktree in use is not released", agent)

    def on_StateChanged(self, agent: Known, change: StateChanged) -> None:
        if change.state.ended:
            self._alive.pop(agent.id, None)
            are_over = all(helper.state.ended for helper in agent.helpers)
            require(are_over, "Helpers end with their parent", agent)
            require(not agent.holds_worktree, "An ended agent's worktree is released", agent)

    def at_rest(self) -> None:
        for job in self.facts.waiting.values():
            if job.awaits_helpers and not self.facts.closed:
                is_worth_it = any(not helper.state.ended for helper in job.helpers)
                require(is_worth_it, "A parent waits only for helpers that have not ended", job)

    def _admit(self, parent: Known, helper: Known) -> None:
        bar = self._bar(parent, helper.job, surely=True)
        require(not bar, bar, helper)
        self._alive[helper.id] = helper
        parent.opened += 1

    def _bar(self, parent: Known, job: Job, *, surely: bool) -> str:
        """The rule that forbids one more helper, if any. A leaving one may or may not count."""
        facts, limits = self.facts, self.facts.settings.helpers
        alive = [helper for helper in self._alive.values() if helper.run or not surely]
        opened = parent.opened + (0 if surely else parent.may_have_opened)
        bars = {
            "Helpers can be switched off": not limits.enabled,
            "Helpers cannot open agents": parent.parent is not None,
            "An ended agent has no helpers": parent.state.ended or parent.cancelled or facts.closed,
            "A helper's access is no wider": not job.access.within(parent.job.access),
            "At most per_agent helpers": sum(h.parent is parent for h in alive) >= limits.per_agent,
            "At most total helpers": len(alive) >= limits.total,
            "A job's helpers have a ceiling": parent.is_job and opened >= limits.lifetime,
            "An exhausted account refuses": self._gates[job.account].is_exhausted(
                facts.now, surely=surely
            ),
        }
        return next((rule for rule, applies in bars.items() if applies), "")
