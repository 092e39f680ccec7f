"""``say``, ``answer``, ``budget`` and ``stop``: through the host, or with none in its store."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ..control import Host, NoHost
from ..errors import AgentveraError, ConfigError, JobError
from ..jobs import Source
from ..status import AgentStatus
from . import terminal
from .advice import how_to_help
from .exits import Exit
from .looking import look, named, with_named


def say(options: Namespace) -> int:
    text = " ".join(options.text)
    if text == "-":
        text = sys.stdin.buffer.read().decode("utf-8-sig", "replace")
    agent = named(look(options.store, [options.agent])[0], options.agent)
    is_live = _change(options, [agent], "message", text, interrupt=options.interrupt)
    when = (
        "when it next runs" if not is_live else "now" if options.interrupt else "at its next turn"
    )
    return _done(options, [agent], f"will be told {when}", is_live=is_live)


def budget(options: Namespace) -> int:
    agent = named(look(options.store, [options.agent])[0], options.agent)
    is_live = _change(options, [agent], "set_budget", dict(options.limits))
    return _done(options, [agent], "has its new budget", is_live=is_live)


def stop(options: Namespace) -> int:
    if bool(options.agents) == options.all:
        raise ConfigError(
            "Name the agents to stop, or give --all. To close the host and keep its queue, press "
            "Ctrl-C there, or send SIGTERM to the process that `status` names."
        )
    fleet, process_id = look(options.store, options.agents or None)
    agents = [named(fleet, name) for name in options.agents]
    for agent in agents if not options.json else ():
        if agent.state.ended:
            terminal.say(f"{agent.id} ({agent.job.name}) had ended already: {agent.verdict}.")
    # Those that wait first, or each would start in the slot of the one before.
    left = [agent for agent in reversed(agents or fleet.agents) if not agent.state.ended]
    left.sort(key=lambda agent: not agent.waits)
    is_live = _change(options, left, "stop") if left else bool(process_id)
    return _done(options, left, "is stopped, and its work is kept", is_live=is_live)


def answer(options: Namespace) -> int:
    host = Host(options.store)
    try:
        agent = named(with_named(host, [options.agent]), options.agent)
    except NoHost as error:
        raise NoHost(f"{error} A request ends with its host; the agent may ask again.") from None
    wanted = [asked for asked in agent.approvals if options.request in (None, asked.request)]
    if len(wanted) > 1:
        lines = map(terminal.visible, how_to_help(agent, options.store))
        raise JobError("\n".join([f"{agent.id} has {len(wanted)} requests. Name one:", *lines]))
    allow = options.decision == "allow"
    if not (wanted and host.answer(agent.id, wanted[0].request, allow=allow)):
        which = "such request open any more" if options.request else "request open"
        raise AgentveraError(f"{agent.id} has no {which}. To tell it something, use `say`.")
    action = terminal.visible(f"{wanted[0].name or wanted[0].kind} {wanted[0].input}")
    return _done(options, [agent], f"is {'allowed' if allow else 'denied'}: {action}", is_live=True)


def _done(options: Namespace, agents: Sequence[AgentStatus], what: str, *, is_live: bool) -> int:
    if options.json:
        ids = [agent.id for agent in agents]
        terminal.write_json({"kind": "Done", "agents": ids, "by_host": is_live})
        return Exit.OK
    for agent in agents:
        terminal.say(f"{agent.id} ({agent.job.name}) {what}.")
    if agents and not is_live:
        terminal.say("No host is running, so that is saved in the store, for the next `run`.")
    return Exit.OK


def _change(
    options: Namespace, agents: Sequence[AgentStatus], method: str, *args: Any, **kwargs: Any
) -> bool:
    """Call this method of a `Host` or an `Orchestrator` for each agent. True if a host took it."""
    with suppress(NoHost):
        for agent in agents:
            getattr(Host(options.store), method)(agent.id, *args, **kwargs)
        return True
    from .offline import change_store

    if method == "message" and any(a.parent_id or a.job.source is Source.USER for a in agents):
        raise NoHost(f"No host answers for {options.store}, and that agent would start at once.")

    async def change(fleet: object) -> None:
        for agent in agents:
            await getattr(fleet, method)(agent.id, *args, **kwargs)

    change_store(options.store, change)
    return False
