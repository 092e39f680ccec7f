"""Which agents exist, and for how long the ended ones are remembered."""

from collections import Counter, OrderedDict
from collections.abc import Iterator
from sys import getsizeof
from typing import Any

from .._data import bytes_in
from ..errors import UnknownAgent
from ..status import State
from .agent import Agent

MAX_ENDED_JOBS = 10_000
MAX_ENDED_BYTES = 500_000_000  # of their prompts, data and answers
MAX_HELPERS_KEPT = 100  # per parent


def number_of(agent_id: str) -> int:
    return int(agent_id[1:])


class _Jobs:
    """Jobs in the order of their arrival here, all together and by key."""

    def __init__(self, empty: dict[str, int]) -> None:
        self.all = empty  # the bytes of each, by id
        self.by_key: dict[str, dict[str, Agent]] = {}
        self.bytes = 0

    def add(self, agent: Agent) -> None:
        if agent.id in self.all:
            return
        self.all[agent.id] = size = _weigh(agent)
        self.bytes += size
        if key := agent.job.key:
            self.by_key.setdefault(key, {})[agent.id] = agent

    def discard(self, agent: Agent) -> None:
        if agent.id not in self.all:
            return
        self.bytes -= self.all.pop(agent.id)
        if key := agent.job.key:
            del self.by_key[key][agent.id]
            if not self.by_key[key]:
                del self.by_key[key]


def _weigh(agent: Agent) -> int:
    """The bytes of what can be long."""
    job, helpers = agent.job, sum(map(_weigh, agent.helpers))
    data = 0 if job.data is None else bytes_in(job.data)
    return getsizeof(job.prompt) + data + getsizeof(agent.result.text) + helpers


def _count(counts: Counter[Any], key: object, change: int) -> None:
    counts[key] += change
    if not counts[key]:
        del counts[key]


class Roster:
    def __init__(self) -> None:
        self.agents: dict[str, Agent] = {}
        self.live: dict[str, Agent] = {}  # those with a run
        self.last_number = 0
        self.last_number_forgotten = 0
        # An OrderedDict finds its oldest at once, but a long one holds the host while it grows.
        self._unfinished, self._ended = _Jobs({}), _Jobs(OrderedDict())
        # With these, nothing that is asked often has to walk the queue. They leave helpers out.
        self.by_state = {state: dict[str, Agent]() for state in State}
        self.set_apart: dict[str, Agent] = {}  # unfinished, and more than a new job in line
        self.needing_attention: dict[str, Agent] = {}  # helpers too
        self._queued_folders, self._queued_bases = Counter[str](), Counter[str | None]()

    def __getitem__(self, agent_id: str) -> Agent:
        try:
            return self.agents[agent_id]
        except KeyError:
            why = "has ended and been forgotten" if self.once_had(agent_id) else "does not exist"
            raise UnknownAgent(f"Agent {agent_id!r} {why}.") from None

    @property
    def unfinished_jobs(self) -> int:
        return len(self._unfinished.all)

    @property
    def unfinished_bytes(self) -> int:
        return self._unfinished.bytes

    def beyond_the_line(self) -> list[Agent]:
        """Every agent that has not ended, but for the new jobs in line."""
        families = (each for job in self.set_apart.values() for each in (job, *job.helpers))
        return [agent for agent in families if not agent.state.ended]

    def folders_in_use(self) -> set[str]:
        return {*self._queued_folders, *(a.working_folder for a in self._going_on())}

    def bases_in_use(self) -> set[str]:
        bases = (*self._queued_bases, *(agent.job.base for agent in self._going_on()))
        return {base for base in bases if base}

    def _going_on(self) -> list[Agent]:
        return [agent for agent in self.beyond_the_line() if not agent.ending]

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
            if not parent.state.ended:
                self.set_apart[parent.id] = parent

    def file(self, agent: Agent) -> None:
        """Bring the indexes up to date with the agent's state and run."""
        if agent.run_id:
            self.live[agent.id] = agent
        else:
            self.live.pop(agent.id, None)
        if agent.parent_id is None:
            (self._unfinished if agent.state.ended else self._ended).discard(agent)
            (self._ended if agent.state.ended else self._unfinished).add(agent)
            if agent.id not in self.by_state[agent.state]:
                self._leave_state(agent)
                self.by_state[agent.state][agent.id] = agent
                self._count_if_queued(agent, agent.state, 1)
            if agent.state.ended or agent.is_new_in_line:
                self.set_apart.pop(agent.id, None)
            else:
                self.set_apart[agent.id] = agent

    def note_attention(self, agent: Agent) -> None:
        if agent.announced_attention:
            self.needing_attention[agent.id] = agent
        else:
            self.needing_attention.pop(agent.id, None)

    def _leave_state(self, agent: Agent) -> None:
        for state, agents in self.by_state.items():
            if agents.pop(agent.id, None):
                self._count_if_queued(agent, state, -1)

    def _count_if_queued(self, agent: Agent, state: State, change: int) -> None:
        """Neither its folder nor its base changes while it is queued."""
        if state is State.QUEUED:
            _count(self._queued_folders, agent.working_folder, change)
            _count(self._queued_bases, agent.job.base, change)

    def expired(self, ended_before: float) -> Iterator[Agent]:
        """The ended jobs past their retention. The caller removes each."""
        while ended := self._ended.all:
            oldest = self.agents[next(iter(ended))]
            is_small = len(ended) <= MAX_ENDED_JOBS and self._ended.bytes <= MAX_ENDED_BYTES
            if oldest.since >= ended_before and (is_small or len(ended) == 1):
                return
            yield oldest

    def remove(self, agent: Agent) -> None:
        """Forget an ended agent that has no helpers left."""
        if parent := self.parent_of(agent):
            parent.helpers = tuple(helper for helper in parent.helpers if helper is not agent)
        del self.agents[agent.id]
        self.needing_attention.pop(agent.id, None)
        self._ended.discard(agent)
        self._leave_state(agent)
        self.retire(number_of(agent.id))

    def retire(self, number: int) -> None:
        """No record shows this id any more, so it is saved apart: it must not be given again."""
        self.last_number_forgotten = max(self.last_number_forgotten, number)
        self.last_number = max(self.last_number, number)
