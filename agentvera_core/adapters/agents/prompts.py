"""Keeping a prompt text, where a CLI would take part of it for an order of its own."""

import re
from functools import cache
from pathlib import Path

from .plan import Plan

_MARK = "\u200b"  # invisible, and no language trims it as white space
# JavaScript also trims a byte order mark, with which a prompt that was read from a file may begin.
_LEADING_SIGN = re.compile(r"[\s\ufeff]*(?:[/$!]|\*\*\*)")
# A path may hold an "@" that also begins a mention. The limit on those keeps the work linear.
_MENTION = re.compile(r"(?<!\w)@[^\S\n]*(?=([^\s@]+(?:@[^\s@]*){0,3}))")
_MAX_PATH_CHARS = 4096


def without_command(prompt: str) -> str:
    """A prompt such as "/clear the cache" must not run as one of the CLI's commands.

    Gemini CLI's also begin with "$", Aider's with "!" and fast-agent's with "***".
    """
    return _MARK + prompt if _LEADING_SIGN.match(prompt) else prompt


def without_hidden_mentions(text: str, plan: Plan) -> str:
    """Grok attaches the file of an @path without asking, from its own login's folder too.

    Only a path that the job may not read is broken, since a model may copy the mark with the text.
    """

    @cache
    def may_attach(path: str) -> bool:
        # It takes "~" for a plain name, as in git's "@~2", and ":1-9" for a range of lines.
        readings = {str(Path(plan.folder, each)) for each in (path, path.rsplit(":", 1)[0])}
        return plan.may_read(list(readings))

    def mended(mention: re.Match[str]) -> str:
        return mention[0] if may_attach(mention[1][:_MAX_PATH_CHARS]) else mention[0] + _MARK

    return _MENTION.sub(mended, text) if plan.confinement else text
