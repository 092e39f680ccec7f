"""Each case breaks the engine in one way, and the oracle must name a rule that fits.

Where it can be, a break is planted in a policy, or in what the engine is given, saves and asks for,
so that it outlives a rewrite.
"""

import re

import attrs
import pytest

from agentvera_core import (
    Budget,
    DailyQuota,
    Engine,
    PriorityQueue,
    SlotPolicy,
    SpawnLimits,
    UsageGate,
)
from agentvera_core.decisions import Action
from agentvera_core.detectors import StuckDetector
from agentvera_core.effects import Answer, Check, Notify, Probe, Prune, Release, Start, Stop
from agentvera_core.engine import setbacks
from agentvera_core.engine.machine import Machine
from agentvera_core.engine.model import Model
from agentvera_core.engine.spending import Spending
from agentvera_core.errors import JobError
from agentvera_core.escalation import EscalationLadder
from agentvera_core.events import (
    Checked,
    Denied,
    Outcome,
    Overage,
    Retrying,
    SettingUp,
    Spent,
    Started,
    ToolCall,
    TurnEnded,
    TurnStarted,
)
from agentvera_core.jobs import Source
from agentvera_core.policy.outages import Outages
from agentvera_core.testing import Violation, simulate
from agentvera_core.testing.simulation.oracle import EFFECTS
from agentvera_core.updates import Answered, BudgetChanged, Configured, Messaged, Paused

SEEDS = range(150)  # most are caught by the first few


def replaces(owner, name, make):
    """`make` is given the real method, and returns the broken one."""
    return lambda patch: patch.setattr(owner, name, make(getattr(owner, name)))


def disables(owner, name, answer=None):
    return replaces(owner, name, lambda real: lambda *args, **kwargs: answer)


def misreads(kind, change):
    """The engine takes each such input for another, or with None, misses it."""

    def make(real):
        def handle(engine, what, *rest, **more):
            what = change(what) if isinstance(what, kind) else what
            return what and real(engine, what, *rest, **more)

        return handle

    return replaces(Engine, "handle", make)


def takes_outcome(real, taken):
    return misreads(TurnEnded, lambda t: attrs.evolve(t, outcome=taken) if t.outcome is real else t)


def ignores(kind, **fields):
    """The engine takes each such input to have these values."""
    return misreads(kind, lambda event: attrs.evolve(event, **fields))


def changes_jobs(**fields):
    def make(real):
        return lambda engine, job, **more: real(engine, attrs.evolve(job, **fields), **more)

    return replaces(Engine, "submit", make)


def opens_with(**options):
    def make(real):
        return lambda engine, settings, **more: real(engine, settings, **more | options)

    return replaces(Engine, "__init__", make)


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


def changes_settings(section, **values):
    def changed(settings):
        table = attrs.evolve(getattr(settings, section), **values)
        return attrs.evolve(settings, **{section: table})

    def opens(real):
        return lambda engine, settings, **more: real(engine, changed(settings), **more)

    def plant(patch):
        replaces(Engine, "__init__", opens)(patch)
        misreads(Configured, lambda what: Configured(changed(what.settings)))(patch)

    return plant


def parks_after(minutes):
    return changes_settings("supervisor", attention_minutes=minutes)


def forgets(field):
    """A restart loses this from every record."""

    def make(real):
        return lambda engine: {
            key: record and {name: value for name, value in record.items() if name != field}
            for key, record in real(engine).items()
        }

    return replaces(Engine, "take_changes", make)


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


def any_check_will_do(real):
    """A result is taken for that of the check which is running."""

    def handle(engine, what, agent_id=None, parent_id=None, run_id=None):
        if isinstance(what, Checked) and run_id:
            for number in range(1, 9):
                real(engine, attrs.evolve(what, check_id=f"{run_id}/{number}"), agent_id)
            return None
        return real(engine, what, agent_id, parent_id, run_id)

    return handle


def charges_a_move(real):
    def move_to(machine, agent, place):
        before = agent.job
        real(machine, agent, place)
        if agent.job is not before:
            machine._fleet.scheduler.quota.commit()

    return move_to


def frees_the_slot(real):
    def begin_check(machine, agent):
        real(machine, agent)
        machine._fleet.scheduler.slots.release(agent.id)

    return begin_check


def moved_elsewhere(start, earlier):
    has_moved = any(s.agent_id == start.agent_id and s.job != start.job for s in earlier)
    return attrs.evolve(start, folder="/elsewhere") if has_moved else start


def rewords(old, new):
    return misreads(TurnEnded, lambda turn: attrs.evolve(turn, text=turn.text.replace(old, new)))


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
    "no pause": (misreads(Paused, lambda _: None), "The pause is kept"),
    "one class": (replaces(PriorityQueue, "push", one_class), "Jobs start in order"),
    "keys ignored": (changes_jobs(key=None), "An unfinished key is one job"),
    "no limit on helpers": (disables(SpawnLimits, "check"), "At most (per_agent|total) helpers"),
    "helpers never freed": (disables(SpawnLimits, "release"), "A refusal has a cause"),
    "loops unseen": (replaces(StuckDetector, "observe", blind_to_calls), "repeated in vain"),
    "stalls unseen": (disables(StuckDetector, "deadline"), "no file change"),
    "idle time never paused": (disables(StuckDetector, "pause"), "evidence for the idle rule"),
    "ladder never reset": (ignores(Messaged, by_parent=True), "climbed in order"),
    "ladder always reset": (disables(EscalationLadder, "_has_recovered", True), "resets after"),
    "pinned model switched": (replaces(EscalationLadder, "climb", ignores_pins), "on Automatic"),
    "stuck never parked": (parks_after("never"), "stuck agent is parked"),
    "stuck parked early": (parks_after(1), "stopped without a cause"),
    "nobody told": (changes_effects(Notify, lambda *_: None), "third step tells the user"),
    "requests left open": (parks_after("never"), "old request is denied"),
    "answers not passed on": (changes_effects(Answer, lambda *_: None), "first answer settles"),
    "idle with no look": (changes_effects(Probe, lambda *_: None), "looked at before the idle"),
    "limits do not park": (takes_outcome(Outcome.LIMIT, Outcome.ERROR), "A limit .* ends the run"),
    "faults do not park": (misreads(Retrying, lambda _: None), "provider fault ends the run"),
    "fails too soon": (takes_outcome(Outcome.ERROR, Outcome.FATAL), "failed only for a cause"),
    "done after an error": (takes_outcome(Outcome.ERROR, Outcome.OK), "done only for a cause"),
    "anything is resumable": (misreads(Started, can_always_resume), "never rerun"),
    "conversations lost": (changes_effects(Start, from_the_top), "never rerun"),
    "messages lost": (ignores(Messaged, text="Go on."), "message pending"),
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
    "a turn lost in a restart": (forgets("has_turn"), "while held: folder"),
    "checks skipped": (changes_jobs(check=None), "without a pass"),
    "the host's check skipped": (opens_with(host_checks=False), "without a pass"),
    "every check passes": (ignores(Checked, passed=True), "without a pass"),
    "an old result counts": (replaces(Engine, "handle", any_check_will_do), "between turns"),
    "a turn beside a check": (misreads(TurnStarted, lambda _: None), "during a check"),
    "a pass not recorded": (ignores(Checked, passed=None), "`checked` is true"),
    "a check outside its run": (changes_effects(Check, with_fields(run_id="x")), "job's slot"),
    "a check with no slot": (replaces(Machine, "_begin_check", frees_the_slot), "A slot is held"),
    "the wrong folder checked": (changes_effects(Check, with_fields(folder="/")), "its folder"),
    "a check's output lost": (ignores(Checked, output=""), "output goes back"),
    "checks retried for ever": (changes_settings("hand_in", check_attempts=20), "needs a person"),
    "a broken check retried": (ignores(Checked, could_start=True), "needs a person"),
    "background work killed": (ignores(TurnEnded, still_running=()), "work left running"),
    "blocked is done": (rewords("BLOCKED:", ""), "A blocked agent is not done"),
    "a question is done": (rewords("?", "."), "A question or a denial"),
    "a denial is done": (misreads(Denied, lambda _: None), "A question or a denial"),
    "a full context kept": (takes_outcome(Outcome.CONTEXT_FULL, Outcome.ERROR), "context is left"),
    "hand-overs without end": (replaces(setbacks, "_MAX_HAND_OVERS", lambda _: 3), "twice at most"),
    "empty turns charged": (takes_outcome(Outcome.EMPTY, Outcome.ERROR), "The count is exact"),
    "failures untold": (changes_effects(Notify, lambda *_: None), "goes unheard"),
    "gathered failures lost": (forgets("gathered"), "goes unheard"),
    "spend uncounted": (ignores(Spent, tokens=None), "total is the sum"),
    "a job's spend lost in a restart": (forgets("spent"), "A total is the sum"),
    "the day's spend lost in a restart": (never_saves("spend"), "The day's total"),
    "active time never saved": (disables(Spending, "catch_up", []), "Active time is counted"),
    "a job's budget ignored": (disables(Budget, "limits_of_job", {}), "A budget .* ends the run"),
    "a budget never raised": (misreads(BudgetChanged, lambda _: None), "true reason: budget"),
    "no budget for the day": (changes_settings("budget", daily_usd=1e6), "daily_budget|A budget"),
    "spend elsewhere ignored": (disables(Spending, "count_elsewhere"), "daily_budget|A budget"),
    "work at any hour": (changes_settings("budget", hours="always"), "past a limit: hours"),
    "work goes on past the hours": (disables(Budget, "closes_at"), "the hour ends the run"),
    "overage paid for": (misreads(Overage, lambda _: None), "A limit .* ends the run"),
    "one model holds all": (ignores(TurnEnded, limited_model=None), "reason: exhausted"),
    "a spent model used": (disables(Model, "avoid_limit"), "model that is at its limit"),
    "no fallback": (changes_jobs(fallback=[]), "moves to an open fallback"),
    "a move to any account": (changes_jobs(fallback=[{"account": "other"}]), "only as named"),
    "a move costs a start": (replaces(Machine, "_move_to", charges_a_move), "The count is exact"),
    "a move to another folder": (changes_effects(Start, moved_elsewhere), "keeps its folder"),
    "a job never saved": (never_saves("a2"), "No accepted job is lost"),
    "answers missed": (misreads(Answered, lambda answer: None), "The first answer settles"),
    "requests never told": (
        changes_effects(Notify, lambda told, _: None if told.alert.request else told),
        "An open request reaches",
    ),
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
        except KeyError as error:  # the broken engine fell over, which shows nothing of the oracle
            others.add(repr(error))
    pytest.fail(f"No seed broke a rule like {fitting_rule!r}. Those broken: {others}")


def test_failure_gives_the_call_that_repeats_it_and_the_agents_history(monkeypatch):
    monkeypatch.setattr(SlotPolicy, "check", lambda self: None)
    with pytest.raises(Violation) as caught:
        simulate(seed=2, steps=600)
    (note,) = caught.value.__notes__
    assert note.startswith("simulate(seed=2, steps=600), step ")
    assert f"The history of {caught.value.agent_id}:" in note
    assert f"-> {caught.value.agent_id} Start(" in note
