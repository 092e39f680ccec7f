"""Keeping a prompt text, where a CLI would take part of it for an order of its own."""

import re

_MARK = "\u200b"  # invisible, and no language trims it as white space
# JavaScript also trims a byte order mark, with which a prompt that was read from a file may begin.
_LEADING_SIGN = re.compile(r"[\s\ufeff]*(?:[/$!]|\*\*\*)")


def without_command(prompt: str) -> str:
    """A prompt such as "/clear the cache" must not run as one of the CLI's commands.

    Gemini CLI's also begin with "$", Aider's with "!" and fast-agent's with "***".
    """
    return _MARK + prompt if _LEADING_SIGN.match(prompt) else prompt
