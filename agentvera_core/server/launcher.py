"""Running the command with the host's Python, whatever an agent's own environment holds."""

import shlex
import sys
from pathlib import Path

from .tools import SERVER_NAME


def command_line() -> tuple[str, ...]:
    """Isolated, so that neither the agent's PYTHONPATH nor a ``json.py`` in its folder counts."""
    root = str(Path(__file__).absolute().parents[2])
    program = (
        f"import sys; sys.path.append({root!r}); "
        f"from {__package__}.command import main; sys.exit(main())"
    )
    return (sys.executable, "-I", "-S", "-X", "utf8", "-c", program)


def write_launcher(folder: Path) -> Path:
    path = folder / SERVER_NAME
    path.write_text(f'#!/bin/sh\nexec {shlex.join(command_line())} "$@"\n', encoding="utf-8")
    path.chmod(0o700)
    return path
