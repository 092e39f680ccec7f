"""What two runs of one night have in common, and where they differ, in sentences."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

import attrs

from .. import updates as u
from ..decisions import Action, Step
from ..effects import Check, Start
from ..events import Spent
from ..jobs import Source
from ..recording.verdict import Verdict
from ..recording.wording import STEPS, as_spend, duration
from ..spend import Spend, cost
from ..updates import Update


def without_last_closing(run: Sequence[Update]) -> Sequence[Update]:
    """So that a slower night can go on past it."""
    for index in reversed(range(len(run))):
        if isinstance(run[index].what, u.Closed):
            return run[:index]
        if isinstance(run[index].what, u.Opened):
            break
    return run


@attrs.define
class Summary:
    names: dict[str, str] = attrs.Factory(dict)
    arrived: dict[str, float] = attrs.Factory(dict)  # background jobs only
    started: dict[str, float] = attrs.Factory(dict)
    models: dict[str, str] = attrs.Factory(dict)  # at the first start
    alarms: dict[tuple[str, Action, int], Step] = attrs.Factory(dict)
    verdicts: dict[str, Verdict] = attrs.Factory(dict)
    spent: dict[str, Spend] = attrs.Factory(dict)  # by each that started, without its helpers
    moves: dict[str, str] = attrs.Factory(dict)  # the account of its last fallback
    last_job_ended_at: float | None = None

    @classmethod
    def of(cls, run: Iterable[Update]) -> "Summary":
        self, seen = cls(), Counter[tuple[str, Action]]()
        for update in run:
            what, agent = update.what, update.agent_id or ""
            if agent in self.verdicts or isinstance(what, u.StateChanged):
                self.verdicts.setdefault(agent, Verdict()).note(what)
            if isinstance(what, u.Submitted | Start | Check):
                self.names[agent] = f'{agent} "{what.job.name}"'
                if not update.parent_id and what.job.source is not Source.USER:
                    self.arrived.setdefault(agent, update.at)
            if isinstance(what, Check):  # after a restart, it may be all that the job runs
                self.started.setdefault(agent, update.at)
            elif isinstance(what, Start):
                self.started.setdefault(agent, update.at)
                self.models.setdefault(agent, what.model or what.tier or "the default model")
                self.spent.setdefault(agent, Spend())
            elif isinstance(what, Spent):
                self.spent[agent] = self.spent.get(agent, Spend()) + as_spend(what)
            elif isinstance(what, u.Moved):
                self.moves[agent] = what.account
            elif isinstance(what, u.StateChanged) and what.state.ended and agent in self.arrived:
                self.last_job_ended_at = update.at
            elif isinstance(what, Step) and not what.obstacle:
                seen[agent, what.action] += 1
                self.alarms[agent, what.action, seen[agent, what.action]] = what
        return self

    @property
    def queue_drained_at(self) -> float | None:
        """When the last job that was not cancelled first left the queue."""
        waiting = (job for job in self.arrived if job not in self.started)
        if any(not self.verdicts[job].state.ended for job in waiting):
            return None
        return max((self.started.get(job, 0) for job in self.arrived), default=0) or None

    @property
    def total_spent(self) -> Spend:
        return sum(self.spent.values(), Spend())

    @property
    def is_cost_partial(self) -> bool:
        return any(spend.usd is None for spend in self.spent.values())

    @property
    def cost(self) -> str:
        return cost(self.total_spent, is_partial=self.is_cost_partial)

    @property
    def seconds_waited(self) -> float:
        return sum(self.started.get(job, at) - at for job, at in self.arrived.items())


def compare(old: Summary, new: Summary, show: Callable[[float], str]) -> Iterator[str]:
    def time(at: float | None) -> str:
        return "no time in sight" if at is None else show(at)

    yield _against("The queue drains at", time(new.queue_drained_at), time(old.queue_drained_at))
    yield _against("The last job ends at", time(new.last_job_ended_at), time(old.last_job_ended_at))
    waits = duration(new.seconds_waited), duration(old.seconds_waited)
    yield _against("Jobs wait to start for a total of", *waits)
    yield f"Spent: {new.cost}" + (", as before." if new.cost == old.cost else f"; not {old.cost}.")
    yield from _compare_alarms(old, new, show)
    yield from _compare_agents(old, new)


def _compare_alarms(old: Summary, new: Summary, show: Callable[[float], str]) -> Iterator[str]:
    gone = [key for key in old.alarms if key not in new.alarms]
    added = [key for key in new.alarms if key not in old.alarms]
    kept = [key for key in new.alarms if key in old.alarms]
    other = [key for key in kept if new.alarms[key].finding.rule != old.alarms[key].finding.rule]
    groups = (("gone", gone, old), ("new", added, new), ("raised by another rule", other, new))
    for fate, keys, run in groups:
        if keys:
            yield f"{len(keys)} {'alarms are' if keys[1:] else 'alarm is'} {fate}:"
        for key in keys:
            step, name = run.alarms[key], run.names.get(key[0], key[0])
            yield f"  {show(step.at)} {name} {step.finding.all_evidence} ({STEPS[step.action]})"
    if not (gone or added or other):
        yield f"The alarms are the same ({len(kept)})."


def _compare_agents(old: Summary, new: Summary) -> Iterator[str]:
    for agent, name in old.names.items():
        if agent not in new.verdicts:
            yield f"{name} never runs: it is refused, a duplicate, or its parent never gets there."
            continue
        if (state := str(new.verdicts[agent])) != (was := str(old.verdicts[agent])):
            yield f"{name} ends as {state!r}, not {was!r}."
        if (account := new.moves.get(agent)) != old.moves.get(agent):
            yield f"{name} " + (f"falls back on {account}." if account else "stays on its account.")
        if len({run.models[agent] for run in (old, new) if agent in run.models}) > 1:
            yield f"{name} starts on {new.models[agent]}, not {old.models[agent]}."


def _against(what: str, new: str, old: str) -> str:
    return f"{what} {new}, as before." if new == old else f"{what} {new}, not {old}."
