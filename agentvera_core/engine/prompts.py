"""What an agent is launched with, and what it is told next."""

from ..effects import Start
from .agent import Agent
from .fleet import Fleet

CONTINUE = "Your last turn was cut short. Check what is already done, then carry on with the task."
_RESTATED = "Here is your task again, in case it was lost. Do not redo what is already done."


def next_prompt(agent: Agent, mail: tuple[str, ...]) -> str:
    """The job itself until work on it has begun, and then the mail."""
    restated = (_RESTATED,) if agent.conversation.id else ()
    task = () if agent.conversation.has_work else (*restated, agent.job.prompt)
    return "\n\n".join((*task, *mail)) or CONTINUE


def start_effect(fleet: Fleet, agent: Agent, prompt: str) -> Start:
    job, conversation, worktree = agent.job, agent.conversation, agent.folder.worktree
    return Start(
        agent_id=agent.id,
        run_id=str(agent.run_id),
        job=job,
        prompt=prompt,
        folder=worktree.folder if worktree else job.cwd,
        tier=agent.model.tier,
        model=agent.model.name,
        resume=conversation.id if conversation.abilities.resume else None,
        wants_worktree=agent.wants_worktree,
        worktree=worktree,
        base=job.base or (agent.checkout.head if agent.checkout else None),
        builds_on=fleet.dependencies.worktrees_before(agent),
        parent_id=agent.parent_id,
        helper_tools=fleet.settings.helpers.enabled and agent.parent_id is None,
        supervised=agent.is_unattended or agent.watch.detector is not None,
    )
