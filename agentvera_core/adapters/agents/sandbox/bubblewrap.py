"""Path rules as bubblewrap's arguments."""

import os
import platform
import shlex
import struct
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import attrs

from .rules import Mode, PathRules

# For each processor: the kernel's name for its calling convention, and the number of socket().
_SOCKET_CALLS = {"x86_64": (0xC000003E, 41), "aarch64": (0xC00000B7, 198)}
_UNMASKED = Path("/run/agentvera")

_SHELL = """\
#!/bin/sh
# With no option it is a script's interpreter, perhaps of the CLI's own launcher.
case $1 in [!-]*) exec {shell} "$@" ;; esac
export PATH={path} SHELL={shell}
if [ -n "{hook_mark}" ]; then exec {shell} "$@"; fi
unset {hidden}
exec {sandbox} {shell} "$@"
"""
# Node takes a short read from a terminal that has hung up for the end, and drops what is still
# queued. Linux queues about 20 KB, so once 32 KB of invisible "reset colours" have been written
# after a command, its own output has all been read.
_THEN_PAD = r"""
"$@"
status=$?
if [ -t 1 ]; then
    pad=$(printf '\033[0m')
    while [ ${#pad} -lt 32768 ]; do pad=$pad$pad; done
    printf %s "$pad" 2>/dev/null
fi
exit $status
"""
_UNMASKING_BASH = """\
#!{real}
# It may also be the system's sh, or a script's interpreter: perhaps of the CLI's own launcher.
case $0 in *bash) ;; *) exec -a "$0" {real} "$@" ;; esac
case $1 in [!-]*) exec {real} "$@" ;; esac
exec {sandbox} -- {bash} "$@"
"""


def can_filter_sockets() -> bool:
    return sys.platform == "linux" and platform.machine() in _SOCKET_CALLS


def is_root() -> bool:
    """Also under another id, as a user namespace can give it. Linux only."""
    return os.geteuid() in (0, Path("/proc").stat().st_uid)


@attrs.frozen
class Bubblewrap:
    program: str
    has_overlays: bool = False

    def trial(self) -> list[str]:
        return [*self._outer(PathRules()), *self._inner(), "--unshare-net"]

    def around_command(self, rules: PathRules, scratch: Path, *, network: bool) -> list[str]:
        """The words to put before a command."""
        return _cut_off(self._outer(rules), scratch, network=network)

    def around_cli(self, rules: PathRules, masked: Mapping[Path, Mode]) -> list[str]:
        """A CLI keeps the network, for its provider. What is `masked` is kept for `shell`."""
        words = self._outer(rules)
        for number, (path, mode) in enumerate(masked.items()):
            option = "--bind" if mode is Mode.WRITE else "--ro-bind"
            words += [option, str(path), f"{_UNMASKED}/{number}"]
        return [*words, "--"]

    def shell(
        self,
        rules: PathRules,
        masked: Iterable[Path],
        scratch: Path,
        *,
        real_shell: str,
        path: str,
        hidden: Iterable[str],
        hook_mark: str,
        pads_output: bool,
        network: bool,
    ) -> str:
        """A script that stands in for a CLI's shell, and narrows its sandbox by `rules`.

        It unsets the `hidden` variables itself, since bubblewrap's own process would keep them.
        What starts with the variable `hook_mark` is the user's hook, and is not narrowed.
        """
        words = [*self._inner(), *_mounts(rules), *_unmasking(masked)]
        words = _cut_off(words, scratch, network=network)
        if pads_output:
            words += ["/bin/sh", "-c", _THEN_PAD, "sh"]
        return _SHELL.format(
            shell=shlex.quote(real_shell),
            path=shlex.quote(path),
            hook_mark=f"${hook_mark}" if hook_mark.isidentifier() else "",
            hidden=" ".join(["AGENTVERA_SHELL", *filter(str.isidentifier, sorted(hidden))]),
            sandbox=shlex.join(words),
        )

    def unmasking_bash(self, masked: Sequence[Path], bash: Path) -> str:
        """A script to stand in the place of `bash`, which is itself among the `masked`."""
        return _UNMASKING_BASH.format(
            real=f"{_UNMASKED}/{masked.index(bash)}",
            sandbox=shlex.join([*self._inner(), *_unmasking(masked)]),
            bash=shlex.quote(str(bash)),
        )

    def _outer(self, rules: PathRules) -> list[str]:
        words = [self.program, "--unshare-user", "--unshare-pid", "--unshare-ipc"]
        words += ["--cap-drop", "ALL", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
        if os.geteuid() == 0:
            words += ["--cap-add", "CAP_SETFCAP"]  # to nest a sandbox
        if is_root():
            words += ["--ro-bind", "/proc/sys", "/proc/sys"]  # the kernel's settings
        return [*words, *_mounts(rules)]

    def _inner(self) -> list[str]:
        # In a user namespace of its own, a command cannot look into the CLI's process.
        return [self.program, "--unshare-user", "--cap-drop", "ALL", "--dev-bind", "/", "/"]


def _unmasking(masked: Iterable[Path]) -> Iterator[str]:
    """For commands, or git would take what is masked for changed, and commit that."""
    for number, place in enumerate(masked):
        yield from ("--bind", f"{_UNMASKED}/{number}", str(place))


def _mounts(rules: PathRules) -> Iterator[str]:
    emptied, between = [], _between(rules)
    for path in rules.having(*Mode):  # parents first
        mode, place, source = rules.modes[path], str(path), str(rules.stand_ins.get(path, path))
        if place == "/":
            continue
        if mode is Mode.HIDDEN and path.is_dir():
            emptied.append(place)
            yield from ("--tmpfs", place)
        elif mode is Mode.HIDDEN:
            yield from ("--ro-bind", os.devnull, place)
        elif mode is Mode.OVERLAY:
            yield from ("--overlay-src", place, "--tmp-overlay", place)
        else:
            yield from ("--ro-bind-try" if mode is Mode.READ else "--bind-try", source, place)
        if inner := sorted(between[path]):
            # A mount point cannot be renamed, even when it is covered again. Covered, it does not
            # keep files from being moved in and out.
            for folder in (*map(str, inner), place):
                yield from ("--bind-try", folder, folder)
    for link, target in rules.links.items():
        if rules.mode(link) <= Mode.PRIVATE:
            yield from ("--symlink", target, str(link))
    for place in emptied:  # or a write there would seem to work, and vanish
        yield from ("--remount-ro", place)


def _between(rules: PathRules) -> defaultdict[Path, set[Path]]:
    """Below each writable folder, those that lead to another rule, which would move with them."""
    between = defaultdict[Path, set[Path]](set)
    for parent in {path.parent for path in rules.modes}:
        if rules.modes[above := rules.rule_for(parent)] is Mode.WRITE:
            between[above].update(x for x in (parent, *parent.parents) if above in x.parents)
    return between


def _cut_off(words: list[str], scratch: Path, *, network: bool) -> list[str]:
    """Unix sockets count as the network: behind one may be Docker, or an agent that holds keys."""
    if network:
        return [*words, "--"]
    (file := scratch / "filter").write_bytes(_socket_filter())
    opening = ["/bin/sh", "-c", 'exec "$@" 9<"$0"', str(file)]
    return [*opening, *words, "--unshare-net", "--seccomp", "9", "--"]


def _socket_filter() -> bytes:
    """A seccomp program. Each row: operation, rows to skip if true, and if false, operand."""
    convention, socket_call = _SOCKET_CALLS[platform.machine()]
    load, equals, at_least, answer = 0x20, 0x15, 0x35, 0x06
    rows = [
        (load, 0, 0, 4),
        (equals, 0, 7, convention),  # another one numbers its calls differently
        (load, 0, 0, 0),  # the call's number
        (at_least, 5, 0, 0x40000000),  # as does x32
        (equals, 4, 0, 425),  # io_uring_setup, another way to a socket
        (equals, 0, 2, socket_call),
        (load, 0, 0, 16),  # its first argument
        (equals, 1, 0, 1),  # AF_UNIX
        (answer, 0, 0, 0x7FFF0000),  # allow
        (answer, 0, 0, 0x50001),  # EPERM
    ]
    return b"".join(struct.pack("HBBI", *row) for row in rows)
