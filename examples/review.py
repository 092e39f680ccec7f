"""A second, read-only agent reviews each branch, as the host's own check.

    python examples/review.py REPOSITORY

Both agents are scripted: the reviewer objects once, and the author mends its work.
"""

import sys

import anyio

from agentvera_core import AgentStatus, Job, Orchestrator, Settings, Source
from agentvera_core.adapters import LocalAgents
from agentvera_core.testing import SCRIPTED, script

TASK = script(
    *({"write": "login.py", "text": "print(password)\n"}, {"say": "Done."}, {"end_turn": True}),
    *({"write": "login.py", "text": "print(user)\n"}, {"say": "It logs the user only."}),
    task="Log each login",
)
ASK = "Review this change. Answer with the one word APPROVED, or else say what to mend."
# With a real CLI, every review's prompt begins with ASK alone.
REVIEWS = (script({"say": say}, task=ASK) for say in ("It prints the password.", "APPROVED"))


async def main(repository: str) -> bool:
    async def review(author: AgentStatus) -> bool | str | None:
        if (tree := author.worktree) is None:
            return None
        command = ["git", "diff", "--no-ext-diff", "--no-textconv", tree.base, tree.commit]
        diff = (await anyio.run_process(command, cwd=repository)).stdout.decode(errors="replace")
        prompt = f"{next(REVIEWS)}\n\nThe task was: {author.job.name}\n\n{diff}"
        # As the user's own it never queues, so it cannot wait for the slot that the author holds.
        job = Job(prompt, source=Source.USER, agent="scripted", cwd=tree.folder, access="read-only")
        reviewer = await fleet.submit(job)
        try:
            answer = await fleet.wait(reviewer, until_idle=True)
        finally:
            with anyio.CancelScope(shield=True):  # a check that takes too long is cancelled
                await fleet.stop(reviewer)
        if not answer.handed_in:  # no fault of the author's, so a person is called
            raise RuntimeError(f"The reviewer gave no answer: {answer.error}")
        print(f"Review: {answer.text}")
        return answer.text.strip() == "APPROVED" or answer.text

    job = Job(
        TASK,
        source=Source.AUTOMATION,
        agent="scripted",
        cwd=repository,
        access="full",
        worktree=True,
    )
    async with Orchestrator(Settings(), process=LocalAgents(SCRIPTED), check=review) as fleet:
        result = await fleet.wait(await fleet.submit(job))
    print(f"{result.verdict}: {result.attention or result.error or result.text}")
    return bool(result.checked)


if __name__ == "__main__":
    sys.exit(0 if anyio.run(main, sys.argv[1]) else 1)
