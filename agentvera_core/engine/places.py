"""Where a job may run: on its own CLI and account, or on those of its fallback."""

from ..jobs import Job, fallbacks_of
from ..policy.scheduler import Place, Route
from ..settings import Settings
from ..tiers import MODEL_WORDS, tiers_for
from .agent import Agent

DEFAULT_MODEL = "default"  # stands for the CLI's own choice, in a limit on one model


class Places:
    """Under one set of settings."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._models: dict[tuple[str, str], tuple[str, ...]] = {}  # by CLI, and tier or automatic

    def route_of(self, agent: Agent) -> Route:
        """Its own place first. A check needs none."""
        jobs = () if agent.starts_with_check else (agent.job, *self.fallbacks_of(agent))
        return tuple(map(self.of, jobs))

    def fallbacks_of(self, agent: Agent) -> list[Job]:
        return fallbacks_of(agent.job, self._settings, agent.home)

    def of(self, job: Job) -> Place:
        cli, wanted = job.agent, job.model or self._settings.scheduler.model
        if wanted not in MODEL_WORDS:
            return Place(cli, job.account, (wanted,))
        if (cli, wanted) not in self._models:
            names = (
                self._settings.model_for(cli, tier) or DEFAULT_MODEL for tier in tiers_for(wanted)
            )
            self._models[cli, wanted] = tuple(names)
        return Place(cli, job.account, self._models[cli, wanted])
