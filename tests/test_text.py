import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentvera_core.text import clip, did_you_mean, excerpt, mask_secrets, tail

# Put together here, so that secret scanners find nothing in this file.
RANDOM = "".join(f"{letter}{letter.upper()}{place}" for place, letter in enumerate("qzxvkwjmpt"))
HEX = "0a1b2c3d4e" * 4
PRIVATE_KEY = "PRIVATE" + " KEY"


@pytest.mark.parametrize(
    "line",
    [
        "export GITHUB_TOKEN=%s",
        'ANTHROPIC_AUTH_TOKEN="two words %s"',
        "STRIPE_KEY=%s",
        "DB_PASS=%s",
        "MYSQL_PWD=%s mysql",
        "aws_secret_access_key = %s",
        "aws configure set aws_secret_access_key %s",
        "mysql -uroot -p%s shop",
        "sshpass -p %s ssh build",
        "docker login -u me -p %s",
        "redis-cli -h cache -a %s",
        "deploy --client-secret %s",
        "deploy --password=%s",
        "curl -u me:%s example.org",
        "curl -H 'X-Api-Key: %s'",
        "curl -H 'Authorization: %s'",
        "curl -H 'Authorization: Bearer %s'",
        "curl -H 'Cookie: theme=dark; sid=%s'",
        '{"Authorization": "Basic %s"}',
        '{"auth": "%s"}',
        r'{"password": "a\"b %s"}',
        r"{\"client_secret\": \"a %s\"}",
        "'password' => '%s'",
        'password := "%s"',
        "passphrase: %s",
        "<password>%s</password>",
        "machine example.org login me password %s",
        "postgres://me:%s@db/shop",
        "postgres://me:a/b@%s@db/shop",
        "redis://:%s@cache",
        "https://example.org/v1?key=%s",
        "https://example.org/file?X-Amz-Signature=%s",
        "AccountName=shop;AccountKey=%s",
        f"-----BEGIN RSA {PRIVATE_KEY}-----\nProc-Type: 4,ENCRYPTED\n%s",
        f"-----BEGIN PGP {PRIVATE_KEY} BLOCK-----\n%s",
    ],
)
def test_even_a_plain_word_is_masked_after_a_label(line):
    assert "swordfish" not in mask_secrets(line % "swordfish")


@pytest.mark.parametrize(
    "line",
    ["sk-ant-%s", "ghp_%s", "glpat-%s", "xoxb-%s", "dop_v1_%s", "/bot1234567:%s/", "ssh://%s@git"],
)
def test_a_key_of_a_known_shape_is_masked(line):
    assert HEX[:10] not in mask_secrets(line % HEX)


def test_a_random_word_is_masked_with_no_label():
    assert mask_secrets(f"POST /services/T0/B0/{RANDOM} 404") == "POST /services/T0/B0/*** 404"
    assert mask_secrets(RANDOM[:20]) == "***"
    assert mask_secrets(RANDOM[:19]) == RANDOM[:19]


def test_text_after_a_private_key_is_kept():
    key = f"-----BEGIN {PRIVATE_KEY}-----\nabc\n-----END {PRIVATE_KEY}-----"
    assert mask_secrets(f"read {key} and failed") == "read *** and failed"


@pytest.mark.parametrize(
    "line",
    [
        "pytest tests/secrets::test_a tests/test_password_reset.py",
        "SyntaxError: Unexpected token: }",
        "if token == other: max_tokens=4096",
        "tokenizer: unknown character",
        "docker run -u 1000:1000 -p 80:80 image",
        "mkdir -p build && git push -u origin main:main",
        "mysql --port 3306 my-project",
        "npm_config_registry=x cat hf_model_loader_test.py",
        "http://localhost:8080/@vite/client ssh://git@example.org/x",
        "PWD=/srv sort(key=len) PASS: test_a",
        f"git show {HEX}",
        "TestHttp2ClientFollowsRedirects",
    ],
)
def test_ordinary_commands_and_errors_stay_readable(line):
    assert mask_secrets(line) == line


def test_an_excerpt_is_one_short_line():
    assert excerpt("a\n  b\tc") == "a b c"
    assert len(excerpt("word " * 10_000, 50)) <= 50


def test_no_cut_parts_a_secret_from_its_label():
    for padding in range(60):
        assert "fish" not in excerpt(f"{'a ' * 100}password=swordfish {'b' * padding}", 60)


@given(st.text(), st.integers(7, 50))
def test_clipping_keeps_what_fits_and_else_both_ends(text, limit):
    clipped = clip(text, limit)
    assert len(clipped) <= limit
    assert (clipped == text) == (len(text) <= limit)
    assert (clipped[:1], clipped[-1:]) == (text[:1], text[-1:])


def test_only_a_close_word_is_suggested():
    assert did_you_mean("Automatik", ["automatic"]) == " Did you mean 'automatic'?"
    assert did_you_mean("opus", ["automatic"]) == ""


def test_a_tail_holds_no_part_of_a_word_unless_that_is_all_there_is():
    tails = {tail("one swordfish two", limit) for limit in range(4, 20)}
    assert tails == {"two", "swordfish two", "one swordfish two"}
    assert tail("x" * 5000, 10) == "x" * 10
