"""Private Linux namespaces, for a real full disk and really recycled process ids."""

import subprocess
import sys

import pytest

from tests.recovery.site import ROOT

OWN_MOUNTS = ("unshare", "--map-root-user", "--mount")
OWN_PROCESS_IDS = (*OWN_MOUNTS, "--pid", "--kill-child", "--mount-proc")


def skip_without(*prefix):
    try:
        subprocess.run([*prefix, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("This system allows no private namespace.")


def call_under(prefix, function, *args):
    """Run a test module's function, with text arguments, in a process started by `prefix`."""
    name = function.__name__
    program = f"import sys; from {function.__module__} import {name}; {name}(*sys.argv[1:])"
    command = [*prefix, sys.executable, "-c", program, *args]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
