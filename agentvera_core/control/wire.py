"""Where a store's socket is, and what goes through it: one line of JSON each way.

A request is ``{"key", "call", "arguments"}``, its reply ``{"result"}`` or ``{"error", "kind"}``.
"""

import hashlib
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from .._own_files import control_folder, real_path

MAX_REQUEST_BYTES = 16_000_000  # the longest message, with every character escaped
MAX_STATUS_LIMIT = 1000  # such a status is made in one step, on the host's loop


class Address(NamedTuple):
    """A request must hold the text of `key_file`. That keeps out an agent whose sandbox hides
    files but not sockets, as a CLI's own may."""

    socket: Path
    key_file: Path


def address_of(store: str | os.PathLike[str]) -> Address:
    """The same for every spelling of the path, and short however long that is."""
    name = hashlib.sha256(os.fsencode(real_path(store))).hexdigest()[:32]
    folder = control_folder()
    return Address(folder / f"{name}.socket", folder / f"{name}.key")


def line_of(message: dict[str, Any]) -> bytes:
    return json.dumps(message).encode() + b"\n"
