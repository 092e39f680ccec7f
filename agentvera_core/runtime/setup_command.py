"""`Job.setup`: the command that prepares a job's folder before its first prompt."""

from ..effects import Start
from ..errors import JobError, WorkspaceError
from ..jobs import Job
from ..ports import ProcessPort
from .exceptions import describe
from .services import Services

SETUP_SECONDS = 30 * 60
_OUTPUT_CHARS = 2000


def check_commands(job: Job, process: ProcessPort) -> None:
    """Raise `JobError` if the job has a set-up or a check that this port could not run."""
    field = "setup" if job.setup else "check" if job.check else None
    run_command = getattr(process, "run_command", ProcessPort.run_command)
    if field and getattr(run_command, "__func__", run_command) is ProcessPort.run_command:
        raise JobError(
            f"The job has a {field}, and {type(process).__name__} cannot run commands. "
            f"Leave {field} out, or give that process port a run_command method."
        )


def needs_setup(start: Start) -> bool:
    """Once for each worktree that is made; with none, until there is a conversation to resume."""
    is_done = start.worktree.set_up if start.worktree else bool(start.resume or start.takes_over)
    return start.job.setup is not None and not is_done


async def run_setup(start: Start, services: Services) -> None:
    """Raises `WorkspaceError`, with the end of the output, unless the command ends well."""
    assert start.job.setup
    try:
        code, output = await services.run_command(
            start, start.job.setup, network=True, seconds=SETUP_SECONDS
        )
    except Exception as error:
        raise WorkspaceError(f"Its set-up failed: {describe(error)}") from error
    if code != 0:
        how = f"failed with code {code}" if code else f"took over {SETUP_SECONDS / 60:g} minutes"
        # Masked first, or the cut could split a secret.
        end = services.masker.mask(output)[-_OUTPUT_CHARS:]
        raise WorkspaceError(f"Its set-up {how}.\n{end}".rstrip())
