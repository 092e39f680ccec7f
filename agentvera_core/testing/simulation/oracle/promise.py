"""How a promise is written: a function, and the things that it is shown."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from .fleet import Agent, Fleet

Promise = Callable[[Fleet, Agent, Any], None]
PROMISES: defaultdict[object, list[Promise]] = defaultdict(list)


class Violation(AssertionError):
    """The engine broke a rule."""

    def __init__(self, rule: str, agent_id: str | None = None) -> None:
        super().__init__(rule)
        self.rule = rule
        self.agent_id = agent_id


def require(holds: object, rule: str) -> None:
    if not holds:
        raise Violation(rule)


def on(*tags: object) -> Callable[[Promise], Promise]:
    """Show the promise each thing with one of these tags, before it joins the agent's history."""

    def register(promise: Promise) -> Promise:
        for tag in tags:
            PROMISES[tag].append(promise)
        return promise

    return register
