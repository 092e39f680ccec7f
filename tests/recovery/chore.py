"""What the agents run: ``chore.py SITE JOB STEP SECONDS``. It leaves evidence, and a daemon.

The first chore of a run locks the job's lock file and leaves a daemon holding it. Nothing but a
signal ends that daemon, so a later run that finds the lock taken has met a live earlier one.
"""

import fcntl
import json
import os
import signal
import sys
import time
from pathlib import Path

DYING_SECONDS = 0.1


def meets_another_run(lock_file, run):
    lock = os.open(lock_file, os.O_RDWR | os.O_CREAT)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return lock_file.read_text() != str(run)
    lock_file.write_text(str(run))
    if not os.fork():
        linger(lock_file)
    return False


def linger(lock_file):
    """Out of the agent's session, and slow to die: asking it to go is not enough."""
    os.setsid()
    os.closerange(0, 3)
    signal.signal(signal.SIGTERM, lambda *_: signal.setitimer(signal.ITIMER_REAL, DYING_SECONDS))
    signal.alarm(900)
    while lock_file.exists():
        time.sleep(1)
    os._exit(0)


def main(site, job, step, seconds):
    run = os.getsid(0)
    mark = {"job": job, "step": int(step), "run": run, "folder": str(Path.cwd())}
    mark["life"] = int(os.environ["HOST_LIFE"])
    mark["overlap"] = meets_another_run(Path(site, "locks", job), run)
    Path(f"{job}.txt").write_text("Work that must not be lost.\n")
    with Path(site, "marks").open("a") as marks:
        marks.write(json.dumps(mark) + "\n")
    time.sleep(float(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
