"""A synchronous host on the Engine: threads and a queue, with no event loop and no extra.

Its "agent" is Python, and each prompt is a program.
"""

import queue
import subprocess
import sys
import threading

from agentvera_core import Engine, Job, Settings, Source, SystemClock
from agentvera_core.effects import Notify, Start, Stop
from agentvera_core.events import Abilities, Event, Exited, Outcome, Started, TurnEnded

ONE_SHOT = Abilities(
    message=False, interrupt=False, switch_model=False, resume=False, tool_calls=False
)
Inbox = queue.Queue[tuple[str, Event]]


def follow(process: subprocess.Popen[str], start: Start, inbox: Inbox) -> None:
    """On a thread of its own. Only the main thread touches the engine."""
    inbox.put((start.agent_id, Started(abilities=ONE_SHOT)))
    output, error = process.communicate(start.prompt)
    outcome = Outcome.ERROR if process.returncode else Outcome.OK
    inbox.put((start.agent_id, TurnEnded(outcome, text=output.strip(), error=error.strip())))
    inbox.put((start.agent_id, Exited(process.returncode)))


def main() -> None:
    clock, inbox = SystemClock(), Inbox()
    engine = Engine(Settings.from_mapping({"scheduler": {"max_running": 2}}), clock=clock)
    processes: dict[str, subprocess.Popen[str]] = {}
    for program in ("print(6 * 7)", "raise SystemExit('no luck')", "print('third')"):
        engine.submit(Job(program, source=Source.AUTOMATION, agent="python"))

    while True:
        # A host that must survive a crash saves engine.take_changes() here, before it acts.
        for effect in engine.take_effects():
            match effect:
                case Start(run_id=run_id):
                    pipe = subprocess.PIPE
                    process = processes[run_id] = subprocess.Popen(
                        [sys.executable], stdin=pipe, stdout=pipe, stderr=pipe, text=True
                    )
                    threading.Thread(target=follow, args=(process, effect, inbox)).start()
                case Stop(run_id=run_id):
                    processes[run_id].kill()
                case Notify(alert=alert):
                    print(alert.title)
                    engine.alerts_sent(alert.id)
        if all(agent.state.ended for agent in engine.status().agents):
            break
        deadline = engine.next_deadline()
        try:
            engine.observe(*inbox.get(timeout=deadline and max(0, deadline - clock.now())))
        except queue.Empty:
            engine.tick()

    for agent in engine.status().agents:
        print(f"{agent.id} {agent.state}: {agent.text or agent.error}")


if __name__ == "__main__":
    main()
