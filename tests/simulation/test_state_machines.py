"""Hypothesis picks the order of events, however senseless, and the simulator's oracle judges."""

import os

import attrs
import hypothesis
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from agentvera_core import DailyQuota, Settings, Source, UsageGate, updates
from agentvera_core.effects import Check
from agentvera_core.events import (
    Checked,
    Exited,
    Outcome,
    Started,
    ToolCall,
    TurnEnded,
    WorktreeReady,
    WorktreeReleased,
)
from agentvera_core.testing import CheckedHost, ManualClock, strategies
from agentvera_core.testing.simulation.choices import DAYS_BEFORE_CLOCK_CHANGES, ZONES
from agentvera_core.testing.simulation.oracle.limits import DayCount, Usage

NOW = 1_800_000_000.0
EXAMPLES = int(os.environ.get("STATE_MACHINE_EXAMPLES", 30))
SEEDED = hypothesis.settings(
    max_examples=EXAMPLES,
    stateful_step_count=60,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
places = st.integers(0, 5)
seconds = st.sampled_from([1, 5, 29, 30, 300, 600, 1200, 1800, 3600, 5 * 3600, 86400])
usual_events = st.sampled_from(
    [
        *(Started(), TurnEnded(), TurnEnded(Outcome.INTERRUPTED), Exited(), Exited(1)),
        *(Checked("last", True), Checked("last", False, "1 failed")),
    ]
)
any_events = strategies.events(NOW, check_ids=("last", "a1-1/1"))
requests = st.one_of(
    st.builds(updates.Messaged, st.just("A note."), st.booleans(), st.booleans()),
    st.builds(updates.Entered, st.booleans()),
    st.builds(updates.Answered, st.just("request-1"), st.booleans()),
    st.builds(updates.BudgetChanged, st.sampled_from([{"usd": 0.5}, {"usd": "unlimited"}])),
    st.sampled_from([updates.StopAsked(), updates.Collected(), updates.ForgetAsked()]),
)
fleet_requests = st.one_of(
    st.builds(updates.Paused, st.booleans()),
    st.builds(updates.Configured, strategies.settings()),
    st.builds(updates.UsageReported, st.just("work"), strategies.readings(NOW)),
    st.builds(updates.LimitReported, st.just("work"), st.sampled_from([None, NOW + 60, NOW + 900])),
    st.just(updates.UsageCleared("work")),
    st.builds(updates.Closed, st.booleans()),
)


class EngineMachine(RuleBasedStateMachine):
    @initialize(job=strategies.jobs(), host_checks=st.booleans())
    def open(self, job, host_checks):
        self.host = CheckedHost(Settings(), start=NOW, host_checks=host_checks)
        self.check_ids = {}
        self.host.submit(job)

    def agents(self):
        return list(self.host.oracle.fleet.agents)

    def agent(self, place):
        return self.agents()[place % len(self.agents())]

    has_agents = precondition(agents)

    @rule(job=strategies.jobs(), checkout=strategies.checkouts())
    def submit(self, job, checkout):
        self.host.submit(job, checkout=checkout)

    @rule(
        job=strategies.jobs((Source.AUTOMATION, Source.PARALLEL_TEAM)),
        checkout=strategies.checkouts(),
        after=st.lists(st.sampled_from(["a1", "a2", "a3", "nightly"]), min_size=1, max_size=2),
    )
    def submit_after(self, job, checkout, after):
        self.host.submit(attrs.evolve(job, after=after), checkout=checkout)

    @rule(
        job=strategies.jobs((Source.USER,)).filter(lambda job: not job.key),
        can=strategies.abilities(),
    )
    def attach(self, job, can):
        self.host.attach(job, can)

    @has_agents
    @rule(place=places, job=strategies.jobs())
    def spawn(self, place, job):
        self.host.spawn(self.agent(place), attrs.evolve(job, budget={}, fallback=None))

    @has_agents
    @rule(place=places, events=st.lists(usual_events | any_events, min_size=1, max_size=4))
    def observe(self, place, events):
        agent_id = self.agent(place)
        for event in events:
            self.host.observe(agent_id, self.made_for(agent_id, event))
            self.every_rule_holds()

    def made_for(self, agent_id, event):
        """No two agents share a worktree, and a check's result most often names the last."""
        if isinstance(event, WorktreeReady | WorktreeReleased):
            return type(event)(attrs.evolve(event.worktree, path=f"/worktrees/{agent_id}"))
        if isinstance(event, Checked) and event.check_id == "last":
            return attrs.evolve(event, check_id=self.check_ids.get(agent_id, ""))
        return event

    @has_agents
    @rule(place=places, then=usual_events)
    def loop(self, place, then):
        for event in [*[ToolCall("shell", "Bash", "pytest -x", "1 failed")] * 5, then]:
            self.host.observe(self.agent(place), event)

    @has_agents
    @rule(place=places, request=requests)
    def ask_of_an_agent(self, place, request):
        self.host.request(request, self.agent(place))

    @rule(request=fleet_requests)
    def ask_of_the_fleet(self, request):
        self.host.request(request)

    @rule(seconds=seconds.filter(lambda seconds: seconds <= 3600))
    def wait(self, seconds):
        clock, end = self.host.clock, self.host.clock.now() + seconds
        while (deadline := self.host.engine.next_deadline()) is not None and deadline <= end:
            clock.advance(max(0, deadline - clock.now()))
            self.host.tick()
        clock.advance(max(0, end - clock.now()))

    @rule(seconds=seconds, sign=st.sampled_from([1, -1]))
    def set_the_clock(self, seconds, sign):
        self.host.clock.jump(sign * seconds)
        self.host.tick()

    @rule(seconds=seconds, unsaved=st.none() | strategies.jobs())
    def crash(self, seconds, unsaved):
        if unsaved:
            self.host.submit(unsaved)
        self.host.restart(off_seconds=seconds)

    @invariant()
    def every_rule_holds(self):
        with self.host.explaining("The state machine"):
            checks = [effect for effect in self.host.save() if isinstance(effect, Check)]
            self.check_ids |= {check.agent_id: check.check_id for check in checks}
            self.host.audit()


class PolicyMachine(RuleBasedStateMachine):
    """The quota and the gate on their own, as a host with no engine uses them."""

    @initialize(
        start=st.sampled_from(DAYS_BEFORE_CLOCK_CHANGES),
        zone=st.sampled_from(ZONES),
        limit=st.integers(1, 3),
    )
    def open(self, start, zone, limit):
        self.clock, self.zone, self.limit = ManualClock(start), zone, limit
        self.settings = Settings().scheduler
        self.quota = DailyQuota(limit, clock=self.clock, timezone=zone)
        self.days = DayCount(self.clock.awake)
        self.gate, self.model = UsageGate(clock=self.clock), Usage()
        self.receipts = []

    @precondition(lambda self: not (self.quota.check() or self.gate.check("work")))
    @rule()
    def start(self):
        self.receipts.append((self.quota.commit(), self.days.count(self.clock.now(), self.zone)))
        self.gate.commit("work")
        self.model.start(self.clock.now())

    @precondition(lambda self: self.receipts)
    @rule(place=places)
    def refund(self, place):
        receipt, day = self.receipts.pop(place % len(self.receipts))
        self.quota.refund(receipt)
        self.days.refund(day)

    @rule(data=st.data())
    def read(self, data):
        reading = data.draw(strategies.readings(self.clock.now()))
        self.model.read(self.clock.now(), reading)
        self.gate.report(
            "work",
            reading.percent,
            resets_at=reading.resets_at,
            window_minutes=reading.window_minutes,
        )

    @rule(seconds=st.none() | st.just(-1) | seconds)
    def hit_a_limit(self, seconds):
        resets_at = seconds and self.clock.now() + seconds
        self.gate.report_limit("work", resets_at=resets_at)
        self.model.limit(self.clock.now(), resets_at)

    @rule(settings=strategies.settings())
    def configure(self, settings):
        self.settings = new = settings.scheduler
        self.gate.configure(new.usage_threshold_percent, new.weekly_threshold_percent)
        self.model.settings_change()

    @rule(seconds=seconds, sign=st.sampled_from([1, 1, 1, -1]))
    def move_the_clock(self, seconds, sign):
        self.model.time_moves(self.clock.now(), self.clock.now() + sign * seconds, self.settings)
        self.clock.jump(sign * seconds)

    @invariant()
    def each_policy_agrees_with_its_model(self):
        now = self.clock.now()
        assert self.quota.used == self.days.used(now)
        assert bool(self.quota.check()) == (self.days.used(now) >= self.limit)
        must, may = (self.model.holds_jobs(now, self.settings, surely=s) for s in (True, False))
        assert must <= bool(self.gate.check("work")) <= may


TestEngine, TestPolicies = EngineMachine.TestCase, PolicyMachine.TestCase
TestEngine.settings = TestPolicies.settings = SEEDED
