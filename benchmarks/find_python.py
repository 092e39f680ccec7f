"""Print the path of a Python that openhands-sdk supports, or else of the one that runs this."""

import os
import shutil
import subprocess
import sys
from pathlib import Path


def is_recent(python: str | Path) -> bool:
    test = "import sys; sys.exit(sys.version_info < (3, 12))"
    return subprocess.run([python, "-c", test], capture_output=True).returncode == 0


if __name__ == "__main__":
    on_path = [shutil.which(f"python3.{minor}") for minor in (12, 13)]
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    candidates = [sys.executable, *on_path, *sorted(pyenv.glob("versions/3.1[23]*/bin/python"))]
    print(next(filter(is_recent, filter(None, candidates)), sys.executable))
