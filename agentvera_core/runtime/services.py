"""What the tasks of an open orchestrator share."""

from collections.abc import Awaitable, Callable
from typing import Literal

import attrs

from ..effects import Start
from ..engine import Engine
from ..errors import StoreError
from ..events import Abilities, Exited, PermissionAsked
from ..jobs import Access, Job
from ..ports import CommandResult, ProcessPort, Workspace
from ..status import AgentStatus
from .exceptions import calling_port, describe
from .gateway import EngineGateway
from .masking import Masker
from .saver import Saver
from .stream import UpdateStream
from .worktrees import Worktrees

Approver = Callable[[AgentStatus, PermissionAsked], Awaitable[bool] | bool]
HostCheck = Callable[[AgentStatus], Awaitable[bool | str | None] | bool | str | None]

_REAP_SECONDS = 120
_COMMAND_GRACE_SECONDS = 60  # for the port to end a command and say what it printed


@attrs.frozen(kw_only=True)
class Services:
    """Runs, submissions and helper tools are given this, and know nothing of the driver."""

    engine: EngineGateway
    masker: Masker
    saver: Saver
    stream: UpdateStream
    worktrees: Worktrees
    process: ProcessPort
    workspace: Workspace | None
    approve: Approver | Literal["later"] | None
    host_check: HostCheck | None

    async def until(self, agent_id: str, test: Callable[[AgentStatus], bool]) -> AgentStatus:
        """The agent's status once it passes the test, or has ended."""
        while not ((status := self.engine.view.agent(agent_id)).state.ended or test(status)):
            await self.stream.next_change(agent_id)
        return status

    async def save_or_take_back(self, new_agent_id: str) -> None:
        """Raises `StoreError` if the agent cannot be saved. It was never launched, and is gone."""
        try:
            await self.saver.save()
        except StoreError:
            self.engine.call(Engine.stop, new_agent_id)
            await self.until(new_agent_id, lambda status: False)
            self.engine.call(Engine.forget, new_agent_id)
            raise

    async def reap(self, run_id: str) -> Exited:
        """End what is left of a run. If that cannot be confirmed, its job must not run again."""
        try:
            with calling_port(_REAP_SECONDS):
                await self.process.reap(run_id)
        except Exception as error:
            return Exited(1, f"Its process may still be running: {describe(error)}", fatal=True)
        return Exited()

    async def run_command(
        self, start: Start, command: str, *, network: bool, seconds: float
    ) -> CommandResult:
        """A set-up or a check, which may bring secrets to light."""
        with calling_port(seconds + _COMMAND_GRACE_SECONDS):
            result = await self.process.run_command(
                start, command, network=network, seconds=seconds
            )
        self.masker.read_secrets(id(self.process), self.process)
        return result

    async def check(self, job: Job) -> Abilities:
        """What the job's CLI can do here. Raises `JobError` if the job could not run."""
        with self.masker.masking_errors():
            return await self.process.check(job)

    def with_undone(self, exited: Exited, run_id: str) -> Exited:
        take_undone = getattr(self.process, "take_undone", None)
        undone = take_undone(run_id) if take_undone else ()
        return attrs.evolve(exited, undone=undone) if undone else exited

    def would_deny_commands(self, job: Job, abilities: Abilities) -> bool:
        return job.access is Access.WORKSPACE and not abilities.sandbox and self.approve is None
