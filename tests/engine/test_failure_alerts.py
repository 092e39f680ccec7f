from agentvera_core import Source
from agentvera_core.events import Abilities, Exited, TurnEnded
from tests.support.scenario import Scenario, alerts


def fail(night, error="The model old-1 does not exist.", **fields):
    return alerts(night.see(night.start(**fields), TurnEnded("fatal", error=error), Exited()))


def test_a_failure_is_told_at_once_with_its_cause():
    (alert,) = fail(Scenario(), title="Fix it")
    assert (alert.title, alert.agent_id) == ('claude agent a1 "Fix it" failed', "a1")
    assert "old-1 does not exist" in alert.body


def test_more_of_one_cause_are_told_together_and_another_cause_at_once():
    night = Scenario()
    assert len(fail(night, "Refused after 0.5s")) == 1
    assert [alert for n in range(12) for alert in fail(night, f"Refused after {n}s")] == []
    assert len(fail(night, "No such folder")) == 1
    assert alerts(night.advance(minutes=4, seconds=59)) == []
    (alert,) = alerts(night.advance(seconds=1))
    assert alert.title == "12 jobs failed"
    assert "agent a2 " in alert.body
    assert "and 2 more" in alert.body
    assert night.engine.next_deadline() is None
    night.advance(minutes=5)
    assert len(fail(night, "Refused after 1s")) == 1


def test_gathered_failures_are_told_at_a_close_or_after_a_crash():
    for end in (lambda night: night.do("close"), Scenario.restart):
        night = Scenario()
        for _ in range(3):
            fail(night)
        night.do("alerts_sent", 1)
        assert [alert.title for alert in alerts(end(night))] == ["2 jobs failed"]


def test_an_interrupted_job_is_told():
    night = Scenario()
    night.edit(night.start(can=Abilities(resume=False)))
    (alert,) = alerts(night.restart())
    assert alert.title.endswith("got interrupted")


def test_a_stop_a_helper_and_the_users_own_agent_bring_no_alert():
    night = Scenario()
    parent, own = night.start(), night.start(source=Source.USER)
    night.see(night.spawn(parent), TurnEnded("fatal", error="refused"), Exited())
    night.see(own, Exited(1))
    night.do("stop", parent)
    night.see(parent, Exited())
    assert [night[each].state for each in (parent, own)] == ["stopped", "failed"]
    assert alerts(night.history) == []
