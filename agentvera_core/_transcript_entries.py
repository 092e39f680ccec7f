"""What a transcript is made of, and one entry of it as it is saved: its size, a space, and JSON.

The size comes first so that opening a store need not parse any entry.
"""

import json
from typing import Any

import attrs
import cattrs

from ._converter import converter
from .decisions import Step
from .effects import Answer, Send, Start
from .events import Checked, PermissionAsked, Said, ToolCall, TurnEnded
from .text import clip
from .updates import Update

# Each kind of entry, and its fields that can be long.
CONVERSATION: dict[type, tuple[str, ...]] = {
    Start: ("prompt",),
    Send: ("text",),
    Said: ("text",),
    ToolCall: ("input", "output"),
    PermissionAsked: ("input",),
    Answer: (),
    Checked: ("output",),
    Step: (),
    TurnEnded: ("text", "error"),
}
_KINDS = {kind.__name__: kind for kind in CONVERSATION}
_MAX_JOB_CHARS = 8000

_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str).encode


def count_chars(update: Update) -> int:
    chars = 0
    for field in CONVERSATION[type(update.what)]:
        chars += len(getattr(update.what, field))
    return chars


def count_saved_chars(entry: bytes) -> int:
    size = entry[:20].partition(b" ")[0]
    return int(size) if size.isdigit() else len(entry)


def encode_entry(update: Update, job_prompt: str = "") -> bytes:
    """The store has the job's prompt whole, so here a long one is clipped."""
    update = _with_replaced(update, job_prompt, clip(job_prompt, _MAX_JOB_CHARS))
    fields = converter().unstructure(update.what)
    if job := fields.get("job"):  # every `Start` repeats it, and the store has it whole
        job["prompt"] = clip(job["prompt"], _MAX_JOB_CHARS)
        if len(_to_json(job.get("data"))) > _MAX_JOB_CHARS:
            del job["data"]
    entry = [type(update.what).__name__, update.at, update.awake, update.parent_id, fields]
    return f"{count_chars(update)} {_to_json(entry)}".encode(errors="surrogatepass")


def decode_entry(agent_id: str, entry: bytes, job_prompt: str = "") -> Update | None:
    """None if it is damaged or a later release's, which is no reason to withhold the others."""
    try:
        kind, at, awake, parent_id, fields = json.loads(entry.partition(b" ")[2])
        update = Update(at, awake, converter().structure(fields, _KINDS[kind]), agent_id, parent_id)
    except (cattrs.BaseValidationError, LookupError, TypeError, ValueError):
        return None
    return _with_replaced(update, clip(job_prompt, _MAX_JOB_CHARS), job_prompt)


def _with_replaced(update: Update, old: str, new: str) -> Update:
    """In what an agent was told."""
    if old == new or not isinstance(what := update.what, Start | Send):
        return update
    [field] = CONVERSATION[type(what)]
    changed: dict[str, Any] = {field: getattr(what, field).replace(old, new, 1)}
    return attrs.evolve(update, what=attrs.evolve(what, **changed))
