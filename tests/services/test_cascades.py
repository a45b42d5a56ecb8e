"""A cascade's configuration, and how its calls reach their tiers."""

import json

import openai
import pytest

from tests.support.tiers import PRICES, TIERS, list_models
from tests.support.wire import MODEL, PROMPT_TOKENS, Say, boxed
from thinkrate.estimators.errors import InputError
from thinkrate.router.settings import RoutingSettings
from thinkrate.services.cli.config import config_file
from thinkrate.services.cli.main import app

POEM = "Write a poem about the sea."


def test_the_file_describes_cascades_and_tasks(tmp_path):
    (path := tmp_path / "thinkrate.toml").write_text("""
        [[cascade.Main_1]]
        model = "small"
        prompt-price = 0.15
        completion_price = 0.6

        [[cascade.Main_1]]
        model = "large"
        name = "large-high"
        fields = { reasoning_effort = "high" }
        prompt-price = 2.5
        completion-price = 10

        [task.My_Invoices]
        vote-on = ["total", "currency"]
    """)
    settings = RoutingSettings(**config_file(app, ("serve",), path).data)
    small, large = settings.cascades["Main_1"]
    assert (small.name, small.cost(1e6, 1e6)) == ("small", 0.75)
    assert (large.name, large.model, large.fields) == ("large-high", "large", {"reasoning_effort": "high"})
    assert settings.rules["My_Invoices"].vote_on == ["total", "currency"]


@pytest.mark.parametrize(
    ("cascades", "named"),
    [
        ({"main": [{"model": "small"}, {"model": "huge"}]}, "'huge', which no engine lists"),
        (
            {"a": [{"model": "small"}, {"model": "b"}], "b": [{"model": "small"}, {"model": "a"}]},
            "'b'.*cycle",
        ),
        ({"main": [{"model": "small"}, {"model": "main"}]}, "'main'.*cycle"),
        ({"main": [TIERS[0] | {"prompt-price": -1}, TIERS[2]]}, "'small'.*prompt-price"),
        ({"main": [{"model": "small"}, TIERS[2]]}, "no price for the tier 'small'"),
        ({"main": [{"model": "small"}]}, "from 2 to 8 tiers"),
        ({"main": [{"model": "small"}, {"model": "small"}]}, "two tiers called 'small'"),
        ({"main": [{"model": "small", "fields": {"n": 2}}, {"model": "large"}]}, "`n` in the tier 'small'"),
        ({"main": [{"model": "small", "price": 1}, {"model": "large"}]}, "price"),
        ({"main": {"model": "small"}}, "cascade 'main'"),
    ],
)
def test_a_bad_cascade_is_refused_at_start_up_by_name(serve, wire, cascades, named):
    list_models(wire, dict.fromkeys(PRICES))
    with pytest.raises(InputError, match=named):
        serve(wire.url, cascade=json.dumps(cascades))


def test_a_cascade_is_listed_and_its_receipt_has_the_tier_and_the_cost(serve_cascade, wire):
    served = serve_cascade()
    assert [model.id for model in served.client.models.list()] == ["main", *PRICES]
    reply = served.chat(POEM)
    assert (reply.model, reply.thinkrate["tier"], [body["model"] for body in wire.bodies]) == (
        "main",
        "large",
        ["large"],
    )
    assert reply.thinkrate["cost"] == pytest.approx((2.5 * PROMPT_TOKENS + 10 * 20) / 1e6)


@pytest.mark.parametrize(
    ("preset", "field", "value"),
    [("effort", "reasoning_effort", "high"), ("thinking", "chat_template_kwargs", {"enable_thinking": True})],
)
def test_one_option_makes_a_cascade_of_one_model(serve, wire, preset, field, value):
    served = serve(wire.url, tiers=[f"{MODEL}={preset}"])
    receipt = served.chat(POEM).thinkrate
    assert (wire.bodies[0]["model"], wire.bodies[0][field], "cost" in receipt) == (MODEL, value, False)
    assert [model.id for model in served.client.models.list()] == [MODEL]


@pytest.mark.parametrize("stream", [False, True])
def test_a_failed_reference_is_passed_over_with_a_warning(serve_cascade, wire, stream):
    wire.respond = lambda body, _: Say(status=500) if body["model"] == "large" else Say("A poem.")
    reply = serve_cascade().chat(POEM, stream=stream)
    chunks = list(reply) if stream else [reply]
    assert {choice.index for chunk in chunks for choice in chunk.choices} == {0}
    assert chunks[-1].thinkrate["tier"] == "medium"
    assert "'large' failed (502)" in chunks[-1].thinkrate["warnings"][0]


def test_a_tier_that_refuses_the_request_does_not_fail_it(serve_cascade, wire):
    wire.respond = lambda body, _: boxed(42) if body["model"] == "large" else Say(status=400)
    served = serve_cascade()
    receipts = [served.chat(temperature=0).thinkrate for _ in range(10)]
    assert {(receipt["tier"], receipt["answer"]) for receipt in receipts} == {("large", "42")}
    assert "small" in {body["model"] for body in wire.bodies}


def test_the_references_refusal_is_the_clients(serve_cascade, wire):
    wire.respond = lambda body, _: (
        Say(status=400, error="no such tool") if body["model"] == "large" else Say()
    )
    with pytest.raises(openai.BadRequestError, match="no such tool"):
        serve_cascade().chat(POEM)


def test_a_tier_whose_window_is_too_small_is_not_asked(serve_cascade, wire):
    list_models(wire, {"small": 8, "medium": 4000, "large": 4000})
    served = serve_cascade()
    for _ in range(10):
        served.chat(temperature=0)
    assert {body["model"] for body in wire.bodies} == {"medium", "large"}


def test_a_tier_that_disappears_is_passed_over_with_a_warning(serve_cascade, wire, caplog):
    served = serve_cascade()
    del served.router.fleet.engines[0].models["medium"]
    receipt = served.chat(temperature=0).thinkrate
    assert (receipt["answer"], "medium" in {body["model"] for body in wire.bodies}) == ("42", False)
    assert receipt["warnings"] == ["The tier 'medium' was passed over: no engine lists its model."]
    assert "passes over its tier medium" in caplog.text


def test_a_budget_covers_every_tier(serve_cascade, wire):
    wire.respond = lambda _, index: boxed(index, 80)
    served = serve_cascade()
    for _ in range(5):
        before = wire.generated
        assert (
            served.chat(thinkrate={"budget": 100}).usage.completion_tokens == wire.generated - before <= 100
        )
