"""Loggers for text that may hold a secret, such as an exception's."""

import logging
import traceback
from typing import Protocol
from weakref import WeakSet

from .text import mask_secrets


class _Masker(Protocol):
    def mask(self, text: str) -> str: ...


# A port does not know which orchestrator it serves, so the secrets of each are masked.
maskers: WeakSet[_Masker] = WeakSet()


def masked_logger(name: str) -> logging.Logger:
    logger = logging.getLogger(name)
    logger.addFilter(_mask)
    return logger


def _mask(record: logging.LogRecord) -> bool:
    """The traceback becomes part of the message, so that no handler gets the exception itself."""
    text = record.getMessage()
    if record.exc_info and (error := record.exc_info[1]):
        text += "\n" + "".join(traceback.format_exception(error)).rstrip()
    for masker in list(maskers):
        text = masker.mask(text)
    record.msg, record.args, record.exc_info = mask_secrets(text), (), None
    return True
