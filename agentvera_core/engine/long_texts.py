"""A long text has a record of its own, so that it is written once however often its owner is."""

from collections.abc import Callable, Mapping
from hashlib import blake2b
from typing import Any

from ..ports import Record

LONG_CHARS = 8000
_REFERENCE = "text_in"


class LongTexts:
    def __init__(self) -> None:
        self._keys: dict[str, dict[str, str]] = {}  # by the owner's key, and then by text

    def save(self, key: str, record: Record | None) -> dict[str, Record | None]:
        """The changes that save this record, or delete it."""
        before, now = self._keys.pop(key, {}), dict[str, str]()

        def set_apart(text: Any) -> Any:
            if not isinstance(text, str) or len(text) <= LONG_CHARS:
                return text
            now[text] = before.get(text) or f"text/{key}/{_digest(text)}"
            return {_REFERENCE: now[text]}

        changes: dict[str, Record | None] = {key: record and _with_each(record, set_apart)}
        if now:
            self._keys[key] = now
            changes |= {name: {"text": text} for text, name in now.items() if text not in before}
        if before:
            changes |= {name: None for text, name in before.items() if text not in now}
        return changes

    def load(self, records: Mapping[str, Record], key: str) -> Record:
        """That record with its texts put back."""

        def put_back(value: Any) -> Any:
            if not isinstance(value, dict) or _REFERENCE not in value:
                return value
            text = records[value[_REFERENCE]]["text"]
            self._keys.setdefault(key, {})[text] = value[_REFERENCE]
            return text

        return _with_each(records[key], put_back)


def _with_each(record: Record, change: Callable[[Any], Any]) -> Record:
    """A copy, changed wherever a long text can stand: a field, a list's item, a job's prompt."""
    copy: dict[str, Any] = {
        name: list(map(change, value)) if isinstance(value, list) else change(value)
        for name, value in record.items()
    }
    if job := copy.get("job"):
        copy["job"] = job | {"prompt": change(job["prompt"])}
    return copy


def _digest(text: str) -> str:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=12).hexdigest()
