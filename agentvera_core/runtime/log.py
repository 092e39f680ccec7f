"""The few updates that are worth a line in the host's log. Prompts and answers never are."""

import logging
from collections.abc import Callable
from contextlib import suppress
from logging import ERROR, INFO, WARNING

from ..decisions import Step
from ..effects import Start
from ..errors import UnknownAgent
from ..events import Checked, Exited, Outcome, TurnEnded
from ..status import State
from ..text import excerpt
from ..updates import AttentionChanged, DeliveryFailed, Moved, PortFailed, StateChanged, Update
from .masking import Masker

LOGGED = frozenset(
    {
        *(Start, TurnEnded, Checked, Exited, StateChanged),
        *(Step, AttentionChanged, Moved, DeliveryFailed, PortFailed),
    }
)
_MAX_TEXT_CHARS = 500

_log = logging.getLogger("agentvera_core")


class Log:
    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self.error_of: Callable[[str], str] = lambda agent_id: ""  # until there is an engine

    def write(self, update: Update) -> None:
        if (line := self._line(update)) and _log.isEnabledFor(line[0]):
            level, message, texts = line
            # Each text is quoted, on one line, so it cannot pass for our own words.
            quoted = [repr(excerpt(self._masker.mask(str(x)), _MAX_TEXT_CHARS)) for x in texts]
            extra = {"agent_id": update.agent_id, "kind": type(update.what).__name__}
            _log.log(level, f"%s: {message}", update.agent_id or "fleet", *quoted, extra=extra)

    def _line(self, update: Update) -> tuple[int, str, list[str]] | None:
        """Its level, our words, and the texts that fill their gaps."""
        match what := update.what:
            case Start(job=job):
                verb, model = "resumes" if what.resume else "starts", what.model or "its default"
                return INFO, f"{verb} on %s with model %s in %s", [job.agent, model, what.folder]
            case TurnEnded() if what.outcome not in (Outcome.OK, Outcome.INTERRUPTED):
                return INFO, f"a turn ended with {what.outcome}: %s", [what.error]
            case Checked() if what.passed is not None:
                return INFO, f"its check {'passed' if what.passed else 'failed'}", []
            case Exited() if what.code or what.error:
                return INFO, "its process failed with code %s: %s", [str(what.code), what.error]
            case StateChanged(state=State.DONE | State.STOPPED):
                return INFO, what.state, []
            case StateChanged(state=State.FAILED | State.INTERRUPTED):
                return WARNING, f"{what.state}: %s", [self._error(update.agent_id or "")]
            case Step(finding=finding):
                skipped = " (not taken)" if what.obstacle else ""
                return INFO, f"step {what.action}{skipped}: %s", [finding.all_evidence]
            case AttentionChanged() if what.why:
                return INFO, "needs attention: %s", [what.why]
            case Moved():
                return INFO, "moves to %s on account %s", [what.agent, what.account]
            case DeliveryFailed():
                outlook = "will be sent again" if what.will_retry else "is dropped"
                texts = [what.channel, what.error]
                return WARNING, f"an alert was not delivered by %s, and {outlook}: %s", texts
            case PortFailed():
                return ERROR, "a port failed while %s: %s", [what.doing, what.error]
        return None

    def _error(self, agent_id: str) -> str:
        with suppress(UnknownAgent):
            return self.error_of(agent_id)
        return ""
