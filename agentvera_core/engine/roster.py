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
        # A message can reopen an old job beside a newer one, so a key may have several.
        self._unfinished_by_key: dict[str, tuple[Agent, ...]] = {}
        self._last_ended_by_key: dict[str, Agent] = {}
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
        """The job that has been unfinished longest, or else the one that ended last."""
        if not key:
            return None
        unfinished = self._unfinished_by_key.get(key)
        return unfinished[0] if unfinished else self._last_ended_by_key.get(key)

    def parent_of(self, agent: Agent) -> Agent | None:
        return self.agents[agent.parent_id] if agent.parent_id else None

    def add(self, agent: Agent) -> None:
        self.agents[agent.id] = agent
        if parent := self.parent_of(agent):
            parent.helpers += (agent,)
        elif not agent.state.ended:
            self.reopen(agent)

    def reopen(self, job: Agent) -> None:
        self._ended.pop(job.id, None)
        self.unfinished_jobs += 1
        if key := job.job.key:
            self._unfinished_by_key[key] = (*self._unfinished_by_key.get(key, ()), job)

    def close(self, job: Agent) -> None:
        self.unfinished_jobs -= 1
        if key := job.job.key:
            others = tuple(other for other in self._unfinished_by_key.pop(key) if other is not job)
            if others:
                self._unfinished_by_key[key] = others
        self.keep(job)

    def keep(self, job: Agent) -> None:
        """Remember an ended job as the newest of them."""
        self._ended[job.id] = job
        if job.job.key:
            self._last_ended_by_key[job.job.key] = job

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
        if agent.job.key and self._last_ended_by_key.get(agent.job.key) is agent:
            del self._last_ended_by_key[agent.job.key]
