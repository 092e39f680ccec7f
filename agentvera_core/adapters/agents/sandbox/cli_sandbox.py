"""The sandbox around a CLI's own process, which needs more than its commands may have."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from ..footprint import Footprint, existing, expand, read_texts
from .probe import find_program
from .repository import Repository
from .rules import Mode, PathRules, resolve
from .sandbox import Sandbox
from .toolchains import needed_by_program

# In JSON or TOML: the command line of a hook, an MCP server or a key helper.
_COMMAND_SETTING = re.compile(
    r"""\b(?:command|args|notify|apiKeyHelper)"?\s*[:=]\s*("(?:\\.|[^"\\])*"|'[^']*'|\[[^\]]*\])"""
)
_PATH_IN_COMMAND = re.compile(r"(?:~|\$HOME|\$\{HOME\})?/[\w.@+/-]+")
_EMPTY_SETTINGS = '{"$schema": "https://opencode.ai/config.json"}'  # or OpenCode tries to add that


class CliSandbox:
    """The job's sandbox, with the CLI's program, login and settings added.

    - `own`: a folder that the CLI can see and its commands cannot.
    - `shell`: where `install_shell` puts its script.
    """

    def __init__(self, sandbox: Sandbox, footprint: Footprint, command: Sequence[str]) -> None:
        self.own, self.shell = sandbox.scratch / "cli", sandbox.scratch / "bin/bash"
        self._sandbox, self._footprint = sandbox, footprint
        self._variables = sandbox.environment.for_cli
        self.own.mkdir()
        sandbox.rules.set(self.own, Mode.HIDDEN)
        for path in needed_by_program(Path(command[0])):  # its commands use tools that came with it
            sandbox.rules.widen(path, Mode.READ)
        self._rules = sandbox.rules.copy()
        self._add_state()
        self._add_settings(command[1:])
        real = (resolve(path)[0] for path in masked_paths(footprint, sandbox.folder))
        found = {path: mode for path in real if (mode := sandbox.rules.mode(path)) >= Mode.READ}
        self._masked = {} if sandbox.job.trust_project else found
        for folder in filter(Path.is_dir, found) if sandbox.job.trust_project else ():
            sandbox.allow_additions(self._rules, folder, follow_links=False)

    def _add_state(self) -> None:
        footprint, variables = self._footprint, self._variables
        for path in (self.own, *existing((*footprint.state, *footprint.public), variables)):
            self._rules.widen(path, Mode.WRITE)

    def _add_settings(self, arguments: Sequence[str]) -> None:
        rules, footprint, variables = self._rules, self._footprint, self._variables
        for path in existing(footprint.rewritten, variables):
            if path.is_dir():
                self._sandbox.allow_additions(rules, path, follow_links=True)
            elif rules.mode(link := resolve(path.parent)[0] / path.name) <= Mode.PRIVATE:
                rules.links[link] = str(shutil.copy(path, self.own))
            elif rules.mode(resolve(path)[0]) is Mode.READ:  # as in a folder that is rewritten
                rules.set(path, Mode.WRITE, Path(shutil.copy(path, self.own)))
        for path in existing((*footprint.settings, *footprint.obeyed), variables):
            rules.set(path, Mode.READ)
        # A hook that is not found is skipped, and it may be one that guards.
        settings = self._sandbox.environment.settings.values()
        for word in {*arguments, *_paths_in_commands(settings, variables)}:
            for path in needed_by_program(Path(word)) if word.startswith("/") else ():
                rules.widen(path, Mode.READ)

    def command(self, stand_ins: Mapping[Path, Path]) -> list[str]:
        """The words to put before the CLI. `stand_ins` are files to show in others' places."""
        if not (bubblewrap := self._sandbox.bubblewrap):
            return []
        rules = self._rules.copy()
        for path, stand_in in stand_ins.items():
            rules.set(path, Mode.READ, stand_in)
        for path in self._masked:
            if path.is_dir():
                rules.set(path, Mode.HIDDEN)
            else:
                # Aider refuses YAML that holds no mapping.
                text = _EMPTY_SETTINGS if ".json" in path.name else "{}" * (path.suffix == ".yml")
                rules.set(path, Mode.READ, self._sandbox.write(f"empty{path.suffix}", text))
        masked, (bash, _) = dict(self._masked), resolve(Path("/bin/bash"))
        if masked and not self._footprint.uses_shell and bash.exists():
            # It cannot be given a shell of ours, so ours takes the place of the system's.
            masked[bash] = Mode.READ
            script = self._sandbox.write("bash", bubblewrap.unmasking_bash(list(masked), bash))
            script.chmod(0o700)
            rules.set(bash, Mode.READ, script)
        return bubblewrap.around_cli(rules, masked)

    def inner_rules(self) -> PathRules:
        """For the CLI's own sandbox. Inside ours, it need only take back what the CLI alone has."""
        rules = self._sandbox.rules
        if not self._sandbox.bubblewrap:
            return rules
        inner = self._taken_back()
        writable = rules.having(Mode.PRIVATE, Mode.OVERLAY, Mode.WRITE)
        # A home may lie in a temporary folder, and a CLI does not ask about what it thinks allowed.
        hidden = rules.having(Mode.HIDDEN)
        kept = [path for path in hidden if rules.mode(path.parent) is Mode.PRIVATE]
        ours = dict.fromkeys(writable, Mode.WRITE) | dict.fromkeys(kept, Mode.READ)
        inner.modes = ours | inner.modes
        return inner

    def install_shell(self, path: str, also_hidden: Iterable[str]) -> None:
        """Through it, a CLI with no sandbox of its own gives its commands just the job's rules."""
        sandbox = self._sandbox
        assert sandbox.bubblewrap
        script = sandbox.bubblewrap.shell(
            self._taken_back(),
            self._masked,
            sandbox.scratch,
            real_shell=find_program("bash", path) or "/bin/sh",
            path=path,
            hidden=(*sandbox.environment.hidden, *also_hidden),
            hook_mark=self._footprint.hook_mark,
            pads_output=self._footprint.drops_last_output,
            network=sandbox.job.network,
        )
        self.shell.parent.mkdir()
        sandbox.write(self.shell, script).chmod(0o700)

    def read_instructions(self) -> dict[Path, str]:
        """The repository's files for this CLI, from its top down to the job's folder."""
        found = _in_repository(self._footprint.instructions, self._sandbox.folder)
        rules = self._sandbox.rules  # one may be a link to what the job must not read
        return read_texts(path for path in found if rules.allows(path, Mode.READ, Mode.WRITE))

    def _taken_back(self) -> PathRules:
        """The rules that turn the CLI's view into its commands'."""
        of_commands, of_cli, inner = self._sandbox.rules, self._rules, PathRules()
        for path in sorted({*of_commands.modes, *of_cli.modes}):
            mode = of_commands.mode(path)
            is_wider = of_cli.modes.get(path, Mode.HIDDEN) > mode
            if path not in of_commands.modes and mode is Mode.PRIVATE:
                mode = Mode.HIDDEN
            is_below_one = any(parent in inner.modes for parent in path.parents[:-1])
            if mode is not inner.mode(path) if is_below_one else is_wider:
                inner.modes[path] = mode
        return inner


def masked_paths(footprint: Footprint, folder: Path) -> list[Path]:
    """The repository's settings that this CLI would obey in spite of its options."""
    return [path for path in _in_repository(footprint.masked, folder) if path.parent != Path.home()]


def _in_repository(names: Sequence[str], folder: Path) -> Iterator[Path]:
    repository = Repository.around(folder)
    for each in (*reversed(folder.parents), folder):
        if each.is_relative_to(repository.top if repository else folder):
            yield from filter(os.path.exists, (each / name for name in names))


def _paths_in_commands(settings: Iterable[str], variables: Mapping[str, str]) -> Iterator[str]:
    for command in _COMMAND_SETTING.findall("\n".join(settings)):
        for word in _PATH_IN_COMMAND.findall(command):
            yield expand(word.replace("$HOME", "~"), variables)
