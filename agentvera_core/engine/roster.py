"""Which agents exist, and for how long the ended ones are remembered."""

from collections import OrderedDict
from collections.abc import Iterator

from ..errors import UnknownAgent
from .agent import Agent

MAX_ENDED_JOBS = 10_000
MAX_HELPERS_KEPT = 100  # per parent


def number_of(agent_id: str) -> int:
    return int(agent_id[1:])


class Roster:
    def __init__(self) -> None:
        self.agents: dict[str, Agent] = {}
        self.live: dict[str, Agent] = {}  # those with a run
        self.unfinished_jobs = 0
        self.last_number = 0
        self._by_key: dict[str, Agent] = {}
        self._ended: OrderedDict[str, Agent] = OrderedDict()  # jobs only, oldest first

    def __getitem__(self, agent_id: str) -> Agent:
        try:
            return self.agents[agent_id]
        except KeyError:
            why = "has ended and been forgotten" if self.once_had(agent_id) else "does not exist"
            raise UnknownAgent(f"Agent {agent_id!r} {why}.") from None

    def once_had(self, agent_id: str) -> bool:
        digits = str(agent_id).removeprefix("a")
        return digits != agent_id and digits.isdecimal() and int(digits) <= self.last_number

    def new_id(self) -> str:
        self.last_number += 1
        return f"a{self.last_number}"

    def with_key(self, key: str | None) -> Agent | None:
        return self._by_key.get(key) if key else None

    def parent_of(self, agent: Agent) -> Agent | None:
        return self.agents[agent.parent_id] if agent.parent_id else None

    def add(self, agent: Agent) -> None:
        self.agents[agent.id] = agent
        if parent := self.parent_of(agent):
            parent.helpers += (agent,)
        else:
            self.reopen(agent)

    def reopen(self, job: Agent) -> None:
        self._ended.pop(job.id, None)
        self.unfinished_jobs += 1
        holder = self.with_key(job.job.key)
        if job.job.key and (holder is None or holder.state.ended):
            self._by_key[job.job.key] = job

    def close(self, job: Agent) -> None:
        self._ended[job.id] = job
        self.unfinished_jobs -= 1

    def expired(self, ended_before: float) -> Iterator[Agent]:
        """The ended jobs past their retention. The caller removes each."""
        while self._ended:
            oldest = next(iter(self._ended.values()))
            if oldest.since >= ended_before and len(self._ended) <= MAX_ENDED_JOBS:
                return
            yield oldest

    def remove(self, agent: Agent) -> None:
        """Forget an ended agent that has no helpers left."""
        if parent := self.parent_of(agent):
            parent.helpers = tuple(helper for helper in parent.helpers if helper is not agent)
        del self.agents[agent.id]
        self._ended.pop(agent.id, None)
        if agent.job.key and self.with_key(agent.job.key) is agent:
            del self._by_key[agent.job.key]
