"""Running checks on one CLI. A scene is played once, when the first check asks for it."""

import tempfile
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Literal

import anyio
import attrs

from ..._groups import leaves
from ...adapters.agents import AgentCli
from ...errors import AgentError, JobError
from ...text import clip, tail
from ..contracts.runner import DoesNotApply, Unmet
from .cli_setup import CliSetup
from .scripted_model import ScriptedModel, log
from .trial import Trial

Scene = Callable[[Trial], Awaitable[None]]

_REASON_CHARS = 600


@attrs.frozen
class Verdict:
    """How one check went. `reason` says why it is failing, or which part alone is not offered."""

    result: Literal["passed", "not offered", "failing"]
    reason: str = ""


class Suite:
    def __init__(self, cli: AgentCli, setup: CliSetup, patience: float, stack: ExitStack) -> None:
        self._cli, self._setup, self._patience, self._stack = cli, setup, patience, stack
        self._trials: dict[Scene, Trial] = {}
        self._looked_at: Trial | None = None

    async def verdict(self, check: Callable[["Suite"], Awaitable[None]]) -> Verdict:
        self._looked_at = None
        try:
            await check(self)
        except DoesNotApply as part:
            return Verdict("not offered", str(part))
        except (Unmet, JobError) as seen:
            trial = self._looked_at
            causes: list[str] = [trial.trouble, trial.last_error()] if trial else []
            reason = " ".join(" ".join(dict.fromkeys([str(seen), *causes])).split())
            return Verdict("failing", clip(reason, _REASON_CHARS))
        return Verdict("passed")

    async def needs(self, ability: str) -> None:
        """End the check as not offered, unless the entry declares this one of `Abilities`."""
        if not await self.offers(ability):
            raise DoesNotApply

    async def offers(self, ability: str) -> bool:
        with ExitStack() as stack:
            trial = self._new_trial("declared", stack)
            await trial.make_job()
            return bool(getattr(trial.abilities, ability))

    async def played(self, scene: Scene) -> Trial:
        if scene not in self._trials:
            log.debug("Scene: %s", scene.__name__)
            trial = self._trials[scene] = self._new_trial(scene.__name__, self._stack)
            try:
                with anyio.move_on_after(self._patience) as wait:
                    await scene(trial)
                if wait.cancelled_caught:
                    trial.trouble = f"It was still going after {self._patience:g} s."
                    if stderr := tail(trial.agents.last_stderr, _REASON_CHARS // 2):
                        trial.trouble += f" Its standard error ends: {stderr}"
            except* (JobError, AgentError) as errors:
                trial.trouble = str(leaves(errors)[0])
        self._looked_at = self._trials[scene]
        return self._looked_at

    def _new_trial(self, name: str, stack: ExitStack) -> Trial:
        # Codex will not use a home in /tmp.
        root = stack.enter_context(tempfile.TemporaryDirectory(prefix=f"{name}-", dir="/var/tmp"))
        model = stack.enter_context(ScriptedModel(self._setup))
        return Trial(self._cli, self._setup, model, Path(root).resolve())
