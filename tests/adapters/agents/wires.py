"""Each dialect past its handshake, and the messages that its CLI sends."""

from agentvera_core.adapters.agents.acp import Acp
from agentvera_core.adapters.agents.claude import Claude
from agentvera_core.adapters.agents.codex import Codex
from tests.adapters.agents.support import Wire

INIT = {"type": "system", "subtype": "init", "model": "haiku"}


def claude(sandbox=None, **plan):
    wire = Wire(Claude, **plan)
    wire.reply({})
    wire.reply({"effective": {"sandbox": sandbox}})
    return wire


def codex(**plan):
    wire = Wire(Codex, **plan)
    for result in ({}, {}, {}, {"thread": {"id": "t"}, "model": "small"}):
        wire.reply(result)
    return wire


def acp_in_a_turn(dialect=Acp, **plan):
    wire = Wire(dialect, **plan)
    wire.reply({})
    wire.reply({"sessionId": "s", "models": {"currentModelId": "small"}})
    wire.dialect.send("Go")
    wire.hear()
    return wire


def codex_in_a_turn(wire=None, turn="1", **plan):
    wire = wire or codex(**plan)
    wire.dialect.send("Go")
    wire.reply({"turn": {"id": turn}})
    wire.hear(told("turn/started", turn={"id": turn}))
    return wire


def system(subtype, **fields):
    return {"type": "system", "subtype": subtype, **fields}


def result(text="Done.", **fields):
    return {"type": "result", "result": text, **fields}


def told(method, **params):
    """A notification from Codex."""
    return {"method": method, "params": {"threadId": "t", "turnId": "1", **params}}


def completed(turn="1", **fields):
    return told("turn/completed", turn={"id": turn, "status": "completed", **fields})


def answer(text="Done.", **params):
    return told("item/completed", item={"type": "agentMessage", "text": text}, **params)


def command(stage, key, **fields):
    return told(
        f"item/{stage}", item={"type": "commandExecution", "id": key, "command": key, **fields}
    )


def requests_so_far(count, **params):
    """Codex's total after that many requests of 15 tokens."""
    total, last = ({"inputTokens": 10 * n, "outputTokens": 5 * n} for n in (count, 1))
    return told("thread/tokenUsage/updated", tokenUsage={"total": total, "last": last}, **params)


def update(kind, /, **fields):
    params = {"sessionId": "s", "update": {"sessionUpdate": kind, **fields}}
    return {"method": "session/update", "params": params}


def chunk(text, **fields):
    return update("agent_message_chunk", content={"type": "text", "text": text}, **fields)


def only(kind, events):
    return [event for event in events if isinstance(event, kind)]
