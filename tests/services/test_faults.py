"""Bad input, and engines that fail."""

import gzip

import openai
import pytest
from aiohttp import web

from tests.support.wire import Say, boxed, running_wire
from thinkrate.router.engines.local import free_port

FAULTS = [Say(status=500), Say(reset_at=5), Say(error_at=5), Say(finish="abort")]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"model": 7}, "model"),
        ({"messages": []}, "messages"),
        ({"messages": [{"content": "hi"}]}, "messages[0].role"),
        ({"messages": [{"role": "user", "content": 5}]}, "messages[0].content"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"temperature": "hot"}, "temperature"),
        ({"n": 1000}, "n"),
        ({"stream": "yes"}, "stream"),
        ({"thinkrate": "vote"}, "thinkrate"),
        ({"thinkrate": {"strategy": "guess"}}, "thinkrate.strategy"),
        ({"thinkrate": {"effort": "max"}}, "thinkrate.effort"),
        ({"thinkrate": {"budget": -1}}, "thinkrate.budget"),
        ({"thinkrate": {"samples": 2.5}}, "thinkrate.samples"),
        ({"thinkrate": {"buget": 100}}, "thinkrate.buget"),
        ({"thinkrate": {"upstream": "http://127.0.0.1:1"}}, "thinkrate.upstream"),
        ({"thinkrate": {"strategy": "race", "lead": 0}}, "thinkrate.lead"),
        ({"thinkrate": {"strategy": "vote", "lead": 2}}, "thinkrate.lead"),
        ({"custom_logit_processor": "x"}, "custom_logit_processor"),
        ({"n_predict": 10_000}, "n_predict"),
        ({"best_of": 2}, "best_of"),
        ({"priority": -1}, "priority"),
        ({"temperature": "nan"}, "temperature"),
    ],
)
def test_a_bad_field_is_named(served, wire, fields, param):
    response = served.post(**fields)
    error = response.json()["error"]
    assert (response.status_code, error["param"], error["type"]) == (400, param, "invalid_request_error")
    assert not wire.bodies


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"{", 400, "JSON"),
        (b"[1]", 400, "JSON object"),
        (b'{"model": "\xff"}', 400, "JSON"),
        (b"{}", 400, "model"),
        (b"\xef\xbb\xbf{}", 400, "model"),
        (rb'{"model": "cut \ud83d"}', 400, "surrogate pair, as when"),
        (rb'{"model": "\ude00 cut"}', 400, "surrogate pair, as when"),
        (rb'{"model": "whole \ud83d\ude00", "top_p": NaN}', 400, "). JSON has no NaN"),
        (gzip.compress(b"{}"), 400, "gzipped"),
        (b'{"a":' * 70 + b"1" + b"}" * 70, 400, "nested"),
        (b'{"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}", 400, "nested"),
        (b" " * (32 * 2**20 + 1), 413, "32 MiB"),
    ],
    ids=range(12),
)
def test_a_bad_body_is_refused_with_its_cause(served, body, status, cause):
    response = served.http.post(
        "/v1/chat/completions", content=body, headers={"Content-Type": "application/json"}
    )
    assert response.status_code == status
    assert cause in response.json()["error"]["message"]


def test_an_unknown_path_gets_an_openai_error(served):
    assert served.http.get("/v1/nothing").json()["error"]["type"] == "not_found_error"
    assert "ends in /v1" in served.post("/chat/completions").json()["error"]["message"]
    assert "No upstream serves" in served.http.get("/v1/models/other").json()["error"]["message"]


def test_usage_with_gaps_does_not_lose_the_answer(served, wire):
    async def respond(_):
        details = {"reasoning_tokens": 2, "audio_tokens": None, "by_kind": {"text": 1}}
        usage = {"prompt_tokens": None, "completion_tokens": 3, "completion_tokens_details": details}
        choice = {"index": 0, "message": {"content": "Hello."}, "finish_reason": "stop"}
        return web.json_response({"choices": [choice], "usage": usage})

    wire.routes["/v1/chat/completions"] = respond
    reply = served.chat("Hello!")
    assert reply.choices[0].message.content == "Hello."
    assert (reply.usage.total_tokens, reply.usage.completion_tokens_details.reasoning_tokens) == (3, 2)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("stream", [False, True])
def test_an_engines_failure_is_never_a_200(served, wire, fault, stream):
    wire.script(fault)
    response = served.post(stream=stream, thinkrate={"strategy": "race"})
    assert (response.status_code, response.json()["error"]["type"]) == (502, "server_error")
    assert len(wire.bodies) <= 6


@pytest.mark.parametrize("fault", [*FAULTS, Say(status=400)])
def test_one_failed_sample_does_not_fail_the_request(served, wire, fault):
    wire.script(fault, boxed(9), boxed(9))
    assert served.chat(thinkrate={"strategy": "vote", "samples": 3}).thinkrate["answer"] == "9"


@pytest.mark.parametrize("fault", FAULTS[1:])
def test_a_live_stream_that_breaks_ends_in_an_error_and_no_stop(served, wire, fault):
    wire.script(fault)
    finishes = []
    with pytest.raises(openai.APIError):
        for chunk in served.chat("Hello!", stream=True):
            finishes.append(chunk.choices[0].finish_reason)
    assert finishes
    assert not any(finishes)


@pytest.mark.parametrize(("upstream", "ours"), [(400, 400), (404, 404), (401, 502), (429, 429), (500, 502)])
def test_an_engines_status_is_translated(served, wire, upstream, ours):
    wire.script(Say(status=upstream))
    assert served.post().status_code == ours


def test_the_upstream_key_goes_to_the_engine_and_never_back(serve, wire):
    wire.script(Say(status=400, error="Bad request with key sk-secret"))
    response = serve(wire.url, upstream_key=["sk-secret"]).post()
    assert wire.headers[0]["Authorization"] == "Bearer sk-secret"
    assert "sk-secret" not in response.text


def test_a_router_with_no_engine_up_is_healthy_but_not_ready(serve):
    served = serve(f"http://127.0.0.1:{free_port()}")
    assert [served.http.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 503]
    assert served.post().status_code == 503


def test_a_silent_engine_times_out(serve, wire):
    wire.script(Say(stall_at=0))
    assert serve(wire.url, upstream_timeout=0.2).post(thinkrate={"strategy": "vote"}).status_code == 504


def test_a_sample_that_breaks_is_made_again_on_another_engine_and_both_are_counted(serve, wire):
    with running_wire() as other:
        served = serve(wire.url, other.url)
        turns = iter([Say(tokens=100, reset_at=40), boxed(5, 100)])
        wire.respond = other.respond = lambda *_: next(turns)
        reply = served.chat(thinkrate={"strategy": "single", "budget": 500})
    assert (len(wire.bodies), len(other.bodies)) == (1, 1)
    assert (reply.thinkrate["answer"], reply.usage.completion_tokens) == ("5", 140)
