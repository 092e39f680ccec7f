"""The policies joined, and the back-off of a CLI that fails to launch."""

import pytest

from agentvera_core import Reason, Settings, Source
from agentvera_core.policy import Scheduler
from agentvera_core.policy.outages import Outages

LANE = ("claude", "work")


def test_resumed_job_is_not_said_to_wait_for_the_quota(clock):
    settings = Settings().scheduler.overridden({"daily_limit": 1})
    scheduler = Scheduler(settings, clock=clock)
    scheduler.submit("first", Source.AUTOMATION, LANE)
    scheduler.start_next()
    assert [wait.reason for wait in scheduler.waits(LANE, False)] == [Reason.DAILY_QUOTA]
    assert scheduler.waits(LANE, True) == ()


@pytest.mark.parametrize("resets", [(2000, 9000), (9000, 2000)])
def test_scheduler_opens_when_the_first_of_its_holds_ends(clock, resets):
    scheduler = Scheduler(Settings().scheduler, clock=clock)
    for account, resets_at in zip(("work", "home"), resets, strict=True):
        scheduler.usage.report_limit(account, resets_at=resets_at)
        scheduler.submit(account, Source.AUTOMATION, ("claude", account))
    assert (scheduler.start_next(), scheduler.opens_at) == (None, 2000)


def test_outage_that_is_already_held_is_not_lengthened(clock):
    outages = Outages(clock=clock)
    assert [outages.hold(LANE, "down"), outages.hold(LANE, "down")] == [True, False]
    assert (outages.check(LANE).detail, outages.check(LANE).until) == ("down", 1060)
    outages.clear(LANE)
    assert outages.check(LANE) is None


def test_launches_of_several_jobs_blame_the_cli_even_if_the_first_fails_last(clock):
    outages = Outages(clock=clock)
    assert [outages.launch_failed(LANE, job) for job in "aba"] == [False, False, True]
