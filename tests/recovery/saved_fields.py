"""The vocabulary of the engine's records, read off the classes that are saved."""

import json
import typing
from enum import Enum

import attrs

from agentvera_core._converter import converter
from agentvera_core.engine.format import AGENT, JOB, POLICIES
from agentvera_core.engine.saving import AccountRecord, AlertsRecord, FleetRecord, field_at

REQUIRED = "(required)"


def saved_fields():
    """Each field's default by its path, and each word that a choice may be saved as."""
    records = {"fleet": FleetRecord, "alerts": AlertsRecord, "job": JOB, "agent": AGENT}
    records["account"] = AccountRecord
    return dict(entry for key, kind in records.items() for entry in _walk(key, kind))


def _walk(path, kind):
    if isinstance(kind, type) and issubclass(kind, Enum):
        yield from ((f"{path}={member.value}", member.name) for member in kind)
    for name, field in _fields(kind):
        yield f"{path}.{name}", _as_saved(field.default)
        yield from _walk(f"{path}.{name}", field.type)
    for part in typing.get_args(kind):
        yield from _walk(path, part)


def _fields(kind):
    if isinstance(kind, dict):
        return [(name, field_at(path)) for name, path in kind.items()]
    if isinstance(kind, type) and attrs.has(kind):
        fields = [field for field in attrs.fields(attrs.resolve_types(kind)) if field.init]
        return zip(POLICIES.get(kind, [field.alias for field in fields]), fields, strict=True)
    return []


def _as_saved(default):
    if default is attrs.NOTHING:
        return REQUIRED
    value = default.factory() if isinstance(default, attrs.Factory) else default
    return json.loads(json.dumps(converter().unstructure(value)))


if __name__ == "__main__":  # before a release: > tests/recovery/format_2_fields.json
    lines = (f"{json.dumps(path)}: {json.dumps(value)}" for path, value in saved_fields().items())
    print("{\n" + ",\n".join(lines) + "\n}")
