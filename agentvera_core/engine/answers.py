"""What an agent's last words say about whether it has finished."""

import re

# A fence ends at one at least as long. More backticks on its first line make it inline code.
_CODE = re.compile(r"^ {0,3}(`{3,}+(?![^\n]*`)|~{3,}+).*?(?:^ {0,3}\1|\Z)", re.M | re.DOTALL)
# Not as part of a name, such as BLOCKED.md, and not as a count of zero.
_MARK = r"""
    (?: BLOCKED[*_`]*+\ ?(?:[:\uff1a\u2013\u2014\](]|[.,!-](?!\w)|$)
      | [Bb]locked[*_`]*+\ ?[:\uff1a] )
    (?![\ *_`]*+(?:(?i:0|none|nothing|n/a)[*_`]*+[.,;]\s|(?i:0|none|no|nothing|n/a)[^\w\n]*+$))
    [*_`:]*+\s*+"""
# As the first word, which is what agents are told, in whatever markup.
_OPENS_BLOCKED = re.compile(r"(?:```\w*+\n)?[\W_]*+(?=BLOCKED)" + _MARK, re.M | re.VERBOSE)
# Or at the start of a line, after any emphasis, emoji or "Status:", or of a sentence. Further
# down, a list, a table or a quotation is about other things, and so is a tally.
_BLOCKED = re.compile(
    r"""(?: ^(?:[^\w\n>|-]|_){0,8}+ (?:(?i:status|result)[^\w\n]{1,6}+)?
          | (?<=[^\W\d][.!]\ ) [*_]*+ (?=BLOCKED[*_]*+:) )
    (?![Bb]locked\W++0\b)"""
    + _MARK,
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
# In the first person, and of the task: a review may well say that some code cannot run.
_OWN_FAILURE = re.compile(
    r"""\bI(?:\ am|['\u2019]m|\ was)?\ (?:still\ )?
      (?:can(?:no|['\u2019])t|could(?:\ not|n['\u2019]t)|(?:un|not\ |wasn['\u2019]t\ )able\ to)
      \ (?:proceed|continue|go\ on|complete|finish|do|fix|implement|resolve|edit|help\ with)\b""",
    re.IGNORECASE | re.VERBOSE,
)
_END_CHARS = 4000
_NO_REASON = "no reason given"


def reason_blocked(answer: str) -> str | None:
    r"""What follows a line's ``BLOCKED:``. Several such lines, in the middle of an answer, are a
    report on other things.

    >>> reason_blocked("I tried.\n**BLOCKED:** no network"), reason_blocked("Blocked: 0, done: 3")
    ('no network', None)
    >>> reason_blocked("BLOCKED: *** is refused")
    '*** is refused'
    """
    answer = answer.replace("\r\n", "\n").strip()
    if opening := _OPENS_BLOCKED.match(answer):
        return answer[opening.end() :] or _NO_REASON
    prose = _CODE.sub("", answer).strip()
    found = list(_BLOCKED.finditer(prose))
    if len(found) > 1 and found[0].end() == found[1].start():  # a heading, and then the line
        del found[0]
    if not found:
        return None
    is_at_an_end = found[0].start() == 0 or "\n" not in prose[found[-1].end() :]
    return (prose[found[0].end() :] or _NO_REASON) if len(found) == 1 or is_at_an_end else None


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
    return admits_failure(answer) or _GIVING_UP.search(_end_of(answer)) is not None


def admits_failure(answer: str) -> bool:
    """Whether it gives up in so many words, which is a sign even before it was reminded.

    >>> admits_failure("I was unable to fix it."), admits_failure("Guests cannot edit a page.")
    (True, False)
    """
    return _OWN_FAILURE.search(_end_of(answer)) is not None


def _end_of(answer: str) -> str:
    return _CODE.sub("", answer)[-_END_CHARS:].strip()
