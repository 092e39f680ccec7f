"""A memory of bounded size."""

from typing import TypeVar

_Value = TypeVar("_Value")


class Recent(dict[int, _Value]):
    """The values of the `size` keys last stored."""

    __slots__ = ("_size",)

    def __init__(self, size: int = 512) -> None:
        self._size = size

    def swap(self, key: int, value: _Value) -> _Value | None:
        """Store a value, and return the one it replaces."""
        old = self.pop(key, None)
        self[key] = value
        if old is None and len(self) > self._size:
            del self[next(iter(self))]
        return old
