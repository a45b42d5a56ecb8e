"""A vote on each kind of engine, played by the wire with that engine's documented habits."""

import json

import openai
import pytest
from aiohttp import web

from tests.support.wire import Say, boxed, running_wire

KEY = "ann-secret-0123456789"
VOTE = {"strategy": "vote", "samples": 3}
PLAIN = {"model", "messages", "stream", "stream_options"}
FINAL, RUNNING = {"include_usage": True}, {"include_usage": True, "continuous_usage_stats": True}


@pytest.mark.parametrize(
    ("owner", "fields", "counts"),
    [
        ("vllm", {"max_completion_tokens", "cache_salt", "stream_interval"}, RUNNING),
        ("sglang", {"max_completion_tokens", "cache_salt", "seed"}, RUNNING),
        ("llamacpp", {"max_completion_tokens", "timings_per_token"}, FINAL),
        ("library", {"max_tokens"}, FINAL),
        ("openai", {"max_completion_tokens"}, FINAL),
        ("transformers", {"max_tokens"}, FINAL),
    ],
)
def test_each_engine_gets_only_the_fields_that_it_knows(serve, owner, fields, counts):
    with running_wire(owner=owner) as wire:
        served = serve(wire.url, api_key=[f"ann:{KEY}"])
        headers = {"Authorization": f"Bearer {KEY}", "X-Conversation-Id": "outlives the connection"}
        reply = served.chat(thinkrate=VOTE, max_completion_tokens=50, extra_headers=headers)
    assert reply.thinkrate["answer"] == "42"
    for body, sent in zip(wire.bodies, wire.headers, strict=True):
        assert (body.keys() - PLAIN, body["stream_options"]) == (fields, counts)
        assert not any(name in sent for name in headers)
        assert (sent.get("Connection") == "close") == (owner == "llamacpp")


def test_sglangs_deterministic_mode_still_gives_distinct_samples(serve):
    with running_wire(owner="sglang", respond=lambda body, _: Say(str(body.get("seed", 42)))) as wire:
        assert len({choice.message.content for choice in serve(wire.url).chat(n=4).choices}) == 4


def test_sglangs_bare_error_keeps_its_message(serve):
    async def refuse(_):
        error = {"object": "error", "message": "min_p is too high", "param": "min_p", "code": 400}
        return web.json_response(error, status=400)

    with running_wire(owner="sglang", routes={"/v1/chat/completions": refuse}) as wire:
        error = serve(wire.url).post(thinkrate=VOTE).json()["error"]
    assert (error["message"], error["param"]) == ("min_p is too high", "min_p")


def test_llamacpps_timings_count_a_sample_that_gives_no_usage(serve):
    async def generate(_):
        choice = {"index": 0, "delta": {"content": "\\boxed{42}"}, "finish_reason": "stop"}
        event = json.dumps({"choices": [choice], "timings": {"predicted_n": 37}})
        return web.Response(text=f": ping\n\ndata: {event}\n\n", content_type="text/event-stream")

    with running_wire(owner="llamacpp", routes={"/v1/chat/completions": generate}) as wire:
        reply = serve(wire.url).chat(thinkrate={"strategy": "last_finish", "samples": 2})
    assert reply.usage.completion_tokens == 74


@pytest.mark.parametrize("owner", ["library", "openai"])
def test_a_budget_holds_with_no_running_count(serve, owner):
    with running_wire(owner=owner, counts=False) as wire:
        wire.script(boxed(42, 300))
        reply = serve(wire.url).chat(thinkrate=VOTE | {"samples": 8, "budget": 1000})
    assert reply.thinkrate["answer"] == "42"
    assert wire.generated <= 1000


@pytest.mark.parametrize(("owner", "billed"), [("vllm", False), ("openai", True)])
def test_the_policy_is_told_what_a_hosted_api_charges_for(serve, owner, billed):
    with running_wire(owner=owner) as wire:
        served, results = serve(wire.url), []
        served.router.observers.append(results.append)
        served.chat()
    context = results[0].plan.context
    assert (context.start_cost > 0, context.cancel_saves) == (billed, not billed)


def test_an_unknown_engine_is_offered_extensions_until_it_refuses_them(serve):
    def respond(body, _):
        unknown = (body.keys() - PLAIN - {"max_tokens"}) | (body["stream_options"].keys() - FINAL.keys())
        return Say(status=400, error=f"Unknown field: {min(unknown)}") if unknown else Say()

    with running_wire(owner="somebody", respond=respond) as wire:
        served = serve(wire.url)
        assert served.chat(thinkrate=VOTE).thinkrate["answer"] == "42"
        wire.bodies.clear()
        served.chat(thinkrate=VOTE)
        assert all(body.keys() == PLAIN for body in wire.bodies)
        with pytest.raises(openai.BadRequestError, match="top_q"):
            served.chat(thinkrate=VOTE, extra_body={"top_q": 1})
