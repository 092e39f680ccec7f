from pathlib import Path

import attrs
import pytest

from agentvera_core import Access, Job, JobError, Source
from agentvera_core.events import ToolCall
from agentvera_core.text import MAX_OUTPUT_CHARS, MAX_PROMPT_CHARS
from tests.support.scenario import job


def test_defaults():
    plain = job()
    assert (plain.account, plain.access, plain.network) == ("claude", Access.WORKSPACE, False)


def test_fields_work_as_people_type_them():
    typed = job(source="Merge queue", access="READ_ONLY", cwd=Path("/repo"), model=" Hard")
    assert (typed.source, typed.access) == (Source.MERGE_QUEUE, Access.READ_ONLY)
    assert (typed.cwd, typed.model) == ("/repo", "hard")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"prompt": ""}, "not empty"),
        ({"prompt": " \n"}, "not empty"),
        ({"prompt": None}, "must be text"),
        ({"prompt": "x" * (MAX_PROMPT_CHARS + 1)}, "limit is 1,000,000"),
        ({"source": "automaton"}, "Did you mean 'automation'"),
        ({"access": "all"}, "read-only, edit, workspace, full"),
        ({"agent": ""}, "agent must be text"),
        ({"key": 7}, "key must be text"),
        ({"cwd": "a\0b"}, "cwd must be text"),
        ({"model": "automatc"}, "Did you mean 'automatic'"),
        ({"network": "no"}, "network must be true or false"),
        ({"worktree": "no"}, "worktree must be true or false"),
        ({"trust_project": None}, "trust_project must be true or false"),
        ({"shared_folder": 1}, "shared_folder must be true or false"),
        ({"setup": ["uv", "sync"]}, "setup must be text"),
        ({"base": ""}, "base must be text"),
        ({"base": "main", "worktree": False}, "worktree cannot be false"),
        ({"after": [7]}, "Each of after, readable and writable must be text"),
        ({"after": "other", "source": "user"}, "never waits"),
        ({"readable": {"/data": True}}, "must be text"),
        ({"writable": ["a\0b"]}, "no NUL"),
        ({"data": {1, 2}}, "fit for JSON"),
        ({"supervisor": {"repeat_cont": 8}}, "Did you mean 'repeat_count'"),
    ],
)
def test_bad_job_names_its_cause(fields, message):
    with pytest.raises(JobError, match=message):
        job(**fields)


def test_one_name_or_path_stands_for_a_list_of_one():
    typed = job(after="upgrade", readable=Path("/data"), writable=["/a", Path("/b"), "/a"])
    assert (typed.after, typed.readable, typed.writable) == (("upgrade",), ("/data",), ("/a", "/b"))


def test_default_account_follows_the_cli_and_a_named_one_stays():
    assert attrs.evolve(job(), agent="codex").account == "codex"
    assert attrs.evolve(job(account="second"), agent="codex").account == "second"
    assert job(account="claude") == job()


def nested(depth):
    data = 1
    for level in range(depth):
        data = [data] if level % 2 else {"in": data}
    return data


def test_data_may_reach_its_limits():
    assert job(data=nested(64)).data == nested(64)
    assert len(job(data="x" * 999_998).data) == 999_998


@pytest.mark.parametrize("depth", [65, 330, 5000])
def test_data_that_is_too_deep_is_refused(depth):
    with pytest.raises(JobError, match="more than 64 levels"):
        job(data=nested(depth))


def test_data_that_is_too_large_or_endless_is_refused():
    endless, doubling = [], [1]
    endless.append(endless)
    for _ in range(60):
        doubling = [doubling, doubling]
    for data in ("x" * 999_999, [10**9] * 100_000, endless, doubling):
        with pytest.raises(JobError, match="the limit"):
            job(data=data)


def test_table_needs_the_required_fields():
    table = {"prompt": "Fix it", "source": "automation", "agent": "claude"}
    assert Job.from_mapping(table) == job("Fix it")
    with pytest.raises(JobError, match="needs: source, agent"):
        Job.from_mapping({"prompt": "Fix it"})
    with pytest.raises(JobError, match="must be a table"):
        Job.from_mapping("Fix it")


def test_name_is_safe_to_print():
    assert job(title="\x1b[31mred\x1b[0m \x1b]0;title\x07 \ud800").name == "red ]0;title"


def test_prompt_may_be_as_long_as_the_limit():
    assert len(job("x" * MAX_PROMPT_CHARS).name) <= 60


def test_job_keeps_its_own_copy_of_the_hosts_data():
    data = {"labels": ["ci"]}
    made = job(data=data)
    data["labels"].clear()
    assert made.data == {"labels": ["ci"]}


def test_huge_output_is_clipped_in_the_middle():
    output = ToolCall("shell", output="first" + "x" * 10_000_000 + "last").output
    assert len(output) <= MAX_OUTPUT_CHARS
    assert (output[:5], output[-4:]) == ("first", "last")
