"""Recordings for the report and for replay, made by the real engine."""

import random
from contextlib import suppress
from html.parser import HTMLParser

import attrs

from agentvera_core import AgentveraError, Engine, Settings, Spend, State
from agentvera_core import events as e
from agentvera_core.effects import Check, Notify
from agentvera_core.recording import Recorder
from agentvera_core.recording.runs import read_runs
from agentvera_core.replay import replay
from agentvera_core.replay.comparison import without_last_closing
from agentvera_core.replay.differences import decisions
from agentvera_core.replay.player import play
from agentvera_core.testing import ManualClock
from tests.support.scenario import NOON_UTC, Scenario, job, only


def findings(path, **changes):
    return "\n\n".join(map(str, replay(path, changes)))


class Page(HTMLParser):
    """A report, as a browser would read it."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), [], []
        self.feed(html)
        self.titles = [value for name, value in self.attributes if name == "title"]

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.texts.append(data)


class Night(Scenario):
    """A scenario that is recorded, from noon UTC."""

    def __init__(self, path, *, records=None, options=(), **sections):
        super().__init__(**sections)
        self.path, self.records, self._options = path, dict(records or {}), dict(options)
        self._recorder = None
        self.reopen(self.records)

    def reopen(self, records, off_hours=0):
        if self._recorder:
            self._recorder.close()
        self.clock = ManualClock(self.clock.now() + off_hours * 3600)
        self._recorder = Recorder(self.path)
        self.engine = Engine(
            self.engine.settings,
            clock=self.clock,
            records=records,
            listener=self._recorder,
            **self._options,
        )

    def work(self, agent_ids, minutes):
        for _ in range(minutes):
            self.advance(minutes=1)
            for agent_id in agent_ids:
                self.edit(agent_id)

    def check(self, agent_id, minutes, passed):
        """Hand in, unless it is being checked already, and answer the check."""
        if self[agent_id].state is not State.CHECKING:
            self.see(agent_id, e.TurnEnded(text="All tests pass."))
        self.advance(minutes=minutes)
        check = only(Check, self.history)[-1]
        self.see(agent_id, e.Checked(check.check_id, passed, "" if passed else "1 failed"))
        if self[agent_id].state is State.STOPPING:
            self.see(agent_id, e.Exited())

    def recorded(self):
        self._recorder.close()
        return read_runs(self.path)


def at(minutes):
    return NOON_UTC + minutes * 60


def what_if(history, section, **values):
    def change(settings):
        return attrs.evolve(settings, **{section: getattr(settings, section).overridden(values)})

    return play(without_last_closing(history), change)


def times(updates, kind):
    """In minutes from noon, by agent."""
    return [
        (update.agent_id, round((update.at - at(0)) / 60))
        for update in updates
        if isinstance(update.what, kind)
    ]


def assert_replays_exactly(history):
    real = decisions(history)
    assert real
    assert decisions(play(history))[: len(real)] == real


def random_night(path, seed, length=400):
    """Every kind of input, in no sensible order, with restarts, suspends and late ticks."""
    dice = random.Random(seed)
    options = {"host_checks": seed % 3 == 2}
    night = Night(path, options=options, helpers={"lifetime": 2}, scheduler={"daily_limit": 6})
    for _ in range(length):
        with suppress(AgentveraError):
            _random_input(night, dice)
        for effect in night.effects():
            if isinstance(effect, Notify) and dice.random() < 0.5:
                night.engine.alerts_sent(effect.alert.id)
        if dice.random() < 0.3:
            night.advance(seconds=dice.choice([0.3, 2, 40, 200, 900]))
    return night.recorded()


def _random_input(night, dice):
    engine, soon = night.engine, night.clock.now() + dice.choice([-5, 600, 4000])
    agents = list(engine.status().walk())
    live = [agent for agent in agents if agent.state is not State.QUEUED and not agent.state.ended]
    if not agents or dice.random() < 0.05:
        source = dice.choice(["merge_queue", "automation", "parallel_team", "user"])
        fields = {"key": dice.choice([None, "k"]), "check": dice.choice([None, "make test"])}
        fields["fallback"] = dice.choice([None, [{"account": "spare"}]])
        if agents and dice.random() < 0.2:
            fields["after"] = dice.choice([dice.choice(agents).id, "k"])
        checkout = dice.choice([None, None, e.Checkout("/r")])
        engine.submit(job(source=source, agent=dice.choice("xy"), **fields), checkout=checkout)
    elif live and dice.random() < 0.8:
        agent = dice.choice(live)
        checks = [check for check in only(Check, night.history) if check.agent_id == agent.id]
        for event in _random_events(agent.state, dice, soon, checks[-2:]):
            engine.observe(agent.id, event)
    else:
        one, slots = dice.choice(agents).id, {"max_running": dice.randint(1, 4), "timezone": "UTC"}
        dice.choice(
            [
                *[lambda: engine.spawn(one, job("Help", agent="x"))] * 6,
                *[lambda: engine.message(one, "Go on", interrupt=dice.random() < 0.5)] * 2,
                lambda: engine.message(one, "More", by_parent=True),
                lambda: engine.attach(job(), e.Abilities()),
                lambda: engine.stop(one),
                lambda: engine.set_budget(
                    one, {dice.choice(["usd", "minutes"]): dice.randint(1, 40)}
                ),
                lambda: engine.forget(one),
                lambda: engine.collect(one),
                lambda: engine.enter(one, dice.random() < 0.3),
                lambda: engine.answer(one, "r", allow=dice.random() < 0.5),
                lambda: engine.report_usage("x", dice.choice([10, 90, 100]), resets_at=soon),
                lambda: engine.report_limit("y", resets_at=soon),
                lambda: engine.clear_usage("x"),
                lambda: engine.report_spend(dice.choice([None, Spend(usd=30)]), until=soon),
                lambda: engine.configure(
                    Settings.from_mapping({"scheduler": slots, **_random_limits(dice)})
                ),
                engine.pause,
                *[engine.resume] * 2,
                lambda: (night.clock.advance(1500), engine.tick()),
                lambda: (night.clock.jump(dice.choice([-600, 7200])), engine.tick()),
                lambda: night.reopen(night.records, off_hours=dice.choice([0, 2])),
                lambda: (engine.close(), night.effects(), night.reopen(night.records)),
            ]
        )()


def _random_limits(dice):
    budget = dice.choice([{}, {"job_usd": 2}, {"daily_usd": 9}, {"hours": "14:00-13:00"}])
    return {"budget": budget, "accounts": dice.choice([{}, {"x": {"fallback": [{"agent": "y"}]}}])}


def _random_events(state, dice, soon, checks):
    tree = e.Worktree("/w", "/w", "oto/w", "abc", "/r")
    expected = {
        State.STARTING: [e.Started()],
        State.INTERRUPTING: [e.TurnEnded("interrupted")],
        State.STOPPING: [e.Exited(), e.WorktreeReleased(tree)],
    }
    if checks and dice.random() < (0.7 if state is State.CHECKING else 0.05):
        passed = dice.choice([True, False, False, None])
        return [e.Checked(dice.choice([*checks, checks[-1]]).check_id, passed, "1 failed")]
    if state in expected and dice.random() < 0.8:
        return expected[state]
    return dice.choice(
        [
            *[[e.ToolCall("shell", "Bash", "make", "failed", True)] * 5] * 4,
            *[[e.FilesChanged(str(dice.random()))], [e.FilesChanged()], [e.TurnEnded()]] * 2,
            *[[e.TurnEnded(still_running=["npm test"])], [e.BackgroundEnded("ok")]] * 2,
            [e.TurnEnded(text=dice.choice(["BLOCKED: no key", "Shall I?"]))],
            [e.TurnEnded("context_full")],
            [e.TurnStarted()],
            *[[e.Spent(dice.choice([None, 900]), dice.choice([None, 0.5, 3]), dice.random() < 0.2)]]
            * 3,
            [e.Overage(soon)],
            [e.ToolStarted()],
            [e.PermissionAsked("r")],
            [e.Retrying("529")],
            [e.SwitchFailed("no")],
            [e.WorktreeReady(tree)],
            [e.UsageRead(dice.choice([-1, 20, 90]), soon)],
            [e.TurnEnded(dice.choice(list(e.Outcome)), resets_at=soon)],
            [e.Exited(1, launched=dice.random() < 0.5)],
        ]
    )
