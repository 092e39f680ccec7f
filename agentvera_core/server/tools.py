"""The five tools, defined once: schemas, argument checks and sub-commands all come from here.

The command reads this on every call, so it needs only the standard library.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ..errors import JobError
from ..text import clip, did_you_mean

SERVER_NAME = "agentvera-agents"


class Kind(NamedTuple):
    """A type of argument, as an error names it and as a schema does."""

    noun: str
    schema: Mapping[str, Any]
    accepts: Callable[[Any], bool]


TEXT = Kind("text", {"type": "string"}, lambda value: isinstance(value, str))
_MAX_NAME_CHARS = 200
NAME = Kind(
    f"text of at most {_MAX_NAME_CHARS} characters, with no NUL",
    TEXT.schema,
    lambda value: isinstance(value, str) and len(value) <= _MAX_NAME_CHARS and "\0" not in value,
)
FLAG = Kind("true or false", {"type": "boolean"}, lambda value: isinstance(value, bool))
SECONDS = Kind(
    "a number of seconds, 0 or more",
    {"type": "number", "minimum": 0},
    lambda value: type(value) in (int, float) and value >= 0,
)
IDS = Kind(
    "a list of helper ids",
    {"type": "array", "items": TEXT.schema},
    lambda value: isinstance(value, list) and all(map(TEXT.accepts, value)),
)
_LEVELS = ["read-only", "edit", "workspace", "full"]
ACCESS = Kind(
    f"one of {', '.join(_LEVELS)}", {"type": "string", "enum": _LEVELS}, _LEVELS.__contains__
)


class Parameter(NamedTuple):
    name: str
    kind: Kind
    description: str
    required: bool = False


class Tool(NamedTuple):
    """`operation` names both the method of `HelperTools` and the sub-command."""

    name: str
    operation: str
    summary: str
    advice: str
    parameters: tuple[Parameter, ...]
    read_only: bool = False

    @property
    def description(self) -> str:
        return f"{self.summary} {self.advice}"

    @property
    def schema(self) -> dict[str, Any]:
        return {
            "type": "object",
            "properties": {
                each.name: {**each.kind.schema, "description": each.description}
                for each in self.parameters
            },
            "required": [each.name for each in self.parameters if each.required],
            "additionalProperties": False,
        }

    def check(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The keywords for the operation, or one `JobError` for all that is wrong with them.

        >>> WAIT.check({"ids": "a1", "timeout": None})
        {'ids': ['a1']}
        """
        known = [parameter.name for parameter in self.parameters]
        unknown = [name for name in arguments if name not in known]
        problems = [
            f"{self.name} has no argument {_shown(name)}."
            + (did_you_mean(name, known) or f" It takes: {', '.join(known)}.")
            for name in unknown[:5]
        ]
        keywords = {}
        for name, kind, _, required in self.parameters:
            value = arguments.get(name)  # some models send null for all that they leave out
            if kind is IDS and isinstance(value, str):
                value = [value]
            if kind.accepts(value):
                keywords[name] = value
            elif value is not None:
                problems.append(f"{name} must be {kind.noun}; got {_shown(value)}.")
            elif required:
                problems.append(f"{self.name} needs the argument {name!r}.")
        if problems:
            raise JobError(" ".join(problems))
        return keywords


def _shown(value: object) -> str:
    return clip(repr(value), 80)


_ID = Parameter("id", TEXT, "The helper's id.", required=True)
_IDS = Parameter("ids", IDS, "Which helpers. By default, all of yours.")

SPAWN = Tool(
    "spawn_agent",
    "spawn",
    "Open a helper: another coding agent that works on one task while you go on.",
    "Returns its id without waiting for the work; get the result with wait_agent. Use it for a "
    "sizeable task that stands alone, and do small ones yourself. Only a few helpers may run at "
    "once, and a helper cannot open others.",
    (
        Parameter(
            "prompt",
            TEXT,
            "The whole task. The helper sees none of your conversation, so give the goal, the "
            "files, how to check the work and what to report.",
            required=True,
        ),
        Parameter("name", NAME, "A few words that name the helper, and its branch."),
        Parameter(
            "agent",
            TEXT,
            "Its CLI, such as claude, codex, gemini or opencode. By default, the same as yours.",
        ),
        Parameter("model", TEXT, "simple, normal, hard, or a model's name. Best left out."),
        Parameter("access", ACCESS, "What it may do: by default the same as you, and never more."),
        Parameter(
            "worktree",
            FLAG,
            "Give it its own git worktree, on a new oto/ branch from your last commit, without "
            "your uncommitted changes. Nothing is merged for you. Choose this if it edits code "
            "while you or another helper do; otherwise it works in your folder.",
        ),
    ),
)
WAIT = Tool(
    "wait_agent",
    "wait",
    "Wait until a helper hands in its work, fails or needs attention, and read its result.",
    "Returns at the first such news, so call it again for the others. A time-out is a normal "
    "answer: the helper is still running. If you run as a background job, the cheap way to wait "
    "long is to end your turn: you get another, with the result, when a helper hands in.",
    (_IDS, Parameter("timeout", SECONDS, "Seconds to wait: 50 by default, and at most.")),
    read_only=True,
)
STATUS = Tool(
    "agent_status",
    "status",
    "Show your helpers now: state, result, branch and changed files.",
    "Does not wait, and can read a result again. To learn when a helper finishes, use wait_agent "
    "instead of calling this over and over.",
    (_IDS,),
    read_only=True,
)
MESSAGE = Tool(
    "message_agent",
    "message",
    "Send a helper a correction or a further task.",
    "It arrives when the helper's current turn ends. A helper that has stopped is resumed with "
    "its conversation, if the limits allow. Get its answer with wait_agent.",
    (
        _ID,
        Parameter("text", TEXT, "What to tell it.", required=True),
        Parameter("interrupt", FLAG, "Cut its current turn short, to deliver this at once."),
    ),
)
STOP = Tool(
    "stop_agent",
    "stop",
    "Stop a helper that you no longer need, and free its place.",
    "Its files, branch and result are kept, and message_agent can resume it.",
    (_ID,),
)

TOOLS: Mapping[str, Tool] = {tool.name: tool for tool in (SPAWN, WAIT, STATUS, MESSAGE, STOP)}
TOOL_NAMES = tuple(TOOLS)

INSTRUCTIONS = (
    f"You can hand tasks to helper agents with the tools of the MCP server {SERVER_NAME}: "
    "spawn_agent(prompt, name?, agent?, worktree?) opens one, wait_agent(ids?) returns a result, "
    "agent_status(ids?) lists them, message_agent(id, text) instructs one and stop_agent(id) stops "
    f"one. Without these tools, run `{SERVER_NAME} --help`. A helper sees none of your "
    "conversation. Give one that edits code its own worktree; its branch is never merged for you. "
    "If you run as a background job, you can end your turn while helpers work: you get another, "
    "with their results."
)
