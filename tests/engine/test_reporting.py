"""What a host is shown: the status, and the updates that its listener hears."""

from agentvera_core import Engine, Reason, Settings, updates
from agentvera_core.decisions import Step
from agentvera_core.effects import Effect, Prune
from agentvera_core.events import (
    Exited,
    FilesChanged,
    PermissionAsked,
    Said,
    UsageRead,
    Worktree,
    WorktreeReady,
    WorktreeReleased,
)
from agentvera_core.testing import ManualClock
from tests.support.scenario import NOON_UTC, Scenario, job, only

WORKTREE = Worktree("/w", "/w", "oto/job", "base", "/repo/.git")


def test_status_shows_what_each_agent_is_doing():
    scenario = Scenario(scheduler={"daily_limit": 1})
    helper = scenario.spawn(parent := scenario.start())
    scenario.see(helper, Said("Reading."), UsageRead(12, NOON_UTC + 60))
    scenario.shell(parent, output="1 failed")
    scenario.engine.enter(helper)
    scenario.engine.pause()
    status = scenario.engine.status()
    assert (status.paused, status.max_running, status.daily_limit) == (True, 3, 1)
    assert status.usage == {"claude": (UsageRead(12, NOON_UTC + 60),)}
    shown = [
        (a.submitted_at, a.conversation, a.last_output, a.entered, a.working, a.handed_in, a.waits)
        for a in status.walk()
    ]
    assert shown == [
        (NOON_UTC, "talk-a1", "1 failed", False, False, False, ()),
        (NOON_UTC, "talk-a2", "Reading.", True, True, False, ()),
    ]
    scenario.see(helper, Exited(1))
    scenario.restart()
    assert scenario[helper].last_output == "Reading."
    assert [wait.reason for wait in scenario[parent].waits] == [Reason.PAUSED]


def test_listener_hears_each_request_first_and_whom_it_is_about():
    heard, settings = [], Settings()
    engine = Engine(settings, clock=ManualClock(), listener=heard.append)
    agent = engine.submit(job())
    requests = [
        (lambda: engine.enter(agent), updates.Entered(True), agent),
        (lambda: engine.message(agent, "Hi"), updates.Messaged("Hi"), agent),
        (lambda: engine.answer(agent, "a", allow=True), updates.Answered("a", True), agent),
        (lambda: engine.observe(agent, Said("ok")), Said("ok"), agent),
        (lambda: engine.stop(agent), updates.StopAsked(), agent),
        (lambda: engine.report_usage("a", 5), updates.UsageReported("a", UsageRead(5)), None),
        (
            lambda: engine.report_limit("a", resets_at=1.81e9),
            updates.LimitReported("a", 1.81e9),
            None,
        ),
        (lambda: engine.clear_usage("a"), updates.UsageCleared("a"), None),
        (lambda: engine.configure(settings), updates.Configured(settings), None),
        (lambda: engine.alerts_sent(1), updates.AlertsSent(1), None),
        (engine.resume, updates.Paused(False), None),
        (engine.tick, updates.Ticked(), None),
        (engine.close, updates.Closed(False), None),
    ]
    for call, request, about in requests:
        heard.clear()
        call()
        assert (heard[0].what, heard[0].agent_id) == (request, about)


def test_listener_hears_every_effect_and_notice_under_its_agent(scenario):
    heard = []
    scenario.restart(listener=heard.append)
    agent = scenario.start(worktree=True)
    scenario.see(agent, WorktreeReady(WORKTREE), FilesChanged("same"), PermissionAsked("a"))
    scenario.advance(minutes=1)
    scenario.do("answer", agent, "a", allow=False)
    scenario.advance(minutes=20)
    scenario.climb_to_the_top(agent)
    scenario.do("message", agent, "Hand in")
    scenario.finish(agent, "42")
    scenario.see(agent, WorktreeReleased(WORKTREE))
    steps = list(scenario[agent].steps)
    scenario.do("forget", agent)
    told = [update.what for update in heard if update.agent_id == agent]
    assert (only(Effect, told), only(Step, told)) == (scenario.history, steps)
    whys = [change.why for change in only(updates.AttentionChanged, told)]
    assert whys == ["it waits for an approval", "", steps[-1].finding.evidence, ""]
    assert only(updates.HandedIn, told) == [updates.HandedIn("42")]
    assert told[-3:] == [updates.ForgetAsked(), Prune(agent, WORKTREE), updates.Forgotten()]
