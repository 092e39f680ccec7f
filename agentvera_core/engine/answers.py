"""What an agent's last words say about whether it has finished."""

import re

# A fence ends at one at least as long. More backticks on its first line make it inline code.
_CODE = re.compile(r"^ {0,3}(`{3,}+(?![^\n]*`)|~{3,}+).*?(?:^ {0,3}\1|\Z)", re.M | re.DOTALL)
_QUOTATION = re.compile(r'^ {0,3}>.*|`[^`\n]*`|["\u201c][^"\u201c\u201d\n]*["\u201d]', re.MULTILINE)
# The word and the punctuation that sets it off. BLOCKED.md and BLOCKED-state are names.
_MARK = r"""(?: BLOCKED[*_`]*+\ ?(?:[:\uff1a\u2013\u2014]|[.!-](?!\w)|$)
              | [Bb]locked[*_`]*+\ ?[:\uff1a] )"""
# What follows it, up to the reason. "None" is no reason, but "none of the keys work" is one.
_UP_TO_REASON = r"""
    (?! [\s*_`-]*+ (?i: (?:0|none|nothing|n/a) [*_`]*+ \ ? (?:[.,;|\u2013\u2014-]\s|\()
                      | (?:0|none|nothing|n/a|no) [^\w\n]*+ $ ) )
    [*_`:]*+\s*+"""
# Agents are told to make it their first word, so there any markup and more punctuation will do.
_OPENS_BLOCKED = re.compile(
    rf"""(?:```\w*+\n)? [\W_]*+ (?=BLOCKED) (?: {_MARK} | BLOCKED[*_]*+(?:[\],]|\ \() )
    {_UP_TO_REASON}""",
    re.MULTILINE | re.VERBOSE,
)
# Further down, a list, a table or a quotation is about other things.
_BLOCKED = re.compile(
    rf"""(?: ^(?:[^\w\n>|-]|_){{0,8}}+                   # a line, after any emphasis or emoji
             (?:(?i:status|result)[^\w\n]{{1,6}}+)?
           | (?<=\w[^\W\d][.!]\ ) [*_]*+ (?=BLOCKED[*_]*+:)  # or a sentence, but not after "e.g."
         )
    (?![Bb]locked\W++0\b)                                # a tally
    {_MARK} {_UP_TO_REASON}""",
    re.MULTILINE | re.VERBOSE,
)
_AS_TOLD = re.compile(r"[\W_]*+BLOCKED[*_`]*+:")
_CHOICES = re.compile(r"^\s{0,8}(?:[-*•|]|\(?\w[.)]|\**Option \w)\W", re.MULTILINE)
_QUESTION = re.compile(
    r"""[?\uff1f\u061f][*_)"'!\u201d\U0001f300-\U0001faff]*+(?:\s|$)
    | \bplease\ (?:confirm|clarify|specify|advise|approve|provide|tell\ me)\b
    | \blet\ me\ know\ (?:which|how|whether|if)\b [^.\n]{0,80}
      \b(?:proceed|go\ ahead|continue|prefer|implement|apply)\b
    | \b(?:await(?:ing)?|wait(?:ing)?\ for|I\ need)\ your\b""",
    re.IGNORECASE | re.VERBOSE,
)
# Unlike other questions, this is never rhetorical, so it counts whatever follows it.
_ASKS_LEAVE = re.compile(
    r"(?:^|[.!] )[*_]*+(?:Shall I|(?:Want|Do you want|Would you like) me to)\b", re.MULTILINE
)
_CANNOT = r"(?:can(?:no|['\u2019])t|could(?:\ not|n['\u2019]t)|unable\ to)"
_GIVING_UP = re.compile(
    rf"""\b{_CANNOT}
      \ (?:proceed|continue|go\ on|complete|finish|do|act|run|install|make|edit|write)\b
    | \b(?:no|not\ have|n['\u2019]t\ have|lack|without)\ (?:the\ )?(?:permission|access|approval)
    | \bnothing\ (?:was\ )?done\b""",
    re.IGNORECASE | re.VERBOSE,
)
# Of itself, and of the task: a review may well say that some code cannot run.
_OWN_FAILURE = re.compile(
    rf"""(?: \bI(?:\ am|['\u2019]m|\ was|(?:\ have|['\u2019]ve)\ been)?\ (?:still\ )? | \A )
      (?: {_CANNOT} | (?:not|wasn['\u2019]t)\ able\ to | failed\ to )
      \ (?: proceed | continue | go\ on | complete | finish | fix | implement | resolve | edit
          | help\ with | do\ (?:it|so|this|that|anything|what|the\ (?:task|job|work))
          | make\ (?:the|this|that)\ (?:change|edit)s?
          | get\ (?:it|this|that)\ (?:to\ work|working) )\b
    | \bfailed[;,:.]\ (?:so\ |and\ )?nothing\ (?:was\ )?done\b""",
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
    first, last = found[0], found[-1]
    ends_answer = _AS_TOLD.match(last[0]) and "\n" not in prose[last.end() :]
    is_about_itself = first is last or first.start() == 0 or ends_answer
    return (prose[first.end() :] or _NO_REASON) if is_about_itself else None


def ends_on_question(answer: str) -> bool:
    r"""Whether its last paragraph asks something, or one does that only choices and a word of
    advice follow, or it asks for leave to go on.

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
    return any(map(_QUESTION.search, ending)) or bool(_ASKS_LEAVE.search(_own_words(answer)))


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
    return _OWN_FAILURE.search(_own_words(answer)) is not None


def _own_words(answer: str) -> str:
    return _QUOTATION.sub("[quoted]", _end_of(answer))


def _end_of(answer: str) -> str:
    return _CODE.sub("", answer)[-_END_CHARS:].strip()
