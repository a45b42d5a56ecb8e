"""Every provider's counts of cached tokens, and its cost, reach the bill in one spelling."""

import random

import pytest

from thinkrate.router.execution.replies.reply import Reply


def read(**usage):
    reply = Reply()
    reply.add({"usage": {"prompt_tokens": 1000, "completion_tokens": 5} | usage})
    return reply.usage


def details(**counts):
    return {"prompt_tokens_details": counts}


ANTHROPIC = {"cache_read_input_tokens": 600, "cache_creation_input_tokens": 300}


@pytest.mark.parametrize(
    ("given", "cached", "written"),
    [
        pytest.param(details(cached_tokens=600, cache_write_tokens=300), 600, 300, id="OpenAI, OpenRouter"),
        pytest.param(details(cached_tokens=600) | {"total_tokens": 1005}, 600, 0, id="Gemini"),
        pytest.param(
            {"prompt_cache_hit_tokens": 600, "prompt_cache_miss_tokens": 400}, 600, 0, id="DeepSeek"
        ),
        pytest.param({"cached_tokens": 600}, 600, 0, id="beside the details"),
        pytest.param(
            ANTHROPIC | details(cached_tokens=600, cache_creation_tokens=300), 600, 300, id="LiteLLM"
        ),
        pytest.param(ANTHROPIC | details(cached_tokens=0), 600, 300, id="a gateway's empty details"),
        pytest.param(ANTHROPIC | {"prompt_tokens": 100}, 600, 300, id="a prompt less its cache"),
        pytest.param(
            {"prompt_tokens": 900, "cache_read_input_tokens": 100, "total_tokens": 1005},
            100,
            0,
            id="a cache that only the total counts",
        ),
    ],
)
def test_the_prompt_is_whole_and_its_cached_and_written_parts_are_named(given, cached, written):
    usage = read(**given)
    parts = usage["prompt_tokens_details"]
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (1000, 5)
    assert (parts["cached_tokens"], parts.get("cache_write_tokens", 0)) == (cached, written)


def test_what_is_written_for_an_hour_is_told_apart():
    usage = read(**ANTHROPIC, cache_creation={"ephemeral_1h_input_tokens": 200})
    assert usage["prompt_tokens_details"]["cache_write_1h_tokens"] == 200


def test_the_parts_never_exceed_the_prompt_and_reading_again_changes_nothing():
    chance = random.Random(0)
    names = [*ANTHROPIC, "prompt_cache_hit_tokens", "cached_tokens", "cache_write_tokens", "total_tokens"]
    for _ in range(500):
        usage = read(**{name: chance.randrange(1500) for name in chance.sample(names, 3)})
        parts = usage["prompt_tokens_details"]
        assert parts.get("cached_tokens", 0) + parts.get("cache_write_tokens", 0) <= usage["prompt_tokens"]
        assert read(**usage) == usage


@pytest.mark.parametrize(
    ("given", "cost"),
    [
        ({"cost": 0.25, "cost_details": {"upstream_inference_cost": 0.25}}, 0.25),
        ({"cost": 0}, 0.0),
        ({"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 5}}, 5.25),
        ({"cost": 0.25, "is_byok": True}, None),
        *(({"cost": odd}, None) for odd in (-1, "0.25", True, 10**400, {"total": 1}, None)),
    ],
)
def test_a_providers_cost_is_kept_only_if_it_is_whole_and_sound(given, cost):
    found = read(**given).get("cost")
    assert (found, type(found)) == (cost, type(cost))
