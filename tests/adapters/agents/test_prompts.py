"""A prompt reaches the model as text, whatever a CLI would make of its signs."""

import pytest

from agentvera_core.adapters import AgentCli
from agentvera_core.adapters.agents import CATALOGUE
from agentvera_core.adapters.agents.command import Command
from agentvera_core.adapters.agents.plan import Plan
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
