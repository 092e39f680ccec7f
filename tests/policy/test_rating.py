import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentvera_core.policy import cues
from agentvera_core.policy.rating import READ_CHARS, SHORT_CHARS, rate_difficulty
from agentvera_core.tiers import Tier


def tier(prompt):
    return rate_difficulty(prompt).tier


@pytest.mark.parametrize(
    "prompt",
    [
        "Fix the typo on the sign-up page",
        "Remove the unused imports",
        "Raise the timeout to 30 seconds",
        "Add build/ to .gitignore",
        "Supprime le code mort",
        "Change la couleur du bouton",
        "Korrigiere den Tippfehler",
        "Исправь опечатку",
        "修正首页的错别字",
        "오타를 고쳐 주세요",
    ],
)
def test_a_mechanical_edit_is_simple(prompt):
    assert tier(prompt) is Tier.SIMPLE


@pytest.mark.parametrize(
    "prompt",
    [
        "Find out why the nightly import stops",
        "The workers deadlock",
        "Build a plugin framework",
        "Conçois la facturation à l'usage",
        "Trouve la fuite de mémoire",
        "Averigua qué pasa con los pagos",
        "デッドロックを直して",
    ],
)
def test_open_ended_work_is_hard(prompt):
    assert tier(prompt) is Tier.HARD


@pytest.mark.parametrize(
    "prompt",
    [
        "",
        "Fix the flaky test",
        "Update the checkout flow",
        "Implement password reset",
        "Implement pagination in the orders API",
        "Rename the field and add tests",
        "Fix the typo, then find the race",
        "Update the link to the design",
        "Update the address when the user follows the link",
        "Ajoute un export CSV",
    ],
)
def test_in_doubt_a_job_is_normal(prompt):
    assert tier(prompt) is Tier.NORMAL


@pytest.mark.parametrize(
    "name", ["`deadlock`", '"deadlock"', "« deadlock »", "'deadlock'", "deadlock.py", "no_deadlock"]
)
def test_a_name_is_not_a_request(name):
    assert tier(f"Rename {name}") is Tier.SIMPLE
    assert tier("Rename deadlock") is Tier.NORMAL


@pytest.mark.parametrize("refusal", ["no redesign", "don't rewrite it", "sans refonte"])
def test_a_refused_cue_does_not_count(refusal):
    assert tier(f"Fix the typo, {refusal}") is Tier.SIMPLE


def test_a_cue_is_a_whole_word_unless_it_has_a_star():
    assert tier("Look at the trace and the racecourse") is Tier.NORMAL
    assert tier("Look at the deadlocking") is Tier.HARD


def test_case_and_accents_do_not_matter():
    prompt = "Réécris tout"
    spellings = prompt, prompt.upper(), "reecris tout", unicodedata.normalize("NFD", prompt)
    assert {tier(spelling) for spelling in spellings} == {Tier.HARD}


def test_one_meaning_votes_once():
    assert tier("Remove, delete and drop it") is Tier.NORMAL


@pytest.mark.parametrize("prompt", ["Change the title", "Build a framework"])
def test_hints_alone_move_only_a_short_prompt(prompt):
    assert tier(prompt.ljust(SHORT_CHARS)) is not Tier.NORMAL
    assert tier(prompt.ljust(SHORT_CHARS + 1)) is Tier.NORMAL


def test_a_prompt_not_read_to_its_end_is_never_simple():
    assert tier("Fix the typo".ljust(READ_CHARS)) is Tier.SIMPLE
    assert tier("Fix the typo".ljust(READ_CHARS + 1)) is Tier.NORMAL


def test_only_the_opening_is_read():
    assert tier("deadlock".rjust(READ_CHARS) + " and more" * 1000) is Tier.HARD
    assert tier(" " * READ_CHARS + "deadlock") is Tier.NORMAL


def test_reasons_quote_the_words_that_counted():
    assert rate_difficulty("Fix the misspelling in intro.md").reasons == (
        "spelling: 'misspelling'",
        "names the place",
    )


@pytest.mark.parametrize(
    "meanings",
    [cues.MECHANICAL, cues.LEANS_SIMPLE, cues.BOUNDED, cues.LEANS_HARD, cues.OPEN_ENDED],
    ids=lambda meanings: next(iter(meanings)),
)
def test_every_cue_is_found_under_its_own_meaning(meanings):
    lost = [
        cue
        for meaning, listed in meanings.items()
        for cue in map(str.strip, listed.split(","))
        if meaning not in str(rate_difficulty(cue.replace("*", "xyz")).reasons)
    ]
    assert lost == []


@given(st.text(st.characters()))
def test_any_text_gets_a_rating_with_a_reason(prompt):
    assert rate_difficulty(prompt).reasons
