"""What a settings page needs: a schema, a partial update, and problems by key."""

import json
import random
from collections import Counter

import pytest
from jsonschema import Draft202012Validator

from agentvera_core import ConfigError, Settings

SCHEMA = json.loads(json.dumps(Settings.json_schema(), allow_nan=False))
VALIDATOR = Draft202012Validator(SCHEMA)
MINE = Settings.from_mapping(
    {
        "scheduler": {"daily_limit": 7},
        "budget": {"job_usd": 5},
        "accounts": {"a": {"paid_overage": True, "fallback": [{"agent": "x"}]}, "b": {}},
        "models": {"claude": {"hard": "fable", "simple": "sonnet"}},
    }
)
ANYTHING = [
    *(None, True, False, 0, 1, 6.0, 2.5, -1, 10**30, [], {}, [1], {"a": 1}),
    *("", " ", "6", "true", "never", "all", "x\ny", "é"),
    *("UTC", " Europe/Paris ", "Etc/GMT+5", "Etc/GMTT5", "Mars/Olympus", "../etc"),
    *("22:00-07:00", "22.30 to 7", "13-24", "9\u201317", "24:01-3", "22:60-07:00", "\u0661-3"),
]


def is_accepted(data):
    try:
        Settings.from_mapping(data)
    except ConfigError:
        return False
    return True


def values_near(setting):
    bounds = [] if setting.low is None else [setting.low, setting.high]
    numbers = [bound + step for bound in bounds for step in (-1, -0.0005, 0, 0.0005, 1)]
    words = [text for word in setting.words for text in (word, f" {word.upper()}\n", f"{word} 2")]
    return [setting.default, *numbers, *words]


def random_settings(rng):
    def table(makers):
        if rng.random() < 0.04:
            return rng.choice(ANYTHING)
        keys = rng.sample(list(makers), rng.randint(0, 2))
        unknown = {"other": None} if rng.random() < 0.04 else {}
        return {key: makers[key]() for key in keys} | unknown

    def one_of(*likely):
        return lambda: rng.choice(ANYTHING if rng.random() < 0.2 else likely)

    def place():
        return table(dict.fromkeys(("agent", "account", "model"), one_of("codex", "x", None)))

    def fallback():
        return rng.choice([place(), [place()], [{"agent": "x"}] * rng.choice([0, 10, 11])])

    def tables(makers):
        return lambda: table(dict.fromkeys("ab", lambda: table(makers)))

    def section(keys):
        return lambda: table({key: one_of(*values_near(each)) for key, each in keys.items()})

    makers = {name: section(keys) for name, keys in Settings.describe().items()}
    makers["accounts"] = tables({"paid_overage": one_of(True, False), "fallback": fallback})
    makers["models"] = tables(dict.fromkeys(("simple", "normal", "hard"), one_of("opus")))
    return table(makers)


def test_the_schema_is_valid_and_every_key_has_a_help_line():
    Draft202012Validator.check_schema(SCHEMA)

    def keys_in(schema):
        if isinstance(schema, dict):
            yield from schema.get("properties", {}).items()
        if isinstance(schema, dict | list):
            for inner in schema.values() if isinstance(schema, dict) else schema:
                yield from keys_in(inner)

    keys = list(keys_in(SCHEMA))
    assert {"max_running", "hours", "paid_overage", "hard", "account"} <= set(dict(keys))
    assert [key for key, schema in keys if not schema.get("description")] == []


def test_the_schema_agrees_with_settings_on_each_key():
    for section, keys in Settings.describe().items():
        for key, setting in keys.items():
            for value in (*values_near(setting), *ANYTHING):
                data = {section: {key: value}}
                assert VALIDATOR.is_valid(data) == is_accepted(data), data


def test_the_schema_agrees_with_settings_on_random_files():
    rng, verdicts = random.Random(1), Counter()
    for _ in range(1500):
        data = random_settings(rng)
        verdicts[accepted := is_accepted(data)] += 1
        assert VALIDATOR.is_valid(data) == accepted, data
    assert min(verdicts[True], verdicts[False]) > 300
    assert VALIDATOR.is_valid(MINE.to_mapping())


@pytest.mark.parametrize(
    "data",
    [
        {"scheduler": {"model": "automatc"}},
        {"budget": {"hours": "9-5"}},
        {"budget": {"hours": "0-24"}},
    ],
)
def test_only_settings_can_tell_these_slips(data):
    assert VALIDATOR.is_valid(data)
    assert not is_accepted(data)


def test_the_description_is_json_with_help():
    described = json.loads(json.dumps(Settings.describe(), allow_nan=False))

    assert all(setting["help"] for keys in described.values() for setting in keys.values())
    assert described["scheduler"]["usage_threshold_percent"] == {
        "help": "Jobs wait while their account's 5-hour usage is above this.",
        "type": "number",
        "default": 85,
        "low": 50,
        "high": 95,
        "words": ["unlimited"],
    }


def test_an_update_changes_only_its_own_keys():
    wanted = MINE.to_mapping()
    wanted["scheduler"]["max_running"] = 6
    wanted["accounts"]["a"]["fallback"] = [{"account": "b"}]
    wanted["models"]["claude"]["hard"] = "opus"
    changes = {
        "scheduler": {"max_running": 6},
        "accounts": {"a": {"fallback": {"account": "b"}}},
        "models": {"claude": {"hard": "opus"}},
    }

    assert MINE.updated(changes).to_mapping() == wanted
    assert MINE.updated({}) == MINE != MINE.updated(changes)


def test_none_removes_an_account_or_a_model_but_never_lifts_a_limit():
    less = MINE.updated({"accounts": {"a": None}, "models": {"claude": {"hard": None}}})

    assert (less.accounts, less.models) == ({"b": {}}, {"claude": {"simple": "sonnet"}})
    with pytest.raises(ConfigError, match=r"budget\.job_usd must be"):
        MINE.updated({"budget": {"job_usd": None}})


def test_problems_come_by_key_as_json():
    changes = {
        "scheduler": {"max_running": 0, "\ud800": "x" * 10_000},
        "helpers": 3,
        "accounts": {"a": {"paid_overage": 1, "fallback": "codex"}},
        "models": {"claude": {"hard": "", "hrad": None}},
    }
    with pytest.raises(ConfigError) as caught:
        MINE.updated(changes)
    by_key = json.loads(json.dumps(caught.value.by_key, ensure_ascii=False).encode())

    assert set(by_key) == {
        *("scheduler.max_running", "scheduler.\ufffd", "helpers"),
        *("accounts.a.paid_overage", "accounts.a.fallback"),
        *("models.claude.hard", "models.claude.hrad"),
    }
    assert tuple(by_key.values()) == caught.value.problems
    assert all(text.startswith(key) and len(text) < 400 for key, text in by_key.items())
