import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager, suppress

from agentvera_core.adapters import SqliteStore


async def save(path, changes):
    async with SqliteStore(path) as store:
        await store.commit(changes)


async def load(path):
    async with SqliteStore(path) as store:
        return await store.load()


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def execute(path, sql):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(sql)


@contextmanager
def host(path, body):
    """Another process, running `body` with the store open. It and its children die at the end."""
    script = f"""
import anyio, itertools, os, resource, subprocess, sys, time, warnings
from agentvera_core.adapters import SqliteStore
from agentvera_core.errors import StoreError
async def main():
    async with SqliteStore(sys.argv[1]) as store:
        {body.strip()}
anyio.run(main)
"""
    command = [sys.executable, "-u", "-c", script, path]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def crash_after(path, body):
    with host(path, f"{body}; os._exit(0)") as process:
        assert process.wait() == 0


@contextmanager
def held_by_the_first_release(path):
    """It knows only SQLite's own lock on ``-lock``, so deleting that file lets it in."""
    with closing(sqlite3.connect(f"{path}-lock", timeout=0)) as lock:
        lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        yield
