"""The supervisor's view of one agent: its detector, its ladder, and whether it needs a person."""

from collections.abc import Mapping

import attrs

from ..decisions import Action, Finding, Step
from ..detectors import StuckDetector
from ..escalation.ladder import EscalationLadder, LadderState
from ..events import Event, Outcome, TurnEnded
from ..jobs import Access, Job, Source
from ..ports import Clock
from ..settings import SupervisorSettings

_PROBE_SECONDS = 30


@attrs.define
class Watch:
    steps: tuple[Step, ...] = ()
    rung: int = 0
    own_resets: int = 0
    owes_action: bool = False  # it has made no tool call since the last redirect
    attention: str = ""  # why it needs a person
    attention_since: float = 0.0  # awake time
    is_overdue: bool = False  # it has needed attention for so long that it may be parked
    settings: SupervisorSettings = SupervisorSettings()  # with the job's own
    detector: StuckDetector | None = None
    has_fingerprint: bool = False  # so the host can answer a `Probe`
    probe_ends: float | None = None  # when to stop waiting for that answer
    _ladder: EscalationLadder | None = None
    _progress_seen: int = 0
    _is_timing: bool = False

    # Detecting

    def configure(self, shared: SupervisorSettings, job: Job, clock: Clock) -> None:
        """Give a live agent the detector that the settings call for, or none."""
        self.settings = own = shared.overridden(job.supervisor) if job.supervisor else shared
        # A helper has its parent's source, so it is watched when its parent is.
        if not own.enabled or (job.source is Source.USER and own.watch != "all"):
            self.detector, self.owes_action, self.probe_ends = None, False, None
        elif self.detector:
            self.detector.configure(own)
        else:
            self.detector = StuckDetector(
                own, clock=clock, read_only=job.access is Access.READ_ONLY
            )
            self._progress_seen, self._is_timing = 0, True

    def expect_tool_calls(self, are_reported: bool) -> None:
        if self.detector:
            self.detector.sees_tools = are_reported

    def observe(self, event: Event) -> Finding | None:
        if (detector := self.detector) is None:
            return None
        finding = detector.observe(event)
        if detector.progress != self._progress_seen:
            self._progress_seen, self.attention = detector.progress, ""
            if self._ladder:
                self._ladder.note_progress(detector.progressed_at)
        return finding

    def forget_evidence(self) -> None:
        if self.detector:
            self.detector.restart()

    def time_idleness(self, is_expected_to_work: bool) -> None:
        """The minutes without progress count only while the agent is expected to work."""
        if is_expected_to_work != self._is_timing and self.detector:
            self._is_timing, self.probe_ends = is_expected_to_work, None
            (self.detector.resume if is_expected_to_work else self.detector.pause)()

    def note_fingerprint(self) -> None:
        self.has_fingerprint = True

    @property
    def wants_look(self) -> bool:
        """Whether what the folder holds could keep a rule from firing, or end its attention."""
        if not (self.detector and self.has_fingerprint):
            return False
        return self.detector.wants_look or bool(self.attention and self.detector.has_unseen_calls)

    def begin_probe(self, awake: float) -> None:
        self.probe_ends = awake + _PROBE_SECONDS

    def check_idleness(self) -> Finding | None:
        self.probe_ends = None
        return self.detector.check() if self.detector else None

    def end_run(self) -> None:
        self.has_fingerprint = False
        if self.detector:  # the commands that it was running have ended with it
            self.detector.observe(TurnEnded(Outcome.INTERRUPTED))

    def end(self) -> None:
        self.attention, self.detector, self._ladder = "", None, None

    # Escalating

    def climb(
        self, why: Finding | str, obstacles: Mapping[Action, str], clock: Clock
    ) -> Action | None:
        """The next step, for a finding or because the last step failed for this reason."""
        if self._ladder is None:
            self._ladder = EscalationLadder(clock=clock)
        ladder = self._ladder
        ladder.configure(self.settings.quiet_minutes)
        ladder.state = state = LadderState(self.rung, self.own_resets, self.steps)
        action = (
            ladder.fail(why, obstacles) if isinstance(why, str) else ladder.climb(why, obstacles)
        )
        self.rung, self.own_resets, self.steps = state.rung, state.own_resets, state.steps
        return action

    def expect_action(self) -> None:
        self.owes_action = True

    def note_action(self) -> None:
        self.owes_action = False

    def note_message(self, *, from_user: bool) -> None:
        """After new words, what it did before is no evidence. The user's also reset the ladder."""
        self.forget_evidence()
        self.owes_action, self.attention = False, ""
        if from_user:
            self.rung = 0

    def call_for_attention(self, why: str, awake: float) -> None:
        if not self.attention:
            self.attention = why
            self.restart_attention_time(awake)

    def restart_attention_time(self, awake: float) -> None:
        self.attention_since, self.is_overdue = awake, False

    def set_overdue(self, is_overdue: bool) -> None:
        self.is_overdue = is_overdue

    def clear_attention(self) -> None:
        self.attention = ""
