"""Each case breaks the engine in one way, and the oracle must name a rule that fits.

A break is planted in a policy, or at the engine's public surface, so that it outlives a rewrite.
"""

import re

import attrs
import pytest

from agentvera_core import DailyQuota, Engine, PriorityQueue, SlotPolicy, SpawnLimits, UsageGate
from agentvera_core.decisions import Action
from agentvera_core.detectors import StuckDetector
from agentvera_core.effects import Answer, Notify, Prune, Release, Start, Stop
from agentvera_core.errors import JobError
from agentvera_core.escalation import EscalationLadder
from agentvera_core.events import Outcome, Retrying, SettingUp, Started, ToolCall, TurnEnded
from agentvera_core.jobs import Source
from agentvera_core.policy.outages import Outages
from agentvera_core.testing import Violation, simulate
from agentvera_core.testing.simulation.oracle import EFFECTS

SEEDS = range(60)


def replaces(owner, name, make):
    """`make` is given the real method, and returns the broken one."""
    return lambda patch: patch.setattr(owner, name, make(getattr(owner, name)))


def disables(owner, name, answer=None):
    return replaces(owner, name, lambda real: lambda *args, **kwargs: answer)


def misreads(kind, change):
    """The engine takes each such event for another, or with None, misses it."""

    def make(real):
        def observe(engine, agent_id, event, run_id=None):
            if event := change(event) if isinstance(event, kind) else event:
                real(engine, agent_id, event, run_id)

        return observe

    return replaces(Engine, "observe", make)


def takes_outcome(real, taken):
    return misreads(TurnEnded, lambda t: attrs.evolve(t, outcome=taken) if t.outcome is real else t)


def changes_jobs(**fields):
    def make(real):
        return lambda engine, job, **more: real(engine, attrs.evolve(job, **fields), **more)

    return replaces(Engine, "submit", make)


def changes_effects(kind, change):
    """Each such effect comes out as `change(effect, earlier_ones)`, or with None, not at all."""

    def plant(patch):
        real_init, effects, earlier = Engine.__init__, [], []

        def init(engine, *args, listener, **kwargs):
            def listen(update):
                what = update.what
                if isinstance(what, kind):
                    what = change(what, earlier)
                    earlier.append(update.what)
                if what:
                    listener(attrs.evolve(update, what=what))
                    effects.extend([what] * (type(what) in EFFECTS))

            effects.clear()
            earlier.clear()
            real_init(engine, *args, listener=listen, **kwargs)

        def take_effects(engine):
            taken, effects[:] = effects[:], []
            return taken

        patch.setattr(Engine, "__init__", init)
        patch.setattr(Engine, "take_effects", take_effects)

    return plant


def changes_supervisor(**values):
    def changed(settings):
        return attrs.evolve(settings, supervisor=attrs.evolve(settings.supervisor, **values))

    def make(real):
        return lambda engine, settings, **more: real(engine, changed(settings), **more)

    def plant(patch):
        replaces(Engine, "__init__", make)(patch)
        replaces(Engine, "configure", make)(patch)

    return plant


def never_saves(word):
    def make(real):
        return lambda engine: {key: r for key, r in real(engine).items() if not key.endswith(word)}

    return replaces(Engine, "take_changes", make)


def one_class(real):
    return lambda self, item, source, *rest: real(self, item, Source.AUTOMATION, *rest)


def blind_to_calls(real):
    return lambda self, event: None if isinstance(event, ToolCall) else real(self, event)


def ignores_pins(real):
    return lambda self, finding, obstacles: real(
        self, finding, {**obstacles, Action.SWITCH_MODEL: ""}
    )


def loses_the_text(real):
    return lambda engine, agent_id, text, **how: real(engine, agent_id, "Go on.", **how)


def can_always_resume(started):
    return attrs.evolve(started, abilities=attrs.evolve(started.abilities, resume=True))


def from_the_top(start, earlier):
    return attrs.evolve(start, resume=None, prompt=start.job.prompt)


def with_fields(**fields):
    return lambda effect, earlier: attrs.evolve(effect, **fields)


def one_checkout(real):
    def submit(engine, job, checkout=None):
        return real(engine, job, checkout=checkout and attrs.evolve(checkout, path="/"))

    return submit


def skips_unknown_names(real):
    def submit(engine, job, **more):
        try:
            return real(engine, job, **more)
        except JobError:
            return real(engine, attrs.evolve(job, after=()), **more)

    return submit


def waits_for_all(real):
    def submit(engine, job, **more):
        queued = [each.id for each in engine.status().agents if each.waits]
        return real(
            engine, attrs.evolve(job, after=(*job.after, *queued * (job.source != "user"))), **more
        )

    return submit


def only_once(effect, earlier):
    return None if effect in earlier else effect


BREAKS = {
    "no limit on slots": (disables(SlotPolicy, "check"), "while held: slots"),
    "slots never freed": (disables(SlotPolicy, "release"), "A slot is held as long"),
    "no daily limit": (disables(DailyQuota, "check"), "while held: daily_quota"),
    "no refunds": (disables(DailyQuota, "refund"), "The count is exact"),
    "no usage gate": (disables(UsageGate, "check"), "while held: usage"),
    "all start after a block": (disables(UsageGate, "commit"), "while held: usage"),
    "usage never cleared": (disables(UsageGate, "clear"), "true reason: (usage|exhausted)"),
    "no back-off": (disables(Outages, "check"), "while held: back_off"),
    "no pause": (disables(Engine, "pause"), "The pause is kept"),
    "one class": (replaces(PriorityQueue, "push", one_class), "Jobs start in order"),
    "keys ignored": (changes_jobs(key=None), "An unfinished key is one job"),
    "no limit on helpers": (disables(SpawnLimits, "check"), "At most (per_agent|total) helpers"),
    "helpers never freed": (disables(SpawnLimits, "release"), "A refusal has a cause"),
    "loops unseen": (replaces(StuckDetector, "observe", blind_to_calls), "repeated in vain"),
    "stalls unseen": (disables(StuckDetector, "deadline"), "no file change"),
    "idle time never paused": (disables(StuckDetector, "pause"), "evidence for the idle rule"),
    "ladder never reset": (disables(EscalationLadder, "reset"), "climbed in order"),
    "ladder always reset": (disables(EscalationLadder, "_has_recovered", True), "resets after"),
    "pinned model switched": (replaces(EscalationLadder, "climb", ignores_pins), "on Automatic"),
    "stuck never parked": (changes_supervisor(attention_minutes="never"), "stuck agent is parked"),
    "stuck parked early": (changes_supervisor(attention_minutes=1), "stopped without a cause"),
    "nobody told": (changes_effects(Notify, lambda *_: None), "third step tells the user"),
    "requests left open": (changes_effects(Answer, lambda *_: None), "old request is denied"),
    "limits do not park": (takes_outcome(Outcome.LIMIT, Outcome.ERROR), "A limit .* ends the run"),
    "faults do not park": (misreads(Retrying, lambda _: None), "provider fault ends the run"),
    "fails too soon": (takes_outcome(Outcome.ERROR, Outcome.FATAL), "failed only for a cause"),
    "done after an error": (takes_outcome(Outcome.ERROR, Outcome.OK), "done only for a cause"),
    "anything is resumable": (misreads(Started, can_always_resume), "never rerun"),
    "conversations lost": (changes_effects(Start, from_the_top), "never rerun"),
    "messages lost": (replaces(Engine, "message", loses_the_text), "message pending"),
    "a stop asked only once": (changes_effects(Stop, only_once), "All work ends"),
    "two writers": (changes_jobs(shared_folder=True), "while held: folder"),
    "nobody may share": (changes_jobs(shared_folder=False), "true reason: folder"),
    "readers take turns": (changes_jobs(access="full"), "true reason: folder"),
    "one turn for all checkouts": (replaces(Engine, "submit", one_checkout), "true reason: folder"),
    "after ignored": (changes_jobs(after=()), "while held: earlier_jobs"),
    "unknown names accepted": (replaces(Engine, "submit", skips_unknown_names), "unknown name"),
    "held jobs hold up others": (replaces(Engine, "submit", waits_for_all), "reason: earlier_jobs"),
    "earlier work left out": (changes_effects(Start, with_fields(builds_on=())), "builds on"),
    "base lost": (changes_effects(Start, with_fields(base=None)), "base is fixed at submit"),
    "no time to set up": (misreads(SettingUp, lambda _: None), "stopped without a cause"),
    "nothing committed": (changes_effects(Release, with_fields(commit=False)), "is committed"),
    "worktrees pile up": (changes_effects(Prune, lambda *_: None), "No worktree is left behind"),
    "a job never saved": (never_saves("a2"), "No accepted job is lost"),
    "alerts never saved": (never_saves("alerts"), "Unsent alerts survive"),
}


@pytest.mark.parametrize("name", BREAKS)
def test_broken_engine_is_caught(monkeypatch, name):
    plant, fitting_rule = BREAKS[name]
    plant(monkeypatch)
    disables(Engine, "validate")(monkeypatch)  # the oracle must see it alone
    others = set()  # one break may well break several rules
    for seed in SEEDS:
        try:
            simulate(seed, steps=600)
        except Violation as violation:
            if re.search(fitting_rule, violation.rule):
                return
            others.add(violation.rule)
    pytest.fail(f"No seed broke a rule like {fitting_rule!r}. Those broken: {others}")


def test_failure_gives_the_call_that_repeats_it_and_the_agents_history(monkeypatch):
    monkeypatch.setattr(SlotPolicy, "check", lambda self: None)
    with pytest.raises(Violation) as caught:
        simulate(seed=2, steps=600)
    (note,) = caught.value.__notes__
    assert note.startswith("simulate(seed=2, steps=600), step ")
    assert f"The history of {caught.value.agent_id}:" in note
    assert f"-> {caught.value.agent_id} Start(" in note
