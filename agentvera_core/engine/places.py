"""Where a job may run: on its own CLI and account, or on those of its fallback."""

from collections.abc import Hashable
from weakref import WeakKeyDictionary, WeakValueDictionary

from ..jobs import Job, fallbacks_of
from ..policy.groups import Place, Route
from ..settings import Settings
from ..tiers import MODEL_WORDS, tiers_for
from .agent import Agent

DEFAULT_MODEL = "default"  # stands for the CLI's own choice, in a limit on one model
_NO_PLACE = Route(())
_Home = dict[str, str] | None


class Places:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._models: dict[tuple[str, str], tuple[str, ...]] = {}  # by CLI, and tier or automatic
        # These last for as long as a job waits on the route.
        self._routes: WeakValueDictionary[Hashable, Route] = WeakValueDictionary()
        self._examples: WeakKeyDictionary[Route, tuple[Job, _Home]] = WeakKeyDictionary()

    def configure(self, settings: Settings) -> None:
        """The jobs that wait follow their routes, so none of them has to be visited."""
        self._settings, self._models = settings, {}
        for route, example in self._examples.items():
            route.change(self._places_of(*example))

    def route_of(self, agent: Agent) -> Route:
        """Its own place first. A check needs none."""
        if agent.starts_with_check:
            return _NO_PLACE
        job, home = agent.job, agent.home
        key = job.agent, job.account, job.model, repr(job.fallback), repr(home)
        if (route := self._routes.get(key)) is None:
            route = self._routes[key] = Route(self._places_of(job, home))
            self._examples[route] = job, home
        return route

    def _places_of(self, job: Job, home: _Home) -> tuple[Place, ...]:
        return tuple(map(self.of, (job, *fallbacks_of(job, self._settings, home))))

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
