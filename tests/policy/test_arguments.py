"""Each policy checks its own arguments."""

import pytest

from agentvera_core import (
    ConfigError,
    DailyQuota,
    EscalationLadder,
    SlotPolicy,
    SpawnLimits,
    UsageGate,
)
from agentvera_core.testing import ManualClock


@pytest.mark.parametrize(
    ("make", "low", "high"),
    [
        (SlotPolicy, 1, 12),
        (lambda limit: DailyQuota(limit, clock=ManualClock()), 1, 500),
        (lambda percent: UsageGate(percent, clock=ManualClock()), 50, 95),
        (lambda limit: SpawnLimits(per_agent=limit), 1, 8),
        (lambda limit: SpawnLimits(total=limit), 1, 20),
    ],
)
def test_policy_keeps_to_its_range(make, low, high):
    make(low), make(high)
    for value in (low - 1, high + 1):
        with pytest.raises(ConfigError, match=f"{low} to {high}"):
            make(value)


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("limit", lambda clock: SlotPolicy(limit=16)),
        ("limit", lambda clock: SlotPolicy().configure(limit=None)),
        ("limit", lambda clock: DailyQuota(limit="40", clock=clock)),
        ("timezone", lambda clock: DailyQuota(timezone="Mars/Olympus", clock=clock)),
        ("threshold_percent", lambda clock: UsageGate(threshold_percent=0.85, clock=clock)),
        ("weekly_threshold_percent", lambda c: UsageGate(weekly_threshold_percent=5, clock=c)),
        ("per_agent", lambda clock: SpawnLimits(per_agent=True)),
        ("total", lambda clock: SpawnLimits(total=21)),
        ("quiet_minutes", lambda clock: EscalationLadder(quiet_minutes=-1, clock=clock)),
    ],
)
def test_bad_argument_is_refused_by_its_own_name(clock, name, make):
    with pytest.raises(ConfigError, match=f"^{name} must be"):
        make(clock)


def test_refused_change_leaves_every_limit_as_it_was(clock):
    limits, quota = SpawnLimits(), DailyQuota(clock=clock)
    with pytest.raises(ConfigError):
        limits.configure(per_agent=1, total=0)
    with pytest.raises(ConfigError):
        quota.configure(1, "Mars/Olympus")
    limits.commit("parent", "helper")
    quota.commit()
    assert (limits.check("parent"), quota.check()) == (None, None)
