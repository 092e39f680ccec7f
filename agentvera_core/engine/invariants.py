"""What is true after every input, whatever the inputs were."""

from collections.abc import Iterator

from ..decisions import Reason
from ..status import State
from .agent import Agent
from .fleet import Fleet
from .machine import CHECKING, ENDED, IDLE, QUEUED, READY, RUNNING, STOPPING
from .saving import Saving, account_record, agent_values, fleet_record
from .timers import next_due


def broken_invariants(fleet: Fleet, saving: Saving) -> Iterator[str]:
    agents = fleet.roster.agents
    for agent in agents.values():
        for rule, holds in _of_agent(fleet, saving, agent):
            if not holds:
                yield f"{agent.id}, which is {agent.state}: {rule}"
    unfinished = sum(not (a.state.ended or a.parent_id) for a in agents.values())
    indexes = (fleet.timers.armed, fleet.roster.live, fleet.scheduler.queue)
    scheduler, roster = fleet.scheduler, fleet.roster
    accounts = {
        *scheduler.usage.accounts,
        *(name for _, name in scheduler.outages.lanes),
        *saving.accounts,
    }
    taken = accounts - scheduler.changed_accounts.keys()
    going_on = [agent for agent in agents.values() if not (agent.state.ended or agent.ending)]
    by_state = {i: state for state, jobs in roster.by_state.items() for i in jobs}
    in_need = {agent.id for agent in agents.values() if agent.attention}
    for rule, holds in (
        (
            "jobs are listed by state",
            by_state == {a.id: a.state for a in agents.values() if not a.parent_id},
        ),
        ("those in need are listed", in_need == roster.needing_attention.keys()),
        ("folders are listed", roster.folders_in_use() == {a.working_folder for a in going_on}),
        (
            "records equal memory",
            all(saving.accounts.get(n) == account_record(fleet, n) for n in taken),
        ),
        ("the unfinished jobs are counted", unfinished == fleet.roster.unfinished_jobs),
        ("nothing refers to a forgotten agent", all(i in agents for x in indexes for i in x)),
        ("records equal memory", saving.agents.keys() <= agents.keys() | fleet.touched.keys()),
        ("records equal memory", saving.may_fleet_differ() or saving.fleet == fleet_record(fleet)),
    ):
        if not holds:
            yield f"the fleet: {rule}"


def _of_agent(fleet: Fleet, saving: Saving, agent: Agent) -> Iterator[tuple[str, object]]:
    state, run, scheduler = agent.state, agent.run, fleet.scheduler
    live = fleet.roster.live
    saved = saving.jobs.get(agent.id), saving.agents.get(agent.id)
    is_saved = agent.id in fleet.touched or saved == (agent.job, agent_values(agent))
    yield "records equal memory", is_saved
    yield "it has a run from start to exit", state is STOPPING or bool(run) == (state in RUNNING)
    yield "a run is named and listed", bool(run) == bool(agent.run_id) == (agent.id in live)
    has_slot = agent.id in scheduler.slots.holders
    yield "a job has a slot with its run", has_slot == bool(run and agent.is_background_job)
    is_in_line = state is QUEUED and agent.is_background_job and not agent.holds.waits
    yield "a job is in line unless it is held", is_in_line == (agent.id in scheduler.queue)
    has_turn = scheduler.turns.holders.get(agent.checkout_to_write or "") == agent.id
    yield "its turn is on record", has_turn == agent.folder.has_turn
    may_write = has_turn or agent.folder.worktree or not agent.checkout_to_write
    yield "a job has its turn with its run", may_write or not run
    yield "a job that waits for others has no turn", not (has_turn and agent.waits_for_earlier)
    earlier = (fleet.roster.agents.get(job_id) for job_id in agent.earlier.ids)
    unfinished = {each.id for each in earlier if each and each.state is not State.DONE}
    yield "it knows which earlier jobs are done", unfinished == agent.earlier.unfinished.keys()
    yield "only a stopping agent has an ending", state is STOPPING or agent.ending is None
    yield "only an accepted hand-in is done", state is not State.DONE or agent.result.is_accepted
    is_unchecked = state is State.DONE and agent.claim.checked is False
    yield "a failing check is never done", not is_unchecked
    yield "only an agent with a claim is checked", state is not CHECKING or agent.claim.is_check_due
    yield "only a ready agent has approvals", state in READY or not (run and run.approvals.open)
    yield "only a run has unconfirmed mail", run or not agent.mailbox.unconfirmed
    is_at_rest = state in (QUEUED, IDLE, STOPPING, *ENDED)
    yield "only an agent at rest is held", is_at_rest or not agent.holds.waits
    is_timed = agent.holds.back_off_ends is not None
    yield "a back-off has an end", is_timed == agent.holds.has(Reason.BACK_OFF)
    yield "its need of a person is announced", agent.attention == agent.announced_attention
    due, armed = next_due(agent), fleet.timers.armed.get(agent.id)
    yield "its next deadline is armed", armed[:2] <= due if armed and due else not (armed or due)
    if state is STOPPING:
        waits_for = (
            run or agent.folder.is_releasing or not all(h.state.ended for h in agent.helpers)
        )
        yield "it is stopping for a reason", waits_for
    if state.ended:
        has_mail = agent.mailbox.waiting and not agent.parent_id  # a helper's may be kept
        yield "its worktree is released", not agent.folder.must_release
        yield "its turn is over", not has_turn
        yield "its helpers have ended", all(helper.state.ended for helper in agent.helpers)
        yield "nothing waits for it", not (has_mail or agent.attention)
