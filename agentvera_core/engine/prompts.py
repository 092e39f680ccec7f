"""What an agent is launched with, and what it is told next."""

from ..effects import Check, Start
from ..events import Checkout
from ..jobs import Access, Job
from ..text import tail
from .agent import Agent
from .claim import Reminder
from .fleet import Fleet

CONTINUE = "Your last turn was cut short. Check what is already done, then carry on with the task."
_RESTATED = "Here is your task again, in case it was lost. Do not redo what is already done."
REMINDERS = {
    Reminder.NOBODY_IS_THERE: (
        "Nobody is there to answer questions or to grant requests, and you have changed no file. "
        "Go on with the task as given, and make the decisions that it needs yourself. If it is "
        "finished as it is, say so. If you cannot do it, begin your answer with `BLOCKED:` and "
        "say what is missing."
    ),
    Reminder.COMMANDS_WILL_BE_STOPPED: (
        "Whatever you still have running in the background, or planned for later, will be stopped "
        "when this turn ends. If you need a result from it, wait for that now, within this turn. "
        "Then give your final answer."
    ),
    Reminder.COMMANDS_WERE_STOPPED: (
        "What you left running in the background was stopped when your process ended. If you "
        "need its result, run it again and wait for it within this turn. Then give your answer."
    ),
}
_OUTPUT_CHARS = 8000


def next_prompt(agent: Agent, mail: tuple[str, ...]) -> str:
    """The job itself until work on it has begun, and then the mail."""
    restated = (_RESTATED,) if agent.conversation.id else ()
    whole_task = (*restated, agent.job.prompt, agent.conversation.hand_over)
    task = () if agent.conversation.has_work else filter(None, whole_task)
    return "\n\n".join((*task, *mail)) or CONTINUE


def failed_check_text(job: Job, output: str) -> str:
    command = f" Its command is `{job.check}`." if job.check else ""
    return (
        f"The task is not done: your work did not pass its check.{command} Mend the cause, and do "
        "not weaken the check. If you cannot, begin your answer with `BLOCKED:` and say why. "
        f"The end of the output:\n\n{tail(output, _OUTPUT_CHARS).strip() or '(none)'}"
    )


def background_ended_text(output: str) -> str:
    news = tail(output, _OUTPUT_CHARS)
    return f"What you left running has ended. {news}\n\nFinish the task, and report the result."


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
        trusted_checkout=_checkout_of_confined(fleet.roster.parent_of(agent)),
        helper_tools=fleet.settings.helpers.enabled and agent.parent_id is None,
        supervised=agent.is_unattended or agent.watch.detector is not None,
        takes_over=bool(conversation.hand_over) and not conversation.has_work,
    )


def _checkout_of_confined(parent: Agent | None) -> Checkout | None:
    """A repository that a confined agent has made itself could have git run anything."""
    if parent is None or parent.job.access is Access.FULL:
        return None
    worktree = parent.folder.worktree
    return Checkout(worktree.path, worktree.branch) if worktree else parent.checkout


def check_effect(fleet: Fleet, agent: Agent, check_id: str) -> Check:
    worktree = agent.folder.worktree
    return Check(
        agent_id=agent.id,
        run_id=str(agent.run_id),
        check_id=check_id,
        job=agent.job,
        folder=worktree.folder if worktree else agent.job.cwd,
        worktree=worktree,
        seconds=fleet.settings.hand_in.check_minutes * 60,
    )
