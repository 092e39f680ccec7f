"""What a host asks for."""

import copy
import json
import os
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Any, Self

import attrs

from ._data import AsData
from ._validation import read_member
from .errors import ConfigError, JobError
from .settings import Settings, SupervisorSettings
from .spend import read_budget, read_fallback
from .text import MAX_PROMPT_CHARS, did_you_mean, excerpt
from .tiers import MODEL_WORDS, is_model_name

__all__ = ["Access", "Job", "Source"]


class Source(StrEnum):
    """Who wants the job. Background classes are listed in the order in which they start."""

    MERGE_QUEUE = "merge_queue"
    AUTOMATION = "automation"
    PARALLEL_TEAM = "parallel_team"
    USER = "user"


class Access(StrEnum):
    """What an agent may do without asking, narrowest first."""

    READ_ONLY = "read-only"
    EDIT = "edit"
    WORKSPACE = "workspace"
    FULL = "full"

    def within(self, other: "Access") -> bool:
        return list(Access).index(self) <= list(Access).index(other)


def check_prompt(text: object, what: str = "prompt") -> None:
    """Raise `JobError` unless this can be sent to an agent."""
    if not isinstance(text, str) or not text or text.isspace():
        raise JobError(f"The {what} must be text, and not empty; got {excerpt(repr(text), 80)}.")
    if len(text) > MAX_PROMPT_CHARS:
        raise JobError(
            f"The {what} has {len(text):,} characters; the limit is {MAX_PROMPT_CHARS:,}. "
            "Put the bulk in a file and name that file."
        )


def _source(value: Source | str) -> Source:
    return value if type(value) is Source else read_member(Source, "source", value, JobError)


def _access(value: Access | str) -> Access:
    return value if type(value) is Access else read_member(Access, "access", value, JobError)


def _folder(path: str | os.PathLike[str]) -> str:
    return os.fspath(path) if isinstance(path, os.PathLike) else path


def _model(name: str | None) -> str | None:
    if not isinstance(name, str):
        return name
    if (word := name.strip().lower()) in MODEL_WORDS:
        return word
    if not is_model_name(name.strip()):
        hint = did_you_mean(word, MODEL_WORDS)
        raise JobError(f"model must be 'automatic', a tier or a model's name; got {name!r}.{hint}")
    return name.strip()


def _json(data: Any) -> Any:
    # The copy makes a job the same before and after a restart, whatever the host does to its own.
    if data is None:
        return None
    _check_shape(data)
    try:
        text = json.dumps(data, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise JobError(f"data must be fit for JSON: {error}.") from None
    if len(text) > _MAX_DATA_CHARS:
        raise JobError(_DATA_TOO_LARGE)
    return json.loads(text)


def _check_shape(data: Any) -> None:
    """Level by level, so that data which is deep, vast or holds itself is refused quickly."""
    level, least_chars = [data], 0
    for _ in range(_MAX_DATA_DEPTH + 1):
        least_chars += sum(len(item) for item in level if isinstance(item, (str, *_CONTAINERS)))
        if least_chars > _MAX_DATA_CHARS:
            raise JobError(_DATA_TOO_LARGE)
        containers = [item for item in level if isinstance(item, _CONTAINERS)]
        if not containers:
            return
        level = [
            x for each in containers for x in (each.values() if isinstance(each, dict) else each)
        ]
    raise JobError(f"data is nested more than {_MAX_DATA_DEPTH} levels deep, the limit.")


def _texts(value: Iterable[str | os.PathLike[str]] | str | os.PathLike[str]) -> tuple[str, ...]:
    """One name or path stands for a list of one."""
    if value == ():  # as nearly always, and a store may hold very many jobs
        return ()
    is_list = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    items: Any = value if is_list else [value]
    return tuple(
        dict.fromkeys(_text("Each of after, readable and writable", _folder(x)) for x in items)
    )


def _budget(budget: Mapping[str, Any] | None) -> Mapping[str, Any]:
    try:
        return {} if budget is None or budget == {} else read_budget(budget)
    except ValueError as error:
        raise JobError(str(error)) from None


def _fallback(places: Iterable[Mapping[str, str]] | None) -> tuple[Mapping[str, str], ...] | None:
    try:
        return None if places is None else read_fallback("fallback", places)
    except ValueError as error:
        raise JobError(str(error)) from None


def _text(name: str, value: object) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= _MAX_FIELD_CHARS or "\0" in value:
        raise JobError(
            f"{name} must be text of 1 to {_MAX_FIELD_CHARS} characters, with no NUL; "
            f"got {excerpt(repr(value), 80)}."
        )
    return value


_CONTAINERS = (dict, list, tuple)
_MAX_FIELD_CHARS = 4096
_MAX_EARLIER_JOBS = 1000
_MAX_DATA_DEPTH = 64
_MAX_DATA_CHARS = 1_000_000
_DATA_TOO_LARGE = (
    f"data has more than {_MAX_DATA_CHARS:,} characters as JSON, the limit. "
    "Keep the bulk elsewhere, and put its name in data."
)


@attrs.frozen
class Job(AsData):
    """A prompt for an agent CLI. A bad field raises `JobError`.

    - `account`: whose usage it spends; by default the CLI's name.
    - `model`: "automatic", a tier or a model's name; by default what the settings say.
    - `network`: whether sandboxed commands may use the network.
    - `readable`, `writable`: paths outside its folder that it may read, or read and write.
    - `trust_project`: whether the repository's own hooks, MCP servers and plugins are loaded.
    - `worktree`: its own git worktree; by default only with a `base`, for a parallel team, or
      `after` a job that has one.
    - `base`: the branch or commit that the worktree starts from; by default the one checked out.
    - `setup`: a command line that prepares its folder before the first prompt.
    - `check`: a command line that must end well in its folder before the job is done.
    - `shared_folder`: whether it writes in its checkout beside other jobs, without taking turns.
    - `after`: the keys or ids of jobs that must be done first.
    - `budget`: limits on its `usd`, `tokens` and active `minutes`, with its helpers'.
    - `fallback`: tables that each name another `agent` or `account`, and perhaps a `model`, to
      move to when its own is blocked for long; by default what the settings list for its account.
    - `key`: while a job with this key is unfinished, submitting it again returns that job.
    - `data`: the host's own JSON.
    - `supervisor`: supervisor settings for this job alone, such as ``{"repeat_count": 8}``.
    """

    prompt: str
    source: Source = attrs.field(kw_only=True, converter=_source)
    agent: str = attrs.field(kw_only=True)
    cwd: str = attrs.field(kw_only=True, default=".", converter=_folder)
    _account: str = attrs.field(kw_only=True, default="")  # empty while it follows `agent`
    model: str | None = attrs.field(kw_only=True, default=None, converter=_model)
    access: Access = attrs.field(kw_only=True, default=Access.WORKSPACE, converter=_access)
    network: bool = attrs.field(kw_only=True, default=False)
    readable: tuple[str, ...] = attrs.field(kw_only=True, default=(), converter=_texts)
    writable: tuple[str, ...] = attrs.field(kw_only=True, default=(), converter=_texts)
    trust_project: bool = attrs.field(kw_only=True, default=False)
    worktree: bool | None = attrs.field(kw_only=True, default=None)
    base: str | None = attrs.field(kw_only=True, default=None)
    setup: str | None = attrs.field(kw_only=True, default=None)
    check: str | None = attrs.field(kw_only=True, default=None)
    shared_folder: bool = attrs.field(kw_only=True, default=False)
    after: tuple[str, ...] = attrs.field(kw_only=True, default=(), converter=_texts)
    budget: Mapping[str, Any] = attrs.field(
        kw_only=True, factory=dict, converter=_budget, hash=False
    )
    fallback: tuple[Mapping[str, str], ...] | None = attrs.field(
        kw_only=True, default=None, converter=_fallback, hash=False
    )
    title: str | None = attrs.field(kw_only=True, default=None)
    key: str | None = attrs.field(kw_only=True, default=None)
    data: Any = attrs.field(kw_only=True, default=None, converter=_json, hash=False)
    supervisor: Mapping[str, Any] = attrs.field(kw_only=True, factory=dict, hash=False)

    def __attrs_post_init__(self) -> None:
        check_prompt(self.prompt)
        if not self._account or self._account == self.agent:
            object.__setattr__(self, "_account", "")
        for name in ("agent", "cwd", "account"):
            _text(name, getattr(self, name))
        for name in ("model", "base", "setup", "check", "title", "key"):
            if (text := getattr(self, name)) is not None:
                _text(name, text)
        for name in ("network", "trust_project", "shared_folder", "worktree"):
            flag = getattr(self, name)
            if not isinstance(flag, bool) and (flag is not None or name != "worktree"):
                raise JobError(f"{name} must be true or false; got {flag!r}.")
        if self.check is not None and self.check.isspace():
            raise JobError("check is blank, so it would always pass. Leave it out, or give one.")
        if self.base and self.worktree is False:
            raise JobError("base is where a worktree starts, so worktree cannot be false.")
        if len(self.after) > _MAX_EARLIER_JOBS:
            raise JobError(f"after names {len(self.after):,} jobs; the limit is 1,000.")
        if self.after and self.source is Source.USER:
            raise JobError("after is for background jobs: the user's own agent never waits.")
        if self.supervisor != {}:
            try:
                SupervisorSettings().overridden(self.supervisor)
            except ConfigError as error:
                raise JobError(str(error)) from None
            object.__setattr__(self, "supervisor", dict(self.supervisor))

    @classmethod
    def from_mapping(cls, data: Mapping[str, Any]) -> Self:
        """Read a job as TOML, JSON or `to_mapping` gives it.

        >>> Job.from_mapping({"promt": "Fix it", "source": "automation", "agent": "claude"})
        Traceback (most recent call last):
        agentvera_core.errors.JobError: A job has no field 'promt'. Did you mean 'prompt'?
        """
        if not isinstance(data, Mapping):
            raise JobError(f"A job must be a table of fields; got {excerpt(repr(data), 80)}.")
        data = {name: value for name, value in data.items() if (name, value) != ("kind", "Job")}
        fields = {field.alias: field for field in attrs.fields(cls)}
        for name in data:
            if name not in fields:
                raise JobError(f"A job has no field {name!r}.{did_you_mean(name, fields)}")
        required = (name for name, field in fields.items() if field.default is attrs.NOTHING)
        if missing := [name for name in required if name not in data]:
            raise JobError(f"A job needs: {', '.join(missing)}.")
        return cls(**data)

    @property
    def account(self) -> str:
        return self._account or self.agent

    @property
    def name(self) -> str:
        """One short line for people: the title, or else the prompt."""
        return excerpt(self.title or self.prompt.lstrip().partition("\n")[0], 60)


def check_job(job: object) -> None:
    """Raise `JobError` for anything else, such as a bare prompt."""
    if not isinstance(job, Job):
        raise JobError(f"Expected a Job; got {type(job).__name__}.")


def with_budget(job: Job, budget: Mapping[str, Any]) -> Job:
    """With these limits changed, and its others as they were. None leaves one to the settings."""
    _budget(budget)
    return _changed(job, budget=_budget({**job.budget, **budget}))


def place_of(job: Job) -> dict[str, str]:
    """As an entry of a fallback would name where it runs."""
    return {"agent": job.agent, "account": job.account} | (
        {"model": job.model} if job.model else {}
    )


def fallbacks_of(job: Job, settings: Settings, home: Mapping[str, str] | None = None) -> list[Job]:
    """The job as it would be on each other account or CLI. One that has moved gives its `home`,
    which then comes first."""
    listed = job.fallback
    if listed is None:
        listed = settings.accounts.get(home["account"] if home else job.account, {}).get("fallback")
    if not (listed or home):
        return []
    at_home = _moved(job, home, keeps_model=False) if home else job
    jobs = (at_home, *(_moved(at_home, place, keeps_model=True) for place in listed or ()))
    return [other for other in jobs if place_of(other) != place_of(job)]


def _moved(job: Job, place: Mapping[str, str], *, keeps_model: bool) -> Job:
    agent = place.get("agent", job.agent)
    account = place.get("account", agent)
    # A model's name means nothing to another CLI, but a tier does.
    keeps_model &= agent == job.agent or job.model in MODEL_WORDS
    model = place.get("model", job.model if keeps_model else None)
    return _changed(job, agent=agent, _account="" if account == agent else account, model=model)


def _changed(job: Job, **checked: Any) -> Job:
    """Unlike `attrs.evolve`, it does not read the prompt and the data through again."""
    job = copy.copy(job)
    for name, value in checked.items():
        object.__setattr__(job, name, value)
    return job
