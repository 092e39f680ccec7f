"""Where one ACP agent differs from the plain protocol, as data."""

import re
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

import attrs

from ...errors import ConfigError
from ...text import did_you_mean
from .footprint import names

_LACKS = (
    *("all_tokens", "asking", "commands", "exit_codes", "resume", "switch_model", "tool_calls"),
    *("command_interrupt", "mcp", "mcp_after_resume", "mcp_over_http"),
)
_PERIODS = ("request", "turn", "session")


def _switches(words: str | Iterable[str]) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(words)) if isinstance(words, str) else names(words)
    except ValueError as error:
        raise ConfigError(f"{words!r} cannot be split into words: {error}.") from None


def _pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, TypeError) as error:
        raise ConfigError(f"{pattern!r} is no regular expression: {error}.") from None
    return pattern


def _patterns(patterns: Iterable[str]) -> tuple[str, ...]:
    return tuple(map(_pattern, names(patterns)))


@attrs.frozen(kw_only=True)
class Quirks:
    """An agent that keeps to the protocol needs none of these.

    How to launch it. Each is words for a shell: ``NAME=value`` sets a variable, ``NAME+=a,b`` adds
    to a list in one, and any other word is one more argument. A value may hold what a path of a
    `Footprint` may.

    - `local` (on this machine), `restricted` (below full access), `offline`, `unattended`, and
      `supervised`, which switches off its own sub-agents.
    - `model`: holds ``{model}``, for an agent that takes its model only at launch.
    - `restricted_settings`: by the name of a TOML or JSON file of the user's, what to add to the
      copy that the sandbox shows in its place. None takes a key out.
    - `subagent_tools`: those that no switch removes. They are refused when it asks.
    - `fork`: for the protocol "opencode", the name that it has in the place of that one.

    What it cannot do, whatever it declares, is in `lacks`:

    - "switch_model", "resume", "tool_calls" and "exit_codes".
    - "asking": nothing makes it ask about every edit and command, so `asks` counts for nothing.
    - "command_interrupt": it heeds an interrupt only between calls. During a long command it is
      stopped and resumed instead, once the interrupt's time is up.
    - "all_tokens": its count leaves out part of the conversation, so no budget can hold it.
    - "mcp", "mcp_after_resume": it is told of the helpers' command instead.
    - "mcp_over_http": it gets the helper tools over standard input and output.

    `tells_all` is your word that it gives every call's output, and a reason whenever it ends a turn
    itself. Without that, a turn with no words after its last call is not taken for finished.

    Where the parts of a call are. Each is paths into an update, such as
    ``rawOutput.contents.*.exitCode``, of which the first that leads anywhere holds. One that
    ends like ``title~Run (.*)`` takes that group of the text there.

    - `tool_name`, `command`, `output`, `exit_code`, and `command_asked` in a request for leave.
    - `output_pieces`: output that comes bit by bit.
    - `success`: true or "completed" there means that a command went well.

    What it calls things, and which text is its own. Each pattern is a regular expression.

    - `helper_name`: matches a helper tool's name, with ``{tool}`` for the name that we gave it.
    - `patch_tool`: its name for ``apply_patch``, if it tells neither that this edits, nor what.
    - `any_mcp_tool`: its name for a call to any MCP server, until the result names the tool.
    - `confirmation`: the title of a request that is about all the calls it has just announced.
    - `noise`: is cut out of results.
    - `notice`, `retry`, `error`: match the start of a piece of text that is not the model's. An
      error counts if the turn ends on it.
    - `retry_logged`: is found in a line of standard error that tells of a retry.

    What it tells of spending. The paths lead into a notification, or into the prompt's result.

    - `retry_reason`: where a notification says why it tries again.
    - `tokens`: these add up to the count for each "request", "turn" or "session": `tokens_per`.
    - `usd`: the session's total.

    A plain command has these alone, and "commands" in `lacks` if its model can run none.

    - `noise` is cut out of its answer, and `error` then matches at the start of any line.
    - `takes_notices`: its prompt is for a model, so the standing instructions are added to it.
    - `afterwards`: a line for the shell that fails if an exit code of 0 left the work unfinished.
    """

    local: tuple[str, ...] = attrs.field(default=(), converter=_switches)
    restricted: tuple[str, ...] = attrs.field(default=(), converter=_switches)
    offline: tuple[str, ...] = attrs.field(default=(), converter=_switches)
    unattended: tuple[str, ...] = attrs.field(default=(), converter=_switches)
    supervised: tuple[str, ...] = attrs.field(default=(), converter=_switches)
    model: tuple[str, ...] = attrs.field(default=(), converter=_switches)
    restricted_settings: Mapping[str, Mapping[str, Any]] = attrs.field(factory=dict, hash=False)
    subagent_tools: tuple[str, ...] = attrs.field(default=(), converter=names)
    fork: str = ""

    lacks: tuple[str, ...] = attrs.field(default=(), converter=names)
    tells_all: bool = False

    tool_name: tuple[str, ...] = attrs.field(default=(), converter=names)
    command: tuple[str, ...] = attrs.field(default=(), converter=names)
    command_asked: tuple[str, ...] = attrs.field(default=(), converter=names)
    output: tuple[str, ...] = attrs.field(default=(), converter=names)
    output_pieces: tuple[str, ...] = attrs.field(default=(), converter=names)
    exit_code: tuple[str, ...] = attrs.field(default=(), converter=names)
    success: tuple[str, ...] = attrs.field(default=(), converter=names)

    helper_name: str = attrs.field(default="", converter=_pattern)
    patch_tool: str = ""
    any_mcp_tool: str = ""
    confirmation: str = ""
    noise: tuple[str, ...] = attrs.field(default=(), converter=_patterns)
    notice: str = attrs.field(default="", converter=_pattern)
    retry: str = attrs.field(default="", converter=_pattern)
    retry_logged: str = attrs.field(default="", converter=_pattern)
    error: str = attrs.field(default="", converter=_pattern)

    retry_reason: tuple[str, ...] = attrs.field(default=(), converter=names)
    tokens: tuple[str, ...] = attrs.field(default=(), converter=names)
    tokens_per: str = "request"
    usd: tuple[str, ...] = attrs.field(default=(), converter=names)

    takes_notices: bool = False
    afterwards: str = ""

    def __attrs_post_init__(self) -> None:
        _check_choices("lacks", self.lacks, _LACKS)
        _check_choices("tokens_per", [self.tokens_per], _PERIODS)


def _check_choices(field: str, given: Iterable[str], choices: tuple[str, ...]) -> None:
    for word in given:
        if word not in choices:
            raise ConfigError(
                f"{field} takes {', '.join(choices)}; got {word!r}.{did_you_mean(word, choices)}"
            )
