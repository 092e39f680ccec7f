"""Which agents exist, and for how long the ended ones are remembered."""

from collections import OrderedDict
from collections.abc import Iterator

from ..errors import UnknownAgent
from .agent import Agent

MAX_ENDED_JOBS = 10_000
MAX_HELPERS_KEPT = 100  # per parent


def number_of(agent_id: str) -> int:
    return int(agent_id[1:])


class _Jobs:
    """Jobs in the order of their arrival here, all together and by key."""

    def __init__(self) -> None:
        self.all: OrderedDict[str, Agent] = OrderedDict()
        self.by_key: dict[str, dict[str, Agent]] = {}

    def add(self, agent: Agent) -> None:
        self.all[agent.id] = agent
        if key := agent.job.key:
            self.by_key.setdefault(key, {})[agent.id] = agent

    def discard(self, agent: Agent) -> None:
        if self.all.pop(agent.id, None) and (key := agent.job.key):
            del self.by_key[key][agent.id]
            if not self.by_key[key]:
                del self.by_key[key]


class Roster:
    def __init__(self) -> None:
        self.agents: dict[str, Agent] = {}
        self.live: dict[str, Agent] = {}  # those with a run
        self.last_number = 0
        self.last_number_forgotten = 0
        self._unfinished, self._ended = _Jobs(), _Jobs()

    def __getitem__(self, agent_id: str) -> Agent:
        try:
            return self.agents[agent_id]
        except KeyError:
            why = "has ended and been forgotten" if self.once_had(agent_id) else "does not exist"
            raise UnknownAgent(f"Agent {agent_id!r} {why}.") from None

    @property
    def unfinished_jobs(self) -> int:
        return len(self._unfinished.all)

    def once_had(self, agent_id: str) -> bool:
        digits = str(agent_id).removeprefix("a")
        return digits != agent_id and digits.isdecimal() and int(digits) <= self.last_number

    def next_id(self) -> str:
        return f"a{self.last_number + 1}"

    def with_key(self, key: str | None) -> Agent | None:
        """The job that has been unfinished longest, or else the one that ended last.

        A message can reopen an old job beside a newer one, so a key may have several of each.
        """
        if key and (unfinished := self._unfinished.by_key.get(key)):
            return next(iter(unfinished.values()))
        if key and (ended := self._ended.by_key.get(key)):
            return next(reversed(ended.values()))
        return None

    def parent_of(self, agent: Agent) -> Agent | None:
        return self.agents[agent.parent_id] if agent.parent_id else None

    def add(self, agent: Agent) -> None:
        self.agents[agent.id] = agent
        self.last_number = max(self.last_number, number_of(agent.id))
        if parent := self.parent_of(agent):
            parent.helpers += (agent,)

    def file(self, agent: Agent) -> None:
        """Bring the indexes up to date with the agent's state and run."""
        if agent.run_id:
            self.live[agent.id] = agent
        else:
            self.live.pop(agent.id, None)
        if agent.parent_id is None:
            (self._unfinished if agent.state.ended else self._ended).discard(agent)
            (self._ended if agent.state.ended else self._unfinished).add(agent)

    def expired(self, ended_before: float) -> Iterator[Agent]:
        """The ended jobs past their retention. The caller removes each."""
        while ended := self._ended.all:
            oldest = next(iter(ended.values()))
            if oldest.since >= ended_before and len(ended) <= MAX_ENDED_JOBS:
                return
            yield oldest

    def remove(self, agent: Agent) -> None:
        """Forget an ended agent that has no helpers left."""
        if parent := self.parent_of(agent):
            parent.helpers = tuple(helper for helper in parent.helpers if helper is not agent)
        del self.agents[agent.id]
        self._ended.discard(agent)
        self.retire(number_of(agent.id))

    def retire(self, number: int) -> None:
        """No record shows this id any more, so it is saved apart: it must not be given again."""
        self.last_number_forgotten = max(self.last_number_forgotten, number)
        self.last_number = max(self.last_number, number)
