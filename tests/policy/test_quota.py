"""Starts per calendar day."""

import time

import pytest

from agentvera_core import DailyQuota, Reason
from agentvera_core.testing import ManualClock


@pytest.fixture
def clock():
    return ManualClock(start=0)


def test_forty_a_day(clock):
    quota = DailyQuota(clock=clock, timezone="UTC")
    for _ in range(40):
        assert quota.check() is None
        quota.commit()
    clock.advance(86399)
    assert (quota.check().reason, quota.used) == (Reason.DAILY_QUOTA, 40)
    clock.advance(1)
    assert (quota.check(), quota.used) == (None, 0)


def test_yesterdays_refund_gives_today_nothing(clock):
    quota = DailyQuota(1, clock=clock, timezone="UTC")
    receipt = quota.commit()
    clock.advance(86400)
    quota.commit()
    quota.refund(receipt)
    assert quota.used == 1


def test_day_is_the_local_one_by_default(clock, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Asia/Tokyo")
        time.tzset()
        ends_at = DailyQuota(clock=clock).commit()
    time.tzset()
    assert ends_at == 15 * 3600
