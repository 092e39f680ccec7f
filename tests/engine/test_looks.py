"""A host that looks at the folder only when the engine asks must get the decisions of one that
looks after every command."""

import itertools

import pytest

from agentvera_core import Action
from agentvera_core.effects import Probe, Send
from agentvera_core.events import FilesChanged, ToolCall, ToolStarted, TurnEnded, TurnStarted
from tests.support.scenario import Scenario, only


class Host:
    def __init__(self, **supervisor):
        self.scenario = Scenario(supervisor=supervisor)
        self.agent = self.scenario.start()
        self.content = self.looks = 0
        self._numbers = itertools.count()
        self.sees(FilesChanged("0"))

    @property
    def status(self):
        return self.scenario.engine.agent(self.agent)

    @property
    def rules(self):
        return [step.finding.rule for step in self.status.steps]

    def sees(self, *events):
        return self._answer(self.scenario.see(self.agent, *events))

    def _answer(self, effects):
        if only(Probe, effects):
            self.looks += 1
            effects += self.sees(FilesChanged(str(self.content)))
        return effects

    def runs(self, command="make", output="built", *, times=1, failed=False):
        for _ in range(times):
            call = ToolCall("shell", "Bash", command, output, failed)
            self.sees(ToolStarted("shell", "Bash", command), call)

    def searches(self):
        number = next(self._numbers)
        self.runs(f"grep -r name{number}", f"found in file {number}")

    def edits_by_shell(self):
        self.content += 1
        self.runs(f"sed -i s/a/{self.content}/ app.py", "")

    def edits_by_tool(self):
        self.content += 1
        self.sees(ToolCall("edit", "Edit", f"app.py {self.content}", "ok", False))

    def waits(self, minutes, doing=lambda: None):
        for _ in range(minutes * 4):
            self._answer(self.scenario.advance(seconds=15))
            if self.rules:
                return
            doing()

    def takes_the_step(self):
        if only(Send, self.sees(TurnEnded("interrupted"))):
            self.sees(TurnStarted())


def test_a_healthy_agent_costs_one_look_in_ten_minutes():
    host = Host()
    for _ in range(65):
        host.edits_by_tool()
        host.waits(1, host.searches)
    assert (host.rules, host.looks) == ([], 6)


def test_an_agent_that_edits_only_by_shell_is_not_idle():
    host = Host()
    for _ in range(4):
        host.edits_by_shell()
        host.waits(18, host.searches)
    assert host.rules == []
    assert host.looks == 4 * 3 + 3  # every five minutes, and after the edits that come late


@pytest.mark.parametrize("runs", [1, 2, 3, 4])
def test_a_shell_edit_between_runs_starts_the_count_again(runs):
    host = Host()
    host.searches()
    for _ in range(8):
        host.runs(times=runs)
        host.edits_by_shell()
    host.runs(times=4)
    assert host.rules == []


def test_a_command_that_edits_each_time_is_no_loop():
    host = Host()
    host.searches()
    for _ in range(20):
        host.content += 1
        host.runs("./migrate-next", "ok")
    assert host.rules == []


@pytest.mark.parametrize("edit", [Host.edits_by_shell, Host.edits_by_tool, Host.searches])
@pytest.mark.parametrize("failed", [False, True])
def test_an_edit_before_a_loop_does_not_put_off_the_fifth_run(edit, failed):
    host = Host()
    edit(host)
    host.runs(times=4, failed=failed)
    assert host.rules == []
    host.runs(failed=failed)
    assert host.rules == ["repeat"]


def test_many_silent_edits_are_not_going_nowhere():
    host = Host()
    for _ in range(200):
        host.edits_by_shell()
    assert host.rules == []


def test_the_idle_minutes_count_from_the_edit_and_not_from_the_look():
    host = Host()
    host.waits(2)
    host.edits_by_shell()
    began = host.scenario.clock.now()
    host.waits(40)
    assert (host.rules, host.status.steps[0].at - began) == (["idle"], 20 * 60)


def test_among_other_calls_an_edit_is_dated_within_five_minutes():
    host = Host()
    host.edits_by_shell()
    began = host.scenario.clock.now()
    host.waits(40, host.searches)
    assert host.rules == ["idle"]
    assert 20 * 60 <= host.status.steps[0].at - began <= 25 * 60


def test_a_command_that_ends_past_the_idle_limit_is_looked_at_first():
    host = Host()
    host.waits(19)
    host.sees(ToolStarted("shell", "Bash", "./generate"))
    host.scenario.advance(seconds=90)
    host.content += 1
    host.sees(ToolCall("shell", "Bash", "./generate", ""))
    host.waits(19)
    assert host.rules == []


def test_only_a_change_after_the_alert_ends_the_attention():
    host = Host()
    host.edits_by_shell()
    for _ in Action:
        host.runs(times=5, failed=True)
        host.takes_the_step()
    host.sees(TurnStarted())
    host.searches()
    assert host.status.attention
    host.edits_by_shell()
    assert not host.status.attention


def test_an_edit_before_a_redirect_does_not_reset_the_ladder():
    host = Host(idle_rule=False)
    host.edits_by_shell()
    host.runs(times=5, failed=True)
    host.takes_the_step()
    host.searches()
    host.scenario.advance(minutes=30)
    host.runs(times=5, failed=True)
    assert [step.action for step in host.status.steps] == [Action.REDIRECT, Action.SWITCH_MODEL]


def test_a_routine_call_leaves_the_host_nothing_to_do():
    host = Host()
    engine = host.scenario.engine
    host.searches()
    assert engine.was_routine
    host.edits_by_tool()  # its first edit is saved
    assert not engine.was_routine
    host.runs(times=2)  # this brings a `Probe`
    assert not engine.was_routine


@pytest.mark.parametrize(("edit", "minute"), [(Host.edits_by_tool, 11), (Host.edits_by_shell, 17)])
def test_an_edit_that_is_taken_back_before_the_idle_limit_counts(edit, minute):
    host = Host()
    host.waits(minute, host.searches)
    edit(host)
    host.content = 0
    host.runs("git checkout .", "")
    host.waits(19, host.searches)
    assert host.rules == []


def test_one_unanswered_look_does_not_make_a_busy_editor_idle():
    host = Host()
    for _ in range(19):
        host.edits_by_tool()
        host.waits(1)
    for _ in range(8):
        host.scenario.advance(seconds=15)
    assert host.rules == []


def test_a_command_that_hangs_after_an_edit_is_found_within_five_minutes():
    host = Host()
    host.edits_by_tool()
    began = host.scenario.clock.now()
    host.sees(ToolStarted("shell", "Bash", "pytest"))
    host.waits(120)
    assert host.rules == ["idle"]
    assert 80 * 60 <= host.status.steps[0].at - began <= 85 * 60


def test_a_long_command_that_keeps_writing_is_not_idle():
    def write():
        host.content += 1

    host = Host()
    host.searches()
    host.sees(ToolStarted("shell", "Bash", "./convert-all"))
    host.waits(130, write)
    assert host.rules == []


@pytest.mark.parametrize("edits", range(8, 20))
def test_silent_edits_leave_room_for_a_few_dead_ends(edits):
    host = Host()
    for _ in range(edits):
        host.edits_by_shell()
    for tool in ("pytest", "tox", "nox"):
        host.runs(tool, f"{tool}: command not found", failed=True)
    assert host.rules == []


def test_an_edit_before_the_alert_keeps_the_attention_though_the_agent_outruns_the_look():
    host = Host()
    for _ in range(2):
        host.runs(times=5, failed=True)
        host.takes_the_step()
    host.edits_by_tool()
    host.edits_by_tool()
    host.runs(times=4, failed=True)
    fifth, sixth = ToolCall("shell", "Bash", "make", "built", True), ToolStarted("shell")
    host.sees(fifth, sixth)  # the look is answered only after both
    assert host.status.attention
