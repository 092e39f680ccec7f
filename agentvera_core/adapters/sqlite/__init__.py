"""The store port, on one SQLite file."""

from .store import SqliteStore

__all__ = ["SqliteStore"]
