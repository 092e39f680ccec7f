import pytest

from agentvera_core import Source, State
from agentvera_core.effects import Send, Start, Stop, SwitchModel
from agentvera_core.events import (
    Abilities,
    BackgroundEnded,
    Checkout,
    Denied,
    Exited,
    FilesChanged,
    PermissionAsked,
    Said,
    ToolCall,
    TurnEnded,
    TurnStarted,
)
from tests.support.scenario import Scenario, alerts, kinds, only, started

ONE_SHOT = Abilities(message=False, interrupt=False, switch_model=False, resume=False)
QUESTION = "My plan is to rewrite a.txt. Shall I go ahead?"
SUITE_RUNS = TurnEnded(text="I will report when it ends.", still_running=["make test"])
FULL = TurnEnded("context_full", error="too many tokens")


# Commands in the background


def test_a_turn_that_leaves_a_command_running_is_not_over():
    night = Scenario()
    agent = night.start()
    assert night.see(agent, SUITE_RUNS) + night.advance(minutes=9) == []
    night.see(agent, TurnStarted())
    night.finish(agent, "The suite is green.")
    assert (night[agent].state, night[agent].text) == (State.DONE, "The suite is green.")


def test_where_the_cli_begins_no_turn_the_agent_is_given_the_result():
    night = Scenario()
    night.see(agent := night.start(), SUITE_RUNS)
    (send,) = night.see(agent, BackgroundEnded("`make test` ended with code 0: 12 passed"))
    assert "12 passed" in send.text


def test_a_forgotten_server_is_told_once_and_the_next_answer_stands():
    night = Scenario()
    night.see(agent := night.start(), TurnEnded(text="Built it.", still_running=["serve"]))
    assert night.advance(minutes=9, seconds=59) == []
    (send,) = night.advance(seconds=1)
    assert "will be stopped" in send.text
    assert kinds(night.see(agent, TurnEnded(text="Fine.", still_running=["serve"]))) == [Stop]
    night.see(agent, Exited())
    assert (night[agent].state, night[agent].text) == (State.DONE, "Built it.\n\nFine.")
    assert night[agent].cut_short == ("serve",)


def test_turns_that_the_cli_keeps_planning_do_not_put_the_limit_off():
    night = Scenario(hand_in={"background_minutes": 5})
    night.see(agent := night.start(), SUITE_RUNS)
    night.advance(minutes=3)
    night.see(agent, TurnStarted(), SUITE_RUNS)
    assert kinds(night.advance(minutes=2)) == [Send]


@pytest.mark.parametrize("end", [Scenario.restart, lambda night: night.see("a1", Exited())])
def test_a_command_that_dies_with_its_agent_is_no_success(end):
    night = Scenario()
    night.see(agent := night.start(), SUITE_RUNS)
    assert started(end(night)) == [agent]


def test_a_command_that_dies_with_an_agent_that_cannot_resume_is_no_success():
    night = Scenario()
    agent = night.start(Abilities(resume=False))
    night.see(agent, SUITE_RUNS, Exited())
    assert night[agent].state is State.STARTING
    assert only(Start, night.history)[-1].takes_over


def test_the_users_own_agent_is_never_judged():
    night = Scenario()
    agent = night.start(source=Source.USER)
    turn = TurnEnded(text=f"BLOCKED: {QUESTION}", still_running=["serve"])
    assert night.see(agent, turn) + night.advance(hours=1) == []
    assert (night[agent].handed_in, night[agent].attention) == (True, "")


# Questions and denials


@pytest.mark.parametrize(
    "answer",
    [
        QUESTION,
        "**Should I use CSV or JSON?**",
        "Which one do you want?\n\n1. CSV\n2. JSON\n",
        "Shall I proceed? It takes a minute.",
        "Here is the plan. Let me know if you'd like me to proceed.",
        "Which database?\n\n1. Postgres\n2. SQLite\n\nI recommend 1.",
        "Which database?\n1. Postgres\n2. SQLite\n\nI recommend 1.",
        "Which one?\n\n| a | b |\n|---|---|",
        "I need your approval before I proceed.",
        "Please provide the file's path.",
        "Please confirm that the table may be dropped.",
        "要继续吗\uff1f",
        "Is that the plan?!",
        "Is that the plan?\U0001f642",
        "That is my plan. Shall I go ahead",
        "Want me to apply it?\n\nThanks!",
    ],
)
def test_a_question_with_nothing_changed_is_sent_back(answer):
    night = Scenario()
    (send,) = night.see(night.start(), TurnEnded(text=answer))
    assert "Nobody is there" in send.text


@pytest.mark.parametrize(
    "answer",
    [
        "",
        "The review found nothing.",
        "I could not find any bug.",
        "No test failed on main, so nothing was done.",
        "The prompt is `Shall I go ahead` in cli.py. Say so if you want me to add more.",
        "I could not run it, but guests cannot edit a page without permission.",
        "Why does it fail?\n\nThe cache is stale, and needs no change.",
        "It uses this:\n\n```\nvalue = a ? b : c\n```",
        "See https://example.org/?page=2 and `x?.y`.",
        "Done: 3\nBlocked: none",
        "Blocked: 0, passed: 12",
        "Triage:\n\nBLOCKED: 12 waits on the API\nBLOCKED: 14 too\n\nThat is all.",
        "The log has:\n\n```\nBLOCKED: by the firewall\n```",
        "Blocked requests are now retried.",
        "BLOCKED.md is up to date.",
        "Fine.\n\nBLOCKED-state jobs are retried.",
        "Done: 3\nBlocked: none. All tests pass.",
        "Done: 3\n**Blocked:** 0 tickets",
        "Tickets:\n\n1. BLOCKED: 12 waits on the API\n2. Done: 14",
        "Tickets:\n\n- BLOCKED: 12 waits on the API\n- Done: 14",
        "It has three states. BLOCKED, the last, is unused.",
        "- one\n- two\n\nBoth are fine.",
        "`BLOCKED`, `READY` and `DONE` are exported.",
        "The states:\n\nREADY,\nBLOCKED,\nDONE",
        "It has two states.\n\nBLOCKED (new) is shown in red.",
        "Fine.\n`BLOCKED()` returns a bool.",
        "Results:\n[ALLOWED] 10.0.0.1\n[BLOCKED] 10.0.0.2\nAll as expected.",
        "Tickets:\n### BLOCKED (2)\n- 12\n- 14\n### DONE (0)",
        "Ticket 12\nStatus: BLOCKED\n\nTicket 14\nStatus: BLOCKED",
        "Login\nBlocked: on the API\n\nExport\nBlocked: on design",
        "It logs, e.g. BLOCKED: by the firewall.",
        "Tally:\nBLOCKED: 0 | DONE: 4",
        "Done: 3\nBlocked: none (all clear)",
        "Done.\n\n## Blocked:\n\nNone.",
        "Done.\n**Blocked:**\n- none",
        "It is optimal, and I can't do better.",
        "It is fixed on main. I couldn't do a full run, but the unit tests pass.",
        'The ticket says "I cannot edit my profile". That is by design.',
        "> I can't continue past the login page\n\nThis is a duplicate.",
        "The reply `I cannot do that` comes from bot.py.",
    ],
)
def test_a_job_that_rightly_changes_nothing_is_done(answer):
    night = Scenario()
    night.finish(agent := night.start(), answer)
    assert (night[agent].verdict, night[agent].text) == ("done, unchecked", answer)


@pytest.mark.parametrize(
    "work",
    [
        [ToolCall("edit", "Edit", "a.txt", failed=False)],
        [ToolCall("shell", input="sed -i s/a/b/ a.txt", changed_files=True)],
        [FilesChanged("before"), FilesChanged("after")],
    ],
)
def test_a_question_after_a_change_is_done(work):
    night = Scenario()
    night.see(agent := night.start(), *work[:1])
    night.restart()
    night.ready(agent)
    night.see(agent, *work[1:])
    night.finish(agent, "Anything else?")
    assert night[agent].state is State.DONE


def test_a_failed_edit_and_an_equal_look_are_no_change():
    night = Scenario()
    looks = FilesChanged("same"), ToolCall("edit", failed=True), FilesChanged("same")
    assert kinds(night.see(night.start(), *looks, TurnEnded(text=QUESTION))) == [Send]


def test_a_read_only_job_may_end_on_a_question():
    night = Scenario()
    night.finish(agent := night.start(access="read-only"), "Shall I fix these?")
    assert night[agent].state is State.DONE


def test_a_review_that_asks_and_then_says_it_is_finished_keeps_its_answer():
    night = Scenario(supervisor={"enabled": False})
    night.see(agent := night.start(), TurnEnded(text="Two bugs. Shall I fix them?"))
    night.finish(agent, "The review is finished.")
    assert night[agent].text == "Two bugs. Shall I fix them?\n\nThe review is finished."
    assert night[agent].state is State.DONE


def test_asking_again_needs_a_person_and_frees_the_slot_at_once():
    night = Scenario(scheduler={"max_running": 1})
    agent, waiting = night.start(), night.submit()
    night.see(agent, TurnEnded(text=QUESTION))
    night.restart()
    night.ready(agent)
    effects = night.finish(agent, "May I, really?")
    assert started(effects) == [waiting]
    assert "May I, really?" in alerts(effects)[0].body
    night.finish(waiting)
    assert started(night.advance(hours=9) + night.restart()) == []
    assert "asks: May I, really?" in night[agent].attention

    (start,) = only(Start, night.do("message", agent, "Yes"))
    assert (start.prompt, start.resume, night[agent].attention) == ("Yes", f"talk-{agent}", "")


@pytest.mark.parametrize("is_denied_again", [False, True])
def test_a_denied_job_is_told_once_and_needs_a_person_if_it_still_cannot_act(is_denied_again):
    night = Scenario()
    night.see(agent := night.start(), PermissionAsked("r1", name="Bash", input="pip install x"))
    night.engine.answer(agent, "r1", allow=False)
    assert only(Send, night.see(agent, TurnEnded(text="pip failed; nothing done.")))
    night.see(agent, *[Denied("Bash", "curl x")] * is_denied_again)
    night.finish(agent, "Nothing needs doing.")
    why = "it changed nothing, and was denied: Bash curl x"
    expected = (State.QUEUED, why) if is_denied_again else (State.DONE, "")
    assert (night[agent].state, night[agent].attention) == expected


@pytest.mark.parametrize(
    "answer",
    [
        "BLOCKED: no database",
        "\n**BLOCKED:** no database",
        "I tried twice.\n\nBLOCKED: no database",
        "I tried twice.\nBLOCKED:\n\nno database",
        "BLOCKED\uff1ano database",
        "BLOCKED - no database",
        "## BLOCKED\n\nno database",
        "\U0001f6ab BLOCKED: no database",
        "Status: BLOCKED\nno database",
        "blocked: no database",
        "- BLOCKED: no database",
        "> **BLOCKED:** no database",
        "__BLOCKED__: no database",
        "[BLOCKED] no database",
        "BLOCKED, no database",
        "I tried twice. BLOCKED: no database",
        "I tried twice.\r\nBLOCKED\r\nno database",
        "I tried twice.\n\n## BLOCKED\n\nBLOCKED: no database",
        "```make db``` failed.\nBLOCKED: no database",
        "It has:\n````md\n```\n````\nBLOCKED: no database",
    ],
)
def test_a_job_that_says_it_is_blocked_needs_a_person_whatever_it_changed(answer):
    night = Scenario()
    night.edit(agent := night.start())
    (alert,) = alerts(night.finish(agent, answer))
    assert night[agent].attention == "it says that it is blocked: no database"
    assert (alert.agent_id, night[agent].text, night.engine.status().running) == (agent, answer, 0)


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ("BLOCKED: 0 of 5 migrations ran", "0 of 5"),
        ("BLOCKED (no database)", "no database"),
        ("BLOCKED:\n- none of the keys work", "none of"),
        ("I tried.\nBLOCKED: 0.0.0.0:5432 does not answer", "0.0.0.0"),
        ("```text\nBLOCKED: no database\n```", "no database"),
        ("BLOCKED:\n```\nno database\n```", "no database"),
        ("I tried.\nBLOCKED: no database\nBLOCKED: no key", "no key"),
    ],
)
def test_a_blocked_job_is_heard_whatever_its_reason_looks_like(answer, reason):
    night = Scenario()
    night.finish(agent := night.start(), answer)
    assert reason in night[agent].attention


def test_a_blocked_helper_is_news_for_its_parent_and_no_alert():
    night = Scenario()
    helper = night.spawn(parent := night.start())
    night.see(parent, TurnEnded(text="Waiting."))
    (send,) = night.see(helper, TurnEnded(text="BLOCKED: which file?"))
    assert (send.agent_id, "needs attention" in send.text) == (parent, True)
    assert night.do("message", helper, "a.txt", by_parent=True) == [Send(helper, "a.txt")]


def test_a_blocked_agent_that_exits_with_the_user_inside_is_not_started_again():
    night = Scenario()
    job, helper = night.start(), night.spawn(night.start())
    for agent in job, helper:
        night.do("enter", agent)
        assert started(night.see(agent, TurnEnded(text="BLOCKED: no key"), Exited())) == []
    assert "no key" in night[job].attention
    assert night[helper].state is State.FAILED


def test_a_one_shot_command_that_only_asks_has_failed():
    night = Scenario()
    night.finish(agent := night.start(can=ONE_SHOT), QUESTION)
    assert (night[agent].state, night[agent].text) == (State.FAILED, QUESTION)


def test_a_cli_that_cannot_resume_goes_on_through_a_hand_over():
    night = Scenario()
    night.edit(agent := night.start(can=Abilities(resume=False), prompt="Migrate the table"))
    night.finish(agent, "BLOCKED: no password")
    (start,) = only(Start, night.do("message", agent, "It is in .env"))
    assert (start.resume, start.takes_over) == (None, True)
    for part in ("Migrate the table", "no password", "It is in .env"):
        assert start.prompt.count(part) == 1


def test_with_the_user_inside_nothing_is_sent_back():
    night = Scenario()
    night.do("enter", agent := night.start())
    assert night.see(agent, TurnEnded(text=QUESTION)) == []
    assert kinds(night.do("enter", agent, False)) == [Send]


# Turns that the CLI ended


def test_empty_turns_back_the_cli_off_and_cost_no_quota():
    night = Scenario()
    jobs = night.submit(10)
    for agent in started(night.effects()):
        night.ready(agent)
        night.see(agent, TurnEnded("empty"), Exited())
    for agent in jobs:
        if night[agent].state is State.STARTING:
            night.see(agent, TurnEnded("empty"), Exited())
    assert {night[agent].state for agent in jobs} == {State.QUEUED}
    assert (night.engine.status().started_today, len(alerts(night.history))) == (0, 1)


def test_an_empty_turn_after_work_is_an_error_that_is_retried():
    night = Scenario()
    night.edit(agent := night.start())
    assert night.see(agent, TurnEnded("empty")) == []
    assert kinds(night.advance(seconds=5)) == [Send]


def test_a_loop_that_the_cli_stopped_is_redirected():
    night = Scenario()
    (send,) = night.see(night.start(), TurnEnded("loop"))
    assert "guard against loops" in send.text


@pytest.mark.parametrize("full", [FULL, TurnEnded("error", error="Prompt is too long")])
def test_a_full_context_goes_on_in_a_new_conversation(full):
    night = Scenario()
    agent = night.start(prompt="Port the parser", checkout=Checkout("/repo"))
    night.submit(checkout=Checkout("/repo"), source=Source.MERGE_QUEUE)
    night.do("message", agent, "Keep the old API")
    night.see(agent, TurnEnded(text="The lexer is ported."), Said("Now the grammar."), full)
    (start,) = only(Start, night.restart())
    assert (start.agent_id, start.resume, start.takes_over) == (agent, None, True)
    for part in ("Port the parser", "Keep the old API", "lexer is ported", "Now the grammar"):
        assert start.prompt.count(part) == 1
    assert (only(SwitchModel, night.history), night.engine.status().started_today) == ([], 1)


def test_the_third_full_context_fails_the_job():
    night = Scenario()
    agent = night.start()
    for _ in range(2):
        night.edit(agent)
        assert started(night.see(agent, FULL, Exited())) == [agent]
        night.ready(agent)
    night.see(agent, FULL, Exited())
    assert night[agent].state is State.FAILED
    assert "full in 3 conversations" in night[agent].error


# What outlasts a run, and what does not


def test_a_new_run_may_wait_for_its_commands_again():
    night = Scenario()
    night.see(agent := night.start(), SUITE_RUNS)
    night.advance(minutes=10)
    night.restart()
    night.ready(agent)
    assert night.see(agent, SUITE_RUNS) == []


def test_a_cli_that_always_exits_on_running_commands_is_told_once():
    night = Scenario()
    (start,) = night.see(agent := night.start(), SUITE_RUNS, Exited())
    assert "was stopped when your process ended" in start.prompt
    night.ready(agent)
    assert started(night.see(agent, SUITE_RUNS, Exited())) == []
    assert "keeps exiting" in night[agent].attention


def test_a_message_to_a_job_that_was_done_is_a_new_task():
    night = Scenario()
    night.edit(agent := night.start())
    night.finish(agent)
    night.do("message", agent, "Now add an import")
    night.ready(agent)
    assert kinds(night.see(agent, TurnEnded(text=QUESTION))) == [Send]


def test_a_blocked_helper_gives_up_its_place_when_its_parent_waits_for_a_person():
    night = Scenario()
    helper = night.spawn(parent := night.start())
    night.see(helper, TurnEnded(text="BLOCKED: no network"))
    night.do("collect", helper)
    night.finish(parent, "BLOCKED: no network")
    night.see(helper, Exited())
    assert (night[helper].state, "no network" in night[helper].error) == (State.STOPPED, True)


def test_a_loop_seen_between_turns_is_redirected_at_once():
    night = Scenario()
    night.see(agent := night.start(), TurnEnded(still_running=["npm test"]))
    [send] = only(Send, night.loop(agent))
    assert "you look stuck" in send.text


@pytest.mark.parametrize(
    "answer", ["I still have no permission, so nothing was done.", "I'll wait for your answer."]
)
def test_a_job_that_still_cannot_act_once_told_needs_a_person(answer):
    night = Scenario()
    night.see(agent := night.start(), Denied("Bash", "pip install x"), TurnEnded(text="pip failed"))
    night.finish(agent, answer)
    assert answer in night[agent].attention


@pytest.mark.parametrize(
    "answer",
    [
        "I cannot complete this task: the database is down.",
        "I was unable to fix the bug.",
        "Sorry, I wasn\u2019t able to implement it.",
        "I'm not able to do that here.",
        "I can't help with that.",
        "I have been unable to fix it.",
        "I failed to fix `export`.",
        "Unable to complete the task.",
        "pip failed; nothing done.",
        "I couldn't get it to work.",
        "I wasn't able to make the change.",
    ],
)
def test_a_job_that_changed_nothing_and_gives_up_is_told_once_and_is_not_done(answer):
    night = Scenario()
    (send,) = night.see(agent := night.start(), TurnEnded(text=answer))
    assert "Nobody is there" in send.text
    night.finish(agent, answer)
    assert answer in night[agent].attention


@pytest.mark.parametrize(
    ("error", "is_full"),
    [
        ("the request exceeds the available context size", True),
        ("input length and `max_tokens` exceed context limit: 198000 + 8192 > 200000", True),
        ("It ran out of room in the model's context window.", True),
        ("This model's maximum prompt length is 131072", True),
        ("prompt token count of 130000 exceeds the limit of 128000", True),
        ("Context size has been exceeded.", True),
        ("context deadline exceeded", False),
        ("You exceeded your token limit for this minute", False),
    ],
)
def test_a_full_context_is_known_in_any_providers_words(error, is_full):
    night = Scenario()
    night.edit(agent := night.start())
    assert (kinds(night.see(agent, TurnEnded("error", error=error))) == [Stop]) is is_full
