"""Carrying out one tool call, and putting its answer as text and as data."""

from collections.abc import Mapping
from typing import Any

import attrs

from .._logs import masked_logger
from ..errors import AgentveraError, JobError
from ..helpers import MAX_WAIT_SECONDS, HelperReply, HelperTools, describe_helper
from ..status import AgentStatus, State
from ..text import MAX_OUTPUT_CHARS, clip
from .tools import TOOLS, WAIT
from .wire import Result

_log = masked_logger(__name__)


@attrs.frozen
class ToolResponse:
    result: Result
    note: str
    helpers: tuple[AgentStatus, ...] = ()

    @property
    def is_error(self) -> bool:
        """Whether the call itself failed. Bad news of a helper is a good answer."""
        return self.result in (Result.REFUSED, Result.INVALID, Result.UNAVAILABLE)

    @property
    def text(self) -> str:
        """Several helpers share the room of one result, so a listing cannot flood a model."""
        room = MAX_OUTPUT_CHARS // max(len(self.helpers), 1)
        described = [_describe(helper, room) for helper in self.helpers]
        return "\n\n".join(filter(None, [self.note, *described]))

    @property
    def report(self) -> dict[str, Any]:
        helpers = [_report(helper) for helper in self.helpers]
        return {"result": self.result.value, "note": self.note, "helpers": helpers}


async def answer(tools: HelperTools, name: str, arguments: Mapping[str, Any]) -> ToolResponse:
    """Whatever goes wrong becomes an answer that the caller can read."""
    if (tool := TOOLS.get(name)) is None:
        known = ", ".join(TOOLS)
        return ToolResponse(
            Result.INVALID, f"There is no tool {clip(name, 80)!r}. There are: {known}."
        )
    try:
        keywords = tool.check(arguments)
        if "timeout" in keywords:
            keywords["timeout"] = min(keywords["timeout"], MAX_WAIT_SECONDS)
        reply: HelperReply = await getattr(tools, tool.operation)(**keywords)
    except JobError as error:
        return ToolResponse(Result.INVALID, str(error))
    except AgentveraError as error:
        return ToolResponse(Result.REFUSED, str(error))
    except Exception:
        _log.exception("%s failed", name)
        return ToolResponse(
            Result.UNAVAILABLE,
            f"{name} failed inside the host, whose log has the cause. "
            "See agent_status before you try again.",
        )
    return ToolResponse(_news(reply) if tool is WAIT else Result.OK, reply.note, reply.helpers)


def _describe(helper: AgentStatus, room: int) -> str:
    if len(helper.text) <= room:
        return describe_helper(helper)
    shortened = describe_helper(attrs.evolve(helper, text=clip(helper.text, room)))
    return f"{shortened}\n(Shortened. For all of it, call agent_status with only this id.)"


def _news(reply: HelperReply) -> Result:
    if reply.timed_out:
        return Result.STILL_WORKING
    return Result.HELPER_IN_TROUBLE if any(map(_in_trouble, reply.helpers)) else Result.OK


def _in_trouble(helper: AgentStatus) -> bool:
    cut_short = helper.state.ended and helper.state is not State.DONE and not helper.handed_in
    return cut_short or bool(helper.attention)


def _report(helper: AgentStatus) -> dict[str, Any]:
    return {
        "id": helper.id,
        "name": helper.job.name,
        "agent": helper.job.agent,
        "access": helper.job.access.value,
        "state": helper.state.value,
        "working": helper.working,
        "handed_in": helper.handed_in,
        "text": helper.text,
        "last_output": helper.last_output,
        "error": helper.error,
        "attention": helper.attention,
        "worktree": attrs.asdict(helper.worktree) if helper.worktree else None,
    }
