"""The engine's fixed limits. They are private, and two are too large for a quick test to reach."""

from agentvera_core.engine import refusals, roster

MAX_UNFINISHED_JOBS = refusals.MAX_UNFINISHED_JOBS
MAX_HELPERS_KEPT = roster.MAX_HELPERS_KEPT


def lower_unfinished_jobs(monkeypatch, limit):
    monkeypatch.setattr(refusals, "MAX_UNFINISHED_JOBS", limit)


def lower_ended_jobs(monkeypatch, limit):
    monkeypatch.setattr(roster, "MAX_ENDED_JOBS", limit)
