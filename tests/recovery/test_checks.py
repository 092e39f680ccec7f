"""No crash in a check makes a job done without a pass, and proof that the soak would see one."""

import shlex
import signal

import pytest

from tests.recovery.host import CHECK_STEPS
from tests.recovery.site import until
from tests.recovery.soak import mending, violations
from tests.support.git import git


def wrong_at_first(site, **fields):
    fields = {"check": site.chore("job", "strict check", 0.1), "worktree": True} | fields
    return site.job("job", 0, 0, 0, 0, *mending("job"), **fields)


def die(site, job, step):
    assert site.wait(site.start([job], die_at=step)) == -signal.SIGKILL, f"{step}: {site.errors}"


def kinds(site, job, report):
    return {violation.partition(":")[0] for violation in violations(site, [job], report)}


def test_a_host_is_killed_at_every_step_of_a_failing_check_and_then_of_a_passing_one(site):
    mend = {"shell": f"cp {shlex.quote(str(site.folder))}/cure job.mended.txt"}
    turns = {"loop": [mend, {"end_turn": True}]}
    check = site.chore("job", "strict check", 0.1)
    job = site.job("job", 0, 0, 0, 0, turns, check=check, worktree=True)
    for passes in (False, True):
        earlier = len(site.checks)
        for step in CHECK_STEPS:
            die(site, job, step)
        assert {check["passed"] for check in site.checks[earlier:]} == {None, passes}
        (site.folder / "cure").touch()
    assert list(violations(site, [job], site.run([job], daily_limit=1))) == []


def test_a_restart_that_trusts_the_claim_is_caught(site):
    die(site, job := wrong_at_first(site), "during the check")
    report = site.run([job], trust_claims=True)
    assert (report["agents"][0]["state"], report["agents"][0]["checked"]) == ("done", True)
    assert kinds(site, job, report) == {"unchecked"}


@pytest.mark.parametrize("reaps", [True, False])
def test_a_check_that_outlives_its_host_is_ended_or_else_caught(site, reaps):
    check = site.chore("job", "check", "$((HOST_LIFE == 1 ? 600 : 0))").replace("'", '"')
    host = site.start([job := wrong_at_first(site, check=check)])
    until(lambda: site.checks)
    site.end(host, "kill with its keepers")
    report = site.run([job], forget_to_reap=not reaps)
    assert kinds(site, job, report) == (set() if reaps else {"twice at once", "orphan"})


def test_work_that_came_after_the_pass_is_caught(site):
    report = site.run([job := wrong_at_first(site)])
    assert kinds(site, job, report) == set()
    tree = report["agents"][0]["worktree"]
    commit, tree["commit"] = tree["commit"], git(site.repo, "rev-parse", "HEAD").strip()
    assert kinds(site, job, report) == {"unchecked"}
    tree["commit"] = commit
    (site.folder / tree["folder"] / "job.txt").write_text("One more edit.")
    assert kinds(site, job, report) == {"unchecked"}
