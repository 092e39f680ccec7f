"""Stuck detection on recorded steps, against the OpenHands SDK's detector."""

import functools
import json
import logging
import math
import os
import uuid
from collections.abc import Callable
from pathlib import Path

from agentvera_core import StuckDetector, SystemClock
from agentvera_core.effects import Interrupt
from agentvera_core.events import ToolCall

from . import stuck_corpus
from .harness import CAVEAT, Bench, Figures, Row, Watch, benchmark, peer, require
from .workloads import healthy_calls, working_agent

SAMPLE_STEPS = 5000  # storing OpenHands' events, which is not timed, is slow


def sample(bench: Bench) -> list[list[ToolCall]]:
    if not bench.corpus:
        return [list(healthy_calls(50, seed)) for seed in range(bench.size(40))]
    runs = [run.calls for run in stuck_corpus.load(bench.corpus)]
    return runs[:: math.ceil(sum(map(len, runs)) / bench.size(SAMPLE_STEPS, 200))]


@functools.cache
def openhands() -> tuple[Callable, Callable]:
    """Makers of a step's two events, and of a conversation's state with its detector."""
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # or the import fetches a price list
    os.environ["OPENHANDS_SUPPRESS_BANNER"] = "1"
    sdk = peer("openhands.sdk")
    from openhands.sdk.conversation.state import ConversationState
    from openhands.sdk.conversation.stuck_detector import StuckDetector as Detector
    from openhands.sdk.event import ActionEvent, ObservationEvent
    from openhands.sdk.llm import MessageToolCall
    from openhands.sdk.tool import Action, Observation

    logging.disable(logging.WARNING)
    action_type = type("RecordedAction", (Action,), {"__annotations__": {"input": str}})
    result_type = type("RecordedResult", (Observation,), {})
    agent = sdk.Agent(llm=sdk.LLM(model="gpt-4o-mini", usage_id="never-called"), tools=[])

    def events(call: ToolCall) -> tuple:
        call_id, arguments = uuid.uuid4().hex, json.dumps({"input": call.input})
        tool = {"tool_name": call.name, "tool_call_id": call_id}
        sent = MessageToolCall(id=call_id, name=call.name, arguments=arguments, origin="completion")
        action = ActionEvent(
            thought=[],
            action=action_type(input=call.input),
            tool_call=sent,
            llm_response_id=call_id,
            **tool,
        )
        result = result_type.from_text(call.output, is_error=bool(call.failed))
        return action, ObservationEvent(observation=result, action_id=action.id, **tool)

    def conversation(folder: Path) -> tuple:
        workspace = sdk.LocalWorkspace(working_dir=str(folder))
        state = ConversationState.create(id=uuid.uuid4(), agent=agent, workspace=workspace)
        return state, Detector(state)

    return events, conversation


@benchmark(
    "µs",
    Row("StuckDetector, all rules", "OpenHands' StuckDetector", ahead=3),
    Row("Engine.observe", "OpenHands' StuckDetector", ahead=2),
)
def detector(bench: Bench) -> Figures:
    """CPU per step, on whole runs taken evenly from the corpus (about 5,000 steps). Building events
    is timed on neither side. Ours includes recording the step; OpenHands' is `is_stuck()` alone, on
    its real conversation state, with warm caches. The rules differ, so the findings do too."""
    runs, alarms = sample(bench), set()
    steps = sum(map(len, runs))

    def agree(fired: list[bool]) -> None:
        alarms.add(tuple(fired))
        require(len(alarms) == 1, "the engine interrupts just the runs that the detector flags")

    def alone() -> float:
        observers = [StuckDetector(clock=SystemClock()).observe for _ in runs]
        with Watch(steps) as watch:
            findings = [list(map(*pair)) for pair in zip(observers, runs, strict=True)]
        agree([any(each) for each in findings])
        return watch.cpu

    def in_engine() -> float:
        agents = [working_agent(SystemClock()) for _ in runs]
        with Watch(steps) as watch:
            for (engine, agent_id), calls in zip(agents, runs, strict=True):
                for call in calls:
                    engine.observe(agent_id, call)
        agree([Interrupt in map(type, engine.take_effects()) for engine, _ in agents])
        return watch.cpu

    def theirs() -> float:
        (events, conversation), total = openhands(), 0.0
        for calls in runs:
            state, judge = conversation(bench.folder)
            for call in calls:
                for event in events(call):
                    state.append_event(event)
                judge.is_stuck()
                with Watch(3) as watch:
                    judge.is_stuck(), judge.is_stuck(), judge.is_stuck()
                with Watch(3) as empty:  # reading the clock is no part of its cost
                    pass
                total += watch.cpu - empty.cpu
            require(len(state.events) == 2 * len(calls), "every step in the history")
        return total / steps

    cases = {
        "StuckDetector, all rules": alone,
        "Engine.observe": in_engine,
        "OpenHands' StuckDetector": theirs,
    }
    caveat = {} if bench.corpus else {CAVEAT: "no corpus, so these are generated steps"}
    return bench.compare(cases, rounds=7) | caveat
