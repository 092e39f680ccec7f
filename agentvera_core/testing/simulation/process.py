"""A pretend agent process: what it does next, and how it takes what it is told."""

from enum import Enum, auto
from random import Random

from ... import effects, events
from ...events import Event, Outcome, ToolCall, TurnEnded
from .choices import CLIS, any_reading, any_reset, any_spend


class Behaviour(Enum):
    WORKS = auto()
    LOOPS = auto()
    STALLS = auto()
    TALKS = auto()  # and does nothing
    ERRS = auto()
    OFFLINE = auto()  # its provider is failing
    ASKS = auto()  # or is denied, or says that it is blocked, and changes nothing
    SERVES = auto()  # leaves a command running after each turn
    IS_CUT_OFF = auto()  # by its CLI
    REFUSES = auto()
    SPENDS = auto()
    RUNS_OUT = auto()  # of its account's or its model's usage
    OVERFLOWS = auto()  # its context


_LOOP = ToolCall("shell", "Bash", "pytest -x", "1 failed")
_WATCHED = (Behaviour.STALLS, Behaviour.LOOPS)  # their hosts begin with a look at the folder


def any_mix(random: Random) -> list[Behaviour]:
    """To draw from. One is a habit, at times so strong that it comes many times in a row."""
    usual = [Behaviour.WORKS] * 10 + [Behaviour.LOOPS] * 3 + list(Behaviour)
    habit = random.choice([Behaviour.WORKS, Behaviour.LOOPS, *Behaviour])
    return usual + [habit] * random.choice([10, 60])


class Process:
    def __init__(
        self,
        random: Random,
        agent_id: str,
        run_id: str | None,
        cli: str,
        behaviours: list[Behaviour],
    ) -> None:
        self.agent_id = agent_id
        self.run_id = run_id
        self.can = CLIS[cli]
        self.is_ready = self.turn_open = self.has_background_work = False
        self.has_faults = True  # without them it does its work and nothing else
        self._behaviours = behaviours
        self.behaviour = random.choice(self._behaviours)
        self.results: list[events.Checked] = []  # of its checks
        self.model: str | None = None
        self.request: str | None = None
        self._random = random
        self._edits = 0

    def begin(self, conversation: str | None) -> list[Event]:
        self.is_ready = True
        started = events.Started(conversation or f"talk-{self.run_id}", self.can)
        turn = self.open_turn()
        return [started, *turn, self._look()] if self.behaviour in _WATCHED else [started, *turn]

    def open_turn(self) -> list[Event]:
        self.turn_open = True
        if self._random.random() < 0.25:
            self.behaviour = self._random.choice(self._behaviours)
        return [events.TurnStarted(self.model if self._random.random() < 0.5 else None)]

    def end_turn(self, turn: TurnEnded) -> list[Event]:
        self.turn_open, self.request = False, None
        self.has_background_work = bool(turn.still_running)
        is_counted = self._random.random() < 0.3
        return [any_spend(self._random, ends_turn=True), turn] if is_counted else [turn]

    def rest(self) -> list[Event]:
        """What happens between turns."""
        roll = self._random.random()
        if self.has_background_work and roll < 0.05:
            self.has_background_work = False
            return [events.BackgroundEnded("exit 0")] if roll < 0.03 else self.open_turn()
        is_typed_to = self.has_faults and roll < (0.02 if self.run_id else 0.3)
        return self.open_turn() if is_typed_to else []

    def take(self, effect: effects.Effect) -> list[Event]:
        odds = 0.4 if isinstance(effect, effects.SwitchModel) else 0.15  # switches are few
        misbehaves = self.has_faults and self._random.random() < odds
        match effect:
            case effects.Send() if not misbehaves or self._random.random() < 0.7:
                return self.open_turn()
            case effects.Interrupt() if not misbehaves:
                overtaken = [_LOOP] if self._random.random() < 0.2 else []
                return [*overtaken, *self.end_turn(TurnEnded(Outcome.INTERRUPTED))]
            case effects.SwitchModel() if not misbehaves:
                self.model = effect.model
            case effects.SwitchModel() if self._random.random() < 0.5:
                return [events.SwitchFailed("no such model")]
            case effects.Answer():
                self.request = None
            case effects.Probe() if not misbehaves:
                return [self._look()]
        return []

    def act(self, now: float) -> list[Event]:
        """The next events of an open turn."""
        if not self.has_faults:
            return [self._edit(), *self.end_turn(TurnEnded(text="done"))]
        roll = self._random.random()
        if self.request:
            if roll < 0.02:
                withdrawn, self.request = self.request, None
                return [events.PermissionWithdrawn(withdrawn)]
            return []
        if roll < 0.06 or self.behaviour is Behaviour.WORKS:
            return self._work(now)
        match self.behaviour:
            case Behaviour.LOOPS:
                return [_LOOP]
            case Behaviour.TALKS:
                return [events.Said("ok"), *self.end_turn(TurnEnded(text="ok"))]
            case Behaviour.ERRS:
                return self.end_turn(TurnEnded(Outcome.ERROR, error="bad request"))
            case Behaviour.OFFLINE if roll < 0.3:
                return self.end_turn(TurnEnded(Outcome.PROVIDER_FAULT, error="overloaded"))
            case Behaviour.OFFLINE if roll < 0.6:
                return [events.Retrying("overloaded")]
            case Behaviour.ASKS if roll < 0.4:
                return [events.Denied("Bash", "git push"), *self.end_turn(TurnEnded(text="done"))]
            case Behaviour.ASKS:
                return self.end_turn(TurnEnded(text="Which?" if roll < 0.8 else "BLOCKED: no key"))
            case Behaviour.SERVES:
                return self.end_turn(TurnEnded(text="done", still_running=("npm start",)))
            case Behaviour.IS_CUT_OFF:
                return self.end_turn(TurnEnded(Outcome.EMPTY if roll < 0.6 else Outcome.LOOP))
            case Behaviour.SPENDS:
                return [self._edit(), any_spend(self._random, ends_turn=False)]
            case Behaviour.RUNS_OUT:
                return [self._edit(), *self._run_out(now)]
            case Behaviour.REFUSES:
                return self.end_turn(TurnEnded(Outcome.FATAL, error="unknown model"))
            case Behaviour.OVERFLOWS:
                return [self._edit(), *self.end_turn(TurnEnded(Outcome.CONTEXT_FULL))]
        return []

    def _work(self, now: float) -> list[Event]:
        random = self._random
        roll = random.random() * 100
        if roll < 8:
            return [any_spend(random, ends_turn=False)]
        if roll < 30:
            return [self._edit()]
        if roll < 40:
            return [self._look()]
        if roll < 50:
            return [events.ToolStarted("shell", "Bash", "make")]
        if roll < 65:
            return [ToolCall("shell", "Bash", "make", f"{random.randrange(3)} errors", roll < 55)]
        if roll < 66:
            return [events.WaitedForNothing(), ToolCall("other", "wait_agent", "{}", "none")]
        if roll < 70:
            return [events.Said("Thinking.")]
        if roll < 74:
            self.request = f"request-{random.randrange(3)}"
            return [events.PermissionAsked(self.request, "shell", "Bash", "git push", roll < 72)]
        if roll < 76:
            return [any_reading(random, now)]
        if roll < 77:
            return self._run_out(now)
        if roll < 80:
            return self.end_turn(TurnEnded(random.choice(list(Outcome)), error="something"))
        if roll < 84:
            self.behaviour = random.choice(self._behaviours)
            return []
        return self.end_turn(TurnEnded(text="done"))

    def _run_out(self, now: float) -> list[Event]:
        roll, resets_at = self._random.random(), any_reset(self._random, now)
        if roll < 0.3:
            return [events.Overage(resets_at)]
        model = (self.model or "its own") if roll < 0.7 else None
        return self.end_turn(TurnEnded(Outcome.LIMIT, resets_at=resets_at, limited_model=model))

    def _edit(self) -> ToolCall:
        self._edits += 1
        return ToolCall("edit", "Edit", f"{self.run_id} {self._edits}", "ok", False, True)

    def _look(self) -> events.FilesChanged:
        return events.FilesChanged(f"content-{self._edits}")
