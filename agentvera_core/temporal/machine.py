"""What a machine's owner lets the fleet do with it."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import attrs

from .._validation import Allowed
from ..errors import ConfigError
from ..jobs import Access
from ..text import did_you_mean
from .messages import EXTRAS
from .status import MachineStatus
from .wire import check_name

_RIGHTS = (*map(str, Access), *EXTRAS, "push")
_LOST_MINUTES = Allowed(default=30, kind=float, low=0.25, high=100_000)


def _clones(repositories: Mapping[str, str | os.PathLike[str]]) -> Mapping[str, Path]:
    if not (isinstance(repositories, Mapping) and repositories):
        raise ConfigError("repositories takes at least one name and path, as in app = '~/src/app'.")
    clones = {}
    for name, path in repositories.items():
        check_name("A repository's name", name)
        is_path = isinstance(path, str | os.PathLike)
        if not (is_path and ((clone := Path(path).expanduser()) / ".git").exists()):
            raise ConfigError(f"repositories.{name} must be the top of a git clone; got {path!r}.")
        clones[name] = clone.resolve()
    return clones


def _rights(accepts: Iterable[str]) -> tuple[str, ...]:
    rights = (accepts,) if isinstance(accepts, str) else tuple(accepts)
    for right in rights:
        if right not in _RIGHTS:
            hint = did_you_mean(right, _RIGHTS) or f" Choose from: {', '.join(_RIGHTS)}."
            raise ConfigError(f"accepts cannot hold {right!r:.80}.{hint}")
    if not set(rights) & set(Access):
        raise ConfigError("accepts needs at least one access level, such as 'workspace'.")
    return tuple(map(str, rights))


@attrs.frozen
class Machine:
    """A bad field raises `ConfigError`.

    - `name`: its own in the fleet, and the same for as long as it has the same store.
    - `repositories`: its clone of each that it takes jobs for, by name.
    - `accepts`: access levels, and network, setup, trust_project, readable, writable or push.
    - `lost_minutes`: how long it may be away or cut off before its jobs are interrupted.
    """

    name: str
    repositories: Mapping[str, Path] = attrs.field(converter=_clones, hash=False)
    accepts: tuple[str, ...] = attrs.field(
        kw_only=True, default=("read-only", "edit", "workspace"), converter=_rights
    )
    lost_minutes: float = attrs.field(kw_only=True, default=_LOST_MINUTES.default)

    def __attrs_post_init__(self) -> None:
        check_name("name", self.name)
        _LOST_MINUTES.checked("lost_minutes", self.lost_minutes)

    def status(self, started_at: float) -> MachineStatus:
        return MachineStatus(
            name=self.name,
            repositories=tuple(self.repositories),
            accepts=self.accepts,
            lost_minutes=self.lost_minutes,
            started_at=started_at,
        )
