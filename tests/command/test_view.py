"""The live view's dashboard, on an engine's real status."""

import re

import pytest

from agentvera_core import events as e
from agentvera_core.command.view import dashboard
from agentvera_core.command.wording import sentence
from agentvera_core.effects import Alert
from agentvera_core.updates import DeliveryFailed, Update
from tests.support.scenario import Scenario


def drawn(night):
    return dashboard(night.engine.status(), 250).plain


def test_checks_and_waits_for_other_jobs():
    night, here = Scenario(), e.Checkout("/repo")
    night.finish(first := night.start(check="make test", checkout=here))
    night.submit(checkout=here)
    night.submit(after=first)
    for row in ("a1 .* checking", "a2 .* queued .* has its turn", "a3 .* queued .* comes after a1"):
        assert re.search(row, drawn(night))


@pytest.mark.parametrize(
    ("spent", "shown"),
    [
        (e.Spent(), "unknown"),
        (e.Spent(0, 0), "$0.00, 0 tokens"),
        (e.Spent(90, 0.001), "under $0.01, 90 tokens"),
        (e.Spent(1500), "price unknown, 1,500 tokens"),
        (e.Spent(1500, is_estimate=True), "price unknown, about 1,500 tokens"),
        (e.Spent(1500, 2.5, is_estimate=True), "about $2.50, 1,500 tokens"),
    ],
)
def test_unknown_spend_is_not_zero_and_an_estimate_is_marked(spent, shown):
    night = Scenario()
    night.see(night.start(), spent)
    night.advance(minutes=1)
    assert f"spent {shown} ·" in drawn(night)
    assert re.search(f"working +{re.escape(shown)}", drawn(night))


def test_the_days_total_says_when_it_leaves_a_job_out():
    night = Scenario()
    night.see(night.start(), e.Spent(usd=2))
    night.start()
    night.advance(minutes=1)
    assert "spent $2.00 + unknown ·" in drawn(night)


@pytest.mark.parametrize(
    ("what", "said"),
    [
        (e.Exited(1, "out of memory"), "meets an error: out of memory"),
        (e.TurnEnded("error", error="bad request"), "meets an error: bad request"),
        (
            DeliveryFailed("Phone", Alert("Stuck", "Why"), "no signal", will_retry=True),
            "an alert did not get through Phone: no signal",
        ),
    ],
)
def test_a_setback_is_told_with_its_cause_and_not_as_the_jobs_failure(what, said):
    assert sentence(Update(0, 0, what, "a1"), None, "")[0] == said


def test_only_the_answer_that_counted_is_told():
    night, updates = Scenario(), []
    night.restart(listener=updates.append)
    night.see(agent_id := night.start(), e.PermissionAsked("r", "shell", "Bash", "ls"))
    night.engine.answer(agent_id, "r", allow=False)
    night.engine.answer(agent_id, "r", allow=True)
    said = [told[0] for update in updates if (told := sentence(update, None, ""))]
    assert [words for words in said if "what it asked" in words] == ["is denied what it asked"]
