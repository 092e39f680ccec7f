"""A merge queue, whose scripted agent is wrong once: python examples/merge_queue.py REPOSITORY"""

import sys

import anyio

from agentvera_core import Job, Orchestrator, Settings, Source
from agentvera_core.adapters import LocalAgents
from agentvera_core.testing import SCRIPTED, script

PROMPT = script(
    *({"write": "answer.txt", "text": "41\n"}, {"say": "All tests pass."}, {"end_turn": True}),
    *({"write": "answer.txt", "text": "42\n"}, {"say": "Mended."}),
    task="Give the answer",
)


async def main(repository: str) -> str | None:
    job = Job(
        PROMPT,
        source=Source.MERGE_QUEUE,
        agent="scripted",
        cwd=repository,
        access="full",
        worktree=True,
        check="grep -x 42 answer.txt",  # its failures go back to the agent
    )
    async with Orchestrator(Settings(), process=LocalAgents(SCRIPTED)) as fleet:
        result = await fleet.wait(await fleet.submit(job))
        if not (result.checked and (tree := result.worktree)):
            return f"Not merged: {result.attention or result.error}"
        await anyio.run_process(["git", "merge", "-q", tree.commit], cwd=repository)
    print(f"Merged {tree.branch} ({result.verdict}): {result.text}")
    return None


if __name__ == "__main__":
    sys.exit(anyio.run(main, sys.argv[1]))
