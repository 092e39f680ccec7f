"""What a jobs file means for a store that may hold an earlier run of it.

The rule: a job that an agent has begun is never started again, unless a person asks for that.
A replacement gets the messages that waited for the old job, and its budget unless that is edited.

| In the store, it     | and in the file it is | so it                                       |
|----------------------|-----------------------|---------------------------------------------|
| is not               |                       | is submitted                                |
| has not begun        | edited                | is replaced, unless a person stopped it     |
| has begun            | edited                | goes on as it was, but for its budget       |
| has begun, not ended | given other access    | is refused: it would keep what was taken    |
| ended, not done      |                       | stays so, or with `retry` is submitted anew |
| has not ended        | gone                  | is stopped                                  |
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress

import attrs

from .. import AgentStatus, Job, Orchestrator, Source, State
from ..adapters import SqliteStore
from ..errors import AgentveraError, JobError
from .jobs_file import Entry, JobsFile, digest, task_of
from .ledger import Noted, is_made_up, job_records
from .tables import Problems

_ACCESS = {"access", "network", "readable", "writable", "trust_project"}
_LIMITS = ("usd", "tokens", "minutes")


def is_done(agent: AgentStatus) -> bool:
    """The user's own agent stays open once it has answered."""
    return agent.state is State.DONE or (agent.job.source is Source.USER and agent.handed_in)


class Plan:
    """Making one changes nothing. `notes` are for the person, and `noted` is the ledger."""

    def __init__(
        self, file: JobsFile, fleet: Orchestrator, noted: Mapping[str, Noted], *, retry: bool
    ) -> None:
        self.noted, self.notes = dict(noted), list[str]()
        self._file, self._fleet, self._retry = file, fleet, retry
        self._path = os.path.realpath(file.path)
        self._problems = Problems(file.path)
        self._agents = {agent.id: agent for agent in fleet.status().agents}
        self._found = self._find_in_store()
        self._new: dict[str, Entry] = {}
        self._budgets: dict[str, Entry] = {}
        self._withdrawn: dict[str, AgentStatus] = {}  # by key
        for entry in file.entries:
            with self._problems.of(entry.label):
                self._decide(entry)
        self._withdraw_removed()

    async def check(self) -> None:
        """Raises one `ConfigError` for all the jobs that could not run."""
        for entry in (*self._new.values(), *self._budgets.values()):
            with self._problems.of(entry.label):
                await self._fleet.check_job(entry.job)
        self._problems.raise_if_any()

    async def recall_secrets(self) -> None:
        """The store has a placeholder for a key that is pasted in a job. The file has the key."""
        for entry in self._file.entries:
            if (agent := self._found.get(entry.key)) and _texts(agent.job) != _texts(entry.job):
                with suppress(AgentveraError):  # whether it could start anew does not matter
                    await self._fleet.check_job(entry.job)

    async def carry_out(self, store: SqliteStore) -> None:
        """In an order that the next run can finish, wherever a crash cuts it."""
        fleet, before = self._fleet, dict(self.noted)
        withdrawn = self._withdrawal_notes()
        self.noted |= withdrawn
        await store.commit(job_records(withdrawn))
        # The last first, or those that come after one would bring an alert as it stops.
        unwanted = {agent.id for agent in self._withdrawn.values() if not agent.state.ended}
        for agent_id in [each for each in reversed(self._agents) if each in unwanted]:
            await fleet.stop(agent_id)
        for entry in self._file.entries:
            if entry.key in self._new:
                after = [self._found[key].job.key or key for key in entry.job.after]
                agent_id = await fleet.submit(attrs.evolve(self._new[entry.key].job, after=after))
                self._found[entry.key] = fleet.agent(agent_id)
            elif entry.key in self._budgets:
                limits = dict.fromkeys(_LIMITS) | dict(entry.job.budget)
                await fleet.set_budget(self._found[entry.key].id, limits)
            if entry.key in self._found:
                await self._pass_on_messages(entry.key)
                verdict = is_done(self._found[entry.key])
                self.noted[entry.key] = attrs.evolve(self._note(entry), is_done=verdict)
        ours = {agent.id for agent in self._found.values()}
        renamed = {k for k, each in self.noted.items() if each.agent_id in ours} - set(self._found)
        changes = {key: each for key, each in self.noted.items() if each != before.get(key)}
        await store.commit(job_records({**changes, **dict.fromkeys(renamed)}))

    def _withdrawal_notes(self) -> dict[str, Noted]:
        """Stopping an agent drops its messages, so the ledger keeps them meanwhile."""
        notes = {}
        for key, agent in self._withdrawn.items():
            if noted := self.noted.get(key) or self.noted.get(agent.job.key or ""):
                waiting = () if _has_begun(agent) else self._fleet.waiting_messages(agent.id)
                messages = noted.messages + [text for text in waiting if text not in noted.messages]
                notes[key] = attrs.evolve(noted, is_withdrawn=True, messages=messages)
        return notes

    async def _pass_on_messages(self, key: str) -> None:
        noted, agent = self.noted.get(key), self._found[key]
        if noted and noted.agent_id != agent.id and not agent.state.ended:
            passed_on = self._fleet.waiting_messages(agent.id)  # before a crash
            for text in noted.messages:
                if text not in passed_on:
                    await self._fleet.message(agent.id, text)

    def _find_in_store(self) -> dict[str, AgentStatus]:
        """By its key, or else by its task, for one that has gained or lost its key since."""
        found = {}
        for entry in self._file.entries:
            noted = self.noted.get(entry.key)
            if agent := self._fleet.find(entry.key) or (noted and self._agents.get(noted.agent_id)):
                found[entry.key] = agent
        taken = {agent.job.key for agent in found.values()}
        spare: dict[tuple[str, str], dict[str, AgentStatus]] = {}
        for agent in self._agents.values():
            if (key := agent.job.key) and key not in taken:
                spare.setdefault(task_of(agent.job), {})[key] = agent  # the latest of each key
        for entry in self._file.entries:
            if entry.key not in found and entry.key not in self.noted:
                same = spare.get(task_of(entry.job), {})
                # One name in place of another is how a person asks for the task again.
                if key := next((k for k in same if is_made_up(k) or is_made_up(entry.key)), None):
                    found[entry.key] = same.pop(key)
        return found

    def _decide(self, entry: Entry) -> None:
        agent = self._found.get(entry.key)
        if agent is None:
            forgotten = self.noted.get(entry.key)
            if not forgotten or (self._retry and not forgotten.is_done):
                self._submit(entry)
            return
        noted, edited = self._noted_of(entry), self._edited(entry)
        name = f"{entry.label} is {agent.id}"
        besides_budget = ", ".join(sorted(edited - {"budget"}))
        if agent.state.ended and not is_done(agent) and self._retry:
            self._submit(entry)
        elif not _has_begun(agent) and noted and noted.is_withdrawn:
            self._replace(entry, agent)
        elif not _has_begun(agent) and agent.state is not State.STOPPED and besides_budget:
            self._replace(entry, agent)
            self.notes.append(
                f"{entry.label} has another {besides_budget}, and replaces {agent.id}."
            )
        elif agent.state.ended and edited and is_done(agent):
            self.notes.append(f"{name}, and is done. To run it as edited, give it a new key.")
        elif not agent.state.ended:
            if access := ", ".join(sorted(edited & _ACCESS)):
                raise JobError(
                    f"It has begun as {agent.id}, so its {access} cannot change. Undo the edit, or "
                    f"stop {agent.id} and run with --retry."
                )
            if "budget" in edited:
                self._budgets[entry.key] = entry
            if besides_budget:
                self.notes.append(
                    f"{name}, and has begun, so it keeps its earlier {besides_budget}. "
                    f"To start it anew, stop {agent.id} and run with --retry."
                )

    def _replace(self, entry: Entry, agent: AgentStatus) -> None:
        self._withdrawn[entry.key] = agent
        if "budget" not in self._edited(entry) and entry.job.source is not Source.USER:
            entry = attrs.evolve(entry, job=attrs.evolve(entry.job, budget=agent.job.budget))
        self._submit(entry)

    def _submit(self, entry: Entry) -> None:
        self._new[entry.key] = entry
        for key in entry.job.after:
            if key not in self._new and key not in self._found:
                raise JobError(
                    f"after names {key!r}, which ended so long ago that the store has forgotten "
                    "it. Take it out of after, and name its branch as base if that is not merged."
                )

    def _noted_of(self, entry: Entry) -> Noted | None:
        """None if the ledger is behind the fleet, as a crash may leave it."""
        agent = self._found[entry.key]
        candidates = (self.noted.get(entry.key), self.noted.get(agent.job.key or ""))
        return next((each for each in candidates if each and each.agent_id == agent.id), None)

    def _edited(self, entry: Entry) -> set[str]:
        noted, now = self._noted_of(entry), _digests(entry.job)
        before = noted.fields if noted else now
        names = {name for name in now.keys() | before.keys() if now.get(name) != before.get(name)}
        is_after_new = any(key in self._new for key in entry.job.after)
        is_after_others = noted and (
            len(noted.after) != len(entry.job.after)
            or not set(noted.after).issuperset(self._ids_before(entry))  # some may be forgotten
        )
        return names | {"after"} if is_after_new or is_after_others else names

    def _ids_before(self, entry: Entry) -> list[str]:
        return [self._found[key].id for key in entry.job.after if key in self._found]

    def _withdraw_removed(self) -> None:
        kept = {agent.id for agent in self._found.values()}
        for key, noted in self.noted.items():
            agent = self._agents.get(noted.agent_id)
            if (
                agent
                and not agent.state.ended
                and agent.id not in kept
                and noted.file == self._path
            ):
                self._withdrawn[key] = agent
                self.notes.append(
                    f"{agent.id} ({agent.job.name}) has left the file, and is stopped."
                )

    def _note(self, entry: Entry) -> Noted:
        """An edit that was not applied stays one."""
        now = _digests(entry.job)
        if (noted := self._noted_of(entry)) is None:
            agent_id, after = self._found[entry.key].id, self._ids_before(entry)
            return Noted(agent_id=agent_id, file=self._path, fields=now, after=after)
        fields = dict(noted.fields)
        if entry.key in self._budgets:
            fields.pop("budget", None)
            fields |= {"budget": now["budget"]} if "budget" in now else {}
        return attrs.evolve(noted, file=self._path, fields=fields)


def _has_begun(agent: AgentStatus) -> bool:
    """A set-up that failed, or a launch, is no beginning."""
    is_at_rest = agent.state in (State.QUEUED, State.FAILED, State.STOPPED)
    return not is_at_rest or bool(agent.conversation or agent.spent.minutes)


def _texts(job: Job) -> tuple[str | None, ...]:
    return job.prompt, job.setup, job.check


def _digests(job: Job) -> dict[str, str]:
    """Of the fields that are not at their default, so that a new field is no edit."""
    plain = Job("Any", source=job.source, agent=job.agent).to_mapping()
    fields = {name: value for name, value in job.to_mapping().items() if value != plain[name]}
    fields |= {"prompt": task_of(job)[0], "source": str(job.source), "agent": job.agent}
    return {
        name: digest(json.dumps(value, sort_keys=True))[:12]
        for name, value in fields.items()
        if name not in ("key", "after")
    }
