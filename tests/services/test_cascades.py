"""A cascade's configuration, and how its calls reach their tiers."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.support.learning import rate
from tests.support.serving import PROBLEM
from tests.support.tiers import PRICES, TIERS, list_models
from tests.support.wire import MODEL, PROMPT_TOKENS, Say, boxed, eventually, running_wire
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
        ({"main": [{"model": "small"}, TIERS[2]]}, "no price for 'small'"),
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


@pytest.mark.parametrize("mode", [{}, {"shadow": 1}])
@pytest.mark.parametrize(
    ("preset", "fields"),
    [
        ("effort", {"reasoning_effort": "minimal"}),
        ("thinking", {"chat_template_kwargs": {"enable_thinking": False, "other": 1}}),
    ],
)
def test_a_client_that_sets_its_own_effort_gets_just_that(serve, wire, preset, fields, mode):
    served = serve(wire.url, tiers=[f"{MODEL}={preset}"], **mode)
    assert {served.chat(f"{PROBLEM} {n}", extra_body=fields).thinkrate["tier"] for n in range(20)} == {MODEL}
    assert [{field: body[field] for field in fields} for body in wire.bodies] == [fields] * 20


def test_a_client_that_asks_for_the_references_effort_gets_the_cascade(serve, wire):
    served = serve(wire.url, tiers=[f"{MODEL}=effort"], shadow=1)
    assert served.chat(reasoning_effort="high").thinkrate["tier"] == f"{MODEL}:high"
    eventually(lambda: {body["reasoning_effort"] for body in wire.bodies} == {"low", "medium", "high"})


@pytest.mark.parametrize("stream", [False, True])
def test_each_of_several_choices_passes_over_a_failed_reference(serve_cascade, wire, stream):
    wire.respond = lambda body, _: Say(status=500) if body["model"] == "large" else Say("A poem.")
    reply = serve_cascade(fallback="any").chat(POEM, n=2, stream=stream)
    chunks = list(reply) if stream else [reply]
    assert {choice.index for chunk in chunks for choice in chunk.choices} == {0, 1}
    assert chunks[-1].thinkrate["tier"] == "medium"


@pytest.mark.parametrize("stream", [False, True])
def test_a_failed_reference_is_passed_over_with_a_warning(serve_cascade, wire, stream):
    wire.respond = lambda body, _: Say(status=500) if body["model"] == "large" else Say("A poem.")
    reply = serve_cascade(fallback="any").chat(POEM, stream=stream)
    chunks = list(reply) if stream else [reply]
    assert {choice.index for chunk in chunks for choice in chunk.choices} == {0}
    assert chunks[-1].thinkrate["tier"] == "medium"
    assert "'large' failed (502)" in chunks[-1].thinkrate["warnings"][0]


def test_a_tier_that_refuses_the_request_does_not_fail_it(serve_cascade, wire):
    wire.respond = lambda body, _: boxed(42) if body["model"] == "large" else Say(status=400)
    served = serve_cascade()
    receipts = [served.chat(temperature=0).thinkrate for _ in range(10)]
    assert {(receipt["tier"], receipt["answer"]) for receipt in receipts} == {("large", "42")}
    eventually(lambda: asked(wire, "small"))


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
    eventually(lambda: {body["model"] for body in wire.bodies} == {"medium", "large"})


def test_a_tier_that_disappears_is_passed_over_with_a_warning(serve_cascade, wire, caplog):
    served = serve_cascade()
    del served.router.fleet.engines[0].models["medium"]
    receipt = served.chat(temperature=0).thinkrate
    assert (receipt["answer"], "medium" in {body["model"] for body in wire.bodies}) == ("42", False)
    assert receipt["warnings"] == ["The tier 'medium' was passed over: no engine lists its model."]
    assert "passes over its tier medium" in caplog.text


def test_a_budget_is_for_the_reply_and_the_audit_is_not_in_its_usage(serve_cascade, wire):
    wire.respond = lambda _, index: boxed(index, 80)
    served = serve_cascade()
    assert served.chat(temperature=0, thinkrate={"budget": 100}).usage.completion_tokens == 80
    eventually(lambda: wire.generated == 240)


def asked(wire, model):
    return sum(body["model"] == model for body in wire.bodies)


@pytest.mark.parametrize("limit", [{"max_budget": 120}, {"max_samples": 3}])
def test_a_limit_never_lets_an_untrusted_tier_answer(serve_cascade, wire, limit):
    wire.respond = lambda body, _: boxed(42, 60) if body["model"] == "large" else boxed(1, 30)
    served = serve_cascade(**limit)
    assert {served.chat().thinkrate["answer"] for _ in range(5)} == {"42"}


def test_the_references_refusal_and_its_cut_reply_are_returned_as_they_are(serve_cascade, wire):
    served = serve_cascade()
    wire.respond = lambda body, _: (
        Say(status=400, error="policy", pace=0.01) if body["model"] == "large" else Say()
    )
    with pytest.raises(openai.BadRequestError, match="policy"):
        served.chat(temperature=0)
    wire.respond = lambda body, _: boxed(42, 500 if body["model"] == "large" else 10)
    reply = served.chat(temperature=0, max_tokens=20)
    assert (reply.thinkrate["tier"], reply.choices[0].finish_reason) == ("large", "length")


def test_the_reference_gets_the_seed_and_streams_its_thinking(serve_cascade, wire):
    wire.respond = lambda body, _: boxed(42, reasoning=body["model"])
    deltas = [chunk.choices[0].delta for chunk in serve_cascade().chat(stream=True, seed=7)]
    assert "".join(getattr(delta, "reasoning", "") for delta in deltas) == "large"
    eventually(lambda: len(wire.bodies) == 4)
    assert [body["model"] for body in wire.bodies if body["seed"] == 7] == ["large"]


def test_a_stalled_cheap_tier_does_not_hold_the_reply(serve_cascade, wire):
    wire.respond = lambda body, _: Say(stall_at=1 if body["model"] == "small" else None)
    assert serve_cascade().chat(temperature=0).thinkrate["tier"] == "large"
    eventually(lambda: wire.open == 1)


def test_a_tier_that_refuses_a_tasks_requests_is_left_out_of_it(serve_cascade, wire):
    wire.respond = lambda body, _: Say(status=400 if body["model"] == "small" else 200)
    served = serve_cascade()
    for _ in range(20):
        served.chat(f"{PROBLEM} {'?' * len(wire.bodies)}", temperature=0, thinkrate={"task": "sums"})
        eventually(lambda: not served.router.audits)
    refused = {body["messages"][0]["content"] for body in wire.bodies if body["model"] == "small"}
    assert (sum(PROBLEM in each for each in refused), asked(wire, "medium")) == (5, 20)
    assert [(event.change, event.tiers) for event in trust_of(served).events] == [("failing", ["small"])]


def test_prompts_that_differ_only_in_an_image_are_separate_evidence(serve_cascade):
    served = serve_cascade()
    for number in range(3):
        image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{number}AAA"}}
        served.chat([{"type": "text", "text": PROBLEM}, image], temperature=0)
    eventually(lambda: trust_of(served).latest and len(trust_of(served).latest.rows) == 3)


def test_the_right_answer_grades_every_tier_of_an_audited_request(serve_cascade, wire):
    wire.respond = lambda body, _: boxed(41 if body["model"] == "small" else 42)
    served = serve_cascade()
    rate(served, served.chat(temperature=0).id, answer="42")
    rows = eventually(lambda: trust_of(served).latest.feedback.wrong.count and trust_of(served).latest.rows)
    assert [call.grade for row in rows.values() for call in row.calls] == [0, 1, 1]


def trust_of(served):
    ((_, task),) = served.router.tasks
    return task.state.trust


def test_shadow_mode_returns_the_references_error(serve_cascade, wire):
    wire.respond = lambda body, _: Say(status=500 if body["model"] == "large" else 200)
    assert serve_cascade(shadow=0).post().status_code == 502


def test_a_full_cheap_tier_is_passed_over(serve, wire):
    held = threading.Event()
    list_models(wire, {"small": None})
    wire.script(Say(after=held))
    with running_wire() as other, ThreadPoolExecutor(2) as pool:
        list_models(other, {"large": None})
        tiers = json.dumps({"main": [{"model": "small"}, {"model": "large"}]})
        served = serve(wire.url, other.url, model="main", cascade=tiers, capacity=2, max_wait=1)
        for _ in range(2):
            pool.submit(served.chat, POEM, model="small")
        eventually(lambda: wire.open == 2)
        try:
            assert (served.chat().thinkrate["tier"], len(wire.bodies)) == ("large", 2)
        finally:
            held.set()
