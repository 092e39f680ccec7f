import attrs
import pytest

from agentvera_core import JobError, Reason
from agentvera_core.effects import Prune, Release, Start
from agentvera_core.events import (
    Checkout,
    Exited,
    TurnEnded,
    Worktree,
    WorktreeReady,
    WorktreeReleased,
)
from tests.support.scenario import Scenario, alerts, drain, job, only, started

REPO = Checkout("/repo", "main")
WORKTREE = Worktree("/w", "/w", "oto/a/work", "abc", "/repo/.git")
KEPT = attrs.evolve(WORKTREE, kept="it has commits", commit="def")


def fail(night, agent_id, error="no such model"):
    return night.see(agent_id, TurnEnded("fatal", error=error), Exited())


def finish_in_worktree(night, agent_id):
    night.see(agent_id, WorktreeReady(WORKTREE))
    (release,) = only(Release, night.finish(agent_id))
    assert release.commit
    return night.see(agent_id, WorktreeReleased(KEPT))


def test_it_waits_at_no_cost_until_all_are_done():
    night = Scenario()
    by_key, by_id = night.start(key="orm"), night.start()
    later = night.submit(after=["orm", by_id])
    (wait,) = night[later].waits
    assert (wait.reason, wait.detail) == (Reason.EARLIER_JOBS, f"it comes after {by_key}, {by_id}")
    assert (night.engine.status().started_today, night.engine.status().running) == (2, 2)
    assert started(night.finish(by_key)) == []
    assert started(night.restart()) == [by_id]
    night.ready(by_id)
    assert started(night.finish(by_id)) == [later]


def test_it_keeps_its_place_and_holds_up_nobody():
    night = Scenario(scheduler={"max_running": 2})
    first = night.start()
    later = night.submit(after=first)
    night.start()
    last = night.submit()
    assert drain(night, night.finish(first)) == [later, last]


def test_after_a_job_that_is_done_it_starts_at_once():
    night = Scenario()
    night.finish(first := night.start())
    night.start(after=first)


def test_an_unknown_name_or_a_helper_is_refused_and_nothing_changes():
    night = Scenario()
    helper = night.spawn(night.start())
    for name in ("nobody", "a99", helper):
        with pytest.raises(JobError, match=f"after names '{name}'"):
            night.submit(after=name)
    with pytest.raises(JobError, match="after names 'me'"):
        night.submit(key="me", after="me")
    with pytest.raises(JobError, match="the limit is 1,000"):
        job(after=[str(number) for number in range(1001)])
    assert len(night.engine.status().agents) == 1


def test_a_failure_reaches_the_whole_chain_and_a_revival_clears_it():
    night = Scenario()
    first = night.start(title="Upgrade")
    second = night.submit(after=first)
    third = night.submit(after=second)
    why = f'it comes after claude agent {first} "Upgrade", which failed'
    titles = [alert.title for alert in alerts(fail(night, first))]
    assert titles == [f'claude agent {first} "Upgrade" failed', "2 jobs cannot start"]
    night.do("alerts_sent", 2)
    assert alerts(night.restart()) == []
    assert night[second].attention == night[third].attention == why
    assert started(night.do("message", second, "Mind the old API")) == []

    effects = night.do("message", first, "Try again")
    assert night[second].attention == night[third].attention == ""
    assert drain(night, effects) == [first, second, third]


def test_one_that_has_not_begun_waits_again_for_a_revived_job():
    night = Scenario()
    first = night.start(checkout=REPO)
    later = night.submit(checkout=REPO, after=first, source="merge_queue")
    night.do("pause")
    night.finish(first)
    night.do("message", first, "You forgot the docs")
    assert drain(night, night.do("resume")) == [first, later]


def test_one_that_has_begun_goes_on_so_the_two_never_wait_for_each_other():
    night = Scenario()
    night.finish(first := night.start(checkout=REPO))
    later = night.start(checkout=REPO, after=first)
    night.do("message", first, "You forgot the docs")
    assert drain(night, night.restart()) == [later, first]


@pytest.mark.parametrize("is_forgotten", [False, True])
def test_it_gets_a_worktree_on_the_earlier_ones_branch(is_forgotten):
    night = Scenario()
    first = night.start(checkout=REPO, worktree=True)
    night.submit(checkout=REPO, after=first)
    night.do("pause")
    finish_in_worktree(night, first)
    if is_forgotten:
        assert night.do("forget", first) == [Prune(first, KEPT)]
    night.restart()
    (start,) = only(Start, night.do("resume"))
    assert (start.wants_worktree, start.builds_on) == (True, (KEPT,))


def test_it_never_starts_after_a_failed_job_that_is_forgotten():
    night = Scenario()
    first = night.start()
    later = night.submit(after=first)
    fail(night, first)
    assert started(night.do("forget", first) + night.restart()) == []
    assert "never done" in night[later].attention


def test_a_conflict_needs_a_person_and_costs_no_start():
    night = Scenario()
    night.finish(first := night.start())
    later = night.submit(after=first)
    conflict = Exited(1, "a.txt conflicts", launched=False, needs_person=True)
    (alert,) = alerts(night.see(later, conflict))
    assert "a.txt conflicts" in alert.body
    assert started(night.advance(hours=5) + night.restart()) == []
    assert (night[later].attention, night.engine.status().started_today) == ("a.txt conflicts", 1)

    assert started(night.do("message", later, "I have merged them")) == [later]
    night.see(later, conflict)
    assert drain(night, night.do("message", first, "Rebase your branch")) == [first, later]


def test_a_long_chain_fails_without_recursion():
    night = Scenario()
    night.engine.validate = lambda: None  # once, at the end
    last = first = night.start()
    for _ in range(3000):
        last = night.submit(after=last)
    assert alerts(fail(night, first))[-1].title == "3,000 jobs cannot start"
    del night.engine.validate
    night.engine.validate()
