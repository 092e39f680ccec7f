"""The saved format. These names never change, whatever the engine comes to call its fields.

Keys are ``fleet``, ``alerts``, ``spend``, ``account/<name>``, and for each agent ``agent/<id>`` and
``job/<id>``. The last is written again only if the job moves or gets another budget, and a long
text in either stands apart, under ``text/``. A field at its default is left out, so a new field
with a default needs no migration, and no saved field may change its default.
"""

import copy
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from ..policy.budget import SpendingDay
from ..policy.outages import Outage
from ..policy.quota import Day
from ..policy.usage import Account, Window
from ..ports import Record

FORMAT = 2

# Each saved name, and where an `Agent` has its value.
JOB = {
    "job": "job",
    "submitted_at": "submitted_at",
    "parent_id": "parent_id",
    "attached": "is_attached",
    "checkout": "checkout",
    "home": "home",
    "after": "earlier.ids",
    "after_a_worktree": "earlier.share_a_worktree",
}
AGENT = {
    "state": "state",
    "since": "since",
    "ending": "ending",
    "run_id": "run_id",
    "holds": "holds.waits",
    "ticket": "admission.ticket",
    "charged": "admission.is_charged",
    "spawned": "admission.helpers_opened",
    "told_of_ceiling": "admission.has_met_ceiling",
    "conversation": "conversation.id",
    "abilities": "conversation.abilities",
    "began": "conversation.has_work",
    "runs": "conversation.runs",
    "instructions": "conversation.instructions",
    "last_words": "conversation.last_words",
    "hand_over": "conversation.hand_over",
    "conversation_over": "conversation.is_over",
    "changed_files": "claim.has_changed_files",
    "first_fingerprint": "claim.first_fingerprint",
    "was_denied": "claim.was_denied",
    "reminders": "claim.reminders",
    "keeps_answer": "claim.keeps_last_answer",
    "check_due": "claim.is_check_due",
    "checked": "claim.checked",
    "failed_checks": "claim.failed_checks",
    "check_failure": "claim.failure",
    "check_step": "claim.step",
    "worktree": "folder.worktree",
    "holds_worktree": "folder.must_release",
    "has_turn": "folder.has_turn",
    "earlier_worktrees": "earlier.worktrees_left",
    "earlier_lost": "earlier.lost",
    "inbox": "mailbox.waiting",
    "sent": "mailbox.unconfirmed",
    "spent": "meter.counted",
    "over_budget": "meter.over_budget",
    "told_as_long": "meter.is_told_as_long",
    "told_as_unmeasured": "meter.is_told_as_unmeasured",
    "model_note": "model.note",
    "rating": "model.rating",
    "tier": "model.tier",
    "model": "model.name",
    "escalated": "model.is_escalated",
    "text": "result.text",
    "last_output": "result.last_output",
    "error": "result.error",
    "denials": "result.denials",
    "cut_short": "result.cut_short",
    "needs_person": "result.needs_person",
    "handed_in": "result.is_accepted",
    "unread": "result.is_unread",
    "errors": "retries.errors",
    "failed_launches": "retries.failed_launches",
    "full_contexts": "retries.full_contexts",
    "steps": "watch.steps",
    "rung": "watch.rung",
    "own_resets": "watch.own_resets",
    "owes_action": "watch.owes_action",
    "attention": "watch.attention",
}
# What the policies remember, with the saved name of each field, in order.
POLICIES = {
    Day: ("used", "ends_at"),
    SpendingDay: ("spent", "ends_at"),
    Window: ("minutes", "percent", "until"),
    Account: ("windows", "limited_until", "undated_limits", "scouting_until"),
    Outage: ("failed_launches", "first_job", "several_jobs", "holds", "hold"),
}


def upgrade_from_1(key: str, old: Record) -> Mapping[str, Record]:
    """The records of today's format that one of format 1 becomes."""
    if key == "fleet":
        fleet: Any = copy.deepcopy(old)
        accounts: dict[str, Any] = defaultdict(dict)
        for name, usage in fleet.pop("accounts").items():
            for window in usage.get("windows", ()):
                window["minutes"] = window.pop("hours") * 60 or 30  # "0 hours" was up to half
            accounts[f"account/{name}"]["usage"] = usage
        for cli, name, outage in fleet.pop("outages"):
            accounts[f"account/{name}"].setdefault("outages", {})[cli] = outage
        return {key: fleet | {"format": FORMAT}, **accounts}
    if key.startswith("agent/"):
        agent = dict(old)
        job = {"job": agent.pop("job")} | {name: agent.pop(name) for name in JOB if name in agent}
        if agent.pop("parked", False):
            agent["hold"] = {"reason": "attention", "detail": "parked until the user messages it"}
        agent |= {"holds": [agent.pop("hold")]} if "hold" in agent else {}
        return {f"job/{agent.pop('id')}": job, key: agent.pop("climb", {}) | agent}
    return {key: old}
