"""Keeping midnight, where the day's counts begin again, out of a test on the system's clock."""

from datetime import UTC, datetime


def zone_of_noon():
    return f"Etc/GMT{datetime.now(UTC).hour - 12:+}"
