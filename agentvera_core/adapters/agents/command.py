"""A program with no protocol: one prompt in, text out, and its exit code as the verdict."""

import codecs
import re
import shlex
from collections.abc import Sequence

from ...errors import JobError
from ...events import Exited, Outcome, Said
from ...jobs import Job
from ...text import MAX_OUTPUT_CHARS, clip
from .cli import AgentCli
from .dialect import STDERR_CHARS, Dialect
from .plan import HELPERS_NOTICE, Plan
from .prompts import without_command

_MAX_ARGUMENT_BYTES = 120_000  # Linux allows 128 KiB for one argument
_PLACEHOLDER = re.compile(r"\{(prompt|model|scratch)\}")


def _without_model(words: Sequence[str]) -> list[str]:
    """
    >>> _without_model(["run", "-m", "{model}", "--yes", "--editor={model}"])
    ['run', '--yes']
    """
    kept: list[str] = []
    for word in words:
        if "{model}" not in word:
            kept.append(word)
        elif kept and kept[-1].startswith("-") and "=" not in kept[-1] and word[0] != "-":
            kept.pop()  # its option, which would take the next argument for its value
    return kept


class Command(Dialect):
    """The process begins as a waiting shell, so that nothing happens before the prompt is sent."""

    talks = False

    @classmethod
    def asks(cls, cli: AgentCli) -> bool:
        return False

    @classmethod
    def check(cls, cli: AgentCli, job: Job) -> None:
        in_argument = any("{prompt}" in word for word in cli.command)
        if in_argument and len(job.prompt.encode(errors="replace")) > _MAX_ARGUMENT_BYTES:
            raise JobError(
                f"{cli.name} takes its prompt as an argument, of at most "
                f"{_MAX_ARGUMENT_BYTES:,} bytes. Put the bulk in a file and name that file."
            )

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._unsaid = ""
        self._printed = ""

    def command(self) -> list[str]:
        return ["/bin/sh", "-s"]

    def open(self) -> None:
        self.started("")

    def send(self, text: str) -> None:
        if self.in_turn:
            raise self.unable("take a second prompt")
        quirks = self.plan.cli.quirks
        if quirks.takes_notices:
            can_open_helpers = bool(self.plan.helpers) and "commands" not in quirks.lacks
            notices = [*self.plan.notices, *[HELPERS_NOTICE] * can_open_helpers]
            text = "\n\n".join([without_command(text), *notices])
        values = {"prompt": text, "model": self.plan.model or "", "scratch": self.plan.scratch}

        def filled(word: str) -> str:
            result = _PLACEHOLDER.sub(lambda match: values[match[1]], word)
            # A leading space keeps a prompt such as "--force" from being read as an option.
            return " " + result if result.startswith("-") and not word.startswith("-") else result

        words = self.plan.cli.command if self.plan.model else _without_model(self.plan.cli.command)
        line = shlex.join(map(filled, words))
        then = quirks.afterwards.replace("{scratch}", shlex.quote(self.plan.scratch))
        if any("{prompt}" in word for word in words):
            line = f"{'' if then else 'exec '}{line} </dev/null"
        else:
            line = f"printf %s {shlex.quote(text)} | {line}"
        line += f" && {{ {then}\n}} </dev/null; exit" if then else "; exit"
        self.model = self.plan.model
        self.output.append(line.encode(errors="replace") + b"\n")
        self.begin_turn()

    def feed(self, data: bytes) -> None:
        text = self._decoder.decode(data)
        self._printed = clip(self._printed + text)
        lines, _, self._unsaid = (self._unsaid + text).rpartition("\n")
        self._unsaid = self._unsaid[-MAX_OUTPUT_CHARS:]
        if lines.strip():
            self.events.append(Said(lines))

    def output_closed(self) -> None:
        pass  # it may well write to a file

    def close(self, code: int) -> None:
        self.feed(b"\n")
        answer = self._answer_printed()
        told = self._error_in(answer)
        if self.in_turn and code == 0 and not told:
            self.end_turn(Outcome.OK, text=answer)
        elif self.in_turn and not self.ending:
            error = self.describe_exit(code, otherwise=clip(answer, STDERR_CHARS))
            error = error if code else f"{self.plan.cli.name} failed: {self.plan.explain(told)}"
            self.end_turn(Outcome.ERROR, error)
            self.ending = Exited(code, error)
        super().close(code)

    def _answer_printed(self) -> str:
        text = self._printed
        for noise in self.plan.cli.quirks.noise:
            text = re.sub(noise, "", text)
        return text.strip()

    def _error_in(self, answer: str) -> str:
        """Some programs print their error and exit with 0."""
        pattern = self.plan.cli.quirks.error
        if not (match := pattern and re.search(f"^(?:{pattern})", answer, re.M)):
            return ""
        return clip(answer[match.start() :], STDERR_CHARS) or "It gave no answer."
