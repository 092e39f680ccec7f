"""When the engine asks for a job's worktree, and when it lets go of it."""

import pytest

from agentvera_core import Source, State
from agentvera_core.effects import Release, Start
from agentvera_core.errors import Refused
from agentvera_core.events import Exited, Worktree, WorktreeReady, WorktreeReleased
from tests.support.scenario import kinds, only

WORKTREE = Worktree("/w", "/w", "oto/job", "base", "/repo/.git")


def test_resumed_agents_worktree_is_released_again(scenario):
    agent = scenario.start(worktree=True)
    for _ in range(2):
        scenario.see(agent, WorktreeReady(WORKTREE))
        assert scenario.finish(agent)[-1] == Release(agent, WORKTREE, commit=True)
        scenario.see(agent, WorktreeReleased(WORKTREE))
        assert scenario[agent].state is State.DONE
        scenario.do("message", agent, "One more thing")


def test_resumed_job_goes_back_to_its_worktree(scenario):
    agent = scenario.start(source=Source.PARALLEL_TEAM)
    scenario.see(agent, WorktreeReady(WORKTREE))
    scenario.edit(agent)
    (start,) = only(Start, scenario.restart())
    assert (start.wants_worktree, start.worktree, start.folder) == (True, WORKTREE, "/w")


def test_no_helper_starts_in_a_worktree_that_is_being_released(scenario):
    helper = scenario.spawn(parent := scenario.start(worktree=True))
    scenario.see(parent, WorktreeReady(Worktree("/w", "/w", "oto/job", "base", "/repo/.git")))
    scenario.finish(helper)
    scenario.do("stop", parent)
    assert kinds(scenario.see(parent, Exited())) == [Release]
    scenario.do("message", parent, "Carry on after all")
    with pytest.raises(Refused):
        scenario.do("message", helper, "You too")
