"""What an agent's last words say about whether it has finished."""

import re

_CODE = re.compile(r"^ {0,3}(```|~~~).*?(?:^ {0,3}\1|\Z)", re.MULTILINE | re.DOTALL)
# At the start of a line, after any emphasis, emoji or "Status:", and not as a count of zero.
_BLOCKED = re.compile(
    r"""^[^\w\n>|-]{0,8}+ (?:(?i:status|result)[^\w\n]{1,6}+)?
    (?: BLOCKED[*_`]*+\ ?(?:[:\uff1a\u2013\u2014.!-]|$) | [Bb]locked[*_`]*+\ ?[:\uff1a] )
    (?![\ *_`]*+(?:0\b|(?i:none|no|nothing|n/a)[^\w\n]*+$)) [*_`]*+\s*+""",
    re.MULTILINE | re.VERBOSE,
)
_CHOICES = re.compile(r"^\s{0,8}(?:[-*•|]|\(?\w[.)]|\**Option \w)\W", re.MULTILINE)
_QUESTION = re.compile(
    r"""[?\uff1f\u061f][*_)"'\u201d]*+(?:\s|$)
    | \bplease\ (?:confirm|clarify|specify|advise|approve|provide|tell\ me)\b
    | \blet\ me\ know\ (?:which|how|whether|if)\b [^.\n]{0,80}
      \b(?:proceed|go\ ahead|continue|prefer|implement|apply)\b
    | \b(?:await(?:ing)?|wait(?:ing)?\ for|I\ need)\ your\b""",
    re.IGNORECASE | re.VERBOSE,
)
_GIVING_UP = re.compile(
    r"""\b(?:can(?:no|['\u2019])t|could(?:\ not|n['\u2019]t)|unable\ to)
      \ (?:proceed|continue|go\ on|complete|finish|do|act|run|install|make|edit|write)\b
    | \b(?:no|not\ have|n['\u2019]t\ have|lack|without)\ (?:the\ )?(?:permission|access|approval)
    | \bnothing\ (?:was\ )?done\b""",
    re.IGNORECASE | re.VERBOSE,
)
_END_CHARS = 4000


def reason_blocked(answer: str) -> str | None:
    r"""What follows a line's ``BLOCKED:``. Several such lines, further down, are a report on
    other things.

    >>> reason_blocked("I tried.\n**BLOCKED:** no network"), reason_blocked("Blocked: 0, done: 3")
    ('no network', None)
    >>> reason_blocked("BLOCKED: *** is refused")
    '*** is refused'
    """
    prose = _CODE.sub("", answer).strip()
    found = list(_BLOCKED.finditer(prose))
    if found and (len(found) == 1 or found[0].start() == 0):
        return prose[found[0].end() :] or "no reason given"
    return None


def ends_on_question(answer: str) -> bool:
    r"""Whether its last paragraph asks something, or one does that only choices and a word of
    advice follow.

    >>> ends_on_question("Which do you want?\n\n1. CSV\n2. JSON\n\nI recommend 1.")
    True
    >>> ends_on_question("Why did it fail?\n\nThe cache was stale.")
    False
    """
    paragraphs = re.split(r"\n\s*\n", _end_of(answer))
    ending = [paragraphs.pop()]
    while paragraphs and _CHOICES.match(paragraphs[-1]):
        ending.append(paragraphs.pop())
    if paragraphs and (_CHOICES.match(ending[-1]) or _CHOICES.search(paragraphs[-1])):
        ending.append(paragraphs[-1])
    return any(map(_QUESTION.search, ending))


def gives_up(answer: str) -> bool:
    """Whether it says, in English, that it could not act.

    >>> gives_up("I still have no permission."), gives_up("I could not find any bug.")
    (True, False)
    """
    return _GIVING_UP.search(_end_of(answer)) is not None


def _end_of(answer: str) -> str:
    return _CODE.sub("", answer)[-_END_CHARS:].strip()
