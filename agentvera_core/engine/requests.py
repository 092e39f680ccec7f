"""From the stream's inputs back to the calls that they came from, for replay and simulation."""

import attrs

from .. import updates
from ..events import Event
from .engine import Engine


def apply(
    engine: Engine, what: updates.Request | Event, agent_id: str = "", parent_id: str | None = None
) -> str | None:
    """Make the call that an input stands for, as its `Update` has it. Returns a new agent's id."""
    match what:
        case updates.Submitted(job, attached, checkout):
            if attached:
                return engine.attach(job, attached)
            return (
                engine.spawn(parent_id, job) if parent_id else engine.submit(job, checkout=checkout)
            )
        case updates.CeilingMet(job):
            engine.stop(engine.spawn(agent_id, job))  # under a higher ceiling, it does nothing
        case updates.Ticked():
            engine.tick()
        case updates.Messaged(text, interrupt, by_parent):
            engine.message(agent_id, text, interrupt=interrupt, by_parent=by_parent)
        case updates.StopAsked():
            engine.stop(agent_id)
        case updates.ForgetAsked():
            engine.forget(agent_id)
        case updates.Entered(inside):
            engine.enter(agent_id, inside)
        case updates.Answered(request, allow):
            engine.answer(agent_id, request, allow=allow)
        case updates.Collected():
            engine.collect(agent_id)
        case updates.Paused(paused):
            (engine.pause if paused else engine.resume)()
        case updates.Configured(settings):
            engine.configure(settings)
        case updates.UsageReported(account, reading):
            engine.report_usage(account, **attrs.asdict(reading))
        case updates.LimitReported(account, resets_at):
            engine.report_limit(account, resets_at=resets_at)
        case updates.UsageCleared(account):
            engine.clear_usage(account)
        case updates.AlertsSent(through_id):
            engine.alerts_sent(through_id)
        case updates.Closed(cancel):
            engine.close(cancel=cancel)
        case updates.Opened():
            pass  # it has made this engine
        case _:
            engine.observe(agent_id, what)
    return None
