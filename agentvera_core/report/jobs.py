"""A card for each job: what a glance needs, and the rest once it is opened."""

from collections.abc import Iterator, Sequence

from ..jobs import Access
from ..recording.wording import STEPS, TimeFormat, duration
from ..spend import cost, dollars
from ..status import AgentStatus, State
from ..text import excerpt
from .markup import Html, code, prose, tag

_PAGE_ANSWER_CHARS = 2_000_000  # all the answers together, which keeps the page quick
_MIN_ANSWER_CHARS, _PROMPT_CHARS = 2000, 1000
_MAX_LISTED = 50


def job_cards(jobs: Sequence[AgentStatus], times: TimeFormat, *, anchored: bool) -> Iterator[Html]:
    """`anchored` cards can be linked to by their agent's id."""
    agents = [agent for job in jobs for agent in (job, *job.helpers)]
    limit = max(_MIN_ANSWER_CHARS, _PAGE_ANSWER_CHARS // (len(agents) or 1))
    for agent in agents:
        facts = tag("dl", "", *_facts(agent, times, limit), id=agent.id if anchored else "")
        yield tag("details", "job helper" if agent.parent_id else "job", _summary(agent), facts)


def verdict_pill(verdict: str) -> Html:
    is_bad = verdict in ("needs you", State.FAILED, State.INTERRUPTED) or "failing" in verdict
    colour = {"done, checked": "good", "done, unchecked": "unsure"}.get(verdict, "")
    return tag("span", "pill bad" if is_bad else f"pill {colour}", verdict)


def has_unknown_cost(job: AgentStatus) -> bool:
    """Whether it or a helper has worked, and reported no dollars."""
    return any(each.spent.usd is None and _has_worked(each) for each in (job, *job.helpers))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _has_worked(agent: AgentStatus) -> bool:
    return bool(agent.spent.minutes or agent.spent.tokens or agent.conversation or agent.text)


def _summary(agent: AgentStatus) -> Html:
    badge = tag("small", "badge", agent.badge) if agent.badge else ""
    name = tag("span", "name", tag("small", "", agent.id), " ", badge, agent.job.name)
    has_cost = _has_worked(agent) or agent.spent.usd is not None
    spent = dollars(agent.spent, is_partial=has_unknown_cost(agent)) if has_cost else ""
    waits = "; ".join(wait.detail for wait in agent.waits)
    words = agent.attention or agent.error or waits or agent.text or agent.last_output
    return tag(
        "summary",
        "",
        verdict_pill("needs you" if agent.attention or agent.approvals else agent.verdict),
        name,
        tag("span", "cost", "cost unknown" if spent == "unknown" else spent),
        tag("span", "words", excerpt(words[:1000], 1000)[:240]),
        tag("span", "brief", *_brief(agent)),
    )


def _brief(agent: AgentStatus) -> Iterator[Html]:
    if tree := agent.worktree:
        yield tag("code", "", tree.branch)
        if agent.state.ended:  # until then nobody has counted them
            changed = count(len(tree.changed_files), "file")
            yield tag("span", "", f"{changed} changed" + ", worktree removed" * tree.removed)
        if tree.elsewhere:
            yield tag("b", "", "some work is not on its branch")
        elif agent.state is State.DONE and tree.kept and not tree.committed:
            yield tag("b", "", "its work may not all be on its branch")
    elif _has_worked(agent) and not (agent.parent_id or agent.job.access is Access.READ_ONLY):
        yield tag("span", "", "no branch: any edits are in its folder")
    if steps := [STEPS[step.action] for step in agent.steps if not step.obstacle]:
        yield tag("span", "", ", ".join(dict.fromkeys(steps)))


def _facts(agent: AgentStatus, times: TimeFormat, answer_chars: int) -> Iterator[Html]:
    def when(at: float) -> str:
        return f"{times.date(at):%a %d %b %H:%M}"

    job, tree = agent.job, agent.worktree
    steps = [
        f"{when(step.at)}: {STEPS[step.action]}, as it {step.finding.all_evidence}"
        + (f" (not taken: {step.obstacle})" if step.obstacle else "")
        for step in agent.steps
    ]
    waits = [
        excerpt(w.detail) + (f", until {when(w.until)}" if w.until else "") for w in agent.waits
    ]
    spent = cost(agent.spent, is_partial=has_unknown_cost(agent))
    facts: dict[str, str | Sequence[str]] = {
        "Last answer": prose(agent.text or agent.last_output, answer_chars),
        "Error": prose(agent.error, answer_chars),
        "State": f"{agent.verdict}, since {when(agent.since)}",
        "Waits for": waits,
        "Check": excerpt(job.check or ""),
        "Changed files": tree.changed_files if tree else (),
        "Not on its branch": (*tree.elsewhere, *tree.left_out) if tree else (),
        "Worktree kept": excerpt(tree.kept, _PROMPT_CHARS) if tree else "",
        "Folder": code(tree.folder if tree and not tree.removed else job.cwd, _PROMPT_CHARS),
        "Steps": steps,
        "Denied": [excerpt(each) for each in agent.denials],
        "Cut short": [excerpt(each) for each in agent.cut_short],
        "Spent": f"{spent}, {duration(agent.spent.minutes * 60)} active" * _has_worked(agent),
        "Agent": excerpt(", ".join(filter(None, (job.agent, agent.model, agent.model_note)))),
        "Task": prose(job.prompt, _PROMPT_CHARS),
    }
    for name, fact in facts.items():
        if fact:
            yield tag("dt", "", name)
            yield tag("dd", "", fact if isinstance(fact, str) else _lines(fact))


def _lines(items: Sequence[str]) -> str:
    more = [f"and {len(items) - _MAX_LISTED:,} more"] * (len(items) > _MAX_LISTED)
    return "\n".join([*items[:_MAX_LISTED], *more])
