"""The ``agentvera-agents`` command: the five tools, for an agent without MCP.

It starts once per call, so it and all that it imports need only the standard library.
"""

import argparse
import json
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from .client import CallFailed, Exchange, Identity
from .tools import FLAG, IDS, SECONDS, SERVER_NAME, SPAWN, TOOLS, WAIT, Parameter, Tool
from .wire import MAX_REQUEST_BYTES, REPORT_KEY, Result

_EXITS = {
    Result.OK: (0, "done; for wait, a helper handed in or none is working"),
    Result.REFUSED: (1, "refused: a limit, or not your helper"),
    Result.INVALID: (2, "a bad argument"),
    Result.UNAVAILABLE: (3, "not inside an agent that may open helpers, or no server"),
    Result.STILL_WORKING: (4, "wait timed out: the helpers are still working"),
    Result.HELPER_IN_TROUBLE: (5, "wait found a helper failed, stopped or needing attention"),
}
_INTERRUPTED = 130
_FROM_STDIN = ("prompt", "text")  # these can be longer than the system lets an argument be
_JSON_HELP = "Answer in JSON, with the keys result, note and helpers."
_EXAMPLE = f"""\
example:
  id=$({SERVER_NAME} spawn --quiet --worktree --name parser "Fix the parser's tests")
  {SERVER_NAME} wait "$id"
"""


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    try:
        if options.tool is None:
            return _bridge()
        return _run(options.tool, options)
    except KeyboardInterrupt:
        return _INTERRUPTED


def _bridge() -> int:
    from .bridge import Bridge  # the other sub-commands start sooner without it

    try:
        identity = Identity.from_environment(os.environ)
    except CallFailed as error:
        print(f"{SERVER_NAME}: {error}", file=sys.stderr)
        return _EXITS[error.result][0]
    Bridge(identity, sys.stdout.buffer).run(sys.stdin.buffer)
    return 0


def _run(tool: Tool, options: argparse.Namespace) -> int:
    try:
        identity = Identity.from_environment(os.environ)
        answer = _call(identity, tool, _arguments(tool, options))
        text, failed = answer["content"][0]["text"], answer.get("isError", False)
        report = answer["_meta"][REPORT_KEY]
    except CallFailed as error:
        text, failed = str(error), True
        report = {"result": error.result, "note": text, "helpers": []}

    if options.json:
        _print(json.dumps(report))
    elif failed:
        print(f"{SERVER_NAME}: {text}", file=sys.stderr)
    elif options.quiet:
        _print(*(helper["id"] for helper in report["helpers"]))
    else:
        _print(text)
    return _EXITS[Result(report["result"])][0]


def _arguments(tool: Tool, options: argparse.Namespace) -> dict[str, Any]:
    arguments = {each.name: getattr(options, each.name) for each in tool.parameters}
    for name in _FROM_STDIN:
        if arguments.get(name) == "-":
            arguments[name] = sys.stdin.buffer.read(MAX_REQUEST_BYTES).decode(errors="replace")
    return arguments


def _call(identity: Identity, tool: Tool, arguments: Mapping[str, Any]) -> Any:
    request = {
        "jsonrpc": "2.0",
        "id": f"command-{os.getpid()}",  # not one that the agent's MCP client might cancel
        "method": "tools/call",
        "params": {"name": tool.name, "arguments": arguments, "_meta": {REPORT_KEY: True}},
    }
    body = json.dumps(request, ensure_ascii=False).encode(errors="replace")
    response = Exchange(identity, body).answer()
    if "error" in response:
        raise CallFailed(response["error"]["message"])
    return response["result"]


def _print(*lines: str) -> None:
    try:
        sys.stdout.writelines(f"{line}\n" for line in lines)
        sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`; Python would flush, and complain, again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _as_commands(text: str) -> str:
    for tool in TOOLS.values():
        text = text.replace(tool.name, f"`{SERVER_NAME} {tool.operation}`")
    return text


def _parser() -> argparse.ArgumentParser:
    exits = "".join(f"  {code}  {meaning}\n" for code, meaning in _EXITS.values())
    parser = argparse.ArgumentParser(
        prog=SERVER_NAME,
        description="Open helper agents, and wait for, check, message and stop them.",
        epilog=f"{_EXAMPLE}\nexit codes:\n{exits}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    commands = parser.add_subparsers(title="commands", required=True)
    for tool in TOOLS.values():
        command = commands.add_parser(
            tool.operation, help=tool.summary, description=_as_commands(tool.description)
        )
        command.set_defaults(tool=tool, quiet=False)
        for parameter in tool.parameters:
            _add_parameter(command, parameter)
        forms = command.add_mutually_exclusive_group()
        forms.add_argument("--json", action="store_true", help=_JSON_HELP)
        if tool in (SPAWN, WAIT):  # elsewhere it would hide news that then counts as read
            forms.add_argument("--quiet", action="store_true", help="Print only the helpers' ids.")
    bridging = "Serve the same five tools as an MCP server on stdin and stdout."
    commands.add_parser("mcp", help=bridging, description=bridging).set_defaults(tool=None)
    return parser


def _add_parameter(parser: argparse.ArgumentParser, parameter: Parameter) -> None:
    name, kind, meaning, required = parameter
    if kind is IDS:
        parser.add_argument(name, nargs="*", metavar="id", help=meaning)
    elif required:
        parser.add_argument(name, help=meaning + (" - reads stdin." if name in _FROM_STDIN else ""))
    elif kind is FLAG:
        parser.add_argument(f"--{name}", action="store_true", help=meaning)
    else:
        read = float if kind is SECONDS else str
        parser.add_argument(f"--{name}", type=read, choices=kind.schema.get("enum"), help=meaning)
