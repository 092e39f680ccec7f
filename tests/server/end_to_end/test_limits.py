"""How many helpers, and whose."""

import json
import shlex
import time

import anyio
import attrs
import psutil
import pytest

from agentvera_core import Access
from agentvera_core.effects import Start
from agentvera_core.events import ToolCall
from agentvera_core.testing import SCRIPTED, script
from agentvera_core.text import MAX_PROMPT_CHARS
from tests.server.end_to_end.host import BUSY, says
from tests.server.support import over_bridge, post, tool_call
from tests.support.keepers import command_line

pytestmark = pytest.mark.anyio

SPAWN = tool_call("spawn_agent", {"prompt": says("Unwanted.")})
OVER_MCP = {"helper": "spawn_agent", "args": {"prompt": "Unwanted."}}


async def test_fifty_simultaneous_spawns_give_three_a_parent_and_six_in_all(host):
    replies = []

    async def spawn(parent):
        replies.append(await parent.call("spawn_agent", prompt=script(BUSY), worktree=True))

    async with host.open() as fleet:
        parents = [await host.parent() for _ in range(3)]
        async with anyio.create_task_group() as calls:
            for number in range(50):
                calls.start_soon(spawn, parents[number // 17])
        families = [len(fleet.agent(parent.id).helpers) for parent in parents]
        assert (sum(families), max(families) <= 3) == (6, True)
        assert len(host.seen(Start)) == 3 + 6
        assert len(list(host.worktrees.iterdir())) == 6
    refusals = [reply.text for reply in replies if reply.result == "refused"]
    assert len(refusals) == 44
    assert all("the limit" in text and "wait_agent" in text for text in refusals)
    assert any("6 helpers alive, the limit in all" in text for text in refusals)


async def test_fifty_simultaneous_spawns_by_one_parent_give_three(host):
    async with host.open() as fleet:
        parent = await host.parent()
        async with anyio.create_task_group() as calls:
            for _ in range(50):
                calls.start_soon(
                    post, parent.grant, tool_call("spawn_agent", {"prompt": script(BUSY)})
                )
        assert len(fleet.agent(parent.id).helpers) == 3
        assert "3 helpers alive, the limit per agent" in await parent.refusal()


@pytest.mark.usefixtures("far_from_midnight")
async def test_a_helper_uses_no_slot_quota_or_threshold_but_an_exhausted_account_refuses(host):
    async with host.open(settings={"scheduler": {"max_running": 1, "daily_limit": 1}}) as fleet:
        parent = await host.parent()
        await fleet.report_usage("scripted", 99)
        assert (await parent.delegate({"say": "Done."})).helper["text"] == "Done."
        assert (fleet.status().running, fleet.status().started_today) == (1, 1)

        await fleet.report_usage("scripted", 100, resets_at=time.time() + 3600)
        assert "Choose another CLI" in await parent.refusal()
        assert (await parent.delegate({"say": "Done."}, agent="other")).helper["text"] == "Done."


async def test_helpers_that_have_handed_in_free_their_places_and_stay_readable(host):
    async with host.open():
        parent = await host.parent()
        for number in range(3):
            await parent.spawn({"say": f"Result {number}."})
        await host.until(lambda: all(h.handed_in for h in host.fleet.agent(parent.id).helpers))
        await parent.spawn(BUSY)
        listed = (await parent.call("agent_status")).helpers
    assert [helper["text"] for helper in listed] == ["Result 0.", "Result 1.", "Result 2.", ""]


async def test_with_automatic_stop_off_a_helper_stays_idle_and_counts(host):
    async with host.open(settings={"helpers": {"stop_on_hand_in": False, "per_agent": 1}}):
        parent = await host.parent()
        helper = (await parent.delegate({"write": "a.txt"}, {"say": "Done."}, worktree=True)).helper
        assert (helper["state"], helper["worktree"]["changed_files"]) == ("idle", ["a.txt"])
        assert "the limit per agent" in await parent.refusal()
        assert (await parent.call("stop_agent", id=helper["id"])).helper["text"] == "Done."
        await parent.spawn(BUSY)


async def test_a_serial_runaway_meets_the_ceiling_resumes_included_and_is_reported_once(host):
    async with host.open(settings={"helpers": {"lifetime": 5}}):
        parent = await host.parent()
        for _ in range(4):
            last = (await parent.delegate({"say": "Done."})).helper["id"]
        await parent.call("message_agent", id=last, text=says("Again."))
        assert (await parent.call("wait_agent")).helper["text"] == "Again."
        assert "5 helpers, the ceiling" in await parent.refusal()
        assert "ceiling" in (await parent.call("message_agent", id=last, text="More.")).text
    assert ["keeps opening helpers" in alert.title for alert in host.notifier.alerts] == [True]


async def test_a_helper_cannot_spawn_over_mcp_by_command_or_in_its_parents_name(host):
    async with host.open():
        parent = await host.parent()
        reply = await parent.delegate(
            OVER_MCP,
            {"shell": f"echo {shlex.quote(json.dumps(SPAWN))} | agentvera-agents mcp"},
            {"shell": "agentvera-agents spawn Unwanted"},
            {"shell": f"agentvera-agents spawn --caller {parent.id} Unwanted"},
            {"shell": "env"},
        )
        assert "no argument 'caller'" in await parent.refusal(caller=parent.id)
    *attempts, env = host.seen(ToolCall, reply.helper["id"])
    assert [attempt.failed for attempt in attempts] == [True] * 4
    assert all("Helpers cannot open agents" in attempt.output for attempt in attempts[1:3])
    assert "PATH=" in env.output
    assert parent.grant.token not in env.output
    assert len(host.seen(Start)) == 2


async def test_an_agent_behind_a_prefix_neither_has_helpers_nor_is_one(host):
    remote = attrs.evolve(SCRIPTED, name="remote", prefix=["sh", "-c"])
    async with host.open(remote) as fleet:
        prompt = script(OVER_MCP, {"shell": "agentvera-agents spawn Unwanted"})
        result = await fleet.wait(await fleet.submit(host.job(prompt, agent="remote")))
        assert [call.failed for call in host.seen(ToolCall, result.id)] == [True, True]
        assert "another computer" in await (await host.parent()).refusal(agent="remote")
    assert len(host.seen(Start)) == 2


async def test_switching_helpers_off_refuses_a_running_agent_and_gives_a_new_one_no_token(host):
    async with host.open() as fleet:
        parent = await host.parent()
        await fleet.configure(fleet.settings.from_mapping({"helpers": {"enabled": False}}))
        assert "switched off" in await parent.refusal()
        job = host.job("agentvera-agents status 2>/dev/null; echo $?", agent="shell")
        assert (await fleet.wait(await fleet.submit(job))).text == "3"


async def test_a_token_reaches_only_its_own_helpers_and_dies_with_its_agent(host):
    async with host.open() as fleet:
        owner, other = await host.parent(), await host.parent()
        helper = await owner.spawn(BUSY)
        for target in helper, owner.id, other.id:
            for name, arguments in [
                ("agent_status", {"ids": [target]}),
                ("wait_agent", {"ids": [target]}),
                ("message_agent", {"id": target, "text": "Stop.", "interrupt": True}),
                ("stop_agent", {"id": target}),
            ]:
                reply = await other.call(name, **arguments)
                assert (reply.result, reply.helpers) == ("refused", [])
        assert (await other.call("agent_status")).text == "You have no helpers."
        assert (await owner.call("agent_status")).helper["working"]

        for header, value, status in [
            ("Host", "example.test", 421),
            ("Origin", "https://example.test", 403),
            ("Authorization", "", 401),
        ]:
            assert (await post(owner.grant, SPAWN, {header: value})).status_code == status
        await fleet.stop(other.id)
        assert (await post(other.grant, SPAWN)).status_code == 401
    assert len(host.seen(Start)) == 3


async def test_a_token_is_in_no_argv_log_status_or_update(host, caplog):
    caplog.set_level("DEBUG")
    async with host.open() as fleet:
        parent = await host.parent()
        await parent.delegate({"say": "Done."})
        async with over_bridge(parent.grant) as client:
            await client.call_tool("stop_agent", {"id": "nobody"})
            argvs = list(filter(None, map(command_line, psutil.Process().children(recursive=True))))
        assert len(argvs) >= 2
        shown = [argvs, fleet.status(), host.updates, caplog.text]
    assert parent.grant.token not in repr(shown)


async def test_the_bridge_knows_its_agent_from_the_generated_variables_alone(host):
    async with host.open():
        parent = await host.parent()
        helper = await parent.spawn(BUSY)
        request = json.dumps(tool_call("agent_status")).encode()
        bare = {"PATH": "/usr/bin:/bin", "HOME": str(host.folder)}
        known, nameless = [
            await anyio.run_process(parent.grant.bridge, input=request, env=env, check=False)
            for env in (bare | parent.grant.variables, bare)
        ]
    assert f"Helper {helper} " in known.stdout.decode()
    assert (nameless.returncode, nameless.stdout) == (3, b"")


async def test_a_helper_inherits_cli_account_folder_and_access_and_nothing_wider(host):
    async with host.open() as fleet, host.attached(access="read-only", account="work") as parent:
        same = await parent.delegate({"write": "a.txt"})
        other = await parent.delegate({"write": "a.txt"}, agent="other")
        assert "wider access than yours" in await parent.refusal(access="edit")
        assert "cannot be held to read-only" in await parent.refusal(agent="shell")
        jobs = [helper.job for helper in fleet.agent(parent.id).helpers]
    assert [(job.agent, job.account, job.cwd, job.access) for job in jobs] == [
        ("scripted", "work", str(host.repo), Access.READ_ONLY),
        ("other", "other", str(host.repo), Access.READ_ONLY),
    ]
    assert "Denied:" in same.text
    assert "Denied:" in other.text
    assert not (host.repo / "a.txt").exists()


async def test_a_helper_on_a_cli_with_no_sandbox_gets_edit_access_and_its_parent_is_told(host):
    async with host.open(), host.attached(access="workspace") as parent:
        reply = await parent.call("spawn_agent", prompt=says("Done."))
    assert reply.helper["access"] == "edit"
    assert "not run commands" in reply.text


async def test_a_bad_spawn_names_its_cause_and_starts_nothing(host):
    async with host.open(), host.attached() as parent:
        assert "Did you mean 'scripted'?" in await parent.refusal(agent="scriptd")
        for prompt, cause in (" ", "not empty"), ("x" * (MAX_PROMPT_CHARS + 1), "1,000,000"):
            reply = await parent.call("spawn_agent", prompt=prompt)
            assert reply.result == "invalid"
            assert cause in reply.text
    assert host.seen(Start) == []
