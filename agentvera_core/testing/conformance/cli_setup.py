"""What it takes to point one CLI at the scripted model, as data."""

import json
import re
from collections.abc import Mapping
from typing import Any

import attrs

from ...adapters.agents.footprint import names
from ...errors import ConfigError

Template = Mapping[str, Any]

_PLACEHOLDER = re.compile(r"\{(\w+)(:json)?\}")


def fill(template: Any, values: Mapping[str, Any]) -> Any:
    """Braces around any other word stay as they are.

    >>> fill({"all": "{files}", "code": "rm({files:json}, {force})"}, {"files": ["a"]})
    {'all': ['a'], 'code': 'rm(["a"], {force})'}
    """

    def value_of(match: re.Match[str]) -> str:
        if match[1] not in values:
            return match[0]
        return json.dumps(values[match[1]]) if match[2] else str(values[match[1]])

    if isinstance(template, Mapping):
        return {key: fill(value, values) for key, value in template.items()}
    if isinstance(template, list | tuple):
        return [fill(value, values) for value in template]
    if not isinstance(template, str):
        return template
    whole = {f"{{{name}}}": value for name, value in values.items()}
    return whole[template] if template in whole else _PLACEHOLDER.sub(value_of, template)


def _check_call(_: object, field: "attrs.Attribute[Any]", template: object) -> None:
    shapes = [{"tool", "arguments"}, *[{"words"}] * (field.name == "write")]
    if template is not None and not (isinstance(template, Mapping) and set(template) in shapes):
        raise ConfigError(f'{field.name} needs a "tool" and its "arguments"; got {template!r}.')


@attrs.frozen(kw_only=True)
class CliSetup:
    """How a CLI reaches the scripted model, and what it calls its tools. It reads well as TOML.

    In the first three, ``{url}`` is the model's address and ``{home}`` the throw-away home. The
    model speaks Anthropic's Messages, OpenAI's Responses and chat completions, and Gemini's API.

    - `files`: by path in the home, each text, or a mapping to write as JSON.
    - `variables`: the CLI gets these, the host's ``PATH``, and no others of the host's.
    - `arguments`: added to its command.
    - `models`: its names for a "normal" and a "hard" model, if its entry has none that will do.
    - `shell`: the ``tool`` and ``arguments`` that run a ``{command}``.
    - `write`: those that make a file, with ``{path}`` and ``{text}``. For a CLI with no tools,
      the ``words`` that do.
    - `helper`: those that call the helper tool ``{name}`` with ``{arguments}``.
    - `asides`: words by which to know its requests that have tools, yet are no part of the
      conversation. They are sought in the last message and in the tools' names.

    ``{text:json}`` and the like give the value as JSON. A required argument that is left out gets
    a value that fits its schema.
    """

    files: Mapping[str, str | Mapping[str, Any]] = attrs.field(factory=dict)
    variables: Mapping[str, str] = attrs.field(factory=dict)
    arguments: tuple[str, ...] = attrs.field(default=(), converter=names)
    models: Mapping[str, str] = attrs.field(factory=dict)
    shell: Template | None = attrs.field(default=None, validator=_check_call)
    write: Template = attrs.field(validator=_check_call)
    helper: Template | None = attrs.field(default=None, validator=_check_call)
    asides: tuple[str, ...] = attrs.field(default=(), converter=names)

    @property
    def has_tools(self) -> bool:
        return "tool" in self.write

    def texts(self, places: Mapping[str, str]) -> dict[str, str]:
        """The `files`, as they are to be written."""
        return {
            name: content if isinstance(content, str) else json.dumps(content)
            for name, content in fill(self.files, places).items()
        }
