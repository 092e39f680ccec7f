"""What the agents run: ``chore.py SITE JOB STEP SECONDS``. It leaves evidence, and a daemon.

The first chore of a run locks the job's lock file and leaves a daemon holding it. Nothing but a
signal ends that daemon, so a later run that finds the lock taken has met a live earlier one.
With "set-up" for STEP it is a job's set-up, which leaves such a daemon too. So does "check",
which passes, and "strict check", which passes once the job has left a file to say it is mended.
"""

import fcntl
import json
import os
import signal
import subprocess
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


def is_held(lock_file):
    with lock_file.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def log(path, **entry):
    entry |= {"folder": str(Path.cwd()), "life": int(os.environ["HOST_LIFE"])}
    with path.open("a") as file:
        file.write(json.dumps(entry) + "\n")


def set_up_lock(site, job):
    """One for each folder, since a helper's worktree is set up as its parent's job says."""
    return site / "locks" / f"{job} setting up {Path.cwd().name}"


def set_up(site, job, seconds):
    overlap = meets_another_run(set_up_lock(site, job), os.getpid())
    log(site / "set-ups", job=job, overlap=overlap, finished=False)
    time.sleep(seconds)
    Path(f"{job}.set-up.txt").touch()
    log(site / "set-ups", job=job, overlap=False, finished=True)


def work_in(folder, job):
    """What the job has made so far."""
    files = (Path(folder, f"{job}{suffix}.txt") for suffix in ("", ".mended"))
    return [file.read_text() if file.exists() else None for file in files]


def check(site, job, seconds, is_strict):
    overlap = meets_another_run(site / "locks" / f"{job} checking", os.getpid())
    log(site / "checks", job=job, overlap=overlap, passed=None)
    seen, commit = work_in(".", job), subprocess.getoutput("git rev-parse HEAD")
    time.sleep(seconds)
    passed = not is_strict or seen[1] is not None
    log(site / "checks", job=job, overlap=False, passed=passed, work=seen, commit=commit)
    return passed


def work(site, job, step, seconds):
    run = os.getsid(0)
    overlap = meets_another_run(site / "locks" / job, run) or is_held(set_up_lock(site, job))
    overlap |= is_held(site / "locks" / f"{job} checking")
    is_set_up = Path(f"{job}.set-up.txt").exists()
    Path(f"{job}.txt").write_text(f"Work that must not be lost, as of step {step}.\n")
    log(site / "marks", job=job, step=step, run=run, overlap=overlap, is_set_up=is_set_up)
    if options := os.environ["HOST_CLEAN"]:
        os.spawnlp(os.P_WAIT, "git", "git", "clean", "--quiet", options, "--exclude=*.txt")
    time.sleep(seconds)


if __name__ == "__main__":
    _, site, job, step, seconds = sys.argv
    if step == "set-up":
        set_up(Path(site), job, float(seconds))
    elif step.endswith("check"):
        sys.exit(not check(Path(site), job, float(seconds), step == "strict check"))
    else:
        work(Path(site), job, int(step), float(seconds))
