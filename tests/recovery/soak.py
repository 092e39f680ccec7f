"""Kill a real host at random instants, and judge it by what its agents' commands left behind.

    python -m tests.recovery.soak --kills 200 --seed 1

The seed fixes the jobs and the instants aimed at. How the processes interleave is up to the system.

Half of the kills take the keepers too, so that agents live on for the next host to find. In every
other series the store lies in the jobs' repository, where agents run `git clean`. Each run leaves a
daemon that holds a lock on its job's file: a later run that finds it taken has run twice at once.
"""

import argparse
import random
import shutil
import signal
import tempfile
import time
from collections import Counter, defaultdict
from itertools import cycle, islice
from pathlib import Path

from tests.recovery.chore import work_in
from tests.recovery.host import CHECK_STEPS
from tests.recovery.site import Site, until

CHORES = 4
_KILLS_A_NIGHT = 10
_JOBS_A_LIFE = 2
_MOST_UPDATES = 130  # about what a life's own jobs bring


def mending(name):
    """Steps that hand in, and from the next turn on do what a strict check asks for."""
    mend = {"write": f"{name}.mended.txt", "text": "Mended."}
    return {"end_turn": True}, {"loop": [mend, {"end_turn": True}]}


def make_job(site, name, chance, meets_every_check_step=False):
    def chores(count=CHORES):
        return [round(chance.uniform(0, 0.1), 3) for _ in range(count)]

    fields = {
        "source": chance.choice(["merge_queue", "automation", "parallel_team"]),  # teams: worktrees
        "shared_folder": chance.random() < 0.5,
    }
    if chance.random() < 0.5:
        fields["setup"] = site.chore(name, "set-up", round(chance.uniform(0.1, 0.3), 3))
    check = chance.choice([None, "check", "strict check"])
    if meets_every_check_step:
        check, fields["worktree"] = check or "strict check", True
    if check:
        fields["check"] = site.chore(name, check, round(chance.uniform(0.05, 0.2), 3))
    mend = mending(name) if check == "strict check" else ()
    kind = chance.choice(["command", "scripted", "parent"])
    if kind == "command":
        return site.command_job(name, *chores(), **fields)
    if kind == "scripted":
        return site.job(name, *chores(), *mend, **fields)
    helper = {"prompt": site.script(f"{name}.helper", *chores()), "worktree": chance.random() < 0.5}
    spawn, wait = {"helper": "spawn_agent", "args": helper}, {"helper": "wait_agent"}
    return site.job(name, *chores(1), spawn, *chores(1), wait, *chores(CHORES - 2), *mend, **fields)


def reach_a_random_instant(site, host, chance):
    """Mostly a little after some update, so that any machine is caught in the thick of its work."""
    if chance.random() < 0.1:
        time.sleep(chance.uniform(0, 0.5))  # opening the store, or recovering
        return
    if site.store.is_relative_to(site.repo) and chance.random() < 0.5:
        list(islice(host.stdout, chance.randint(1, _MOST_UPDATES // 4)))
        site.delete_the_store(host)
    updates = islice(host.stdout, chance.randint(1, _MOST_UPDATES))
    if chance.random() < 0.3 and b"SettingUp\n" in updates:  # reads up to the first of them
        begun = len(site.set_ups)
        until(lambda: len(site.set_ups) > begun or host.poll() is not None)
        return
    list(updates)
    time.sleep(chance.choice([0, 0.002, 0.02, 0.1]) * chance.random())


def end_host(site, host, chance, how):
    if chance.random() < 0.5:
        with site.frozen(host) as has_the_store_open:
            if has_the_store_open:
                site.try_a_second_host()
    if how == "kill" and chance.random() < 0.5:
        how = "kill with its keepers"  # its agents live on, for the next host to find
    return site.end(host, how)


def night(site, seed, kills, how="kill", check_steps=None):
    """End that many hosts on one store, let a last one finish, and return the jobs and its report.

    Its daily limit leaves room for exactly these jobs, and none for the spare that follows them.
    Some hosts kill themselves instead, at the next of `check_steps`.
    """
    chance, jobs = random.Random(seed), []
    while kills:
        step = next(check_steps) if check_steps and chance.random() < 0.25 else None
        for _ in range(_JOBS_A_LIFE):
            jobs.append(make_job(site, f"job{len(jobs)}", chance, bool(step)))
        backend = chance.choice(["asyncio", "trio"])
        host = site.start(
            jobs, backend=backend, seconds_between_jobs=0.05, helpers=True, clean="-fd", die_at=step
        )
        if step:
            assert site.wait(host) == -signal.SIGKILL, f"It never came to {step}. {site.errors}"
            site.check_steps_met.append(step)
            kills -= 1
            continue
        reach_a_random_instant(site, host, chance)
        kills -= end_host(site, host, chance, how)
    # Only this host's agents delete ignored files: a store is lost if its host dies just then.
    spare = [site.command_job("spare", 0)]
    return jobs, site.run(jobs, spare, daily_limit=len(jobs), helpers=True, clean="-fdx")


def violations(site, jobs, report):
    marks = defaultdict(list)
    for mark in site.marks:
        marks[mark["job"]].append(mark)
    results = {agent["job"]["key"]: agent for agent in report["agents"]}

    for job in jobs:
        name, result = job["key"], results.get(job["key"], {"state": "unknown", "error": ""})
        may_end = ("done",)
        if job["agent"] == "command":  # which can be neither resumed nor told to mend its work
            may_end = (
                "failed" if "strict check" in job.get("check", "") else "done",
                "interrupted",
            )
        if "check" in job and result["state"] == "done" and not has_passed(site, job, result):
            yield f"unchecked: {name} is done, with no pass on its final work"
        if result["state"] not in may_end:
            yield f"lost: {name} is {result['state']} {result['error']}"
        elif result["state"] == "done" and has_gaps(marks[name], site.life):
            yield f"lost: {name} is done, but ran only {marks[name]}"
        if "setup" in job and not all(mark["is_set_up"] for mark in marks[name]):
            yield f"not set up: {name} worked before its set-up had finished"
    for name in {set_up["job"] for set_up in site.set_ups if set_up["overlap"]}:
        yield f"twice at once: a set-up of {name} met an earlier one"
    for name in {check["job"] for check in site.checks if check["overlap"]}:
        yield f"twice at once: a check of {name} met an earlier one"
    for name, own in marks.items():
        steps = [mark["step"] for mark in own]
        if any(mark["overlap"] for mark in own):
            yield f"twice at once: {name} met an earlier run of itself"
        if len(steps) != len(set(steps)):
            yield f"rerun: {name} ran the steps {steps}"
        folders = {mark["folder"] for mark in own}
        if len(folders) > 1 or not all(Path(f, f"{name}.txt").exists() for f in folders):
            yield f"work lost: {name} worked in {folders}"
    if any(site.second_hosts):
        yield f"second host: {sum(site.second_hosts)} got past the lock"
    for process in site.processes():
        yield f"orphan: {process.cmdline()}"
    for path in set(map(str, site.folder.glob("worktrees/*"))) - worktrees_on_record(report):
        yield f"worktree on no record: {path}"
    if "spare" in marks or report["started_today"] != len(jobs):
        ran = "ran" if "spare" in marks else "did not run"
        yield f"miscounted: {report['started_today']} for {len(jobs)} jobs, and the spare {ran}"


def has_passed(site, job, result):
    """Its last check ran to the end and passed, on the files and the commit that it leaves."""
    checks, tree = [c for c in site.checks if c["job"] == job["key"]], result["worktree"]
    if not (checks and checks[-1]["passed"] and result["checked"]):
        return False
    last, final = checks[-1], work_in(tree["folder"] if tree else site.repo, job["key"])
    return last["work"] == final and (not tree or last["commit"] == tree["commit"])


def has_gaps(marks, last_life):
    """The scripted agent never repeats a step, so the end of a host may cost it the one in hand."""
    step, life = -1, 1
    for mark in (*marks, {"step": CHORES, "life": last_life}):
        if mark["step"] - step - 1 > mark["life"] - life:
            return True
        step, life = mark["step"], mark["life"]
    return False


def worktrees_on_record(report):
    everyone = (each for agent in report["agents"] for each in (agent, *agent["helpers"]))
    return {each["worktree"]["path"] for each in everyone if each["worktree"]}


def tally(site, jobs, report):
    lives = defaultdict(set)
    for mark in site.marks:
        lives[mark["job"]].add(mark["life"])
    return Counter(
        {
            "jobs": len(jobs),
            "resumed in mid-work": sum(len(each) > 1 for each in lives.values()),
            "commands interrupted": sum(a["state"] == "interrupted" for a in report["agents"]),
            "helpers": sum(len(agent["helpers"]) for agent in report["agents"]),
            "worktrees": len(worktrees_on_record(report)),
            "set-ups cut short": sum(-1 if each["finished"] else 1 for each in site.set_ups),
            "jobs with a check": sum("check" in job for job in jobs),
            "checks failed": sum(each["passed"] is False for each in site.checks),
            "checks cut short": sum(1 if each["passed"] is None else -1 for each in site.checks),
            "kills aimed at a check's steps": len(site.check_steps_met),
            "stores deleted under a host": site.deletions,
            "second hosts": len(site.second_hosts),
        }
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    total, failed, began = Counter(), 0, time.monotonic()
    check_steps = cycle(CHECK_STEPS)
    for seed, done in enumerate(range(0, options.kills, _KILLS_A_NIGHT), options.seed):
        kills = min(_KILLS_A_NIGHT, options.kills - done)
        folder = Path(tempfile.mkdtemp(prefix="agentvera-soak-")).resolve()
        with Site(folder, store_in_repo=seed % 2) as site:
            jobs, report = night(site, seed, kills, check_steps=check_steps)
            found = list(violations(site, jobs, report))
            total.update(tally(site, jobs, report))
        print(f"seed {seed}: {kills} kills, {len(jobs)} jobs", *found, sep="\n  ", flush=True)
        failed += len(found)
        if found:
            print(f"  The evidence is in {site.folder}")
        else:
            shutil.rmtree(site.folder)
    counts = ", ".join(f"{count} {what}" for what, count in total.items())
    print(f"{options.kills} kills in {time.monotonic() - began:.0f} s: {counts}")
    print(f"{failed} violations")
    return bool(failed)


if __name__ == "__main__":
    raise SystemExit(main())
