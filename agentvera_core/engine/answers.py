"""What an agent's last words say about whether it has finished."""

import re

_CODE = re.compile(r"^ {0,3}(```|~~~).*?(?:^ {0,3}\1|\Z)", re.MULTILINE | re.DOTALL)
_BLOCKED = re.compile(
    r"[\s#*_`]*+(?:BLOCKED|Blocked)[*_`]*+ ?:(?![\s*_`]*+(?i:none|no|nothing|n/a|0)\W*+$)[\s*_`]*+"
)
_OPTION = re.compile(r"\s*+(?:[-*•]|\(?\w[.)]|\**Option \w)\W")
_QUESTION = re.compile(
    r"""[?\uff1f\u061f][*_)"'\u201d]*+(?:\s|$)
    | \bplease\ (?:confirm|clarify|specify|advise|approve)\b
    | \blet\ me\ know\ (?:which|how|whether|if)\b [^.\n]{0,80}
      \b(?:proceed|go\ ahead|continue|prefer|implement|apply)\b
    | \b(?:awaiting|waiting\ for)\ your\b""",
    re.IGNORECASE | re.VERBOSE,
)
_END_CHARS = 4000


def reason_blocked(answer: str) -> str | None:
    """What follows ``BLOCKED:``, where the answer or its last paragraph begins with that.

    >>> reason_blocked("**BLOCKED:** there is no network"), reason_blocked("Blocked: none")
    ('there is no network', None)
    """
    for text in (answer, *_last_paragraphs(answer)[-1:]):
        if found := _BLOCKED.match(text):
            return text[found.end() :].strip() or "no reason given"
    return None


def ends_on_question(answer: str) -> bool:
    r"""Whether its last paragraph asks something, or is a list of options after one that does.

    >>> ends_on_question("Which do you want?\n\n1. CSV\n2. JSON")
    True
    >>> ends_on_question("Why did it fail?\n\nThe cache was stale.")
    False
    """
    for paragraph in reversed(_last_paragraphs(answer)):
        if _QUESTION.search(paragraph):
            return True
        if not _OPTION.match(paragraph):
            break
    return False


def _last_paragraphs(answer: str) -> list[str]:
    prose = _CODE.sub("", answer)[-_END_CHARS:]
    return re.split(r"\n\s*\n", prose.strip())
