"""``status``, ``report`` and ``replay``, none of which changes the night."""

from argparse import Namespace
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import attrs

from ..control import Host, NoHost, read_status
from ..errors import StoreError, UnknownAgent
from ..spend import cost
from ..status import AgentStatus, FleetStatus
from ..text import excerpt
from . import ledger, terminal
from .advice import how_to_help, needs_person
from .exits import Exit
from .overview import is_whole, overview
from .tables import read_toml
from .wording import reasons


def look(store: Path, names: Sequence[str] | None = None) -> tuple[FleetStatus, int | None]:
    """The status, and the process id of the host if one gave it. With `names`, even none, an
    overview will do, so long as it has the agents that they name."""
    try:
        host = Host(store)
        return host.status() if names is None else with_named(host, names), host.process_id()
    except NoHost as no_host:
        from ..adapters import SqliteStore

        try:
            records = SqliteStore(store).peek()
        except StoreError as error:
            if store.exists():
                raise
            raise NoHost(f"{no_host} {error} Name the night's with --store.") from None
        return read_status(records, ledger.settings_in(records)), None


def with_named(host: Host, names: Sequence[str]) -> FleetStatus:
    if is_whole(fleet := overview(host.status)):
        return fleet
    shown, found = {agent.id for agent in fleet.walk()}, []
    for name in names:
        try:
            found.append(host.agent(name))
        except UnknownAgent:
            found += filter(None, [host.find(name)])
    return attrs.evolve(fleet, agents=(*fleet.agents, *(a for a in found if a.id not in shown)))


def named(fleet: FleetStatus, name: str) -> AgentStatus:
    """By its id, or else the latest job with that key."""
    by_key = (agent for agent in reversed(fleet.agents) if agent.job.key == name)
    by_id = (agent for agent in fleet.walk() if agent.id == name)
    if found := next(by_id, None) or next(by_key, None):
        return found
    keys = [key for agent in fleet.agents if (key := agent.job.key) and not ledger.is_made_up(key)]
    hint = "".join(f" Did you mean {key!r}?" for key in get_close_matches(name[:100], keys, n=1))
    raise UnknownAgent(
        f"No agent has the id or key {excerpt(name, 80)!r}.{hint} `status` lists the ids."
    )


def status(options: Namespace) -> int:
    names = [options.agent] if options.agent else None if options.json else []
    fleet, process_id = look(options.store, names)
    agent = named(fleet, options.agent) if options.agent else None
    if options.json:
        terminal.write_json((agent or fleet).to_mapping() | {"host_process": process_id})
        return Exit.OK
    if process_id:
        terminal.say(f"Its host is running, as process {process_id}.")
    else:
        terminal.say(f"No host answers for {options.store}. This is what it last saved.")
    if agent:
        terminal.say(_all_about(agent))
    else:
        from .view import View

        View().show(fleet, has_host=bool(process_id))
    for each in filter(needs_person, [agent] if agent else fleet.walk()):
        terminal.say("\n".join(["", *map(terminal.visible, how_to_help(each, options.store))]))
    return Exit.OK


def _all_about(agent: AgentStatus) -> str:
    tree = agent.worktree
    facts = {
        "state": agent.verdict,
        "runs on": " ".join(filter(None, (agent.job.agent, agent.model))),
        "spent": cost(agent.spent),
        "waits": reasons(agent.waits),
        "folder": tree.folder if tree and not tree.removed else agent.job.cwd,
        "branch": tree.branch if tree else "",
        "changed": ", ".join(tree.changed_files) if tree else "",
        "left out": ", ".join(tree.left_out) if tree else "",
        "elsewhere": ", ".join(tree.elsewhere) if tree else "",
        "kept": tree.kept if tree else "",
        "denied": "; ".join(agent.denials),
        "error": agent.error,
        "last seen": "" if agent.text else agent.last_output,
        "answer": agent.text,
    }
    # Indented, so that no line of an agent's can pass for one of ours.
    lines = (
        f"{name:10}" + text.replace("\n", "\n" + " " * 10) for name, text in facts.items() if text
    )
    return "\n".join([f"\n{agent.id} {agent.job.name}", *lines])


def report(options: Namespace) -> int:
    from ..report import Report

    store, beside = options.store, ledger.recording_of(options.store)
    try:
        fleet: FleetStatus | None = look(store)[0]
    except NoHost:
        if not options.recording:
            raise
        fleet = None
    recording = options.recording or (beside if beside.exists() else None)
    page = Report(fleet, recording, store=store if fleet else None)
    page.write(output := options.output or Path(f"{store.stem}.html"))
    if options.json:
        terminal.write_json(page.to_mapping() | {"path": str(output.absolute())})
    else:
        needs = f"{len(page.needs)} for you to look at" if page.needs else "nothing needs you"
        terminal.say(f"Wrote {output}: {needs}. {page.problem}".rstrip())
    return Exit.OK


def replay(options: Namespace) -> int:
    from ..replay import replay

    changes: dict[str, Any] = read_toml(options.settings) if options.settings else {}
    for (*tables, key), value in options.set:
        table = changes
        for name in tables:
            if not isinstance(table.get(name), dict):
                table[name] = {}
            table = table[name]
        table[key] = value
    beside = ledger.recording_of(options.recording or options.store)  # a store may be named too
    runs = replay(beside if beside.exists() else options.recording or beside, changes)
    if options.json:
        terminal.write_json([run.to_mapping() for run in runs])
    else:
        terminal.say("\n\n".join(map(str, runs)))
    return Exit.OK
