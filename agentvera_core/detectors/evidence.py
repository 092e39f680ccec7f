"""Phrases that the findings share."""


def duration(seconds: float) -> str:
    """
    >>> duration(0.2), duration(61), duration(1200)
    ('1 second', '61 seconds', '20 minutes')
    """
    count, unit = (round(seconds / 60), "minute") if seconds >= 90 else (round(seconds), "second")
    return f"{count} {unit}s" if count > 1 else f"1 {unit}"
