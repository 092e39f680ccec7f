"""Accepting a job: checked and saved, or else not at all."""

import os
from collections.abc import Callable

import anyio
import anyio.lowlevel
import attrs

from ..engine import Engine
from ..errors import JobError
from ..events import Abilities, Checkout
from ..jobs import Job, Source, check_job, fallbacks_of
from .measurable import check_measurable
from .services import Services
from .setup_command import check_commands


class Submissions:
    """`services` gives the open orchestrator's, and raises if it has closed meanwhile."""

    def __init__(self, services: Callable[[], Services]) -> None:
        self._services = services
        self._being_saved: dict[str, anyio.Event] = {}  # by key

    async def submit(self, job: Job) -> str:
        job, is_local = await self.checked(job)
        checkout = await self._services().worktrees.checkout_of(job) if is_local else None
        if job.key is None:
            return await self._accept(job, checkout)
        # One at a time for a key, or a caller could be given a job that is then taken back.
        while earlier := self._being_saved.get(job.key):
            await earlier.wait()
        self._being_saved[job.key] = anyio.Event()
        try:
            return await self._accept(job, checkout)
        finally:
            self._being_saved.pop(job.key).set()

    async def check(self, job: Job) -> None:
        self._services().masker.conceal(job)  # which learns its secrets, for its saved twin
        job, _ = await self.checked(job)
        if job.base:  # nothing else can be wrong with its checkout, and finding that runs git
            await self._services().worktrees.checkout_of(job)

    async def check_can_run(self, job: Job) -> Abilities:
        """On its own CLI, whose abilities are returned, and on each of its fallback."""
        own = await self._abilities_for(job)
        settings = self._services().engine.view.settings
        accounts = getattr(self._services().process, "account_names", None)
        for other in () if job.source is Source.USER else fallbacks_of(job, settings):
            try:
                is_made_up = accounts is not None and other.account not in accounts
                if is_made_up and other.account not in (other.agent, job.account):
                    raise JobError("The process port has no such account, so it is the same login.")
                if (await self._abilities_for(other)).local != own.local:
                    raise JobError("One runs on another machine, where the work would not be.")
            except JobError as error:
                raise JobError(f"It could not fall back on {other.account}. {error}") from error
        return own

    async def checked(self, job: Job) -> tuple[Job, bool]:
        """The job as it is kept, and whether it runs on this computer."""
        await anyio.lowlevel.checkpoint()  # or a host's loop of submits might never wait
        services = self._services()
        check_job(job)
        check_commands(job, services.process)
        abilities = await self.check_can_run(job)
        if abilities.local:
            job = with_absolute_paths(job)
        services.worktrees.check(job, is_local=abilities.local)
        return job, abilities.local

    async def _abilities_for(self, job: Job) -> Abilities:
        services = self._services()
        abilities = await services.check(job)
        await check_measurable(job, job, abilities, services)
        if services.would_deny_commands(job, abilities):
            raise JobError(
                f"{job.agent} cannot sandbox commands here, so with workspace access each one "
                "would be denied. Give the Orchestrator an `approve` callback or approve='later', "
                "or give the job "
                "access='edit' (no commands) or access='full' (no limits). On Linux, install "
                "bubblewrap, and socat for Claude Code. With that, a CLI that has no sandbox of "
                "its own needs only network=True."
            )
        return abilities

    async def _accept(self, job: Job, checkout: Checkout | None) -> str:
        services = self._services()
        earlier = services.engine.view.find(job.key) if job.key else None
        agent_id = services.engine.call(Engine.submit, job, checkout=checkout)
        if earlier and earlier.id == agent_id:
            await services.saver.save()
        else:
            await services.save_or_take_back(agent_id)
        return agent_id


def with_absolute_paths(job: Job) -> Job:
    """With paths that mean the same after a ``chdir`` or a restart."""
    cwd = _absolute(job.cwd)
    readable, writable = tuple(map(_absolute, job.readable)), tuple(map(_absolute, job.writable))
    if (cwd, readable, writable) == (job.cwd, job.readable, job.writable):
        return job
    return attrs.evolve(job, cwd=cwd, readable=readable, writable=writable)


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111
