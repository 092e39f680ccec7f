from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from agentvera_core import ConfigError, JobError, Reason, Source, Spend, State
from agentvera_core.effects import Check, Notify, Send, Start, Stop
from agentvera_core.errors import Refused
from agentvera_core.events import (
    Abilities,
    Checked,
    Exited,
    Overage,
    Spent,
    TurnEnded,
    TurnStarted,
    UsageRead,
)
from tests.support.scenario import Scenario, alerts, job, kinds, only, started

UNWATCHED = {"enabled": False}
ONE_SHOT = Abilities(message=False, interrupt=False, switch_model=False, resume=False)


def reasons(status):
    return [wait.reason for wait in status.waits]


def test_spend_is_unknown_until_reported_and_includes_helpers_across_a_restart():
    night = Scenario()
    helper = night.spawn(agent := night.start())
    assert night[agent].spent == night.engine.status().spent_today == Spend()
    night.see(agent, Spent(tokens=1000))
    assert (night[agent].spent.tokens, night[agent].spent.usd) == (1000, None)
    night.see(helper, Spent(200, 0.5, is_estimate=True))
    night.advance(minutes=3)
    night.restart(off_hours=2)
    assert night[agent].spent == night.engine.status().spent_today == Spend(1200, 0.5, 3, True)
    assert night[helper].spent == Spend(200, 0.5, 3, True)
    night.advance(hours=10)
    assert night.engine.status().spent_today.tokens is None


def test_only_time_in_a_turn_is_active_and_sleep_is_not():
    night = Scenario(supervisor=UNWATCHED)
    agent = night.start()
    night.advance(minutes=5)
    night.clock.jump(3600)
    night.see(agent, TurnEnded("limit", resets_at=night.clock.now() + 600), Exited())
    night.advance(minutes=10)
    night.ready(agent)
    night.advance(minutes=2)
    assert night[agent].spent.minutes == 7


@pytest.mark.parametrize("bad", [{"tokens": -1}, {"usd": float("nan")}, {"tokens": "5"}], ids=str)
def test_a_bad_amount_is_refused(bad):
    with pytest.raises(ValueError, match="0 or more"):
        Spent(**bad)


@pytest.mark.parametrize("limit", [{"usd": 1}, {"tokens": 1000}], ids=str)
@pytest.mark.parametrize("is_setting", [False, True])
def test_a_job_at_its_limit_is_parked_until_that_is_raised(limit, is_setting):
    ((name, amount),) = limit.items()
    night = Scenario(budget={f"job_{name}": amount} if is_setting else {})
    agent = night.start(budget={} if is_setting else limit)
    assert night.see(agent, *[Spent(100, 0.1)] * 9) == []
    assert kinds(night.see(agent, Spent(100, 0.1))) == [Stop]
    (alert,) = alerts(night.see(agent, Exited()))
    assert "reached its budget" in alert.body
    assert started(night.do("message", agent, "Go on") + night.restart(off_hours=30)) == []
    assert (reasons(night[agent]), bool(night[agent].attention)) == ([Reason.BUDGET], True)

    if is_setting:
        effects = night.configure("budget", **{f"job_{name}": amount * 2})
    else:
        effects = night.do("set_budget", agent, {name: amount * 2})
    assert (only(Start, effects)[0].resume, night[agent].attention) == (f"talk-{agent}", "")
    assert started(night.restart()) == [agent]


def test_active_minutes_park_a_job_on_the_dot_and_a_helpers_count():
    night = Scenario(supervisor=UNWATCHED)
    agent = night.start(budget={"minutes": 90})
    helper = night.spawn(agent)
    night.see(agent, TurnEnded())
    assert night.advance(minutes=89, seconds=59) == []
    assert {stop.agent_id for stop in night.advance(seconds=1)} == {agent, helper}
    night.see(helper, Exited())
    assert (night[helper].state, reasons(night[helper])) == (State.STOPPED, [Reason.BUDGET])
    with pytest.raises(Refused, match="may spend no more"):
        night.engine.message(helper, "Go on")


def test_a_jobs_own_limit_wins_over_the_setting():
    night = Scenario(budget={"job_usd": 1})
    assert night.see(night.start(budget={"usd": "unlimited"}), Spent(usd=9)) == []


def test_a_job_is_exempt_from_one_limit_of_the_settings_while_it_has_another():
    night = Scenario(budget={"job_usd": 1})
    agent = night.start(budget={"usd": "unlimited", "tokens": 100})
    assert night.see(agent, Spent(usd=9)) == []
    assert only(Stop, night.see(agent, Spent(tokens=100)))


def test_an_answer_that_comes_with_the_last_spend_is_heard_and_checked():
    night = Scenario()
    agent = night.start(budget={"usd": 1}, check="pytest")
    assert kinds(night.see(agent, Spent(usd=2, ends_turn=True), TurnEnded(text="Done."))) == [Check]
    assert only(Check, night.restart())


def test_a_turn_that_the_cli_begins_past_the_limit_is_stopped():
    night = Scenario()
    night.do("enter", agent := night.start(budget={"usd": 1}))
    assert night.see(agent, Spent(usd=2, ends_turn=True), TurnEnded(text="Done.")) == []
    assert kinds(night.see(agent, TurnStarted())) == [Stop]


def test_a_helper_is_stopped_at_the_minutes_of_a_parent_that_is_slow_to_stop():
    night = Scenario()
    helper = night.spawn(agent := night.start(budget={"minutes": 3}))
    night.see(agent, TurnEnded("limit"))
    night.advance(seconds=179)
    assert (night[agent].state, night[helper].state) == (State.STOPPING, State.WORKING)
    night.advance(seconds=1)
    assert night[helper].state is State.STOPPING


def test_a_helper_is_not_launched_again_past_its_parents_limit():
    night = Scenario()
    helper = night.spawn(night.start(budget={"usd": 1}))
    night.see(helper, TurnEnded("context_full"), Spent(usd=1))
    assert started(night.see(helper, Exited())) == []
    assert (night[helper].state, reasons(night[helper])) == (State.STOPPED, [Reason.BUDGET])


def test_past_its_limit_a_job_gets_no_further_turn():
    night = Scenario()
    agent = night.start(budget={"usd": 1})
    effects = night.see(agent, Spent(usd=2, ends_turn=True), TurnEnded(text="May I?"))
    assert kinds(effects) == [Stop]


def test_the_days_budget_parks_every_job_until_midnight_and_not_the_users_own():
    night = Scenario(budget={"daily_usd": 10})
    one, other, own = night.start(), night.start(), night.start(source=Source.USER)
    assert night.see(own, Spent(usd=50)) + night.see(one, Spent(usd=9.99)) == []
    effects = night.see(other, Spent(usd=0.01))
    assert ([stop.agent_id for stop in only(Stop, effects)], len(alerts(effects))) == (
        [one, other],
        1,
    )
    assert alerts(night.see(one, Spent(usd=1), Exited()) + night.see(other, Exited())) == []
    night.do("stop", own)
    night.restart()
    assert (reasons(night[one]), night[one].attention) == ([Reason.DAILY_BUDGET], "")
    assert started(night.advance(hours=11, minutes=59)) == []
    assert started(night.advance(minutes=1)) == [one, other]


def test_what_was_spent_elsewhere_counts_toward_the_day_until_it_is_replaced_or_over():
    night = Scenario(budget={"daily_usd": 10})
    agent, until = night.start(), night.clock.now() + 3600
    assert night.do("report_spend", Spend(usd=6), until=until) == []
    assert night.do("report_spend", Spend(usd=7), until=until) == []
    effects = night.see(agent, Spent(usd=3))
    assert (len(only(Stop, effects)), len(alerts(effects))) == (1, 1)
    night.see(agent, Exited())
    assert [(wait.reason, wait.until) for wait in night[agent].waits] == [
        (Reason.DAILY_BUDGET, until)
    ]
    assert night.engine.status().spent_today.usd == 3
    assert started(night.advance(hours=1)) == [agent]


def test_a_report_of_spend_parks_a_job_that_has_spent_nothing():
    night = Scenario(budget={"daily_tokens": 100})
    night.start()
    effects = night.do("report_spend", Spend(tokens=100), until=night.clock.now() + 60)
    assert (len(only(Stop, effects)), len(alerts(effects))) == (1, 1)


def test_unknown_spend_elsewhere_parks_jobs_only_if_the_day_has_a_budget():
    night = Scenario()
    agent, until = night.start(), night.clock.now() + 3600
    assert night.do("report_spend", None, until=until) == []
    night.do("report_spend", Spend(), until=until)
    night.configure("budget", daily_usd=10)
    effects = night.do("report_spend", None, until=until)
    assert (len(only(Stop, effects)), "is known" in alerts(effects)[0].title) == (1, True)
    night.see(agent, Exited())
    assert started(night.do("report_spend", Spend(usd=9), until=until)) == [agent]


@pytest.mark.parametrize(
    ("spent", "until"), [(5, 1), (Spend(usd=-1), 1), (Spend(usd=float("nan")), 1), (Spend(), None)]
)
def test_a_bad_report_of_spend_is_refused(spent, until):
    with pytest.raises(ConfigError, match="Expected a Spend"):
        Scenario().engine.report_spend(spent, until=until)


@pytest.mark.parametrize(("day", "hours"), [((3, 27), 8), ((6, 1), 9), ((10, 30), 10)])
def test_jobs_work_only_in_the_hours_whatever_summer_time_does(day, hours):
    evening = datetime(2027, *day, 21, tzinfo=ZoneInfo("Europe/Paris")).timestamp()
    night = Scenario(
        evening,
        scheduler={"timezone": "Europe/Paris"},
        supervisor=UNWATCHED,
        budget={"hours": "22:00-07:00", "job_minutes": 9999},
    )
    agent = night.submit()
    assert night[agent].waits[0].until == evening + 3600
    assert started(night.advance(hours=1)) == [agent]
    night.ready(agent)
    assert night.advance(hours=hours, seconds=-1) == []
    assert kinds(night.advance(seconds=1)) == [Stop]
    night.see(agent, Exited())
    assert (reasons(night[agent]), night[agent].attention) == ([Reason.HOURS], "")
    assert only(Start, night.advance(hours=15))[0].resume == f"talk-{agent}"


def test_a_computer_that_wakes_outside_the_hours_parks_its_jobs():
    night = Scenario(budget={"hours": "11-13"})
    night.start()
    night.clock.jump(4 * 3600)
    assert kinds(night.advance()) == [Stop]


def test_a_plain_command_outlasts_the_hours_but_not_its_own_minutes():
    night = Scenario(supervisor=UNWATCHED, budget={"hours": "11-13"})
    night.edit(agent := night.start(can=ONE_SHOT, budget={"minutes": 120}))
    assert night.advance(minutes=119) == []
    assert kinds(night.advance(minutes=1)) == [Stop]
    assert "budget of 120 minutes" in alerts(night.see(agent, Exited()))[0].body


def test_with_no_budget_nothing_is_stopped_and_the_user_is_told_once():
    night = Scenario(supervisor=UNWATCHED)
    agent, _ = night.start(), night.start(budget={"usd": 5})
    assert night.advance(hours=3, minutes=59) == []
    (notify,) = night.advance(minutes=1)
    assert (notify.agent_id, "4 hours" in notify.alert.title) == (agent, True)
    night.do("alerts_sent", 1)
    night.restart()
    night.ready(agent)
    assert [alert for alert in alerts(night.advance(hours=9)) if alert.agent_id == agent] == []


def test_paid_overage_parks_the_job_unless_its_account_opted_in():
    night = Scenario(accounts={"paying": {"paid_overage": True}})
    reset = night.clock.now() + 3600
    spent = UsageRead(100, reset), Overage(reset)
    assert night.see(night.start(account="paying"), *spent) == []
    night.start(account="paying")
    agent = night.start()
    assert kinds(night.see(agent, *spent)) == [Stop, Notify]
    night.see(agent, Exited())
    assert set(reasons(night[agent])) == {Reason.EXHAUSTED}
    assert agent in started(night.advance(hours=1))


def test_the_computer_is_wanted_awake_only_while_work_runs_or_is_due():
    night = Scenario()
    assert not night.engine.has_work_due
    agent = night.start()
    assert night.engine.has_work_due
    night.see(agent, TurnEnded("limit", resets_at=night.clock.now() + 25 * 3600), Exited())
    assert not night.engine.has_work_due
    night.advance(hours=2)
    assert night.engine.has_work_due
    night.do("pause")
    assert not night.engine.has_work_due


@pytest.mark.parametrize(
    ("budget", "cause"),
    [
        ({"usd": "5$"}, r"budget.usd must be .* Write 5, without quotes or \$"),
        ({"usd": -1}, "budget.usd must be 0.001 to 1,000,000, or 'unlimited'; got -1"),
        ({"tokens": 1.5}, "a whole number"),
        ({"minutes": True}, "budget.minutes must be"),
        ({"token": 5}, "Did you mean 'tokens'"),
        ({"dollars": 5}, "Choose from: usd, tokens, minutes"),
        (5, "takes a table such as"),
    ],
    ids=str,
)
def test_a_wrong_budget_is_refused_with_its_cause(budget, cause):
    with pytest.raises(JobError, match=cause):
        job(budget=budget)
    night = Scenario()
    with pytest.raises(JobError, match=cause):
        night.engine.set_budget(night.start(), budget)


def test_only_a_background_job_has_a_budget():
    night = Scenario()
    with pytest.raises(JobError, match="background jobs"):
        night.submit(source=Source.USER, budget={"usd": 1})
    with pytest.raises(JobError, match="Only a background job"):
        night.engine.set_budget(night.spawn(night.start()), {"usd": 1})
    assert only(Send, night.history) == []


@pytest.mark.parametrize("why", ["hours", "stuck"])
def test_a_silent_plain_command_is_never_stopped_to_be_run_again(why):
    night = Scenario(
        scheduler={"max_running": 1}, budget={"hours": "9-12:10"} if why == "hours" else {}
    )
    agent, _ = night.start(can=ONE_SHOT), night.submit()
    assert only(Stop | Start, night.advance(hours=24)) == []
    assert night[agent].state is State.WORKING


def test_overage_that_is_heard_between_turns_stops_the_next():
    night = Scenario()
    (check,) = night.see(agent := night.start(check="pytest"), TurnEnded())
    assert kinds(night.see(agent, Overage(night.clock.now() + 3600))) == [Notify]
    assert kinds(night.see(agent, Checked(check.check_id, False))) == [Stop]


def test_a_check_that_is_due_waits_for_no_account_or_hours():
    night = Scenario(budget={"hours": "9-13"})
    night.see(night.start(check="pytest"), TurnEnded())
    night.do("report_usage", "claude", 100, resets_at=night.clock.now() + 5 * 86400)
    assert only(Check, night.restart(off_hours=2))


def test_a_helper_that_a_limit_stopped_keeps_its_mail():
    night = Scenario(budget={"daily_usd": 1})
    night.edit(helper := night.spawn(parent := night.start()))
    night.do("message", helper, "Use the new API", by_parent=True)
    night.see(helper, Spent(usd=1), Exited())
    night.see(parent, Exited())
    night.configure("budget", daily_usd=2)
    (start,) = night.do("message", helper, "Go on", by_parent=True)
    assert start.prompt == "Use the new API\n\nGo on"


@pytest.mark.parametrize("setting", ["job_usd", "daily_usd"])
def test_a_limit_of_which_nothing_is_reported_is_told_once(setting):
    night = Scenario(budget={setting: 5})
    agent = night.start()
    (alert,) = alerts(night.see(agent, Spent(tokens=9), TurnEnded(text="May I?")))
    assert "claude has reported no usd" in alert.body
    assert alerts(night.finish(agent) + night.advance(hours=1)) == []


def test_none_leaves_a_jobs_limit_to_the_settings():
    night = Scenario()
    night.do("set_budget", agent := night.start(budget={"usd": 5, "tokens": 9}), {"usd": None})
    assert night[agent].job.budget == {"tokens": 9}


def test_a_closed_engine_asks_for_no_tick_at_the_end_of_the_hours():
    night = Scenario(budget={"hours": "9-13"})
    night.start()
    night.do("close")
    night.clock.jump(7200)
    assert night.engine.next_deadline() > night.clock.now()


def test_the_days_total_counts_minutes_that_are_not_saved_yet():
    night = Scenario()
    night.start()
    night.clock.advance(600)
    assert night.engine.status().spent_today.minutes == 10


def test_overage_with_no_reset_is_not_tried_again_for_five_hours():
    night = Scenario()
    night.see(agent := night.start(), Overage(), Exited())
    assert started(night.advance(hours=4, minutes=59)) == []
    assert started(night.advance(minutes=1)) == [agent]


def test_a_job_that_ends_over_its_budget_is_done_and_the_user_is_told():
    night = Scenario()
    night.see(agent := night.start(budget={"usd": 5}), Spent(usd=60, ends_turn=True))
    (alert,) = alerts(night.finish(agent))
    assert (night[agent].state, "has spent $60.00" in alert.body) == (State.DONE, True)
