"""A merge queue: an agent works in a worktree, the host runs the checks, and failures go back.

    python examples/merge_queue.py REPOSITORY

Its agent is scripted: it gets the work wrong once, and mends it when told.
"""

import sys
from subprocess import STDOUT

import anyio

from agentvera_core import Job, Orchestrator, Settings, Source, State
from agentvera_core.adapters import LocalAgents
from agentvera_core.testing import SCRIPTED, script
from agentvera_core.text import clip

CHECKS = [sys.executable, "-B", "-c", "import answer; assert answer.VALUE == 42, answer.VALUE"]
ROUNDS = 3
COMMIT = {"shell": "git add answer.py && git commit -qm 'Give the answer'"}
PROMPT = script(
    *({"write": "answer.py", "text": "VALUE = 41\n"}, COMMIT, {"end_turn": True}),
    *({"write": "answer.py", "text": "VALUE = 42\n"}, COMMIT),
    task="Add the answer, and commit it",
)


async def land(fleet: Orchestrator, job: Job) -> bool:
    agent_id = await fleet.submit(job)
    for _ in range(ROUNDS):
        result = await fleet.wait(agent_id)
        if result.state is not State.DONE or not result.worktree or result.worktree.removed:
            print(f"Not merged: {result.attention or result.error or 'it changed nothing'}")
            return False
        checks = await anyio.run_process(
            CHECKS, cwd=result.worktree.folder, stderr=STDOUT, check=False
        )
        if checks.returncode == 0:
            await anyio.run_process(["git", "merge", "-q", result.worktree.branch], cwd=job.cwd)
            print(f"Merged {result.worktree.branch}")
            return True
        output = clip(checks.stdout.decode(errors="replace"))
        print(f"The checks failed: {output.splitlines()[-1]}")
        # This resumes the finished job in its conversation and worktree, and spends no quota.
        await fleet.message(agent_id, f"The checks failed. Mend that, and commit.\n\n{output}")
    await fleet.stop(agent_id)
    return False


async def main(repository: str) -> bool:
    job = Job(
        PROMPT,
        source=Source.MERGE_QUEUE,
        agent="scripted",
        cwd=repository,
        access="full",
        worktree=True,
    )
    async with Orchestrator(Settings(), process=LocalAgents(SCRIPTED)) as fleet:
        return await land(fleet, job)


if __name__ == "__main__":
    sys.exit(0 if anyio.run(main, sys.argv[1]) else 1)
