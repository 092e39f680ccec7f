"""What the CLI remembers of an agent, and what a new conversation must be told instead."""

from collections.abc import Sequence

import attrs

from ..events import Abilities
from ..text import clip

ITEMS_KEPT = 5  # messages, and answers
_CHARS_KEPT = 4000  # of each
_TAKE_OVER = (
    "You are taking over this task from an earlier conversation that could not go on. Its work is "
    "in your folder: look at what is there, and do not redo it."
)


@attrs.define
class Conversation:
    id: str | None = None
    abilities: Abilities = Abilities()  # of the CLI that holds it
    has_work: bool = False  # so the task must never be run again from the top
    runs: int = 0
    instructions: tuple[str, ...] = ()  # the latest messages to it
    last_words: tuple[str, ...] = ()  # its own, up to the end of its last run
    hand_over: str = ""  # what it is told of the conversation before it
    is_over: bool = False  # a new one begins once this run is gone

    @property
    def has_begun(self) -> bool:
        return bool(self.id or self.has_work or self.hand_over)

    def count_run(self) -> int:
        self.runs += 1
        return self.runs

    def note_start(self, conversation_id: str | None, abilities: Abilities) -> None:
        self.id, self.abilities = conversation_id, abilities

    def note_work(self) -> None:
        self.has_work = True

    def note_message(self, text: str) -> None:
        self.instructions = _latest(*self.instructions, text)

    def note_words(self, words: Sequence[str]) -> None:
        self.last_words = _latest(*self.last_words, *words)

    def forget_words(self) -> None:
        self.last_words = ()

    def drop_if_unused(self) -> None:
        """After a failed launch, its id may be one that the CLI never stored."""
        if not self.has_work:
            self.id = None

    def end(
        self, answer: str, words: Sequence[str], unsent: Sequence[str], news: Sequence[str]
    ) -> None:
        """Write the hand-over. The task goes before it, and the runtime adds the changed files.

        `unsent` is the mail that follows it, and `news` what else the next one must know.
        """
        self.is_over = True
        if self.hand_over and not self.has_work:
            return  # this one got nowhere, so the last hand-over still holds
        still_to_send = {clip(text, _CHARS_KEPT) for text in unsent}
        told = [text for text in self.instructions if text not in still_to_send]
        said = dict.fromkeys((*_latest(answer), *_latest(*self.last_words, *words)))
        parts = [_TAKE_OVER]
        for heading, texts in ("It was also told:", told), ("It last said:", said):
            parts += [heading, *texts] if texts else []
        self.hand_over = "\n\n".join(
            [*parts, *(text for text in news if text and text not in unsent)]
        )

    def renew_if_over(self) -> None:
        if self.is_over:
            self.id, self.has_work, self.is_over = None, False, False


def _latest(*texts: str) -> tuple[str, ...]:
    return tuple(clip(text, _CHARS_KEPT) for text in texts if text.strip())[-ITEMS_KEPT:]
