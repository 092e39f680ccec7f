"""Which text counts as a secret, and which stays as written."""

import json
import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import agentvera_core
from agentvera_core.events import Said, ToolCall, Worktree, WorktreeReleased
from agentvera_core.runtime.masking import Masker
from agentvera_core.text import MAX_OUTPUT_CHARS, clip

# Put together here, so that secret scanners find nothing in this file.
BODY = "Qz7xVk2wJm9pTr4bNc6dFg8hLs3yUe5aWi1oXv0M"
BEGIN, END = (f"-----{word} RSA PRIVATE" + " KEY-----" for word in ("BEGIN", "END"))
PREFIXES = "ghp_ github_pat_ glpat- sk- sk-ant-api03- sk-proj- sk_live_ xoxb- AIza npm_ hf_ ya29."
KEYS = [
    *(prefix + BODY for prefix in PREFIXES.split()),
    "AKIA" + BODY[:16].upper(),
    "1234567890:AA" + BODY[:33],
    f"eyJ{BODY[:12]}.eyJ{BODY}.{BODY}",
    f"SG.{BODY[:22]}.{BODY}abc",
]


@pytest.fixture
def knowing(monkeypatch):
    def knowing(**variables):
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", variables)
            (masker := Masker()).read_environment()
        return masker

    return knowing


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("around", ["%s", "KEY='%s'", r'"a\n%s"', "\x1b[32m%s\x1b[0m", "é 😀 %s."])
def test_key_of_a_well_known_shape_is_masked(key, around):
    assert Masker().mask(around % key) == around % "***"


@pytest.mark.parametrize("joint", ["\n", "\\n", "\r\n", "\n    12→"])
def test_private_key_loses_every_line(joint):
    lines = [BEGIN, BODY + BODY[:24], BODY + "+/" + BODY[:22], "Qz7xVk==", END, "after"]
    assert Masker().mask(joint.join(lines)) == joint.join([BEGIN, *["***"] * 3, END, "after"])


@pytest.mark.parametrize(
    "code",
    [
        "token = lexer.next()",
        'password = request.form["password"]',
        'headers = {"Authorization": f"Bearer {token}"}',
        "hf_model_loader.AutoModelForSequenceClassification",
        "class: sk-fading-circle-child-12 task-" + "0a1b2c3d" * 5,
        "def github_pat_validation_helper_function(): ...",
        f'if line == "{BEGIN}": return parse_the_key(line)',
        f"integrity sha512-{BODY}{BODY}== commit {'0a1b2c3d4e' * 4}",
        "He said […] that it works.",
    ],
)
def test_code_stays_as_written(code):
    assert Masker().mask(code) == code


def test_this_library_stays_as_written():
    for path in Path(agentvera_core.__file__).parent.rglob("*.py"):
        assert Masker().mask(source := path.read_text()) == source


@pytest.mark.parametrize(
    "name",
    "GITHUB_TOKEN npm_token PGPASSWORD MYSQL_PWD DB_PASS SECRET_KEY_BASE VAULT_SECRET_ID "  # noqa: SIM905
    "OPENAI_API_KEY APIKEY SLACK_WEBHOOK_URL GH_PAT ANTHROPIC_CUSTOM_HEADERS".split(),
)
def test_value_of_a_secret_named_variable_is_masked(knowing, name):
    assert knowing(**{name: "swordfish"}).mask("a swordfish.") == "a ***."


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("USE_TOKEN", "true"),
        ("API_KEY", ""),
        ("POSTGRES_PASSWORD", "postgres"),
        ("TOKEN_LIFETIME", "86400000"),
        ("SSH_KEY", "~/.ssh/Work_Key"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/run/secrets/google.json"),
        ("TOKEN_FILE", "token.txt"),
        ("GIT_CONFIG_KEY_0", "safe.directory"),
        ("GIT_AUTHOR_NAME", "Some Body"),
        ("MAX_TOKENS", "unlimited"),
        ("KEYBOARD", "dvorak-intl"),
        ("PWD", "relative-folder"),
        ("ORIGIN", "ssh://git@example.org/x"),
        ("VITE", "http://localhost:8080/@vite/client"),
        ("PATH", "/opt/token:relative-folder"),
        ("DB", "host=db sslkey=client.key authSource=everybody max_tokens=unlimited"),
        ("OPTIONS", "--token=$DEPLOY_TOKEN --password=/run/secrets/db"),
        ("OPTIONS", '--token="$DEPLOY_TOKEN" --password="${DB_PASSWORD}"'),
        ("DB", "Server=db;Password=${DB_PASSWORD};"),
        ("DB", "Server=db;Password=${DB_PASSWORD:?unset};"),
        ("PROMPT_COMMAND", "history -a; pwd=$(pwd -P); set_title"),
        ("BASH_FUNC_next%%", "() { local token=argument; }"),
    ],
)
def test_commonplace_value_is_not_blanked(knowing, name, value):
    assert knowing(**{name: value}).mask(f"it is {value} here") == f"it is {value} here"


@pytest.mark.parametrize(
    ("url", "text", "masked"),
    [
        ("postgres://me:s3cr3t%40pw@db/x", "s3cr3t%40pw or s3cr3t@pw", "*** or ***"),
        ("redis://:swordfish@cache", "AUTH swordfish", "AUTH ***"),
        ("mysql://shop:table@db", "a table at shop:table@db", "a table at ***@db"),
        (f"https://{BODY}@example.org/x.git", f"as {BODY}", "as ***"),
    ],
)
def test_password_in_a_url_is_masked(knowing, url, text, masked):
    assert knowing(WHERE=url).mask(text) == masked


@pytest.mark.parametrize(
    "value",
    [
        "jdbc:postgresql://db/shop?user=me&password=%s&ssl=true",
        "https://api.example/v1?api_key=%s",
        "https://files.example/a?sv=2024&sig=%s",
        "Server=db;User Id=me;Pwd=%s;",
        "Driver=x;PWD={%s}",
        "AccountName=me;AccountKey=%s;EndpointSuffix=example",
        "host=db password='%s' user=me",
        "-Xmx1g -Dhttp.proxyPassword=%s -ea",
        '{"db": {"user": "me", "client_secret": "%s"}}',
    ],
)
def test_labelled_password_inside_any_variable_is_masked(knowing, value):
    masker = knowing(WHERE=value % "swordfish")
    assert masker.mask(value % "swordfish") == value % "***"
    assert masker.mask("swordfish was refused") == "*** was refused"


@pytest.mark.parametrize(
    ("value", "password"),
    [
        ("Server=db;Password=sword&fish;User=me", "sword&fish"),
        ("Server=db;Password=$wordfish", "$wordfish"),
        ("Server = db; Password = correct horse ; User = me", "correct horse"),
        ("Server = db; Password = 'sword;fish'", "sword;fish"),
        ("Driver=x;PWD={sword}}fish}", "sword}fish"),
        (r'{"password": "sword\"fish"}', 'sword"fish'),
        ("{'password': 'swordfish'}", "swordfish"),
        ("cache:6380,password=swordfish,ssl=True", "swordfish"),
        ("http://proxy:80?to=https://me:swordfish@db", "swordfish"),
    ],
)
def test_labelled_password_is_known_whole_whatever_marks_it_holds(knowing, value, password):
    assert knowing(WHERE=value).mask(f"{password} was refused") == "*** was refused"


def test_value_is_found_as_python_prints_it(knowing):
    masker = knowing(A_KEY=(value := "pass\\wörd'1\""))
    assert masker.mask(repr([value])) == "['***']"


def test_value_is_found_in_json_by_the_line_and_inside_another(knowing):
    quoted, lines = 'pass"wörd\\1', f"first line\n{BODY}\n"
    masker = knowing(A_KEY=quoted, B_KEY=lines, C_KEY="swordfish", D_KEY="swordfish-and-more")
    assert masker.mask(json.dumps({"x": quoted})) == '{"x": "***"}'
    assert masker.mask(f"2: {BODY}") == "2: ***"
    assert masker.mask("swordfish-and-more") == "***"
    assert knowing(AWS_SECRET=f"/{BODY}").mask(f"/{BODY}") == "***"


@pytest.mark.parametrize("secret", ["Zq#8 Lm!Zp~7 Rt%Vw", "ghp_" + BODY])
@pytest.mark.parametrize("side", ["before", "after"])
def test_secret_that_a_clip_cuts_leaves_no_piece(knowing, secret, side):
    masker, half = knowing(A_KEY="Zq#8 Lm!Zp~7 Rt%Vw"), (MAX_OUTPUT_CHARS - 5) // 2
    for kept in range(4, len(secret)):
        parts = [" " * (half - kept), secret, " " * MAX_OUTPUT_CHARS]
        said = Said("".join(parts if side == "before" else parts[::-1]))
        assert len(said.text.replace(" ", "")) > len("[…]")
        assert masker.mask_fields(said).text.strip("* ") == "[…]"


def test_known_secret_that_an_adapter_clipped_leaves_no_piece(knowing):
    error = f"It failed: {clip(f'key {BODY} refused', 35)}"
    assert knowing(A_KEY=BODY).mask(error) == "It failed: key  […]  refused"


def test_identifiers_stay_and_an_event_with_no_secret_is_not_copied(knowing):
    masker = knowing(A_KEY="swordfish")
    tree = Worktree("/swordfish", "/swordfish", "oto/swordfish", "abc", "/r", kept="a swordfish")
    masked = masker.mask_fields(WorktreeReleased(tree)).worktree
    assert (masked.path, masked.branch, masked.kept) == (tree.path, tree.branch, "a ***")
    assert masker.mask_fields(call := ToolCall("shell", "Bash", "pytest -x", "1 failed")) is call


def test_a_worktree_still_names_where_it_came_from(knowing):
    tree = Worktree("/w", "/w", "oto/w", "abc", "/r", source="/swordfish", base_branch="swordfish")
    assert knowing(A_KEY="swordfish").mask_fields(tree) == tree


def test_runs_secret_is_dropped_with_it():
    class Process:
        secrets = ("swordfish",)

    (masker := Masker()).read_secrets("run-1", Process())
    assert masker.mask("swordfish") == "***"
    masker.forget("run-1")
    assert masker.mask("swordfish") == "swordfish"


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.text(max_size=8) | st.sampled_from([*KEYS, BEGIN, BODY, "[secret:", " […] "])))
def test_what_is_concealed_is_revealed_as_it_was(parts):
    class Port:
        secrets = (BODY[5:30],)

    (masker := Masker()).read_secrets("port", Port())
    concealed = masker.conceal(text := "".join(parts))
    assert BODY[5:30] not in concealed
    assert masker.reveal(concealed) == text
