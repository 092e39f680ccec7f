import json
import math
import tomllib

import pytest

from agentvera_core import ConfigError, SchedulerSettings, Settings, Tier

EXAMPLE = """
[scheduler]
max_running = 3
daily_limit = 40
usage_threshold_percent = 85
model = "automatic"

[supervisor]
enabled = true
watch = "background"
repeat_count = 5
repeat_minutes = 15
error_turns = 3
idle_minutes = 20

[helpers]
enabled = true
per_agent = 3
total = 6
stop_on_hand_in = true
"""


def read(section, key, value):
    return getattr(getattr(Settings.from_mapping({section: {key: value}}), section), key)


def test_defaults_are_the_documented_ones():
    assert Settings.from_mapping(tomllib.loads(EXAMPLE)) == Settings() == Settings.from_mapping({})


@pytest.mark.parametrize(
    ("section", "key", "low", "high"),
    [
        ("scheduler", "max_running", 1, 12),
        ("scheduler", "daily_limit", 1, 500),
        ("scheduler", "usage_threshold_percent", 50, 95),
        ("helpers", "per_agent", 1, 8),
        ("helpers", "total", 1, 20),
    ],
)
def test_range_is_inclusive_never_clamped_and_readable_as_data(section, key, low, high):
    assert (read(section, key, low), read(section, key, high)) == (low, high)
    for value in (low - 1, high + 1):
        with pytest.raises(ConfigError, match=f"{section}.{key} .*{low} to {high}.*got {value}"):
            read(section, key, value)
    allowed = Settings.describe()[section][key]
    assert (allowed.low, allowed.high) == (low, high)
    assert allowed.default == Settings().to_mapping()[section][key]


@pytest.mark.parametrize(
    ("section", "key", "typed", "meant"),
    [
        ("scheduler", "usage_threshold_percent", " Unlimited ", "unlimited"),
        ("scheduler", "usage_threshold_percent", 85.0, 85),
        ("scheduler", "max_running", 6.0, 6),
        ("scheduler", "model", "Automatic", "automatic"),
        ("scheduler", "model", "GPT-X", "GPT-X"),
        ("scheduler", "timezone", "Europe/Paris ", "Europe/Paris"),
        ("supervisor", "watch", "ALL", "all"),
        ("supervisor", "attention_minutes", "Never", "never"),
    ],
)
def test_settings_work_as_people_type_them(section, key, typed, meant):
    assert read(section, key, typed) == meant


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"scheduler": {"usage_threshold_percent": 0.85}}, "Did you mean 85"),
        ({"scheduler": {"usage_threshold_percent": "85%"}}, "Write 85, without quotes"),
        ({"scheduler": {"usage_threshold_percent": "unlimted"}}, "Did you mean 'unlimited'"),
        ({"scheduler": {"usage_threshold_percent": math.nan}}, "got nan"),
        ({"scheduler": {"max_running": True}}, "a whole number from 1 to 12; got True"),
        ({"scheduler": {"max_running": 2.5}}, "a whole number"),
        ({"scheduler": {"max-running": 2}}, "Did you mean 'max_running'"),
        ({"scheduler": {"timezone": "Mars/Olympus"}}, "a zone such as"),
        ({"scheduler": {"timezone": "../etc"}}, "a zone such as"),
        ({"scheduler": {"model": "automatc"}}, "Did you mean 'automatic'"),
        ({"scheduler": {"per_agent": 2}}, r"belongs under \[helpers\]"),
        ({"supervisor": {"enabled": "False"}}, "Write false, without quotes"),
        ({"supervisor": {"enabled": None}}, "true or false; got None"),
        ({"supervisor": {"watch": "everything"}}, "'background', or 'all'"),
        ({"Supervisor": {}}, "Did you mean 'supervisor'"),
        ({"max_running": 3}, r"belongs under \[scheduler\]"),
        ({"helpers": 3}, "helpers must be a table"),
        ({"models": {"claude": "opus"}}, "models.claude must be a table"),
        ({"models": {"claude": {"hrad": "opus"}}}, "Did you mean 'hard'"),
        ({"models": {"claude": {"hard": ""}}}, "models.claude.hard must be a model's name"),
        ([], "Settings must be a table"),
    ],
)
def test_bad_setting_names_its_cause(data, message):
    with pytest.raises(ConfigError, match=message):
        Settings.from_mapping(data)


def test_one_error_lists_every_bad_field():
    data = {"scheduler": {"max_running": 0, "slots": 1}, "helpers": {"total": 99}, "other": 1}
    with pytest.raises(ConfigError) as caught:
        Settings.from_mapping(data)
    named = [problem.split()[0] for problem in caught.value.problems]
    assert sorted(named) == ["helpers.total", "other", "scheduler.max_running", "scheduler.slots"]


def test_constructors_check_too():
    with pytest.raises(ConfigError, match="1 to 12"):
        SchedulerSettings(max_running=13)
    with pytest.raises(ConfigError, match="from_mapping"):
        Settings(scheduler={"max_running": 2})


def test_mapping_round_trips_through_json():
    settings = Settings.from_mapping(
        {"scheduler": {"usage_threshold_percent": "unlimited"}, "models": {"mine": {"hard": "xl"}}}
    )
    assert Settings.from_mapping(json.loads(json.dumps(settings.to_mapping()))) == settings


def test_models_override_the_built_in_map_tier_by_tier():
    settings = Settings(models={"claude": {"hard": "fable"}})
    assert [settings.model_for("claude", tier) for tier in Tier] == ["haiku", "sonnet", "fable"]
    assert all(settings.model_for(cli, tier) for cli in ("codex", "gemini") for tier in Tier)
    assert settings.model_for("other", Tier.HARD) is None
