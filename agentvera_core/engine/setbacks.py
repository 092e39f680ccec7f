"""What an agent's errors, crashes, limits and provider faults call for, once they are counted."""

import re

import attrs

from ..events import Outcome, TurnEnded
from ..policy.backoff import Backoff
from ..policy.outages import FAILED_LAUNCHES
from ..status import State
from .agent import Agent

MAX_ERRORS = 10
_MAX_HAND_OVERS = 2
# For adapters that pass their provider's words on as a plain error.
_FULL_CONTEXT = re.compile(
    r"""(?ix) (prompt|input)\ is\ too\ long | too\ large\ to\ compact
    | maximum\ (context|prompt)\ length
    | context[\ _]?(window|length|size|limit)[\ _]?((is|was|has\ been)\ )?(exceeded|full)
    | (exceed(s|ed)?|out\ of\ room\ in)\ ([\w']+\ ){0,3}context\ (window|length|size|limit)
    | (input|prompt)\ token\ count\ .{0,20}exceeds\ the\ (maximum|limit)"""
)
RETRY = Backoff(5, 300)
_UNTRIED_FIRST_SECONDS = 5
_CLI_UPDATE_SECONDS = 120  # for so long a CLI that is updating itself may fail to launch


@attrs.frozen
class Retry:
    why: str
    after_seconds: float


@attrs.frozen
class Park:
    """Behind the gate that has just closed on its account or CLI."""


@attrs.frozen
class HandOver:
    """To a new conversation."""


@attrs.frozen
class Fail:
    why: str = ""  # by default, its last error
    ending: State = State.FAILED


Plan = Retry | Park | HandOver | Fail | None


def tells_of_full_context(turn: TurnEnded) -> bool:
    return turn.outcome is Outcome.ERROR and _FULL_CONTEXT.search(turn.error) is not None


def after_failed_turn(agent: Agent, outcome: Outcome) -> Plan:
    if outcome is Outcome.CONTEXT_FULL and agent.conversation.abilities.message:
        if agent.retries.full_contexts <= _MAX_HAND_OVERS:
            return HandOver()
        times = agent.retries.full_contexts
        return Fail(f"Its context was full in {times} conversations. {agent.result.error}")
    if outcome is Outcome.LIMIT:
        return Park()
    if outcome is Outcome.PROVIDER_FAULT:
        return _retry(agent, "its provider is failing", agent.current_run.provider_faults)
    return Fail() if outcome is Outcome.FATAL else after_error(agent)


def after_error(agent: Agent) -> Plan:
    if agent.retries.errors >= MAX_ERRORS:
        return Fail(f"{MAX_ERRORS} errors in a row. The last: {agent.result.error}")
    return _retry(agent, "retrying after an error", agent.retries.errors)


def after_blameless_exit(agent: Agent) -> Plan:
    return _retry(agent, "its process had to be ended", failures=1)


def after_failed_launch(agent: Agent, *, is_cli_at_fault: bool) -> Plan:
    if agent.retries.failed_launches >= FAILED_LAUNCHES and not is_cli_at_fault:
        return Fail(ending=State.INTERRUPTED if agent.conversation.has_work else State.FAILED)
    is_last_try = agent.retries.failed_launches == FAILED_LAUNCHES - 1 and not is_cli_at_fault
    return Retry("its launch failed", _CLI_UPDATE_SECONDS if is_last_try else RETRY.first_seconds)


def after_back_off(agent: Agent, outage_seconds_left: float, *, has_fallback: bool) -> Plan:
    """Untried jobs go first after an outage, in case only the tried ones are broken. One with
    a fallback stays in the queue, or it could never move."""
    if agent.retries.failed_launches and outage_seconds_left and not has_fallback:
        return Retry("its launch failed", outage_seconds_left + _UNTRIED_FIRST_SECONDS)
    return None


def _retry(agent: Agent, why: str, failures: int) -> Plan:
    return Retry(why, RETRY.after(failures)) if agent.conversation.abilities.message else None
