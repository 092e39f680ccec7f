"""Jobs whose access cannot be held on this machine, refused with the ways out."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path

import attrs

from ...errors import JobError
from ...jobs import Access, Job
from .catalogue import footprint_of
from .cli import AgentCli
from .dialect import Dialect
from .sandbox import find_program, masked_paths

_GET_BUBBLEWRAP = "On Linux, install bubblewrap and allow it user namespaces."
_FAR_CHECK = """\
folder=$PWD top=$(git rev-parse --show-toplevel 2>/dev/null || pwd)
while [ "$folder" != "$HOME" ]; do
    for name in {names}; do
        [ -e "$folder/$name" ] || continue
        echo "It would run what $folder/$name says. Give the job trust_project=True." >&2
        exit 1
    done
    [ "$folder" -ef "$top" ] || [ -z "$folder" ] && break
    folder=${{folder%/*}}
done
exec "$@"
"""


def check_job(
    job: Job,
    cli: AgentCli,
    dialect: type[Dialect],
    variables: Mapping[str, str],
    *,
    has_bubblewrap: bool,
) -> None:
    """For a job with less than full access. Raises `JobError`."""
    _check_cli(job, cli, dialect, has_bubblewrap=has_bubblewrap)
    if cli.prefix:
        return
    for field in ("readable", "writable"):
        for path in getattr(job, field):
            if not os.path.exists(os.path.expanduser(path)):  # noqa: PTH110, PTH111 - never raise
                is_pattern = not set(path).isdisjoint("$*?")
                advice = (
                    "Only ~ is expanded, no variable or pattern" if is_pattern else "Make it first"
                )
                raise JobError(f"{field} names {path!r}, which does not exist. {advice}.")
    can_run_commands = has_bubblewrap or find_program("srt", variables.get("PATH", os.defpath))
    if (job.setup or job.check) and not can_run_commands and not job.trust_project:
        raise JobError(cannot_confine("the job's setup" if job.setup else "the job's check"))


def _check_cli(job: Job, cli: AgentCli, dialect: type[Dialect], *, has_bubblewrap: bool) -> None:
    if not dialect.asks(cli):
        may_ask = dialect.talks and "asking" not in cli.quirks.lacks
        vouch = " If it always asks before acting, add it with asks=True." if may_ask else ""
        refusal = f"{cli.name} cannot be held to {job.access} access"
        if not has_bubblewrap:
            install = "" if cli.prefix else f" {_GET_BUBBLEWRAP}"
            raise JobError(
                f'{refusal}. Give the job access="full", or choose another CLI.{vouch}{install}'
            )
        if job.access is Access.EDIT:
            raise JobError(
                f"{refusal}, since nothing keeps it from running commands. "
                f'Give the job access="workspace", or choose another CLI.{vouch}'
            )
        if not (job.network or footprint_of(cli).uses_shell):
            raise JobError(
                f"{refusal} with no network, since its commands cannot be cut off from its own "
                f"connection. Give the job network=True, or choose another CLI.{vouch}"
            )
    if has_bubblewrap or cli.prefix or job.trust_project:
        return
    if found := masked_paths(footprint_of(cli), Path(job.cwd).expanduser().resolve()):
        raise JobError(
            f"{cli.name} would run what {found[0]} says, and no sandbox here can hide it. "
            f"Give the job trust_project=True, or choose another CLI. {_GET_BUBBLEWRAP}"
        )


def refusing_project_settings(cli: AgentCli) -> AgentCli:
    """For another machine, where only a shell can look: it exits if the folder has any."""
    if not (masked := footprint_of(cli).masked):
        return cli
    script = _FAR_CHECK.format(names=shlex.join(masked))
    return attrs.evolve(cli, command=("sh", "-c", script, "sh", *cli.command))


def cannot_confine(what: str) -> str:
    return (
        f"No sandbox here can confine {what}. {_GET_BUBBLEWRAP} Elsewhere, install srt "
        "(npm install -g @anthropic-ai/sandbox-runtime). "
        "Or give the job trust_project=True, to run it unconfined."
    )
