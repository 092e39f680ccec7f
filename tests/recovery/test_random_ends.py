"""A short slice of the crash soak, and proof that its judge can say no."""

import json
import shutil

import pytest

from agentvera_core.adapters.sqlite.locks import Locks
from tests.recovery.site import Site, until
from tests.recovery.soak import night, violations


def kinds(site, jobs, report):
    return {violation.partition(":")[0] for violation in violations(site, jobs, report)}


@pytest.mark.parametrize(
    ("how", "times", "store_in_repo"), [("kill", 4, True), ("ctrl-c", 2, False), ("exit", 2, True)]
)
def test_hosts_ended_at_random_instants_lose_and_repeat_nothing(
    tmp_path, how, times, store_in_repo
):
    with Site(tmp_path, store_in_repo) as site:
        jobs, report = night(site, seed=times, kills=times, how=how)
        assert list(violations(site, jobs, report)) == []


def killed_in_mid_work(site, job):
    host = site.start([job])
    until(lambda: site.marks)
    site.end(host, "kill with its keepers")


def test_a_port_that_does_not_reap_is_caught(site):
    killed_in_mid_work(site, job := site.job("job", 600, 0, 0, 0))
    report = site.run([job], forget_to_reap=True)
    assert kinds(site, [job], report) == {"twice at once", "orphan"}


def killed_in_set_up(site, how):
    """The first set-up lasts until it is ended, and any later one is brief."""
    setup = site.chore("job", "set-up", "$((HOST_LIFE == 1 ? 600 : 0))").replace("'", '"')
    host = site.start([job := site.job("job", 0, 0, 0, 0, setup=setup, worktree=True)])
    until(lambda: site.set_ups)
    site.end(host, how)
    return job


@pytest.mark.parametrize("how", ["kill", "kill with its keepers"])
def test_a_set_up_that_a_kill_cut_short_is_ended_and_runs_again(site, how):
    job = killed_in_set_up(site, how)
    assert list(violations(site, [job], site.run([job], daily_limit=1))) == []
    lives = [(set_up["life"], set_up["finished"]) for set_up in site.set_ups]
    assert lives == [(1, False), (2, False), (2, True)]


def test_a_set_up_that_is_not_reaped_is_caught(site):
    job = killed_in_set_up(site, "kill with its keepers")
    report = site.run([job], forget_to_reap=True)
    assert kinds(site, [job], report) == {"twice at once", "orphan"}


def test_a_store_that_forgets_is_caught(site):
    killed_in_mid_work(site, job := site.job("job", 600, 0, 0, 0))
    shutil.rmtree(site.store.parent)
    report = site.run([job])
    assert kinds(site, [job], report) == {"lost", "orphan", "miscounted"}


def test_a_lock_that_goes_with_its_files_is_caught(site, monkeypatch):
    host = site.start([job := site.job("job", 600, 0, 0, 0)])
    until(lambda: site.marks)
    monkeypatch.setattr(Locks, "hold_name", lambda *_: None)
    with site.frozen(host):
        site.try_a_second_host()
        shutil.rmtree(site.store.parent)
        site.try_a_second_host()
    site.end(host, "exit")
    assert site.second_hosts == [False, True]
    assert kinds(site, [job], site.run([job])) == {"second host"}


def test_a_rerun_a_skipped_step_and_deleted_work_are_caught(site):
    report = site.run([job := site.job("job", 0, 0, 0, 0, setup=site.chore("job", "set-up"))])
    marks = site.marks

    def verdict(marks):
        (site.folder / "marks").write_text("".join(json.dumps(mark) + "\n" for mark in marks))
        return kinds(site, [job], report)

    assert verdict(marks) == set()
    assert verdict(marks[:1] + marks) == {"rerun"}
    assert verdict(marks[:-1]) == {"lost"}
    assert verdict([marks[0] | {"is_set_up": False}, *marks[1:]]) == {"not set up"}
    (site.repo / "job.txt").unlink()
    assert verdict(marks) == {"work lost"}
