"""The vocabulary of the engine's records, read off the classes that are saved."""

import json
import typing
from enum import Enum

import attrs

from agentvera_core.engine import records
from agentvera_core.engine.agent import Agent

RECORD_CLASSES = {"fleet": records._Fleet, "alerts": records._Alerts, "agent": Agent}
REQUIRED = "(required)"


def saved_fields():
    """Each field's default by its path, and each word that a choice may be saved as."""
    return dict(entry for key, kind in RECORD_CLASSES.items() for entry in _walk(key, kind))


def _walk(path, kind):
    if isinstance(kind, type) and attrs.has(kind):
        for field in attrs.fields(attrs.resolve_types(kind)):
            if field.init:
                yield f"{path}.{field.name}", _default(field)
                yield from _walk(f"{path}.{field.name}", field.type)
    elif isinstance(kind, type) and issubclass(kind, Enum):
        yield from ((f"{path}={member.value}", member.name) for member in kind)
    else:
        for part in typing.get_args(kind):
            yield from _walk(path, part)


def _default(field):
    if field.default is attrs.NOTHING:
        return REQUIRED
    value = field.default.factory() if isinstance(field.default, attrs.Factory) else field.default
    return json.loads(json.dumps(records._converter().unstructure(value)))
