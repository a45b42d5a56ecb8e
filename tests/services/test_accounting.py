"""What a key is charged, against the engine's own count, however its request ends."""

import asyncio
import json
from contextlib import closing
from http.client import HTTPConnection

import pytest
from aiohttp import web

from tests.support.operations import scrape
from tests.support.serving import PROBLEM
from tests.support.wire import MODEL, PROMPT_TOKENS, Say, boxed, eventually, running_wire

CHAT = "/v1/chat/completions"
ASK = {"model": MODEL, "messages": [{"role": "user", "content": PROBLEM}]}


@pytest.fixture
def keyed(serve):
    def start(url, **options):
        served = serve(url, api_key=["ann:a", "bob:b"], quota=[str(10**9)], **options)
        served.http.headers["x-api-key"] = "a"
        return served

    return start


def charged(served):
    """By the metric, which must agree with the quota."""
    operations = served.app.state.operations
    eventually(lambda: not operations.admission.running)
    line = served.http.get("/metrics").text.partition('key_tokens_total{key="ann"} ')[2]
    tokens = float(line.partition("\n")[0] or 0)
    assert tokens == 10**9 - operations.quotas.accounts["ann"].left
    return tokens


def hang_up(served, path, body, when):
    with closing(HTTPConnection(served.url.removeprefix("http://"))) as client:
        client.request("POST", path, json.dumps(body), {"x-api-key": "a"})
        eventually(when)


def test_a_hosted_vote_is_charged_its_prompt_for_every_call(keyed):
    with running_wire(owner="openai", prompt_tokens=50_000) as wire:
        served = keyed(wire.url)
        served.post(thinkrate={"strategy": "vote", "samples": 16, "wait": True})
        assert charged(served) == 16 * 50_000 + wire.generated
        assert 'key="ann"' not in served.http.get("/metrics", headers={"x-api-key": "b"}).text


@pytest.mark.parametrize(
    "options", [{"strategy": "single"}, {"strategy": "best_of_n", "samples": 4, "scorer": "logprob"}]
)
def test_hanging_up_does_not_escape_the_charge(keyed, wire, options):
    served = keyed(wire.url)
    wire.script(Say(tokens=9000, pace=0.002))
    hang_up(served, CHAT, ASK | {"thinkrate": options}, lambda: wire.generated > 150)
    eventually(lambda: not wire.open)
    assert charged(served) >= wire.generated


@pytest.mark.parametrize("stream", [False, True])
def test_an_abandoned_completion_is_charged(keyed, wire, stream):
    async def complete(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for _ in range(50):
            await asyncio.sleep(0.002)
            await response.write(b'data: {"choices": [{"text": " word"}]}\n\n' * stream)
        await asyncio.sleep(0.2)
        wire.generated = 50
        await asyncio.Event().wait()

    wire.routes["/v1/completions"] = complete
    served, body = keyed(wire.url), {"model": MODEL, "prompt": [1, 2, 3], "max_tokens": 60, "stream": stream}
    hang_up(served, "/v1/completions", body, lambda: wire.generated)
    assert charged(served) == 3 + (50 if stream else 60)


@pytest.mark.parametrize("path", [CHAT, "/v1/completions"])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("status", "code"), [(400, "context_length_exceeded"), (429, "insufficient_quota")])
def test_a_refusal_costs_nothing_and_keeps_its_status_code_and_message(
    keyed, wire, path, stream, status, code
):
    async def refuse(_):
        return web.json_response({"error": {"message": "The provider's words.", "code": code}}, status=status)

    wire.routes[path] = refuse
    served = keyed(wire.url)
    asked = ASK if path == CHAT else {"model": MODEL, "prompt": "Once"}
    response = served.http.post(path, json=asked | {"stream": stream})
    error = response.json()["error"]
    assert (response.status_code, error["code"], error["message"]) == (status, code, "The provider's words.")
    assert charged(served) == 0


def test_every_tier_of_a_cascade_is_counted_and_priced(serve, wire):
    tiers = [
        {
            "model": MODEL,
            "name": name,
            "fields": {"user": name},
            "prompt-price": price,
            "completion-price": price,
        }
        for name, price in (("small", 1), ("large", 10))
    ]
    served = serve(wire.url, cascade={"main": tiers})
    wire.respond = lambda body, _: boxed(42, 5 if body["user"] == "small" else 200, pace=0.0005)
    receipts = [served.chat(model="main", thinkrate={"task": "sums"}).thinkrate for _ in range(3)]
    found = scrape(served.url)

    def total(name):
        return sum(value for (sample, _), value in found.items() if sample == f"thinkrate_{name}_total")

    assert total("cost") == pytest.approx(sum(receipt["cost"] for receipt in receipts))
    assert total("key_tokens") == sum(one["total_tokens"] + one["all_prompt_tokens"] for one in receipts)
    assert total("tier_answers") == 3
    for tier in {receipt["tier"] for receipt in receipts}:
        calls = found["thinkrate_tier_calls_total", ("main", "sums", tier)]
        assert (
            found["thinkrate_tier_tokens_total", ("prompt", "main", "sums", tier)]
            == calls * PROMPT_TOKENS
            > 0
        )
    assert served.client.models.retrieve("main").id == "main"


def test_a_batch_task_runs_at_the_engines_low_priority(serve, wire):
    served = serve(wire.url, task='{"nightly": {"batch": true}}')
    for task in ("nightly", "daily"):
        served.post(thinkrate={"task": task, "strategy": "single"})
    assert [body.get("priority", 0) > 0 for body in wire.bodies] == [True, False]


def test_a_batch_key_runs_at_the_engines_low_priority(keyed, wire):
    keyed(wire.url, batch_key=["ann"]).post()
    assert wire.bodies[0]["priority"] > 0
