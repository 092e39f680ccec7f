"""What a CLI needs of the user's environment and home. Its sandbox gives it that and no more."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Self

import attrs

from ...errors import ConfigError

# For a CLI that works with many providers.
PROVIDER_VARIABLES = (
    *("ANTHROPIC_*", "OPENAI_*", "AZURE_OPENAI_*", "GEMINI_API_KEY", "GOOGLE_*API_KEY", "OLLAMA_*"),
    *("OPENROUTER_*", "XAI_*", "GROQ_*", "MISTRAL_*", "DEEPSEEK_*", "MOONSHOT_*", "DASHSCOPE_*"),
)
CONFIG_HOME = "${XDG_CONFIG_HOME:-~/.config}"
DATA_HOME = "${XDG_DATA_HOME:-~/.local/share}"
STATE_HOME = "${XDG_STATE_HOME:-~/.local/state}"
CACHE_HOME = "${XDG_CACHE_HOME:-~/.cache}"

_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


def names(value: Iterable[str]) -> tuple[str, ...]:
    found = (value,) if isinstance(value, str) else tuple(value)
    if not all(isinstance(each, str) for each in found):
        raise ConfigError(f"Expected names or paths as text; got {value!r}.")
    return found


def under(folder: str, entries: str) -> tuple[str, ...]:
    return tuple(f"{folder}/{entry}" for entry in entries.split())


@attrs.frozen(kw_only=True)
class Footprint:
    """A path may start with ``~``, and hold ``${NAME:-default}`` and ``*``. One that ends in
    ``/`` is a folder to make if it is missing.

    - `variables`: those of the host's that it reads, as patterns.
    - `paid_keys`: those of them that would outrank a subscription, and so are dropped beside one.
    - `subscription`: its signs, each a ``${NAME}`` that is set or ``PATH#WORD`` for a file's text.
    - `state`: where it writes its login and conversations, out of its commands' sight.
    - `public`: parts of those that its commands may read, such as skills.
    - `settings`: the user's own files, which it may read and never write.
    - `rewritten`: settings that it insists on writing. What it writes there is thrown away.
    - `obeyed`: places in its state that make it run code. They are settings, and one that appears
      during a confined run is set aside.
    - `movable_home`: ``${NAME:-FOLDER}``, for one that saves a run's choices in its `settings`. At
      every access level, NAME leads it to a folder with copies of those, and links to the rest.
    - `masked`: names in a repository that make it run code, whatever its options say.
    - `instructions`: names in a repository that it must be handed when it distrusts the folder.
    - `uses_shell`: it runs every command with ``$SHELL``, or with the ``bash`` on its PATH.
    - `hook_mark`: a variable that it sets for the user's hooks, if that shell runs those too.
    - `drops_last_output`: it can miss the end of what that shell writes to its terminal emulator.
    """

    variables: tuple[str, ...] = attrs.field(default=(), converter=names)
    paid_keys: tuple[str, ...] = attrs.field(default=(), converter=names)
    subscription: tuple[str, ...] = attrs.field(default=(), converter=names)
    state: tuple[str, ...] = attrs.field(default=(), converter=names)
    public: tuple[str, ...] = attrs.field(default=(), converter=names)
    settings: tuple[str, ...] = attrs.field(default=(), converter=names)
    rewritten: tuple[str, ...] = attrs.field(default=(), converter=names)
    obeyed: tuple[str, ...] = attrs.field(default=(), converter=names)
    movable_home: str = ""
    masked: tuple[str, ...] = attrs.field(default=(), converter=names)
    instructions: tuple[str, ...] = attrs.field(default=(), converter=names)
    uses_shell: bool = False
    hook_mark: str = ""
    drops_last_output: bool = False

    @classmethod
    @cache  # every launch asks for that of every CLI
    def usual_for(cls, name: str, *variables: str) -> Self:
        """Where a program of this name keeps its things, by convention.

        >>> Footprint.usual_for("goose").state[:2]
        ('~/.goose', '${XDG_CONFIG_HOME:-~/.config}/goose')
        """
        word = re.sub(r"[^\w-]", "_", name)
        folders = (f"{base}/{word}" for base in (CONFIG_HOME, DATA_HOME, STATE_HOME, CACHE_HOME))
        return cls(
            variables=(f"{word.upper().replace('-', '_')}_*", *variables),
            state=(f"~/.{word}", *folders),
        )

    def make_folders(self, variables: Mapping[str, str]) -> None:
        """A sandbox can grant only what exists."""
        for template in (*self.state, *self.public, *self.rewritten):
            if template.endswith("/"):
                with suppress(OSError):  # the CLI will say what it lacks
                    Path(expand(template, variables)).mkdir(0o700, parents=True, exist_ok=True)

    def read_settings(self, variables: Mapping[str, str]) -> dict[Path, str]:
        """The text of each of the user's files."""
        return read_texts(existing((*self.settings, *self.obeyed, *self.rewritten), variables))

    def missing_obeyed(self, variables: Mapping[str, str]) -> list[Path]:
        places = (expand(template, variables) for template in self.obeyed)
        return [Path(place) for place in places if not os.path.lexists(place)]

    def move_home(self, variables: Mapping[str, str], place: Path) -> dict[str, str]:
        """Make the folder for `movable_home`, and give the variable that leads there."""
        if not (name := _VARIABLE.match(self.movable_home)):
            return {}
        self.make_folders(variables)
        place.mkdir()
        settings = set(existing(self.settings, variables))
        for entry in existing([f"{self.movable_home}/*"], variables):
            if entry in settings and entry.is_file():
                (place / entry.name).write_bytes(entry.read_bytes())
            else:
                (place / entry.name).symlink_to(entry)
        return {name[1]: str(place)}

    def has_subscription(self, variables: Mapping[str, str]) -> bool:
        for template, _, word in (sign.partition("#") for sign in self.subscription):
            texts = read_texts(existing([template], variables)).values() if word else ()
            if any(word in text for text in texts) or (not word and expand(template, variables)):
                return True
        return False


def read_texts(paths: Iterable[Path]) -> dict[Path, str]:
    """Of those that are files and can be read."""
    texts = {}
    for path in paths:
        with suppress(OSError):
            if path.is_file():
                texts[path] = path.read_text(encoding="utf-8-sig", errors="replace")
    return texts


def expand(template: str, variables: Mapping[str, str]) -> str:
    """
    >>> expand("${CODEX_HOME:-~/.codex}/rules", {"HOME": "/home/me"})
    '/home/me/.codex/rules'
    """
    text = _VARIABLE.sub(lambda match: variables.get(match[1]) or match[2] or "", template)
    if text.partition("/")[0] == "~":
        return (variables.get("HOME") or str(Path.home())) + text[1:]
    return text


def existing(templates: Iterable[str], variables: Mapping[str, str]) -> Iterator[Path]:
    for template in templates:
        if (text := expand(template, variables)).startswith("/"):
            pattern = glob.escape(text).replace("[*]", "*")
            yield from map(Path, sorted(glob.glob(pattern, include_hidden=True)))  # noqa: PTH207
