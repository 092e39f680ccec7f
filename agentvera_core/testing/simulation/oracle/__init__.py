"""The promises that a host can see, checked against what goes into an engine and what comes out.

It shares no code with the engine or the policies, and never reads their wording. Where the manual
leaves room, it keeps two bounds, what surely holds and what may, and accepts anything between.

It leaves to ordinary tests the lengths of back-offs, the wording of alerts, the difficulty rating,
and what counts as going nowhere, as the same error or as a question.

A promise is a function under `promise.on`, with tags from history.py, and keeps no state of its
own. A new reason to wait is one case in waits.py, and a new reason to end is one in endings.py.
"""

# Importing these registers their promises.
from . import endings, folders, hand_ins, helpers, spending, supervision, waits, work  # noqa: F401
from .oracle import EFFECTS, Oracle
from .promise import Violation, require

__all__ = ["EFFECTS", "Oracle", "Violation", "require"]
