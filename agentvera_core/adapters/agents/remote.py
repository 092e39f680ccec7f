"""Running an agent through a prefix such as ssh.

The far side first reads a shell script from standard input. So no folder, argument or secret is
parsed by a login shell or shown in a list of processes.
"""

import shlex
from collections.abc import Mapping

from .dialect import Dialect
from .keeper import FAR_SUFFIX
from .search import MARK_VARIABLE
from .tree import GRACE_SECONDS

# Input goes through `cat`, whose end means that we left or the link broke. Agents do not stop for
# that by themselves, so the watcher ends what carries the run's mark, or without /proc the agent.
_SCRIPT = """\
cd -- {folder} && mkdir -m 700 {scratch} && mkfifo {scratch}/input || exit 1
{files}
marked() {{
    if [ -d /proc/self ]; then grep -lsaF -e {mark} /proc/[0-9]*/environ | cut -d/ -f3
    else kill -0 $$ && echo $$; fi
}}
exec 3<&0
(
    trap '' HUP; trap : TERM
    cat <&3 >{scratch}/input
    trap '' TERM; rm -r {scratch}
    kill $(marked)
    for _ in {each_second}; do [ -n "$(marked)" ] || exit; sleep 1; done
    kill -9 $(marked)
) >/dev/null 2>&1 &
{variables}
exec {command} <{scratch}/input 3<&-
"""


def through_prefix(
    dialect: Dialect, variables: Mapping[str, str | None], mark: str
) -> tuple[list[str], bytes]:
    """The command to run here, and the first bytes to write to it."""
    plan, quote = dialect.plan, shlex.quote
    script = _SCRIPT.format(
        folder=quote(plan.folder),
        scratch=quote(plan.scratch),
        mark=quote(mark + FAR_SUFFIX),
        each_second=" ".join(map(str, range(round(GRACE_SECONDS)))),
        command=shlex.join(dialect.command()),
        files="\n".join(
            f"printf %s {quote(text)} >{quote(f'{plan.scratch}/{name}')}"
            for name, text in dialect.files().items()
        ),
        variables="\n".join(
            f"unset {quote(name)}" if value is None else f"export {quote(f'{name}={value}')}"
            for name, value in {**variables, MARK_VARIABLE: mark + FAR_SUFFIX}.items()
        ),
    ).encode()
    # One byte at a time, because what follows the script belongs to the agent.
    loader = f'eval "$(dd bs=1 count={len(script)} 2>/dev/null)"'
    return [*plan.cli.prefix, shlex.join(["exec", "sh", "-c", loader])], script
