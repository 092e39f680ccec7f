"""Limits on one model, and moving to another account or CLI."""

import pytest

from agentvera_core import JobError, Reason
from agentvera_core.effects import Start, SwitchModel
from agentvera_core.events import Abilities, Exited, Said, Spent, TurnEnded, Worktree, WorktreeReady
from tests.support.scenario import Scenario, job, only, started

WORKTREE = Worktree("/w", "/w", "oto/a/work", "abc", "/repo/.git")
HARD = "Redesign the architecture of the scheduler to remove a race condition, and migrate callers"
OTHERS = [{"account": "second"}, {"agent": "codex"}]


def hit_limit(night, agent, hours, **fields):
    turn = TurnEnded("limit", resets_at=night.clock.now() + hours * 3600, **fields)
    return night.see(agent, turn, Exited())


def test_a_limit_on_one_model_holds_that_model_alone():
    night = Scenario(scheduler={"max_running": 9})
    pinned = night.start(model="opus")
    assert started(hit_limit(night, pinned, 120, limited_model="opus")) == []
    night.restart()
    (wait,) = night[pinned].waits
    assert (wait.reason, wait.detail) == (
        Reason.EXHAUSTED,
        "claude on model opus has hit its usage limit",
    )
    assert night[night.start(model="haiku")].model == "haiku"
    automatic = night[night.start(prompt=HARD)]
    assert (automatic.rating.tier, automatic.model) == ("hard", "sonnet")
    assert automatic.model_note.startswith("on normal and not hard, because claude on model opus")
    assert started(night.do("clear_usage", "claude")) == [pinned]


def test_a_job_on_automatic_model_steps_down_at_once_and_is_not_moved_back_by_the_ladder():
    night = Scenario()
    (start,) = only(Start, hit_limit(night, night.start(prompt=HARD), 120, limited_model="opus"))
    assert (start.model, start.resume) == ("sonnet", "talk-a1")
    night.ready("a1")
    for _ in range(2):
        night.loop("a1")
        night.turn_stops("a1")
    assert (only(SwitchModel, night.history), bool(night["a1"].attention)) == ([], True)


def test_with_every_tier_limited_it_waits_for_the_first_to_open():
    night = Scenario()
    agent = night.start()
    for hours in (3, 1, 2):
        model = night[agent].model
        hit_limit(night, agent, hours, limited_model=model)
        night.ready(agent)
    assert night[agent].waits[0].until == night.clock.now() + 3600
    assert started(night.advance(hours=1)) == [agent]


def test_a_job_moves_with_its_id_worktree_start_and_spend_and_a_hand_over():
    night = Scenario()
    night.do("report_limit", "second", resets_at=night.clock.now() + 600)
    agent = night.start(prompt="Port it", worktree=True, model="opus", fallback=OTHERS)
    night.see(agent, WorktreeReady(WORKTREE), Said("The lexer is ported."), Spent(usd=1))
    night.do("pause")
    hit_limit(night, agent, 4)
    night.restart()
    (start,) = only(Start, night.do("resume"))
    assert (start.agent_id, start.job.agent, start.job.account) == (agent, "codex", "codex")
    assert (start.resume, start.worktree, start.takes_over) == (None, WORKTREE, True)
    assert start.model.startswith("gpt")
    assert start.prompt.startswith("Port it")
    assert "The lexer is ported." in start.prompt
    night.ready(agent)
    night.edit(agent)
    (start,) = only(Start, night.restart())
    assert (start.job.agent, start.takes_over) == ("codex", False)
    assert (night.engine.status().started_today, night[agent].spent.usd) == (1, 1)

    night.ready(agent)
    night.do("clear_usage", "claude")
    (start,) = only(Start, hit_limit(night, agent, 9))
    assert (start.job.account, start.model, start.resume) == ("claude", "opus", None)


@pytest.mark.parametrize(("minutes", "account"), [(30, None), (31, "second")])
def test_it_moves_only_when_its_own_is_blocked_for_long(minutes, account):
    night = Scenario(accounts={"claude": {"fallback": OTHERS}})
    night.do("report_usage", "claude", 90, resets_at=night.clock.now() + minutes * 60)
    night.submit(prompt="Port it")
    night.submit(fallback=[])
    starts = [(each.job.account, each.prompt) for each in only(Start, night.effects())]
    assert starts == [(account, "Port it")] * bool(account)


def test_with_all_blocked_it_takes_the_first_to_open():
    night = Scenario()
    for account, hours in ("claude", 9), ("second", 5), ("codex", 2):
        night.do("report_limit", account, resets_at=night.clock.now() + hours * 3600)
    night.submit(fallback=OTHERS)
    assert [each.job.agent for each in only(Start, night.advance(hours=2))] == ["codex"]


def test_a_fallback_that_the_settings_gain_reaches_the_jobs_that_wait():
    night = Scenario()
    night.do("report_limit", "claude", resets_at=night.clock.now() + 9000)
    agents = night.submit(2)
    assert started(night.configure("accounts", claude={"fallback": {"agent": "codex"}})) == agents


@pytest.mark.parametrize(
    ("fallback", "cause"),
    [
        (["codex"], "takes a table such as {'agent': 'codex'}"),
        ([{"agnet": "codex"}], "Did you mean 'agent'"),
        ([{"model": "opus"}], "must name an agent, an account or both"),
        ([{"agent": ""}], "fallback.agent must be a name"),
        ([{"agent": "codex"}] * 11, "10 tables at most"),
    ],
    ids=str,
)
def test_a_wrong_fallback_is_refused_with_its_cause(fallback, cause):
    with pytest.raises(JobError, match=cause):
        job(fallback=fallback)


def test_jobs_whose_cli_keeps_failing_to_launch_move():
    night = Scenario()
    night.submit(2, fallback=[{"agent": "codex"}])
    effects = night.effects()
    for _ in range(45 * 12):
        for start in only(Start, effects):
            if start.job.agent == "claude":
                night.engine.observe(start.agent_id, Exited(1, "not logged in"))
        effects = night.advance(seconds=5)
    assert {each.job.agent for each in night.engine.status().agents} == {"codex"}


def test_a_fallbacks_own_model_wins_over_an_escalation():
    night = Scenario()
    agent = night.start(fallback=[{"agent": "codex", "model": "cheap-1"}])
    for _ in range(2):
        night.loop(agent)
        night.turn_stops(agent)
    assert only(Start, hit_limit(night, agent, 9))[0].model == "cheap-1"
    night.ready(agent)
    assert started(hit_limit(night, agent, 9, limited_model="cheap-1")) == []


def test_a_fallback_that_leaves_the_settings_is_no_longer_used():
    night = Scenario(accounts={"claude": {"fallback": OTHERS}})
    hit_limit(night, agent := night.start(), 9)
    night.ready(agent)
    night.configure("accounts", claude={"fallback": OTHERS[:1]})
    assert started(hit_limit(night, agent, 9)) == []


def test_a_cli_that_cannot_resume_moves_too():
    night = Scenario()
    night.edit(agent := night.start(can=Abilities(resume=False), fallback=OTHERS))
    assert only(Start, hit_limit(night, agent, 9))[0].takes_over
