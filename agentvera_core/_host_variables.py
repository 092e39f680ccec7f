"""The host's environment as a plain mapping, since `os.environ` decodes anew at every reading."""

import os
from collections.abc import Mapping

_last: tuple[object, Mapping[str, str]] = (None, {})  # undecoded, and decoded


def host_variables() -> Mapping[str, str]:
    """The same object for as long as no variable changes. Never change it."""
    global _last
    (before, decoded), undecoded = _last, getattr(os.environ, "_data", os.environ)
    if undecoded != before:
        _, decoded = _last = dict(undecoded), dict(os.environ)
    return decoded
