"""The paths that Claude Code's own sandbox is given."""

from pathlib import Path

from agentvera_core.adapters.agents.sandbox import Mode, PathRules, file_settings

RULES = PathRules(
    {
        Path("/"): Mode.READ,
        Path("/work"): Mode.WRITE,
        Path("/work/.git"): Mode.WRITE,
        Path("/work/.git/refs"): Mode.READ,
        Path("/work/.git/refs/heads"): Mode.WRITE,
        Path("/work/.git/hooks"): Mode.READ,
        Path("/work/login"): Mode.HIDDEN,
        Path("/work/login/granted"): Mode.WRITE,
        Path("/workshop"): Mode.WRITE,
    }
)


def test_inside_our_sandbox_a_writable_path_is_named_only_if_no_other_covers_it():
    alone, nested = file_settings(RULES), file_settings(RULES, in_bubblewrap=True)
    assert nested == alone | {"allowWrite": ["/work", "/work/login/granted", "/workshop"]}


def test_alone_it_is_given_every_writable_path():
    assert file_settings(RULES)["allowWrite"] == list(map(str, RULES.having(Mode.WRITE)))
