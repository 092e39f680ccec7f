"""The CLIs that the conformance suite is run on: their set-ups, versions and programs."""

import json
import os
import re
import tomllib
from pathlib import Path

import attrs

from agentvera_core.testing import CliSetup

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
FIRST_FOUR = ["claude", "codex", "gemini", "opencode"]
OTHERS = sorted({path.stem for path in HERE.glob("setups/*.toml")} - set(FIRST_FOUR))
_PROGRAMS = ("agents/node_modules/.bin", "all/npm/node_modules/.bin", "all/pypi/.bin")


def _read(name):
    return tomllib.loads((HERE / f"setups/{name}.toml").read_text())


def setup_of(name):
    fields = _read(name)
    del fields["package"]
    return CliSetup(**fields)


def installed_setup_of(name):
    """With our own installation first on the PATH."""
    folders = [(ROOT / ".tools" / each).resolve() for each in (*_PROGRAMS, "all/conda-forge/bin")]
    path = os.pathsep.join([*map(str, folders), os.environ["PATH"]])
    setup = setup_of(name)
    return attrs.evolve(setup, variables={"PATH": path, **setup.variables})


def version_of(name):
    pins = {}
    for folder in HERE, HERE.parent:
        pins |= json.loads((folder / "package.json").read_text())["dependencies"]
    for file in "pypi.txt", "conda-forge.txt":
        pins |= re.findall(r"(?m)^([\w-]+)==?(\S+)", (HERE / file).read_text())
    return pins[_read(name)["package"]]
