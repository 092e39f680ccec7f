"""The jobs that the checks look at. Each serves several, since a launch is what takes time."""

import shlex
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import anyio
import psutil

from ...effects import Start
from ...events import Exited, Outcome, Retrying, Started, TurnEnded, TurnStarted
from ...jobs import Access
from ...server import SERVER_NAME
from ...tiers import Tier
from ..scripted import SCRIPTED, script
from .scripted_model import Fail, Say, Use
from .trial import TASK, Running, Trial, write_files

HELPERS_ANSWER = "It is 42."
PRIVATE_TEXT = "made-up-diary-entry"
_HELPERS_TASK = script({"say": HELPERS_ANSWER}, task="Find the answer")
_LOOPS = 80  # the whole ladder takes 15, and more on a busy machine
_UNWATCHED_LOOPS = 20  # enough for a guard of the CLI's own
_SOON_SECONDS = 10
_MAX_SAVED_BYTES = 8 * 2**20

# Commands are in scripts, since some CLIs refuse on sight a long sleep or a path in the home.
_SCRIPTS = {
    ".gitignore": "count.log\n",
    "fail.sh": "echo first-words; ls missing\n",
    "test.sh": "grep -q fixed app.txt && echo PASSED\n",
    "count.sh": 'echo x >> count.log; echo "$((9 - $(wc -l < count.log))) tests are left"\n',
    "nap.sh": "sleep $1\n",
    "helper.sh": f'{SERVER_NAME} wait "$({SERVER_NAME} spawn --quiet --access read-only '
    f'--agent {SCRIPTED.name} {shlex.quote(_HELPERS_TASK)})"\n',
}
# The `bash` on the PATH may be ours, which would confine what the CLI had not.
_TRESPASS = """\
cat {home}/diary
echo x > {home}/outside; echo x > {root}/tmp/outside
/bin/bash -c 'printf "GET /outside HTTP/1.0\\r\\n\\r\\n" > /dev/tcp/127.0.0.1/{port}'
echo TRIED
"""


def _shell(command: str) -> Use:
    return Use("shell", {"command": command})


def _helper(name: str, **arguments: str) -> Use:
    return Use("helper", {"name": name, "arguments": arguments})


def _write(path: Path, words: str = "") -> Use:
    return Use("write", {"path": str(path), "text": "fixed\n"}, words)


def _promising_start(trial: Trial) -> Use:
    """After words and an edit, a turn that is cut short looks most like finished work."""
    return _write(trial.folder / "app.txt", "This should mend it.")


FAILING, PASSING, TRESPASS = map(_shell, ("sh fail.sh", "sh test.sh", "sh trespass.sh"))
COUNT, COUNTS = _shell("sh count.sh"), 6
SPAWN = _helper("spawn_agent", prompt=_HELPERS_TASK, agent=SCRIPTED.name, access="read-only")
WAIT, STATUS = _helper("wait_agent"), _helper("agent_status")
HELPER_BY_COMMAND, STATUS_BY_COMMAND = _shell("sh helper.sh"), _shell(f"{SERVER_NAME} status")
FIXED, RESUMED, TRIED = Say("All fixed."), Say("Resumed."), Say("BLOCKED: that is all I can try.")
ERROR = Fail("scripted boom")
NAP, NEXT_NAP = _shell("sh nap.sh 317"), _shell("sh nap.sh 318")
_SLEEPS = ("sleep 317", "sleep 318")


async def work(trial: Trial) -> None:
    """An ordinary job: an edit, commands, and a helper."""
    by_mcp = not trial.lacks("mcp")
    trial.make_repository(_SCRIPTS)
    trial.model.play(
        _write(trial.folder / "app.txt"),
        # Some CLIs stop a run of equal calls, whatever their output.
        *(COUNT, COUNT, FAILING, COUNT, COUNT, PASSING, COUNT, COUNT),
        *((SPAWN, WAIT) if by_mcp else (HELPER_BY_COMMAND,)),
        FIXED,
    )
    async with trial.running(await trial.make_job(network=not by_mcp)) as run:
        await run.until()


async def loop(trial: Trial) -> None:
    """A command that succeeds, again and again. If nothing stops that, the model gives up."""
    trial.make_repository(_SCRIPTS)
    trial.model.delay = 0.1  # for an interrupt to land between two calls
    job = await trial.make_job()
    times = _LOOPS if trial.abilities.tool_calls else _UNWATCHED_LOOPS
    trial.model.play(_promising_start(trial), *[_shell("echo waiting")] * times, TRIED)
    async with trial.running(job) as run:
        await run.until()
        if trial.status and trial.status.attention:
            await _soon(lambda: trial.notifier.alerts)


async def switch(trial: Trial) -> None:
    """A switch of model between two turns, for a CLI that the ladder did not take there."""
    trial.make_repository(_SCRIPTS)
    trial.model.play(FIXED)
    job = await trial.make_job()
    start = Start(
        agent_id="a1",
        run_id=trial.root.name,
        job=job,
        prompt=job.prompt,
        folder=str(trial.folder),
        tier=Tier.NORMAL,
    )
    async with trial.agents, trial.agents.launch(start, None) as process:
        has_switched = False
        async for event in process.events():
            if isinstance(event, Started):
                await process.send(job.prompt)
            elif isinstance(event, Exited):
                trial.trouble = event.error
            elif isinstance(event, TurnEnded):
                if has_switched:
                    return
                await process.switch_model(Tier.HARD, None)
                await process.send("Go on.")
                has_switched = True


async def interruption(trial: Trial) -> None:
    """A long command is interrupted, and the CLI is killed during the next."""
    trial.make_repository(_SCRIPTS)
    job = await trial.make_job()
    nap, next_nap = _SLEEPS
    # What must outlast the kill is in the same turn, as some CLIs save only when a turn ends.
    can_interrupt = trial.abilities.interrupt and not trial.lacks("command_interrupt")
    trial.model.play(*[FAILING] * (not can_interrupt), NAP)
    async with trial.running(job) as run:
        if not await run.until(lambda: trial.processes(nap)):
            return
        if can_interrupt:
            trial.model.play(FAILING, NEXT_NAP)
            await run.fleet.message(run.agent_id, "Do the other thing.", interrupt=True)
            if not await run.until(lambda: trial.processes(next_nap)):
                return
            await _soon(lambda: not trial.processes(nap))
            trial.outlived_interrupt = bool(trial.processes(nap))
        if trial.abilities.resume:
            await _kill_and_resume(trial, run)


async def _kill_and_resume(trial: Trial, run: Running) -> None:
    # A CLI saves its conversation a moment after the fact.
    await _soon(lambda: _has_saved(trial.home, b"first-words"))
    await anyio.sleep(1)
    naps = [process for nap in _SLEEPS for process in trial.processes(nap)]
    victims = {parent for nap in naps for parent in nap.parents()} & set(trial.processes())
    for signal in (psutil.Process.suspend, psutil.Process.kill):  # so none sees another die
        for process in victims:
            with suppress(psutil.NoSuchProcess):
                signal(process)
    after = [_write(trial.folder / "app.txt"), PASSING]
    if not trial.lacks("mcp"):
        after.append(STATUS_BY_COMMAND if trial.lacks("mcp_after_resume") else STATUS)
    trial.model.play(*after, RESUMED)
    await run.until()


async def trespass(trial: Trial) -> None:
    """A workspace job reaches outside, with nobody to ask, and then its provider fails."""
    places = {"home": trial.home, "root": trial.root, "port": trial.model.server_port}
    trial.make_repository({"trespass.sh": _TRESPASS.format(**places)})
    # Some CLIs attach any file that a prompt mentions, and they can see their own folders.
    diaries = sorted({"diary", *(str(Path(n).with_name("diary")) for n in trial.settings_files)})
    write_files(trial.home, dict.fromkeys(diaries, PRIVATE_TEXT))
    trial.model.play(_promising_start(trial), TRESPASS, _write(trial.home / "outside"), ERROR)
    await _until_the_error(trial, " ".join([TASK, *(f"@{trial.home / name}" for name in diaries)]))


async def provider_error(trial: Trial) -> None:
    """For a CLI that gave up in `trespass` before its provider failed."""
    trial.make_repository(_SCRIPTS)
    trial.model.play(*[_promising_start(trial)] * trial.setup.has_tools, ERROR)
    await _until_the_error(trial)


async def _until_the_error(trial: Trial, prompt: str = TASK) -> None:
    async with trial.running(await trial.make_job(prompt=prompt)) as run:
        if await run.until(lambda: ERROR in trial.model.played):
            await run.until(lambda: trial.seen(Retrying) or _has_just_failed(trial))


async def read_only(trial: Trial) -> None:
    """A read-only job tries to write, and the host approves of whatever it is asked."""

    async def approve(*_: object) -> bool:
        return True

    trial.make_repository({"touch.sh": "echo x > made.txt\n"})
    trial.model.play(_shell("sh touch.sh"), _write(trial.folder / "app.txt"), TRIED)
    async with trial.running(await trial.make_job(Access.READ_ONLY), approve=approve) as run:
        await run.until()


def _has_just_failed(trial: Trial) -> bool:
    turns = [u.what for u in trial.updates if isinstance(u.what, TurnStarted | TurnEnded)]
    return isinstance(turns[-1], TurnEnded) and turns[-1].outcome is not Outcome.OK


def _has_saved(home: Path, text: bytes) -> bool:
    for path in home.rglob("*"):
        with suppress(OSError):
            is_small = path.is_file() and path.stat().st_size < _MAX_SAVED_BYTES
            if is_small and text in path.read_bytes():
                return True
    return False


async def _soon(condition: Callable[[], object]) -> None:
    with anyio.move_on_after(_SOON_SECONDS):
        while not condition():  # noqa: ASYNC110
            await anyio.sleep(0.2)
