"""The ``agentvera`` command: a host like any other, made of the library's public names alone.

Each subcommand's module is imported only when it is asked for, so that ``status`` starts quickly.
"""

import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec

from ..errors import AgentveraError
from . import terminal
from .arguments import parse
from .exits import Exit, exit_for

__all__ = ["main"]

_OF_THE_EXTRA = ("anycorn", "h11", "mcp", "psutil", "rich")


def main(words: Sequence[str] | None = None) -> int:
    """Carry out a command line, by default this process's, and return its exit code."""
    if words is None and sys.getfilesystemencoding() == "ascii":
        # Again in UTF-8 mode, or no other letter could be in a path or a job's command.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    options = parse(sys.argv[1:] if words is None else words)
    module, function = options.function.split(":")
    try:
        _require_extra()
        with terminal.showing_warnings():
            return int(getattr(import_module(f".{module}", __name__), function)(options))
    except (AgentveraError, OSError) as error:
        terminal.complain(str(error))
        if options.json:
            terminal.write_json({"kind": "Error", "error": str(error)})
        return exit_for(error)
    except KeyboardInterrupt:
        return Exit.SIGNAL + signal.SIGINT


def _require_extra() -> None:
    if missing := [name for name in _OF_THE_EXTRA if not find_spec(name)]:
        raise AgentveraError(
            f"The command needs {', '.join(missing)}, from the cli extra. "
            'In a clone of agentvera_core, run: pip install ".[cli]"\n'
            'Or from its git URL: pip install "agentvera_core[cli] @ git+URL"'
        )
