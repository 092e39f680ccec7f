"""The agents with no protocol that the tests run. Each takes one prompt and exits."""

import shlex

from ...server.grants import COMMAND, PYTHON_VARIABLE
from .cli import AgentCli
from .footprint import CACHE_HOME, CONFIG_HOME, DATA_HOME, PROVIDER_VARIABLES, Footprint, under
from .quirks import Quirks

_FOR_A_LOGIN_SHELL = {"BASH_ENV": str(COMMAND.parent.with_name("on-path.bash"))}

_AIDER_SETTINGS = ".aider.conf.yml .aider.model.settings.yml .aider.model.metadata.json .env"
_AIDER = AgentCli(
    "aider",
    "aider --model {model} --yes-always --no-pretty --no-stream --no-fancy-input"
    " --no-auto-commits --no-dirty-commits --no-gitignore --no-suggest-shell-commands"
    " --no-check-update --no-show-release-notes --no-show-model-warnings --no-detect-urls"
    " --chat-history-file={scratch}/chat.md --input-history-file={scratch}/input"
    " --message {prompt}",
    protocol="command",
    install="uv tool install aider-chat --python 3.12",
    footprint=Footprint(
        variables=("AIDER_*", "LITELLM_*", *PROVIDER_VARIABLES),
        state="~/.aider/",
        settings=under("~", _AIDER_SETTINGS),
        obeyed="~/.aider/oauth-keys.env",
        masked=(".aider.conf.yml", ".aider.model.settings.yml", ".env"),
    ),
    quirks=Quirks(
        takes_notices=True,
        lacks="commands",
        noise=(
            r"(?s)\A.*?Aider v\d.*?\nRepo-map: [^\n]*",
            r"(?m)^litellm\.\w+: .*\n(?:.+\n){0,20}?Retrying in [\d.]+ seconds\.\.\.$",
            r"(?m)^Tokens: [\d.]+k? sent.*(\nCost: .*)?(\n\n\S+$)*",  # and the files it asked about
            r"(?m)^(Applied edit to|Creating empty file) .*",
        ),
        # It exits with 0 after each of these.
        error=r"litellm\.\w+: |Empty response received|Model \S+ has hit a token limit"
        r"|Only \d+ reflections allowed|Unable to create .*, skipping edits|Skipping edits to "
        r'|Traceback \(most recent call last\):\n  File ".*\n?.*aider/coders',
    ),
)

_CONTINUE_HOME = "${CONTINUE_GLOBAL_DIR:-~/.continue}"
_CN = AgentCli(
    "cn",
    "cn --print --auto",
    protocol="command",
    install="npm install -g @continuedev/cli",
    login="cn",
    environment=_FOR_A_LOGIN_SHELL,
    footprint=Footprint(
        variables=("CONTINUE_*", *PROVIDER_VARIABLES),
        state=f"{_CONTINUE_HOME}/",
        settings=under(_CONTINUE_HOME, "rules skills"),
        obeyed=under(_CONTINUE_HOME, "config.yaml settings.json .env"),
        masked=(".continue", ".claude", ".env"),  # it runs Claude Code's hooks too
    ),
    quirks=Quirks(takes_notices=True, error=r"\Z"),
)

# When its guard against loops stops it, it exits with 0, and only its database shows that.
_CRUSH_HAS_FINISHED = """\
import json, sqlite3, sys
query = '''SELECT parts FROM messages JOIN sessions ON sessions.id = session_id
    WHERE role = 'assistant' AND parent_session_id IS NULL ORDER BY messages.rowid DESC'''
(parts,) = sqlite3.connect(sys.argv[1]).execute(query).fetchone()
reason = [part["data"]["reason"] for part in json.loads(parts) if part["type"] == "finish"]
sys.exit(None if reason == ["end_turn"] else f"It stopped with no answer, on {' '.join(reason)}.")
"""
_CRUSH = AgentCli(
    "crush",
    "crush run --quiet --data-dir={scratch}/crush --model {model}",
    protocol="command",
    install="npm install -g @charmland/crush",
    login="crush",
    footprint=Footprint(
        variables=("CRUSH_*", *PROVIDER_VARIABLES),
        state=(f"{DATA_HOME}/crush/", f"{CACHE_HOME}/crush/"),
        settings=f"{CONFIG_HOME}/crush",
        obeyed=f"{DATA_HOME}/crush/crush.json",
        masked=("crush.json", ".crush.json", ".env"),
    ),
    quirks=Quirks(
        takes_notices=True,
        # Another machine has no Python of ours, so there this checks nothing.
        afterwards=f'"${{{PYTHON_VARIABLE}:-true}}" -I -S -c {shlex.quote(_CRUSH_HAS_FINISHED)}'
        " {scratch}/crush/crush.db",
    ),
)

# Its ACP mode breaks at the first interrupt, and from then on calls each prompt done.
_HERMES_HOME = "${HERMES_HOME:-~/.hermes}"
_HERMES = AgentCli(
    "hermes",
    "hermes --model {model} --usage-file={scratch}/report.json --oneshot {prompt}",
    protocol="command",
    install="uv tool install hermes-agent",
    login="hermes model",
    environment=_FOR_A_LOGIN_SHELL,
    footprint=Footprint(
        variables=("HERMES_*", *PROVIDER_VARIABLES),
        state=f"{_HERMES_HOME}/",
        obeyed=under(_HERMES_HOME, "config.yaml .env hooks plugins"),
        masked=".hermes/plugins",
    ),
    quirks=Quirks(
        takes_notices=True,
        # It prints a provider's error as its answer, and exits with 0.
        afterwards="""grep -q '"completed": true' {scratch}/report.json""",
    ),
)

PLAIN_AGENTS = (_AIDER, _CN, _CRUSH, _HERMES)
