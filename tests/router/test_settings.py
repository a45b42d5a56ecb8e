"""Options as operators really write them."""

import pytest

from thinkrate.estimators.errors import InputError
from thinkrate.router.engines.settings import EngineSettings
from thinkrate.router.settings import RoutingSettings

ONE, TWO = "http://127.0.0.1:8000", "https://127.0.0.1:8001/v1"


@pytest.mark.parametrize(
    "given",
    [
        [ONE, TWO],
        [f"{ONE},{TWO}"],
        [f"{ONE}, {TWO}"],
        [f"{ONE},", TWO],
        [f"{ONE}/\n", f"{TWO}/chat/completions"],
        [ONE, f"{TWO}/models"],
    ],
)
def test_upstreams_are_read_however_they_are_listed(given):
    assert EngineSettings(upstream=given).upstream == [ONE, TWO]


def test_a_key_read_from_a_file_loses_its_newline():
    assert EngineSettings(upstream=[ONE], upstream_key=["hush\n"]).upstream_key == ["hush"]


@pytest.mark.parametrize(
    ("url", "key", "cause"),
    [
        ("127.0.0.1:8000", "-", "needs http://"),
        ("http://me:hush@127.0.0.1:80a0", "-", "port"),
        ("http://127.0.0.1:99999", "-", "port"),
        ("http://127.0.0.1:0", "-", "port"),
        ("http://[::1", "-", "host"),
        (f"{ONE}/v1?key=hush", "-", "no `?`"),
        ("http://me:hush@127.0.0.1:8000", "hush", "not both"),
        (ONE, "hush\nhush", "header"),
    ],
)
def test_a_bad_upstream_is_refused_with_its_cause_and_without_its_secret(url, key, cause):
    with pytest.raises(InputError) as refusal:
        EngineSettings(upstream=[url], upstream_key=[key])
    assert cause in str(refusal.value) and "hush" not in str(refusal.value)


@pytest.mark.parametrize(
    ("section", "name", "value"),
    [
        (RoutingSettings, "max_budget", 0),
        (RoutingSettings, "max_samples", 0),
        (RoutingSettings, "extra_tokens", -1),
        (EngineSettings, "upstream_timeout", 0),
        (EngineSettings, "upstream_timeout", float("nan")),
    ],
)
def test_a_limit_out_of_range_is_named(section, name, value):
    with pytest.raises(InputError, match=f"--{name.replace('_', '-')} is"):
        section(**{name: value})
