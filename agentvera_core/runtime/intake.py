"""Accepting a job: checked and saved, or else not at all."""

import os
from collections.abc import Callable

import anyio
import attrs

from ..errors import JobError, StoreError
from ..jobs import Job, check_job
from .driver import Driver


class Intake:
    """`driver` gives the open orchestrator's, and raises if it has closed meanwhile."""

    def __init__(self, driver: Callable[[], Driver]) -> None:
        self._driver = driver
        self._unsettled: dict[str, anyio.Event] = {}  # by key

    async def submit(self, job: Job) -> str:
        job = await self._checked(job)
        if job.key is None:
            return await self._accept(job)
        # One at a time for a key, or a caller could be given a job that is then taken back.
        while earlier := self._unsettled.get(job.key):
            await earlier.wait()
        self._unsettled[job.key] = anyio.Event()
        try:
            return await self._accept(job)
        finally:
            self._unsettled.pop(job.key).set()

    async def _checked(self, job: Job) -> Job:
        driver = self._driver()
        check_job(job)
        abilities = await driver.process.check(job)
        if driver.would_deny_commands(job, abilities):
            raise JobError(
                f"{job.agent} cannot sandbox commands here, so with workspace access each one "
                "would be denied. Give the Orchestrator an `approve` callback, or give the job "
                "access='edit' (no commands) or access='full' (no limits)."
            )
        if job.worktree and not (abilities.local and driver.workspace):
            raise JobError(f"No worktree can be made for {job.agent}: it has no workspace here.")
        return anchored(job) if abilities.local else job

    async def _accept(self, job: Job) -> str:
        driver = self._driver()
        twin = driver.engine.find(job.key) if job.key else None
        agent_id = driver.engine.submit(job)
        driver.act()
        try:
            await driver.journal.save()
        except StoreError:
            if not (twin and twin.id == agent_id):
                await _take_back(driver, agent_id)
            raise
        return agent_id


async def _take_back(driver: Driver, agent_id: str) -> None:
    driver.engine.stop(agent_id)
    driver.act()
    await driver.until(agent_id, lambda status: False)
    driver.engine.forget(agent_id)
    driver.act()


def anchored(job: Job) -> Job:
    """With a folder that means the same after a ``chdir`` or a restart."""
    folder = os.path.abspath(os.path.expanduser(job.cwd))  # noqa: PTH100, PTH111
    return job if folder == job.cwd else attrs.evolve(job, cwd=folder)
