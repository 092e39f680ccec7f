"""A short slice of the crash soak, and proof that its judge can say no."""

import json
import shutil

import pytest

from tests.recovery.site import until
from tests.recovery.soak import night, violations


def kinds(site, jobs, report):
    return {violation.partition(":")[0] for violation in violations(site, jobs, report)}


@pytest.mark.parametrize(("how", "times"), [("kill", 4), ("ctrl-c", 2), ("exit", 2)])
def test_hosts_ended_at_random_instants_lose_and_repeat_nothing(site, how, times):
    jobs, report = night(site, seed=times, kills=times, how=how)
    assert list(violations(site, jobs, report)) == []


def killed_in_mid_work(site, job):
    host = site.start([job])
    until(lambda: site.marks)
    site.end(host)


def test_a_port_that_does_not_reap_is_caught(site):
    killed_in_mid_work(site, job := site.job("job", 600, 0, 0, 0))
    report = site.run([job], forget_to_reap=True)
    assert kinds(site, [job], report) == {"twice at once", "orphan"}


def test_a_store_that_forgets_is_caught(site):
    killed_in_mid_work(site, job := site.job("job", 600, 0, 0, 0))
    shutil.rmtree(site.store.parent)
    report = site.run([job])
    assert kinds(site, [job], report) == {"lost", "orphan", "miscounted"}


def test_a_rerun_a_skipped_step_and_deleted_work_are_caught(site):
    report = site.run([job := site.job("job", 0, 0, 0, 0)])
    marks = site.marks

    def verdict(marks):
        (site.folder / "marks").write_text("".join(json.dumps(mark) + "\n" for mark in marks))
        return kinds(site, [job], report)

    assert verdict(marks) == set()
    assert verdict(marks[:1] + marks) == {"rerun"}
    assert verdict(marks[:-1]) == {"lost"}
    (site.repo / "job.txt").unlink()
    assert verdict(marks) == {"work lost"}
