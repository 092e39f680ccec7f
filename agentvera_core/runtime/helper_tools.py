"""The five helper operations, bound to one parent."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import anyio
import anyio.lowlevel
import attrs

from ..engine import Engine
from ..errors import JobError, NoRoomYet, Refused
from ..events import WaitedForNothing
from ..helpers import MAX_WAIT_SECONDS, HelperReply
from ..jobs import Access, Job, Source
from ..status import AgentStatus, State
from .measurable import check_measurable
from .services import Services
from .stream import ANY_AGENT

_T = TypeVar("_T")
_STOP_SECONDS = 30


class HelperToolsForParent:
    def __init__(self, services: Services, parent_id: str) -> None:
        self._services = services
        self._engine = services.engine
        self._parent_id = parent_id

    async def spawn(
        self,
        prompt: str,
        *,
        name: str | None = None,
        agent: str | None = None,
        model: str | None = None,
        access: Access | str | None = None,
        worktree: bool = False,
    ) -> HelperReply:
        parent = self._engine.view.agent(self._parent_id)
        own = parent.job
        job = Job(
            prompt,
            source=own.source,
            agent=agent or own.agent,
            cwd=parent.worktree.folder if parent.worktree else own.cwd,
            account=own.account if agent in (None, "", own.agent) else "",
            model=model or None,
            access=access or own.access,
            network=own.network,
            readable=own.readable,
            writable=own.writable,
            trust_project=own.trust_project,
            worktree=worktree,
            setup=own.setup if worktree else None,  # the parent's folder is set up already
            title=name or None,
            supervisor=own.supervisor,
        )
        if job.access is Access.READ_ONLY and job.writable:
            job = attrs.evolve(job, readable=job.readable + job.writable, writable=())
        job, caveat = await self._narrowed_to_fit(job, own)
        began = anyio.current_time()
        helper_id = await self._when_room(
            lambda: self._engine.call(Engine.spawn, self._parent_id, job)
        )
        await self._services.save_or_take_back(helper_id)
        if worktree:
            left = began + MAX_WAIT_SECONDS - anyio.current_time()
            await self._until(helper_id, _has_worktree, left)
        reply = await self._reply("", [helper_id])
        if (helper := reply.helpers[0]).state is State.FAILED:
            raise Refused(f"The helper could not be started. {helper.error}")
        if own.source is Source.USER or not parent.takes_messages:  # no turn would follow
            advice = "Get its result with wait_agent."
        else:
            advice = "Get its result with wait_agent, or end your turn to be given it in the next."
        return attrs.evolve(reply, note=f"Helper {helper_id} has started. {caveat}{advice}")

    async def wait(self, ids: Sequence[str] = (), timeout: float = MAX_WAIT_SECONDS) -> HelperReply:
        await anyio.lowlevel.checkpoint()
        deadline = anyio.current_time() + max(0, min(timeout, MAX_WAIT_SECONDS))
        while True:
            helpers = self._engine.view.helpers(self._parent_id, ids)
            working = [helper.id for helper in helpers if helper.working]
            if news := [helper.id for helper in helpers if helper.news]:
                others = ", ".join(each for each in working if each not in news)
                return await self._reply(f"Still working: {others}." if others else "", news)
            if not working:
                self._engine.observe(self._parent_id, WaitedForNothing())
                return await self._reply("No helper is working: there is nothing to wait for.", ids)
            if anyio.current_time() >= deadline:
                reply = await self._reply("Still running. That is normal: wait again.", working)
                return attrs.evolve(reply, timed_out=True)
            with anyio.CancelScope(deadline=deadline):
                await self._services.stream.next_change(self._parent_id)

    async def status(self, ids: Sequence[str] = ()) -> HelperReply:
        reply = await self._reply("", ids)
        return reply if reply.helpers else HelperReply("You have no helpers.")

    async def message(self, id: str, text: str, *, interrupt: bool = False) -> HelperReply:
        self._engine.view.helpers(self._parent_id, [id])
        await self._when_room(
            lambda: self._engine.call(Engine.message, id, text, interrupt=interrupt, by_parent=True)
        )
        await self._services.saver.save_change()
        return await self._reply("The message is accepted, and begins its next turn.", [id])

    async def stop(self, id: str) -> HelperReply:
        self._engine.view.helpers(self._parent_id, [id])
        self._engine.call(Engine.stop, id)
        await self._until(id, lambda helper: False, _STOP_SECONDS)
        await self._services.saver.save_change()
        reply = await self._reply("Its work is kept, and message_agent resumes it.", [id])
        if reply.helpers[0].takes_messages:
            return reply
        return attrs.evolve(reply, note="Its work is kept, but it cannot be resumed.")

    async def _narrowed_to_fit(self, job: Job, parents: Job) -> tuple[Job, str]:
        """The job as its CLI can run it here, and what the parent must be told of that."""
        if not job.access.within(parents.access):
            return job, ""  # the engine refuses it
        abilities = await self._services.check(job)
        if not abilities.local:
            raise Refused(f"{job.agent} runs on another computer, and helpers must be on this one.")
        try:
            await check_measurable(parents, job, abilities, self._services)
        except JobError:
            raise Refused(
                f"Your job has a budget, and {job.agent} does not report what it spends. "
                "Choose another CLI."
            ) from None
        if not self._services.would_deny_commands(job, abilities):
            return job, ""
        narrowed = attrs.evolve(job, access=Access.EDIT)
        try:
            await self._services.check(narrowed)
        except JobError as error:
            raise Refused(f"{job.agent} cannot sandbox commands here. {error}") from None
        return narrowed, f"It can edit but not run commands: {job.agent} has no sandbox here. "

    async def _when_room(self, take_place: Callable[[], _T]) -> _T:
        """A helper that has just handed in counts until its process is gone, which is soon."""
        deadline = anyio.current_time() + _STOP_SECONDS
        while True:
            try:
                return take_place()
            except NoRoomYet:
                if anyio.current_time() >= deadline:
                    raise
            with anyio.CancelScope(deadline=deadline):
                await self._services.stream.next_change(ANY_AGENT)

    async def _until(self, id: str, test: Callable[[AgentStatus], bool], seconds: float) -> None:
        with anyio.move_on_after(seconds):
            await self._services.until(id, test)

    async def _reply(self, note: str, ids: Sequence[str]) -> HelperReply:
        await self._services.saver.save_if_possible()
        worktrees = await self._services.worktrees.inspect_idle(
            self._engine.view.helpers(self._parent_id, ids)
        )
        # Nothing waits from here on, so the news that is marked as read is the news that is given.
        helpers = [
            attrs.evolve(helper, worktree=worktrees.get(helper.worktree, helper.worktree))
            for helper in self._engine.view.helpers(self._parent_id, ids)
        ]
        for helper in helpers:
            if helper.news:
                self._engine.call(Engine.collect, helper.id)
        return HelperReply(note, tuple(helpers))


def _has_worktree(helper: AgentStatus) -> bool:
    return helper.worktree is not None and not helper.worktree.planned
