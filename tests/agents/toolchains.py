"""A uv project and a Node project, with their toolchains and caches in a throw-away home."""

import json
import os
import shutil
import subprocess
import sys
import threading
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.support.git import commit

_WHEEL = {
    "tiny.py": "ANSWER = 42\n",
    "tiny-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n",
    "tiny-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "tiny-1.dist-info/RECORD": "",
}


def _install(program, place):
    place.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(os.path.realpath(program), place)
    except OSError:
        shutil.copy(program, place)


@contextmanager
def _index(folder):
    folder.mkdir()
    with zipfile.ZipFile(folder / "tiny-1-py3-none-any.whl", "w") as wheel:
        for name, text in _WHEEL.items():
            wheel.writestr(name, text)
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def add_uv_project(bench):
    """With pyenv's layout for Python. Its one package is left only in uv's cache."""
    uv, python = bench.home / ".local/bin/uv", bench.home / ".pyenv/versions/3/bin/python3"
    _install(Path(sys.executable).with_name("uv"), uv)
    _install(sys.executable, python)
    (python.parents[1] / "lib").symlink_to(Path(sys.base_prefix, "lib"))
    bench.environment["PATH"] = f"{uv.parent}:{python.parent}:{bench.environment['PATH']}"
    with _index(bench.root / "index") as url:
        project = '[project]\nname = "app"\nversion = "1"\ndependencies = ["tiny"]\n'
        sources = f'[tool.uv]\nno-index = true\nfind-links = ["{url}"]\n'
        check = "import sys, tiny; print(tiny.ANSWER, 'from', sys.base_prefix)\n"
        files = {"pyproject.toml": project + sources, "check.py": check}
        commit(bench.repo, files | {".gitignore": ".venv\n"})
        variables = {name: bench.environment[name] for name in ("PATH", "HOME")}
        subprocess.run([uv, "sync", "--quiet"], cwd=bench.repo, env=variables, check=True)
    commit(bench.repo, {})


def add_nvm_project(bench):
    programs = bench.home / ".nvm/versions/node/v20/bin"
    _install(shutil.which("node"), programs / "node")
    (programs / "npm").symlink_to(os.path.realpath(shutil.which("npm")))
    bench.environment["PATH"] = f"{programs}:{bench.environment['PATH']}"
    package = {"scripts": {"test": "node -p \"'tested with ' + process.execPath\""}}
    commit(bench.repo, {"package.json": json.dumps(package)})
