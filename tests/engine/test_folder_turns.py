import pytest

from agentvera_core import Reason, Source
from agentvera_core.effects import Start
from agentvera_core.events import Checkout, Exited, TurnEnded, Worktree, WorktreeReady
from tests.support.scenario import Scenario, drain, only, started

REPO, OTHER, PLAIN = Checkout("/repo", "main"), Checkout("/other", "main"), Checkout("/plain")


def reasons(status):
    return [wait.reason for wait in status.waits]


def test_a_second_writer_waits_and_is_told_for_whom():
    night = Scenario()
    first = night.start(checkout=REPO, title="Fix a")
    second = night.submit(checkout=REPO)
    assert started(night.effects()) == []
    (wait,) = night[second].waits
    assert wait.reason is Reason.FOLDER
    assert f'{first} "Fix a"' in wait.detail
    assert "worktree=True" in wait.detail
    assert started(night.finish(first)) == [second]


@pytest.mark.parametrize(
    "fields",
    [
        {"checkout": OTHER},
        {"checkout": None},
        {"access": "read-only"},
        {"shared_folder": True},
        {"worktree": True},
        {"base": "main"},
        {"source": Source.PARALLEL_TEAM},
        {"source": Source.USER},
    ],
    ids=str,
)
def test_these_neither_wait_nor_hold_up_a_writer(fields):
    fields = {"checkout": REPO, **fields}
    night = Scenario()
    night.start(**fields)
    night.start(checkout=REPO)
    if fields["checkout"] is not OTHER:
        night.start(**fields)


def test_a_helper_writes_in_its_parents_turn():
    night = Scenario()
    helper = night.spawn(night.start(checkout=REPO))
    assert night[helper].state == "working"


def test_a_team_with_no_repository_takes_turns():
    night = Scenario()
    first, _ = night.submit(2, checkout=PLAIN, source=Source.PARALLEL_TEAM)
    (start,) = only(Start, night.effects())
    assert (start.agent_id, start.wants_worktree) == (first, False)


def test_a_waiting_writer_keeps_its_place_and_holds_up_nobody():
    night = Scenario(scheduler={"max_running": 2})
    holder = night.start(checkout=REPO)
    automations = night.submit(2, checkout=REPO)
    elsewhere = night.start(checkout=OTHER)
    merge = night.submit(checkout=REPO, source=Source.MERGE_QUEUE)
    late = night.submit(checkout=REPO)
    assert started(night.finish(elsewhere)) == []
    assert drain(night, night.finish(holder)) == [merge, *automations, late]


def test_a_writer_whose_account_is_blocked_lets_the_next_have_the_turn():
    night = Scenario()
    holder = night.start(checkout=REPO)
    blocked, free = night.submit(checkout=REPO, agent="codex"), night.submit(checkout=REPO)
    last = night.submit(checkout=REPO)
    night.do("report_limit", "codex", resets_at=night.clock.now() + 60)
    assert started(night.finish(holder)) == [free]
    night.ready(free)
    night.advance(minutes=2)
    assert drain(night, night.finish(free)) == [blocked, last]


def test_a_parked_job_keeps_its_turn_across_a_restart():
    night = Scenario()
    holder = night.start(checkout=REPO)
    merge = night.submit(checkout=REPO, agent="codex", source=Source.MERGE_QUEUE)
    night.edit(holder)
    night.see(holder, TurnEnded("limit", resets_at=night.clock.now() + 3600), Exited())
    assert started(night.restart()) == []
    assert reasons(night[merge]) == [Reason.FOLDER]
    assert drain(night, night.advance(hours=1)) == [holder, merge]


def test_a_job_that_could_not_launch_gives_its_turn_back():
    night = Scenario()
    first, second = night.submit(checkout=REPO), night.submit(checkout=REPO, agent="codex")
    night.effects()
    assert started(night.see(first, Exited(1, "not found", launched=False))) == [second]


def test_a_revived_job_waits_for_its_turn_again():
    night = Scenario()
    first = night.start(checkout=REPO)
    night.finish(first)
    second = night.start(checkout=REPO)
    assert started(night.do("message", first, "One more thing")) == []
    assert started(night.finish(second)) == [first]


def test_a_writer_sent_to_a_worktree_waits_for_its_owner():
    night = Scenario()
    owner = night.start(checkout=REPO, worktree=True)
    night.see(owner, WorktreeReady(Worktree("/w", "/w", "oto/a/work", "abc", "/repo/.git")))
    visitor = night.submit(checkout=Checkout("/w", "oto/a/work"))
    assert reasons(night[visitor]) == [Reason.FOLDER]


def test_a_worktree_starts_from_what_was_checked_out_at_submit():
    night = Scenario()
    night.do("pause")
    night.submit(checkout=Checkout("/repo", "release"), worktree=True)
    night.submit(checkout=REPO, base="v1")
    night.restart()
    starts = only(Start, night.do("resume"))
    assert [(each.wants_worktree, each.base) for each in starts] == [
        (True, "release"),
        (True, "v1"),
    ]


def test_a_job_that_took_no_turn_is_not_resumed_in_the_shared_checkout():
    night = Scenario()
    member = night.start(checkout=REPO, source=Source.PARALLEL_TEAM)  # its WorktreeReady is lost
    night.start(checkout=REPO)
    night.edit(member)
    resumed = {start.agent_id: start for start in only(Start, night.restart())}
    assert resumed[member].wants_worktree is True
