"""The report's first section: a card for each thing that needs the person."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from ..needs import Need, NeedKind
from .markup import Html, code, folded, tag

_WHY_CHARS = 4000
_MAX_UNFOLDED = 3


def needs_section(needs: Sequence[Need]) -> Html:
    """Only the first few of a kind are unfolded, so that a hundred of one hide no other."""
    parts = []
    for kind, of_kind in groupby(needs, lambda need: need.kind):
        cards = list(_cards(of_kind))
        if len(rest := cards[_MAX_UNFOLDED:]) > 1:
            cards[_MAX_UNFOLDED:] = [folded(f"{len(rest):,} more: {kind}", *rest)]
        parts += cards
    return tag("section", "", tag("h2", "", "Needs you"), *parts, id="needs")


def _cards(needs: Iterable[Need]) -> Iterator[Html]:
    """Those with one reason share a card."""
    by_reason = defaultdict[str, list[Need]](list)
    for need in needs:
        by_reason[need.why].append(need)
    for first, *alike in by_reason.values():
        more = folded(f"{len(alike):,} more for the same reason", *map(_card_body, alike))
        yield tag("article", "need", _card_body(first), more if alike else "")


def _card_body(need: Need) -> Html:
    name = tag("a", "", tag("small", "", need.agent_id), " ", need.name, href=f"#{need.agent_id}")
    heading = tag("h3", "", tag("span", "pill bad", need.kind), name)
    why = tag("pre" if need.kind is NeedKind.APPROVAL else "p", "why", code(need.why, _WHY_CHARS))
    commands = tag("div", "commands", *(tag("code", "", line) for line in need.commands))
    return tag("div", "ask", heading, why, commands)
