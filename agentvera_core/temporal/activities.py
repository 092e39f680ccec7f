"""What a job's workflow asks of its machine. Temporal may ask anything twice."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager

import anyio
import attrs
from temporalio import activity
from temporalio.exceptions import ApplicationError

from ..adapters.programs import run_program
from ..errors import AgentveraError, JobError, UnknownAgent
from ..jobs import Job
from ..runtime import Orchestrator
from ..runtime.masking import Masker
from ..spend import Spend
from ..status import AgentStatus, State
from ..text import clip, excerpt
from .exchange import Exchange
from .machine import Machine
from .messages import Message, Order, Placed, check_for_fleet
from .status import JobStatus

HEARTBEAT_SECONDS = 2
_LOOK_SECONDS, _SPEND_SECONDS, _PUSH_SECONDS = 1, 60, 600
_ERROR_CHARS = 20_000  # with the longest answer and job, it must fit a payload of 2 MB
_CUT_OFF = "Its machine stopped it, having been cut off from the server. A message resumes it."


class Activities:
    def __init__(self, host: Orchestrator, exchange: Exchange, machine: Machine) -> None:
        self._host, self._exchange, self._machine = host, exchange, machine
        self._delivered: set[str] = set()  # the ids of messages
        self._masker = Masker()

    @activity.defn
    async def offer(self, order: Order) -> float:
        """Starts nothing. Returns for how many minutes this machine may be away."""
        with self._attending(order.placed):
            await self._exchange.until_in_step()  # to judge it by what the queue knew
            try:
                await self._host.check_job(self._as_local(order))
            except (OSError, RuntimeError, ValueError) as error:  # or it is offered for ever
                raise JobError(str(error)) from None
            return self._machine.lost_minutes

    @activity.defn
    async def start(self, placed: Placed, order: Order) -> Placed:
        with self._attending(placed):
            if not self._host.find(key := self._exchange.key_prefix + placed.key):
                await self._host.submit(attrs.evolve(self._as_local(order), key=key))
            return await self._look_in_a_moment(placed)

    @activity.defn
    async def follow(self, placed: Placed) -> Placed:
        """Until something has changed that a client would want to know."""
        with self._attending(placed):
            spend_is_due = anyio.current_time() + _SPEND_SECONDS
            while True:
                now = await self._look_in_a_moment(placed)
                is_news = _but_for_spend(now.status) != _but_for_spend(placed.status)
                if is_news or (now != placed and anyio.current_time() > spend_is_due):
                    return now

    @activity.defn
    async def message(self, placed: Placed, message: Message) -> Placed:
        with self._attending(placed):
            if message.id not in self._delivered:
                agent_id = self._agent(placed).id
                self._delivered.add(message.id)
                try:
                    await self._host.message(agent_id, message.text, interrupt=message.interrupt)
                except JobError:  # a retry must hear that too. After any other, the host has it.
                    self._delivered.remove(message.id)
                    raise
                self._exchange.cut_off.discard(placed.key)
            return await self._look(placed)

    @activity.defn
    async def stop(self, placed: Placed) -> Placed:
        with self._attending(placed):
            await self._host.stop(self._agent(placed).id)
            return await self._look(placed)

    @activity.defn
    async def stop_if_unbegun(self, placed: Placed) -> Placed:
        with self._attending(placed):
            agent = self._agent(placed)
            if agent.state in (State.QUEUED, State.STOPPED) and not agent.begun:
                await self._host.stop(agent.id)  # which returns only once that is saved
            return await self._look(placed)

    @activity.defn
    async def push(self, placed: Placed) -> Placed:
        with self._attending(placed):
            tree = self._agent(placed).worktree
            if not (tree and tree.committed):
                raise JobError("Some of it could not be committed.")
            # As the clone's owner would push, with its hooks and login, and never by force.
            refs = f"{tree.commit}:refs/heads/{tree.branch}"
            with anyio.move_on_after(_PUSH_SECONDS):
                code, _, complaint = await run_program(
                    ["git", "-C", tree.source, "push", "origin", refs],
                    {**os.environ, "GIT_TERMINAL_PROMPT": "0"},
                )
                if code:
                    raise AgentveraError(complaint.decode(errors="replace"))
                return placed.changed(pushed=True, waits=())
            raise AgentveraError(f"git push took over {_PUSH_SECONDS / 60:g} minutes.")

    def _as_local(self, order: Order) -> Job:
        """Others have asked the same, but it is for this machine to say what runs on it."""
        check_for_fleet(order.job)
        if not (need := order.ticket.need).is_met_by(self._machine.status(0)):
            raise JobError(f"It does not accept {need}.")
        clone = self._machine.repositories[order.repository]
        if not (folder := (clone / order.job.cwd).resolve()).is_relative_to(clone):
            raise JobError(f"{order.job.cwd!r} leads out of the repository.")
        return attrs.evolve(order.job, cwd=folder, worktree=True)

    def _agent(self, placed: Placed) -> AgentStatus:
        if agent := self._host.find(self._exchange.key_prefix + placed.key):
            return agent
        raise UnknownAgent(
            f"{self._machine.name} no longer has it: its store is new, or forgot it."
        )

    async def _look_in_a_moment(self, placed: Placed) -> Placed:
        """Or as soon as it ends. Each look that is news costs the server a dozen events."""
        with anyio.move_on_after(_LOOK_SECONDS):
            await self._host.wait(self._agent(placed).id, until_ended=True)
        return await self._look(placed)

    async def _look(self, placed: Placed) -> Placed:
        if (agent := self._agent(placed)).state.ended:
            agent = await self._host.wait(agent.id, until_ended=True)  # for it to be saved
            if self._exchange.has_new_readings:  # or its slot could go to a job that they hold
                await self._exchange.until_in_step()
        tree, same = agent.worktree, ("state", "begun", "text", "checked", "attention")
        status = attrs.evolve(
            placed.status,
            **{name: getattr(agent, name) for name in (*same, "waits", "steps", "spent")},
            agent_id=agent.id,
            error=clip(agent.error, _ERROR_CHARS),
            branch=tree.branch if tree and not (tree.removed and tree.commit == tree.base) else "",
            worktree=tree.path if tree and not tree.removed else "",
            pushed=False,
        )
        if agent.state is State.STOPPED and placed.key in self._exchange.cut_off:
            status = attrs.evolve(status, state=State.INTERRUPTED, error=_CUT_OFF)
        return Placed(placed.key, status, self._machine.lost_minutes)

    @contextmanager
    def _attending(self, placed: Placed) -> Iterator[None]:
        """With heartbeats. A refusal is final, and any other failure is tried again."""
        attended, beating = self._exchange.attended, asyncio.create_task(_beat())
        attended[placed.key] += 1
        try:
            yield
        except Exception as error:
            self._masker.read_environment()  # the history keeps what is raised
            why = excerpt(self._masker.mask(str(error) or repr(error)), 1000)
            is_refusal = isinstance(error, JobError | UnknownAgent)
            raise ApplicationError(why, non_retryable=is_refusal) from None
        finally:
            beating.cancel()
            attended -= {placed.key: 1}


async def _beat() -> None:
    while True:
        await anyio.sleep(HEARTBEAT_SECONDS)
        activity.heartbeat()


def _but_for_spend(status: JobStatus) -> JobStatus:
    return attrs.evolve(status, spent=Spend())
