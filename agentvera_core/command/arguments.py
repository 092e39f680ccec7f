"""The command line. Each subcommand names the function that carries it out."""

import argparse
import os
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

DEFAULT_STORE = Path("night.db")
_NO_OPTION = "\0"  # marks a word that begins with a dash; no real argument can hold it


def parse(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="agentvera", description="Run coding agents through a night, and stay in the loop."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    parsers = {}

    def command(name: str, module: str, summary: str, *, has_store: bool = True) -> Any:
        each = parsers[name] = commands.add_parser(name, help=summary, description=summary)
        each.set_defaults(function=f"{module}:{name}")
        each.register("type", None, _word)
        each.add_argument("--json", action="store_true", help="print JSON")
        if has_store:
            about = "the night's store (default: %(default)s)"
            each.add_argument("--store", type=_path, default=DEFAULT_STORE, help=about)
        return each.add_argument

    an_agent = "an id such as a3, or a job's key"

    add = command("run", "night", "run a TOML file of jobs, or go on with it")
    add("file", type=_path)
    add("--retry", action="store_true", help="start anew the jobs that ended without being done")
    add("--no-wait", action="store_true", help="exit when only a person can help")

    add = command("worker", "worker", "be one machine of a fleet on Temporal, until stopped")
    add("file", type=_path)

    add = command("status", "looking", "show every job, or all about one")
    add("agent", nargs="?", help=an_agent)

    add = command("say", "steering", "send an agent a message; one that has ended is resumed")
    add("agent", help=an_agent)
    add("text", nargs="+", help="or - to read it from standard input")
    add("--interrupt", action="store_true", help="do not wait for the end of its turn")

    add = command("answer", "steering", "allow or deny what an agent asks to do")
    add("agent", help=an_agent)
    add("request", nargs="?", help="needed if it has several open")
    add("decision", choices=("allow", "deny"))

    add = command("budget", "steering", "change a job's limits; one that was at its limit goes on")
    add("agent", help=an_agent)
    add("limits", nargs="+", type=_limit, metavar="LIMIT=VALUE", help="usd, tokens or minutes")

    add = command("stop", "steering", "cancel jobs; their work is kept")
    add("agents", nargs="*", metavar="agent", help=an_agent)
    add("--all", action="store_true", help="every job that has not ended")

    add = command("report", "looking", "write the morning's report, as one HTML page")
    add("-o", "--output", type=_path, help="default: the store's name, ending in .html")
    add("--recording", type=_path, help="default: the one that `run` keeps beside the store")

    add = command("replay", "looking", "see what other settings would have made of a night")
    add("recording", nargs="?", type=_path, help="default: the one beside the store")
    add("--settings", type=_path, metavar="FILE", help="TOML with the settings to change")
    add("--set", type=_setting, action="append", default=[], metavar="SECTION.KEY=VALUE")

    add = command("doctor", "doctor", "try the CLIs, the sandbox and the alerts", has_store=False)
    add("file", nargs="?", type=_path, help="a jobs file or a worker's, to try what it names")

    if words and words[0] in parsers:  # so that an option may stand between two other words
        return parsers[words[0]].parse_intermixed_args(_marked(words[1:]))
    return parser.parse_args(words)


def _marked(words: Sequence[str]) -> list[str]:
    """With a mark in place of ``--``, which `parse_intermixed_args` loses if it comes first."""
    end = words.index("--") if "--" in words else len(words)
    return [*words[:end], *(_NO_OPTION * word.startswith("-") + word for word in words[end + 1 :])]


def _word(text: str) -> str:
    return text.removeprefix(_NO_OPTION)


def _path(text: str) -> Path:
    """A shell leaves the tilde of ``--store=~/night.db`` as it is."""
    return Path(os.path.expanduser(_word(text)))  # noqa: PTH111 - never raises


def _limit(text: str) -> tuple[str, Any]:
    name, equals, value = (text := _word(text)).partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected a limit such as usd=10; got {text!r}")
    return name.strip(), _value(value)


def _setting(text: str) -> tuple[list[str], Any]:
    name, equals, value = text.partition("=")
    if not equals or "." not in name:
        raise argparse.ArgumentTypeError(f"expected section.key=value; got {text!r}")
    return [part.strip() for part in name.split(".")], _value(value)


def _value(text: str) -> Any:
    """As TOML reads it, but a bare word needs no quotes."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        return text.strip()
