"""Rules that trip at the same moment make one finding, with every reason."""

from agentvera_core import Action, Rule, Step
from agentvera_core.escalation import redirect_text, stuck_alert
from agentvera_core.events import ToolCall
from tests.detectors.support import Agent

FAILURE = ToolCall("shell", "Bash", "make", "boom", failed=True)
REASONS = (
    "ran `make` 5 times in 10 minutes with the same result",
    "got the same error on 5 calls in a row: boom",
    "changed no file in 10 minutes",
)


def three_rules_trip(agent):
    for _ in range(4):
        assert agent.sees(FAILURE) is None
    agent.clock.advance(600)
    return agent.detector.observe(FAILURE)


def test_the_first_rule_names_the_finding_and_the_others_add_their_evidence():
    agent = Agent(idle_minutes=10)
    finding = three_rules_trip(agent)
    assert (finding.rule, finding.evidence, *finding.more_evidence) == (Rule.REPEAT, *REASONS)
    assert (agent.sees(FAILURE), agent.waits(minutes=9)) == (None, None)


def test_the_redirect_and_the_alert_give_every_reason():
    finding = three_rules_trip(Agent(idle_minutes=10))
    alert = stuck_alert("nightly", [Step(Action.NOTIFY, finding, at=0)])
    for reason in REASONS:
        assert reason in redirect_text(finding)
        assert reason in alert.body


def test_going_nowhere_is_given_beside_the_error_rule():
    agent = Agent()
    calls = [ToolCall("shell", "Bash", f"mvn {n}", "mvn: not found", True) for n in range(5)]
    finding = [agent.detector.observe(call) for call in calls][-1]
    assert finding.rule is Rule.ERROR
    assert "got nowhere with 5 of its last 5 calls" in finding.all_evidence


def test_a_rule_that_is_off_gives_no_reason():
    finding = three_rules_trip(Agent(error_rule=False))
    assert finding.all_evidence == REASONS[0]
