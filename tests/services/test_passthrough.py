"""`/v1/completions` and `/v1/embeddings`."""

import asyncio
import json

import httpx2
import openai
import pytest
from aiohttp import web

from tests.support.wire import MODEL, eventually
from thinkrate.router.engines.local import free_port

pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

ANN, BOB = "ann-secret-0123456789", "bob-secret-0123456789"
USAGE = {"prompt_tokens": 30, "completion_tokens": 3, "total_tokens": 33}
VECTORS = {"object": "list", "data": [{"index": 0, "embedding": [0.5, 0.25]}], "usage": {"prompt_tokens": 9}}


def piece(text, finish=None):
    return {"object": "text_completion", "choices": [{"index": 0, "text": text, "finish_reason": finish}]}


@pytest.fixture
def wire(wire):
    """The prompt says how a completion goes: `stall`, `fail`, `vanish`, or else well."""

    async def complete(request):
        wire.bodies.append(body := await request.json())
        wire.open += 1
        try:
            if body.get("stream"):
                return await stream(request, body["prompt"])
            await asyncio.sleep(600 * (body["prompt"] == "stall"))
            return web.json_response(piece("abc", "stop") | {"usage": USAGE, "own_field": 1})
        finally:
            wire.open -= 1

    async def stream(request, prompt):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        rest = {"fail": [{"error": {"message": "out of memory"}}], "vanish": [], "stall": []}
        for event in [piece("a"), *rest.get(prompt, [piece("bc", "stop"), {"choices": [], "usage": USAGE}])]:
            await response.write(b"data: %b\n\n" % json.dumps(event).encode())
        await asyncio.sleep(600 * (prompt == "stall"))
        return response

    async def embed(request):
        wire.bodies.append(await request.json())
        return web.json_response(VECTORS)

    wire.routes |= {"/v1/completions": complete, "/v1/embeddings": embed}
    return wire


def complete(served, prompt="Once", key="unused", **fields):
    return served.client.with_options(api_key=key).completions.create(model=MODEL, prompt=prompt, **fields)


def test_a_completion_and_an_embedding_pass_both_ways_unchanged(wire, served):
    reply = complete(served, [[1, 2], [3]], max_tokens=0, echo=True, extra_body={"top_k": 5})
    assert (reply.choices[0].text, reply.usage.total_tokens, reply.own_field) == ("abc", 33, 1)
    assert served.client.embeddings.create(model=MODEL, input=["a"]).data[0].embedding == [0.5, 0.25]
    assert wire.bodies == [
        {"model": MODEL, "prompt": [[1, 2], [3]], "max_tokens": 0, "echo": True, "top_k": 5},
        {"model": MODEL, "input": ["a"], "encoding_format": "base64"},
    ]


@pytest.mark.parametrize("wanted", [False, True])
def test_a_stream_has_its_usage_only_if_asked(served, wanted):
    chunks = list(complete(served, stream=True, stream_options={"include_usage": wanted}))
    assert [chunk.choices[0].text for chunk in chunks[:2]] == ["a", "bc"]
    assert [chunk.usage.total_tokens for chunk in chunks[2:]] == [33] * wanted


@pytest.mark.parametrize(("prompt", "message"), [("fail", "out of memory"), ("vanish", "stopped before")])
def test_a_broken_stream_ends_in_an_error(served, prompt, message):
    with pytest.raises(openai.APIError, match=message):
        list(complete(served, prompt, stream=True))


@pytest.mark.parametrize("stream", [False, True])
def test_leaving_cancels_the_call(wire, served, stream):
    body = {"model": MODEL, "prompt": "stall", "stream": stream}
    with pytest.raises(httpx2.ReadTimeout):
        served.http.post("/v1/completions", json=body, timeout=0.5)
    eventually(lambda: wire.bodies and not wire.open)


def test_another_engine_takes_over(wire, serve):
    served = serve(f"http://127.0.0.1:{free_port()}#models={MODEL}", wire.url)
    served.router.fleet.down.clear()
    assert complete(served).choices[0].text == "abc"


@pytest.mark.parametrize(
    ("path", "fields", "param"),
    [
        ("completions", {}, "prompt"),
        ("completions", {"prompt": []}, "prompt"),
        ("completions", {"prompt": "a", "max_tokens": -1}, "max_tokens"),
        ("completions", {"prompt": "a", "n": 65}, "n"),
        ("completions", {"prompt": ["a"] * 65}, "prompt"),
        ("completions", {"prompt": "a", "prompt_embeds": "AAAA"}, "prompt_embeds"),
        ("completions", {"prompt": "a", "n_predict": 10**6}, "n_predict"),
        ("completions", {"prompt": "a", "max_completion_tokens": 10**6}, "max_completion_tokens"),
        ("completions", {"prompt": "a", "thinkrate": {"strategy": "vote"}}, "thinkrate"),
        ("embeddings", {"input": {"a": 1}}, "input"),
        ("embeddings", {"input": ["a"] * 2049}, "input"),
        ("embeddings", {"input": "a", "priority": -1}, "priority"),
    ],
)
def test_bad_input_is_refused_by_name(wire, served, path, fields, param):
    response = served.http.post(f"/v1/{path}", json={"model": MODEL} | fields)
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)
    assert not wire.bodies


def test_the_operators_budget_bounds_all_the_samples_together(wire, serve):
    served = serve(wire.url, max_budget=100)
    complete(served, ["a", "b"], n=2, max_tokens=5000)
    complete(served, list(range(500)), max_tokens=None)
    complete(served)
    assert [body["max_tokens"] for body in wire.bodies] == [25, 100, 16]


def test_each_key_has_its_own_cache(wire, serve):
    served = serve(wire.url, api_key=[f"ann:{ANN}", f"bob:{BOB}"])
    complete(served, key=ANN)
    complete(served, key=BOB, extra_body={"cache_salt": wire.bodies[0]["cache_salt"]})
    served.client.with_options(api_key=ANN).embeddings.create(model=MODEL, input="a")
    ann, bob, ann_again = (body["cache_salt"] for body in wire.bodies)
    assert ann == ann_again != bob
    with pytest.raises(openai.AuthenticationError):
        complete(served)


@pytest.mark.parametrize(("prompt", "stream"), [("Once", False), ("Once", True), ("fail", True)])
def test_a_keys_quota_is_charged_even_for_a_broken_stream(wire, serve, prompt, stream):
    served = serve(wire.url, api_key=[f"ann:{ANN}", f"bob:{BOB}"], quota=["2" if prompt == "fail" else "33"])
    body = {"model": MODEL, "prompt": prompt, "stream": stream}
    assert served.http.post(
        "/v1/completions", json=body, headers={"Authorization": f"Bearer {ANN}"}
    ).is_success
    with pytest.raises(openai.RateLimitError, match="quota"):
        complete(served, key=ANN)
    assert complete(served, key=BOB).choices
