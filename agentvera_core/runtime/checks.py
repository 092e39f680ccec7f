"""Carrying out a `Check`: the commit, `Job.check`, and then the host's own check."""

import inspect

import anyio

from ..effects import Check, Start
from ..errors import AgentveraError, WorkspaceError
from ..events import Checked, Exited, WorktreeReady
from .exceptions import calling_port, describe
from .services import Services

_CANNOT_START = (126, 127)  # a shell's codes for a program that is not executable, or not there


async def run_check(services: Services, check: Check) -> None:
    """Report its one `Checked`, unless cancelled."""
    await services.saver.save_however_long()  # after a crash, the next host must end it and rerun
    try:
        passed, output = await _result(services, check)
        result = Checked(check.check_id, passed, services.masker.mask(output))
    except Exception as error:
        result = Checked(check.check_id, False, describe(error), could_start=False)
    services.engine.observe(check.agent_id, result, check.run_id)


class CheckRun:
    """A run that is only a check: its agent's process is gone."""

    def __init__(self, services: Services, check: Check) -> None:
        self._services, self._check = services, check
        self._whole_run = anyio.CancelScope()

    def stop(self) -> None:
        self._whole_run.cancel()

    async def until_exit(self) -> Exited:
        with self._whole_run:
            await run_check(self._services, self._check)
            await anyio.sleep_forever()
        return Exited()


async def _result(services: Services, check: Check) -> tuple[bool | None, str]:
    if check.worktree:
        try:
            worktree = await services.worktrees.commit(check.agent_id, check.worktree)
        except WorkspaceError as error:  # such as a rebase left half done, which the agent can mend
            return False, f"What is checked must be on your branch. {error}"
        services.engine.observe(check.agent_id, WorktreeReady(worktree), check.run_id)
    deadline = anyio.current_time() + check.seconds
    too_slow = f"The check took over {check.seconds / 60:g} minutes, and was stopped."
    if check.job.check:
        code, output = await _run_command(services, check)
        if code != 0:
            return False, f"{output}\n{too_slow if code is None else f'Exit code {code}.'}".lstrip()
    opinion = None
    if services.host_check and not (agent := services.engine.view.agent(check.agent_id)).parent_id:
        with anyio.CancelScope(deadline=deadline) as limit, calling_port():
            answer = services.host_check(agent)
            opinion = await answer if inspect.isawaitable(answer) else answer
        if limit.cancelled_caught or anyio.current_time() > deadline:
            return False, too_slow
    if not isinstance(opinion, bool | str | None):
        raise AgentveraError(f"The host's check must give True, False, text or None: {opinion!r}.")
    if opinion is None:
        return (True if check.job.check else None), ""
    return opinion is True, opinion if isinstance(opinion, str) else ""


async def _run_command(services: Services, check: Check) -> tuple[int | None, str]:
    assert check.job.check
    services.masker.check_can_reveal(check.job.check)
    job = services.masker.reveal(check.job)
    start = Start(
        agent_id=check.agent_id,
        run_id=check.run_id,
        job=job,
        prompt="",
        folder=check.folder,
        worktree=check.worktree,
    )
    async with services.worktrees.undoing_changes(check.worktree):
        code, output = await services.run_command(
            start, job.check, network=job.network, seconds=check.seconds
        )
    if code in _CANNOT_START:
        raise AgentveraError(f"{output.rstrip()} (exit code {code})")
    return code, output.rstrip()
