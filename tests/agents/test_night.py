"""A whole night on a real project, by the installed command alone, with the real CLIs."""

import json
import re
import shlex
import subprocess
import sys
import tarfile
import threading

import pytest

from tests.agents.bench import PROGRAMS
from tests.command.support import jobs_text, until
from tests.support.git import commit, git, make_repo
from tests.support.manual import ROOT
from tests.support.scripted_model import next_step, script

pytestmark = [pytest.mark.night, pytest.mark.timeout(3600)]

PROJECT = "click==8.5.1"
PATIENCE = 1500
CUT_BY_THE_KILL = (6, 7, 8)
STUCK, OVER_BUDGET = 12, 13
AFTER = {3: [1], 4: [1, 2], 9: [6], 10: [7, 8], 14: [STUCK], 15: [4, 10, 14]}
TOP = """
[alerts]
desktop = false

[defaults]
cwd = "click"
worktree = true
readable = ["wheels"]
setup = "uv venv -q --python {python} && uv pip install -q --no-index -f {wheels} -e . pytest"
budget = {{ usd = 5 }}
"""


def pip(python, *words):
    subprocess.run([python, "-m", "pip", "-q", *map(str, words)], check=True)


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    folder = tmp_path_factory.mktemp("downloads")
    pip(sys.executable, "wheel", "--no-deps", "-w", folder, ROOT)
    pip(sys.executable, "download", "--no-deps", "--no-binary=click", "-d", folder, PROJECT)
    return folder


def work(number, value="right"):
    """Adds a module to click and a test of it. Done twice, it would show in the module."""
    imports = "".join(f"import click._task{each}\\n" for each in AFTER.get(number, ()))
    test = (
        f"{imports}from click._task{number} import VALUE\\ndef test(): assert VALUE == 'right'\\n"
    )
    return {
        "shell": f"echo \"VALUE = '{value}'\" >> src/click/_task{number}.py; "
        f'printf "{test}" > tests/test_task{number}.py'
    }


def task(number):
    claim = {"say": f"Task {number} is finished, and all tests pass."}
    steps = {
        5: [work(5, "wrong"), claim],
        6: [work(6), claim | {"held": 6}],
        7: [work(7), claim | {"held": 7}],
        8: [work(8), {"shell": "sleep 987"}, claim],
        STUCK: [{"shell": "cat build.lock", "loop": True}],
        OVER_BUDGET: [{"shell": "ls"}, {"shell": "ls src"}, work(OVER_BUDGET), claim],
    }.get(number, [work(number), {"shell": ".venv/bin/pytest -q tests/test_parser.py"}, claim])
    return {
        "key": f"task{number}",
        "prompt": f"Task {number}\n{script(*steps)}",
        "agent": "codex" if number % 2 else "claude",
        "after": [f"task{each}" for each in AFTER.get(number, ())],
        "check": f".venv/bin/pytest -q tests/test_basic.py tests/test_task{number}.py",
    } | ({"budget": {"tokens": 1}} if number == OVER_BUDGET else {})


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_fifteen_tasks_on_click_with_a_kill_and_a_stuck_agent(bench, downloads, source):
    root, model = bench.root, bench.model
    url = (
        next(downloads.glob("*.whl")).as_uri()
        if source == "wheel"
        else f"git+file://localhost{ROOT}"
    )
    subprocess.run([sys.executable, "-m", "venv", root / "env"], check=True)
    pip(root / "env/bin/python", "install", f"agentvera_core[cli] @ {url}", "uv")
    pip(sys.executable, "download", "-d", root / "wheels", "pytest", "flit_core>=3.11,<4")
    with tarfile.open(next(downloads.glob("click-*.tar.gz"))) as sdist:
        sdist.extractall(root / "unpacked", filter="data")
    repo = make_repo(next((root / "unpacked").iterdir()).rename(root / "click"), {})
    start = commit(repo, {})
    top = TOP.format(python=(root / "env/bin/python").resolve(), wheels=root / "wheels")
    (root / "jobs.toml").write_text(jobs_text(*map(task, range(1, 16)), top=top))
    outside_checkout = [
        p for p in bench.environment["PATH"].split(":") if not p.startswith(str(ROOT))
    ]
    path = ":".join([str(root / "env/bin"), str(PROGRAMS), *outside_checkout])
    terminal = {"cwd": root, "env": bench.environment | {"PATH": path}, "text": True}

    held, killed = set(), threading.Event()

    def hold_until_the_kill(request):
        if number := next_step(request, model.rules).get("held"):
            held.add(number)
            killed.wait(PATIENCE)

    model.answer = hold_until_the_kill
    mend = {"shell": "sed -i s/wrong/right/ src/click/_task5.py"}
    model.rules["FAILED tests/test_task5.py"] = [mend, {"say": "Mended."}]

    def agentvera(*words):
        done = subprocess.run(["agentvera", *words], capture_output=True, **terminal)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def jobs():
        return json.loads(agentvera("status", "--store", "night.db", "--json"))["agents"]

    def once(condition):
        def look():
            assert host.poll() is None, "The host has ended."
            return condition()

        return until(look, PATIENCE)

    def shown(start):
        line = once(lambda: re.search(f"(?m)^  agentvera ({start} .*)\n", log.read_text()))
        return shlex.split(line[1])

    print(agentvera("doctor", "jobs.toml"))
    run, log = ["agentvera", "run", "jobs.toml", "--store", "night.db"], root / "screen"
    with log.open("w") as screen:
        host = subprocess.Popen(run, stdout=screen, stderr=screen, **terminal)
        try:
            once(lambda: held == {6, 7} and bench.processes("sleep 987"))
            host.kill()
            host.wait()
            until(lambda: not bench.processes())
            killed.set()
            states = [job["state"] for job in jobs()]
            assert "done" in states
            assert [states[number - 1] for number in CUT_BY_THE_KILL] == ["queued"] * 3

            host = subprocess.Popen(run, stdout=screen, stderr=screen, **terminal)
            assert shown(f"budget a{OVER_BUDGET}")[-1].startswith("tokens=")
            agentvera("budget", f"task{OVER_BUDGET}", "tokens=1_000_000")
            advice = f"No lock file is needed. {script(work(STUCK), {'say': 'Unstuck.'})}"
            agentvera(*shown(f"say a{STUCK}")[:-1], advice)
            assert host.wait(PATIENCE) == 0
        finally:
            killed.set()
            host.terminate()
            host.wait()
            print(log.read_text())

    results = jobs()
    assert [(job["state"], job["checked"]) for job in results] == [("done", True)] * 15
    for number, job in enumerate(results, start=1):
        tree = job["worktree"]
        assert (
            git(repo, "show", f"{tree['branch']}:src/click/_task{number}.py") == "VALUE = 'right'"
        )
        assert sorted(tree["changed_files"]) == [
            f"src/click/_task{number}.py",
            f"tests/test_task{number}.py",
        ]
        assert job["spent"]["usd"] > 0
    assert [step["action"] for step in results[STUCK - 1]["steps"]] == [
        "redirect",
        "switch_model",
        "notify",
    ]
    assert results[4]["text"] == "Mended."
    assert (git(repo, "rev-parse", "HEAD"), git(repo, "status", "--short")) == (start, "")
    starts = re.findall(r"(?m)^\S+ +(a\d+) .* starts \(", log.read_text())
    assert sorted(starts) == sorted(job["id"] for job in results)

    requests = len(model.requests)
    assert "Every job is done" in agentvera(*run[1:])
    assert len(model.requests) == requests
    agentvera("report", "--store", "night.db", "-o", "night.html")
    assert all(job["worktree"]["branch"] in (root / "night.html").read_text() for job in results)
    print(agentvera("replay", "--set", "scheduler.max_running=6"))
