"""Rating a job simple, normal or hard from the words of its prompt.

Each meaning in `cues` that the prompt shows casts one vote, or two if it is clear by itself, and
two net votes move the job off normal. A model that is too weak can waste a night, so simple also
needs a prompt that was read to its end and shows no sign of real work. Quoted text, file names
and identifiers are not searched, and a cue right after a negation is skipped.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from ..tiers import Rating, Tier
from . import cues

READ_CHARS = 600
SHORT_CHARS = 160  # in a longer text, hints pile up by chance

_MECHANICAL, _LEANS_SIMPLE, _BOUNDED, _LEANS_HARD, _OPEN_ENDED = range(-2, 3)

# What is quoted or spelt as code is a name, not a request: "Rename deadlock.py" is no hunt.
_NAME = r"""(?x)
    `[^`]++` | "[^"\n]++" | «[^«»]++» | “[^“”]++” | (?<!\w)'[^'\n]++'(?!\w)
    | (?a: (?<![\w./-]) (?! console\.log | \.\w+ignore | README | CHANGELOG )  # cues themselves
           (?= [\w-]*+(?:/|\.\w) | [^\W_]*+_ | [A-Z]?[a-z]++[A-Z][a-z] ) [\w./-]++ )
"""
_NEW_VALUE = r"->|→|=>|\w=\w| (?:to|à|en|auf|para) v?\d"
_ACCENT = r"[\u0300-\u036f]"
_WORD = r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+"  # Chinese and Japanese have no spaces


class _Cue(NamedTuple):
    votes: int  # toward hard; below zero, toward simple
    meaning: str
    text: str = ""

    def __str__(self) -> str:
        return f"{self.meaning}: {self.text!r}" if self.text else self.meaning


class _Reader:
    """Finds every cue in one pass over a text's words."""

    def __init__(self) -> None:
        self._name, self._new_value = re.compile(_NAME), re.compile(_NEW_VALUE)
        self._accent, self._word = re.compile(_ACCENT), re.compile(_WORD)
        self._filler = frozenset(cues.FILLER.split())
        self._negations = tuple(f" {phrase}" for phrase in self._phrases(cues.NEGATIONS))
        known = [
            (votes, meaning, phrase)
            for votes, meanings in (
                (_MECHANICAL, cues.MECHANICAL),
                (_LEANS_SIMPLE, cues.LEANS_SIMPLE),
                (_BOUNDED, cues.BOUNDED),
                (_LEANS_HARD, cues.LEANS_HARD),
                (_OPEN_ENDED, cues.OPEN_ENDED),
            )
            for meaning, listed in meanings.items()
            for phrase in self._phrases(listed)
        ]
        self._by_start: dict[str, list[tuple[int, str, str]]] = {}
        for votes, meaning, phrase in sorted(known, key=lambda cue: -len(cue[-1])):
            self._by_start.setdefault(phrase[:3], []).append((votes, meaning, phrase))

    def find(self, prompt: str) -> list[_Cue]:
        prose, names = self._name.subn(" _ ", prompt)
        found = self._first_of_each_meaning(self._words(prose))
        if names:
            found.append(_Cue(_LEANS_SIMPLE, "names the place"))
        if self._new_value.search(prompt):
            found.append(_Cue(_LEANS_SIMPLE, "gives the new value"))
        return found

    def _first_of_each_meaning(self, words: list[str]) -> list[_Cue]:
        found: dict[str, _Cue] = {}
        text = f" {' '.join(words)} "
        start = end = 1
        for word in words:
            candidates = self._by_start.get(text[start : start + 3], ()) if start >= end else ()
            for votes, meaning, phrase in candidates:
                if text.startswith(phrase, start):
                    end = text.find(" ", start + len(phrase) - 1)
                    if meaning not in found and not text.endswith(self._negations, 0, start):
                        found[meaning] = _Cue(votes, meaning, text[start:end])
                    break
            start += len(word) + 1
        return list(found.values())

    def _words(self, text: str) -> list[str]:
        bare = self._accent.sub("", unicodedata.normalize("NFD", text.lower()))
        return [word for word in self._word.findall(bare) if word not in self._filler]

    def _phrases(self, listed: str) -> Iterator[str]:
        for cue in listed.split(","):
            yield " ".join(self._words(cue)) + ("" if cue.rstrip().endswith("*") else " ")


_reader = cache(_Reader)  # built on first use, not at import


def rate_difficulty(prompt: str) -> Rating:
    """The tier that a prompt calls for, and why. In doubt, normal.

    O(1): only the first `READ_CHARS` characters are read.

    >>> rate_difficulty("Corrige la coquille").tier
    <Tier.SIMPLE: 'simple'>
    >>> rate_difficulty("Find out why the workers deadlock").reasons
    ("a cause to find: 'find out why'", "concurrency or memory: 'deadlock'")
    """
    found = _reader().find(prompt[:READ_CHARS])
    kinds = {cue.votes for cue in found}
    if _OPEN_ENDED in kinds and found[0].votes > 0:
        # "Find the race in log.py" is no easier for naming a file.
        found = [cue for cue in found if cue.votes != _LEANS_SIMPLE]
    votes = sum(cue.votes for cue in found)
    hints_suffice = len(prompt) <= SHORT_CHARS and _BOUNDED not in kinds

    if votes >= _OPEN_ENDED and (_OPEN_ENDED in kinds or hints_suffice):
        return Rating(Tier.HARD, tuple(str(cue) for cue in found if cue.votes > 0))
    if (
        votes <= _MECHANICAL
        and (_MECHANICAL in kinds or hints_suffice)
        and not kinds & {_BOUNDED, _OPEN_ENDED}
        and len(prompt) <= READ_CHARS
    ):
        return Rating(Tier.SIMPLE, tuple(str(cue) for cue in found if cue.votes < 0))
    return Rating(Tier.NORMAL, ("no clear sign of simple or hard", *map(str, found)))
