"""Record a sample night: the real `Engine` on a manual clock, with scripted agents and no model.

python examples/sample_night.py night.jsonl
"""

import heapq
import itertools
import math
import random
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import attrs

from agentvera_core import Engine, Job, Settings, State, effects, events
from agentvera_core.recording import Recorder
from agentvera_core.testing import ManualClock

EVENING = datetime(2027, 1, 12, 22, tzinfo=UTC).timestamp()
HOUR = 3600

# Minutes after 22:00, source, CLI, prompt, and the script: w30 works for 30 minutes, l and c repeat
# a command 5 times, s45 stalls for up to 45 minutes, h opens two helpers, p asks permission,
# x hands in work that fails its check.
JOBS = [
    (0, "merge_queue", "claude", "Rebase and merge the billing branch", "w20 c w18"),
    (0, "automation", "claude", "Find the race condition in the job runner", "w25 h w35"),
    (0, "automation", "codex", "Upgrade the ORM and fix what breaks", "w45 c w60"),
    (2, "automation", "claude", "Make the checkout test pass again", "w12 l l w45"),
    (2, "automation", "opencode", "Fix typos in the changelog", "w14"),
    (5, "parallel_team", "claude", "Add CSV export to the reports page", "w70 x w30"),
    (5, "parallel_team", "codex", "Add retries to the webhook sender", "w20 p w55"),
    (5, "parallel_team", "codex", "Port the image tests to the new runner", "w15 l l l w30"),
    (5, "parallel_team", "claude", "Redesign the session store architecture", "w30 h w50"),
    (5, "parallel_team", "claude", "Add paging to the audit log", "w20 s45 w40"),
    (5, "parallel_team", "codex", "Add a dark theme to the settings page", "w90"),
    (130, "merge_queue", "claude", "Merge the search branch", "w14 x w6 x w8"),
    (200, "automation", "claude", "Bump the version and update the README", "w16"),
    (200, "automation", "codex", "Add tests for the invoice parser", "w65"),
]
CHECKED: dict[str, Any] = {"check": "make test", "worktree": True}
FIELDS = {  # by a word of the prompt
    **dict.fromkeys(("billing", "race", "ORM", "CSV", "retries", "Merge"), CHECKED),
    "Redesign": {"key": "store", **CHECKED},
    "dark": {"budget": {"usd": 3}},
    "paging": {"after": "store"},
}
SHARE_A_CHECKOUT = ("Bump the version and update the README", "Add tests for the invoice parser")
CHECK_SECONDS = 7 * 60
HELPERS = {"Read the logs and list the suspects": "w18", "Add a failing test for it": "w31"}
REPEATS = {
    "l": events.ToolCall("shell", "Bash", "pytest -x", "1 failed", failed=True),
    "c": events.ToolCall("shell", "Bash", "gh pr checks", "pending", failed=False),
}
PERCENT_PER_CALL = {"claude": 0.5, "codex": 0.3}
USD_PER_TOKEN = {"claude": 1.5e-6, "codex": 0.9e-6}  # made up; the third CLI reports nothing


class Night:
    def __init__(self, engine: Engine, clock: ManualClock) -> None:
        self.engine, self.clock = engine, clock
        self.count = itertools.count()
        self.agenda: list[tuple[float, int, Callable[[], object]]] = []
        self.scripts: dict[str, Iterator[float]] = {}
        self.turns: defaultdict[str, int] = defaultdict(int)
        self.edits: defaultdict[str, list[str]] = defaultdict(list)
        self.is_wrong: set[str] = set()
        self.usage: defaultdict[tuple[str, float], float] = defaultdict(float)

    def run(self) -> None:
        for minute, source, cli, prompt, script in JOBS:
            fields = next((FIELDS[word] for word in prompt.split() if word in FIELDS), {})
            job = Job(prompt, source=source, agent=cli, **fields)
            self.later(minute * 60, partial(self.add, job, script))
        self.later(8 * HOUR, self.engine.close)
        while self.agenda:
            deadline = self.engine.next_deadline() or math.inf
            self.clock.advance(max(0, min(deadline, self.agenda[0][0]) - self.clock.now()))
            if deadline <= self.agenda[0][0]:
                self.engine.tick()
            else:
                heapq.heappop(self.agenda)[2]()
            while todo := self.engine.take_effects():
                for effect in todo:
                    self.obey(effect)

    def later(self, seconds: float, action: Callable[[], object]) -> None:
        heapq.heappush(self.agenda, (self.clock.now() + seconds, next(self.count), action))

    def add(self, job: Job, script: str, parent: str | None = None) -> None:
        checkout = events.Checkout("/shop") if job.prompt in SHARE_A_CHECKOUT else None
        agent = (
            self.engine.spawn(parent, job) if parent else self.engine.submit(job, checkout=checkout)
        )
        self.scripts[agent] = self.perform(agent, job, script)

    def obey(self, effect: effects.Effect) -> None:
        if isinstance(effect, effects.Start):
            if effect.job.worktree:
                name = "-".join(effect.job.prompt.lower().split()[:4])
                tree = events.Worktree(
                    f"/w/{name}", f"/w/{name}", f"oto/{name}/work", "main", "/shop"
                )
                self.engine.observe(effect.agent_id, events.WorktreeReady(tree))
            self.reply(effect.agent_id, events.Started())
        elif isinstance(effect, effects.Interrupt):
            self.reply(effect.agent_id, events.TurnEnded("interrupted"))
        elif isinstance(effect, effects.Stop):
            self.reply(effect.agent_id, events.Exited())
        elif isinstance(effect, effects.Release):
            tree = attrs.evolve(effect.worktree, changed_files=tuple(self.edits[effect.agent_id]))
            self.engine.observe(effect.agent_id, events.WorktreeReleased(tree))
        elif isinstance(effect, effects.Check):
            fails = effect.agent_id in self.is_wrong
            result = events.Checked(effect.check_id, not fails, "2 failed, 310 passed" * fails)
            self.later(CHECK_SECONDS, partial(self.engine.observe, effect.agent_id, result))
        if isinstance(effect, effects.Start | effects.Send):
            self.later(5, partial(self.step, effect.agent_id, self.turns[effect.agent_id]))

    def reply(self, agent: str, event: events.Event) -> None:
        self.turns[agent] += 1  # whatever it was doing is over
        self.later(2, partial(self.engine.observe, agent, event))

    def step(self, agent: str, turn: int) -> None:
        if turn == self.turns[agent] and self.engine.agent(agent).state is State.WORKING:
            self.later(next(self.scripts[agent], 0), partial(self.step, agent, turn))

    def perform(self, agent: str, job: Job, script: str) -> Iterator[float]:
        """Plays the script, yielding the seconds that it thinks for."""
        see, pace = partial(self.engine.observe, agent), random.Random(job.prompt)
        for kind, minutes in ((word[0], int(word[1:] or 0)) for word in script.split()):
            if kind == "w":
                for _ in range(minutes // 2):
                    yield pace.randint(60, 180)
                    edit = f"src/part_{next(self.count)}.py"
                    self.edits[agent].append(edit)
                    see(events.ToolCall("edit", "Edit", edit, f"Wrote {edit}", False, True))
                    if price := USD_PER_TOKEN.get(job.agent):
                        see(self.read_usage(job.account))
                        tokens, is_estimate = pace.randint(40_000, 140_000), job.agent == "codex"
                        see(events.Spent(tokens, round(tokens * price, 4), is_estimate))
            elif kind in REPEATS:
                for _ in range(5):
                    yield 150
                    see(REPEATS[kind])
            elif kind == "s":
                yield minutes * 60
            elif kind == "x":
                self.is_wrong.add(agent)
                self.turns[agent] += 1
                see(events.TurnEnded(text="All tests pass."))
                yield 0
                self.is_wrong.remove(agent)
            elif kind == "p":
                see(events.PermissionAsked("1", "shell", "Bash", "pip install tenacity"))
                while self.engine.agent(agent).approvals:
                    yield 60
            else:
                for prompt, work in HELPERS.items():
                    self.add(Job(prompt, source=job.source, agent=job.agent), work, agent)
                while any(helper.working for helper in self.engine.helpers(agent)):
                    see(events.TurnEnded(text="Waiting for my helpers."))
                    yield 0
        see(events.TurnEnded(text="Done, and the tests pass."))
        yield 0

    def read_usage(self, account: str) -> events.UsageRead:
        resets_at = (
            EVENING + 4 * HOUR + (self.clock.now() - EVENING + HOUR) // (5 * HOUR) * 5 * HOUR
        )
        self.usage[account, resets_at] += PERCENT_PER_CALL[account]
        before = 12 if resets_at < EVENING + 5 * HOUR else 0
        return events.UsageRead(round(before + self.usage[account, resets_at], 1), resets_at)


def record(path: Path, **scheduler: object) -> None:
    clock = ManualClock(EVENING)
    settings = Settings.from_mapping({"scheduler": {"timezone": "UTC", **scheduler}})
    with Recorder(path) as recorder:
        Night(Engine(settings, clock=clock, listener=recorder), clock).run()


if __name__ == "__main__":
    if len(sys.argv) != 2 or Path(sys.argv[1]).exists():
        sys.exit("Name one file that does not exist yet: sample_night.py night.jsonl")
    record(Path(sys.argv[1]))
