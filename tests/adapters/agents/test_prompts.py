"""A prompt reaches the model as text, whatever a CLI would make of its signs."""

import attrs
import pytest

from agentvera_core.adapters import AgentCli
from agentvera_core.adapters.agents import CATALOGUE
from agentvera_core.adapters.agents.command import Command
from agentvera_core.adapters.agents.plan import Confinement, Plan
from agentvera_core.adapters.agents.sandbox import Mode, PathRules
from tests.adapters.agents.wires import acp_in_a_turn

MARK = "\u200b"


def sent_over_acp(prompt, **plan):
    wire = acp_in_a_turn(**plan)
    wire.dialect.send(prompt)
    return wire.last["params"]["prompt"][0]["text"]


def line_for(cli, prompt):
    dialect = Command(Plan(cli=cli, folder="/repo"))
    dialect.send(prompt)
    return dialect.output[0].decode()


@pytest.mark.parametrize("lead", ["", " \n", "\ufeff", "\n\ufeff "])
@pytest.mark.parametrize("command", ["/clear", "$help", "!touch x", "***SAVE_HISTORY x"])
def test_a_prompt_that_begins_like_a_command_is_marked_as_text(lead, command):
    prompt = lead + command
    assert sent_over_acp(prompt) == MARK + prompt
    assert MARK + prompt in line_for(CATALOGUE["aider"], prompt)


@pytest.mark.parametrize("prompt", ["Mend /tmp/x!", "Then\n/clear", "**Mend** it", "# Task"])
def test_any_other_prompt_is_sent_as_written(prompt):
    assert sent_over_acp(prompt) == prompt


def test_a_command_with_no_model_gets_its_input_as_written():
    assert MARK not in line_for(AgentCli("mine", "cat", protocol="command"), "/tmp/x")


@pytest.fixture
def confined(tmp_path):
    """The fields of a plan whose folder lies beside a hidden one."""
    for name in "repo", "login":
        (tmp_path / name).mkdir()
    (tmp_path / "repo/link").symlink_to("../login/key")
    rules = PathRules()
    rules.set(tmp_path / "login", Mode.HIDDEN)
    return {"folder": tmp_path / "repo", "confinement": Confinement(rules=rules, inner_rules=rules)}


@pytest.mark.parametrize("sign", ["@", "See (@", "@ ", "@@", "a@b,@"])
@pytest.mark.parametrize(
    "path", ["{root}/login/key", "../login/key", "../login/a@b", "link:1-9", "/proc/self/environ"]
)
def test_a_mention_of_a_hidden_file_is_broken(tmp_path, confined, sign, path):
    path = path.format(root=tmp_path)
    assert sent_over_acp(sign + path, **confined) == sign + MARK + path
    assert sent_over_acp(sign + path, folder=confined["folder"]) == sign + path


def test_a_mention_too_deep_to_follow_is_broken(confined):
    assert sent_over_acp("@" + "a/" * 150, **confined) == f"@{MARK}" + "a/" * 150


def test_other_uses_of_the_sign_are_sent_as_written(confined):
    prompt = "@app.py @/components/x @types/node @property me@example.invalid @~2 @@ -1 +1 @@"
    assert sent_over_acp(prompt, **confined) == prompt


def test_a_mention_in_the_repositorys_instructions_is_broken_too(confined):
    instructions = {confined["folder"] / "AGENTS.md": "See @link"}
    confined["confinement"] = attrs.evolve(confined["confinement"], instructions=instructions)
    told = acp_in_a_turn(**confined).last["params"]["prompt"][-1]["text"]
    assert told.endswith(f"See @{MARK}link")
