"""The shape in which hosts are given jobs, statuses and updates as data.

Unlike what is saved or recorded, it has every field, and it gives up what JSON cannot hold.
"""

import math
import re
import sys
from collections.abc import Iterator, Mapping
from enum import Enum
from typing import Any

import attrs

_SURROGATE = re.compile("[\ud800-\udfff]")


class AsData:
    __slots__ = ()

    def to_mapping(self) -> dict[str, Any]:
        """A copy that any JSON encoder takes: its `kind`, then each field under its own name.

        A number that is not finite becomes None, and half a surrogate pair becomes U+FFFD.
        """
        mapping: dict[str, Any] = json_safe(self)
        return mapping

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        """For `dict(value)`, which is how FastAPI encodes a class that it does not know."""
        return iter(self.to_mapping().items())

    def _fields(self) -> dict[str, Any]:
        return {"kind": type(self).__name__} | _fields_of(self)


def _fields_of(value: Any) -> dict[str, Any]:
    """A field that is kept out of the `repr` is the library's own, and is left out here too."""
    fields = attrs.fields(type(value))
    return {field.alias: getattr(value, field.alias) for field in fields if field.repr}


def json_safe(value: object) -> Any:
    """It does not recurse, since a job's data may be deep."""
    result = [value]
    unvisited: list[Any] = [result]
    while unvisited:
        container = unvisited.pop()
        for key, item in container.items() if isinstance(container, dict) else enumerate(container):
            container[key] = safe = _outermost_json_safe(item)
            if isinstance(safe, dict | list):
                unvisited.append(safe)
    return result[0]


def _outermost_json_safe(value: object) -> object:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, str):
        return encodable(value)
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, tuple | list):
        return list(value)
    if isinstance(value, AsData):
        return value._fields()
    if attrs.has(type(value)):
        return _fields_of(value)
    if isinstance(value, Mapping):
        return {encodable(str(key)): item for key, item in value.items()}
    return encodable(str(value))  # such as a path, from a host's own adapter


def bytes_in(value: object) -> int:
    """Roughly the memory that a value keeps alive. It does not recurse either."""
    total, unvisited = 0, [value]
    for item in unvisited:
        total += sys.getsizeof(item)
        if isinstance(item, tuple | list):
            unvisited += item
        elif isinstance(item, dict):
            unvisited += (*item, *item.values())
        elif fields := getattr(item, "__attrs_attrs__", None):
            unvisited += [each for f in fields if f.repr and (each := getattr(item, f.name))]
    return total


def encodable(text: str) -> str:
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)
