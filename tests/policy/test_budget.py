from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from agentvera_core import Budget, BudgetSettings, ConfigError, DailyQuota, Settings, Spend
from agentvera_core.testing import ManualClock

PARIS = "Europe/Paris"


def at(*parts):
    return datetime(2027, *parts, tzinfo=ZoneInfo(PARIS)).timestamp()


def test_its_day_is_the_quotas_and_a_clock_set_back_grants_nothing():
    clock = ManualClock(at(3, 28, 1))
    budget = Budget(BudgetSettings(daily_tokens=10), clock=clock, timezone=PARIS)
    quota = DailyQuota(1, clock=clock, timezone=PARIS)
    budget.commit(Spend(tokens=10))
    quota.commit()
    clock.jump(-2 * 3600)
    assert budget.check().until == quota.check().until == at(3, 29, 0)


@pytest.mark.parametrize(
    "hours", ["22:00-07:00", " 22:00 - 7:00", "22-7", "22.00\u201307.00", "22:00 to 07:00"]
)
def test_hours_are_read_as_people_write_them(hours):
    budget = Budget(BudgetSettings(hours=hours), clock=ManualClock(at(6, 1, 7)), timezone=PARIS)
    assert (budget.check().until, budget.closes_at()) == (at(6, 1, 22), at(6, 2, 7))


def test_hours_that_summer_time_skips_come_the_next_day():
    settings = BudgetSettings(hours="02:15-03:00")
    budget = Budget(settings, clock=ManualClock(at(3, 28, 0)), timezone=PARIS)
    assert budget.check().until == at(3, 29, 2, 15)


@pytest.mark.parametrize(
    "hours", ["25:00", "22:00-25:00", "22:60-07:00", "7-7", "9-5", "10pm-7am", 22]
)
def test_wrong_hours_are_refused_with_an_example(hours):
    with pytest.raises(ConfigError, match=r"budget.hours must be .* as in '22:00-07:00'"):
        BudgetSettings(hours=hours)


def test_every_wrong_account_setting_is_named():
    accounts = {"a": {"paid_overage": "yes", "falback": []}, "b": {"fallback": ["codex"]}, "c": 1}
    with pytest.raises(ConfigError) as error:
        Settings.from_mapping({"accounts": accounts, "budget": {"job_usd": "$5"}})
    assert len(error.value.problems) == 5
