"""Requests for permission, and who answers them."""

import pytest

from agentvera_core import Source
from agentvera_core.effects import Answer
from agentvera_core.events import PermissionAsked, PermissionWithdrawn
from tests.support.scenario import Scenario, alerts


def test_requests_are_settled_one_by_one(scenario):
    agent = scenario.start()
    asked = [PermissionAsked(name) for name in "abc"]
    scenario.see(agent, *asked, PermissionWithdrawn("a"))
    assert scenario.do("answer", agent, "b", allow=True) == [Answer(agent, "b", True)]
    assert scenario[agent].approvals == (asked[2],)


def test_request_past_the_hundredth_is_denied(scenario):
    agent = scenario.start()
    assert scenario.see(agent, *(PermissionAsked(str(n)) for n in range(100))) == []
    assert scenario.see(agent, PermissionAsked("more")) == [Answer(agent, "more", False)]


def test_users_own_request_is_never_denied_and_brings_no_alert(scenario):
    mine = scenario.start(source=Source.USER)
    assert scenario.see(mine, PermissionAsked("a")) + scenario.advance(hours=2) == []


def test_unwatched_helpers_request_is_told_to_the_user_and_to_its_parent():
    scenario = Scenario(supervisor={"enabled": False})
    helper = scenario.spawn(scenario.start())
    scenario.see(helper, PermissionAsked("a", name="Bash", input="git push"))
    (alert,) = alerts(scenario.advance(minutes=1))
    assert (alert.agent_id, "Bash git push" in alert.body, scenario[helper].news) == (
        helper,
        True,
        True,
    )
    scenario.do("answer", helper, "a", allow=True)
    assert not scenario[helper].news


def test_each_request_left_to_a_person_gets_an_alert_at_once_but_five_at_a_time(scenario):
    agent = scenario.start()
    asked = [PermissionAsked(name, "shell", "Bash", "ls", for_person=True) for name in "abcdef"]
    told = alerts(scenario.see(agent, *asked) + scenario.advance(seconds=0))
    assert [alert.request for alert in told] == list("abcde")
    told = alerts(scenario.do("answer", agent, "b", allow=True) + scenario.advance(seconds=0))
    assert [alert.request for alert in told] == ["f"]


@pytest.mark.parametrize(
    ("action", "shown", "is_whole"),
    [
        ("make\ngit push " + "x " * 900 + "--force", "make\ngit push " + "x " * 900, True),
        ("ls \u202e\x1b[8m\r; rm -r ~", r"ls \u202e\x1b[8m\r; rm -r ~", True),
        ("ls " * 900 + "; rm -r ~;" + " ls" * 900, " […] ", False),
        ('TOKEN="$(rm -r ~)" make', "TOKEN=*** make", False),
        ("", "Bash", False),
    ],
    ids=["long", "hidden characters", "cut", "masked", "unknown"],
)
def test_alert_says_whether_it_shows_the_whole_action(scenario, action, shown, is_whole):
    scenario.see(agent := scenario.start(), PermissionAsked("a", "shell", "Bash", action))
    (alert,) = alerts(scenario.advance(minutes=1))
    assert shown in alert.body
    assert alert.shows_whole_action is is_whole is ("not the whole action" not in alert.body)
    assert scenario[agent].approvals[0].input == action


def test_a_summary_of_an_action_is_not_the_whole_action(scenario):
    scenario.see(scenario.start(), PermissionAsked("a", input="List the files", is_summary=True))
    (alert,) = alerts(scenario.advance(minutes=1))
    assert ("not the whole action" in alert.body, alert.shows_whole_action) == (True, False)
