"""The policies with no engine: a host that has its own runner, and its own way to tell a person."""

from collections.abc import Iterator

from agentvera_core import (
    Action,
    DailyQuota,
    EscalationLadder,
    PriorityQueue,
    SlotPolicy,
    Source,
    StuckDetector,
    SystemClock,
    UsageGate,
)
from agentvera_core.escalation import redirect_text, stuck_alert
from agentvera_core.events import ToolCall

clock = SystemClock()


class Runner:
    """Stands in for the host's own agent process. One of its jobs loops, whatever it is told."""

    def __init__(self, job: str) -> None:
        self.job = job

    def calls(self) -> Iterator[ToolCall]:
        for _ in range(100 if self.job == "flaky-test" else 1):
            yield ToolCall("shell", "sh", "pytest -x", "1 failed", failed=True)

    def redirect(self, text: str) -> None:
        print(f"  interrupted, and told: {text.splitlines()[0]}")

    def use_hard_model(self) -> None:
        print("  moved to the hard model")


def notify(title: str, body: str) -> None:
    print(f"  ALERT {title}: {body.splitlines()[0]}")


def supervise(runner: Runner) -> None:
    detector, ladder = StuckDetector(clock=clock), EscalationLadder(clock=clock)
    for call in runner.calls():
        if finding := detector.observe(call):
            action = ladder.climb(finding)
            if action is Action.NOTIFY:
                alert = stuck_alert(runner.job, ladder.episode)
                notify(alert.title, alert.body)
                return
            if action is Action.SWITCH_MODEL:
                runner.use_hard_model()
            runner.redirect(redirect_text(finding))


def main() -> None:
    slots, quota, gate = SlotPolicy(3), DailyQuota(40, clock=clock), UsageGate(85, clock=clock)
    queue: PriorityQueue[str, str] = PriorityQueue()
    queue.push("flaky-test", Source.AUTOMATION, "work")
    queue.push("docs", Source.AUTOMATION, "personal")
    queue.push("merge-41", Source.MERGE_QUEUE, "work")
    gate.report("personal", 91)

    # Asking is free, and spending is a separate step.
    while not (slots.check() or quota.check()):
        if (job := queue.pop(lambda account, resumed: not gate.check(account))) is None:
            break
        slots.commit(job)
        quota.commit()
        print(f"{job} runs")
        supervise(Runner(job))
        slots.release(job)
    print(f"{', '.join(queue)} waits: {gate.waits('personal')[0].detail}")


if __name__ == "__main__":
    main()
