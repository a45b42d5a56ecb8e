"""What no request and no engine can make the router do: copy, wait, grow, overspend or change for others."""

import asyncio
import itertools
import json
import random
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx2
import msgspec
import pytest
from aiohttp import web

from tests.support.hosted import (
    ANSWER,
    STALL,
    delta,
    error,
    listing,
    reply,
    running_api,
    sse,
    tool_call,
    usage,
)
from tests.support.serving import PROBLEM
from tests.support.wire import MODEL, Say, boxed, eventually, running_wire
from thinkrate.router.core import open_router
from thinkrate.router.engines import probes, streams
from thinkrate.router.engines.client import EngineError
from thinkrate.router.engines.payload import Encoder, Joined, Spread
from thinkrate.router.engines.settings import EngineSettings
from thinkrate.router.execution.replies.reply import Reply
from thinkrate.router.execution.replies.text_chunks import text_chunk
from thinkrate.router.execution.requests.refusals import tighter_limit
from thinkrate.router.execution.sending import sender
from thinkrate.router.query import Query

SINGLE, VOTE = {"strategy": "single"}, {"strategy": "vote", "samples": 3, "wait": True}
LOGPROBS = {"strategy": "best_of_n", "samples": 2, "scorer": "logprob"}
VLLM, OPENAI = (listing(MODEL, owned_by=owner) for owner in ("vllm", "system"))
SECRET = "ann-secret-0123456789"


def query(prompt=PROBLEM, **fields):
    return Query.parse({"model": MODEL, "messages": [{"role": "user", "content": prompt}]} | fields)


def test_a_body_is_the_json_of_its_parts():
    chance, values = random.Random(0), [1, None, 'a"\0é', [], {"b": ["\0"]}, [1, 2], ""]
    for _ in range(300):
        common = {f"\0{field}": chance.choice(values) for field in range(chance.randrange(4))}
        encoder = Encoder(common)
        for _ in range(3):
            plain = {field: value for field, value in common.items() if chance.random() < 0.8}
            plain |= {f"\0{chance.randrange(6)}": chance.choice(values) for _ in range(chance.randrange(2))}
            texts, shared = chance.choices(["", 'x"\0', "é\n"], k=chance.randrange(3)), chance.random() < 0.5
            body = plain | ({"list": [Spread(values), Joined(*texts)]} if shared else {})
            expected = plain | ({"list": [*values, "".join(texts)]} if shared else {})
            assert json.loads(b"".join(encoder.encode(body).parts)) == expected


@pytest.mark.parametrize(
    "options",
    [
        {"strategy": "vote", "wait": True},
        {"strategy": "best_of_n", "scorer": "judge"},
        {"strategy": "vote_refine"},
    ],
)
async def test_memory_does_not_grow_with_the_number_of_samples(options):
    async def drain(request):
        sizes.append(sum([len(block) async for block in request.content.iter_any()]))
        return web.json_response(reply({}))

    sizes, prompt = [], "word " * 1_000_000
    with running_wire(owner="system", routes={"/v1/chat/completions": drain}) as wire:
        async with open_router(EngineSettings(upstream=[wire.url])) as router:
            asked = query(prompt, thinkrate=options | {"samples": 32})
            tracemalloc.start()
            try:
                await router.route(asked)
                peak = tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()
    assert len(sizes) >= 32 and min(sizes) > len(prompt)
    assert peak < 8 * len(prompt)  # This counts the engine's buffers too.


def test_one_keys_bad_parameter_takes_nothing_from_another(served, wire):
    wire.respond = lambda body, _: (
        Say(status=400, error="top_logprobs must be at most 20") if body.get("top_logprobs") else Say()
    )
    assert served.post(thinkrate=LOGPROBS, top_logprobs=50).status_code == 400
    assert "warnings" not in served.chat(thinkrate=LOGPROBS).thinkrate
    assert wire.bodies[-1]["logprobs"]


@pytest.mark.parametrize(
    "message", ["stream_interval", "continuous_usage_stats", "cache_salt", "Bad request"]
)
def test_a_refusal_that_repeats_a_clients_words_teaches_nothing(serve, message):
    def respond(body, _):
        return Say(status=400, error=message) if "oops" in body else Say()

    with running_wire(owner="somebody", respond=respond) as wire:
        served = serve(wire.url)
        assert [served.post(thinkrate=VOTE, oops=1).status_code for _ in range(2)] == [400, 400]
        engine = served.router.fleet.engines[0]
        assert engine.provider_for(MODEL) == engine.provider
    assert [body["messages"] for body in wire.bodies if "oops" not in body] == [probes.GREETING]


def test_what_a_probe_finds_is_for_one_model_and_expires(serve, monkeypatch):
    with running_wire(owner="somebody") as wire:
        wire.respond = lambda body, _: Say(status=400) if "stream_interval" in body else Say()
        served = serve(wire.url)
        engine, later = served.router.fleet.engines[0], probes.time.monotonic() + probes.LIFETIME + 60
        assert served.chat(thinkrate=VOTE).thinkrate["votes"] == 3
        assert (engine.provider_for(MODEL).coarse_chunks, engine.provider_for("another").coarse_chunks) == (
            False,
            True,
        )
        monkeypatch.setattr(probes, "time", type("Later", (), {"monotonic": lambda: later}))
        assert engine.provider_for(MODEL).coarse_chunks


@pytest.mark.parametrize(
    "message", ["Bad context.", "The maximum context length is 4096 tokens.", "max_tokens is too large"]
)
def test_no_retry_has_a_weaker_limit(serve, wire, message):
    wire.script(Say(status=400, error=message))
    assert serve(wire.url, max_budget=1000).post(thinkrate=SINGLE).json()["error"]["message"] == message
    limits = [body["max_tokens"] for body in wire.bodies]
    assert limits == sorted(set(limits), reverse=True) and limits[0] <= 1000


@pytest.mark.parametrize(
    ("message", "fits"),
    [
        ("max_tokens is too large: 100000. This model supports at most 16384 completion tokens.", 16384),
        ("Invalid max_tokens value, the valid range of max_tokens is [1, 8192]", 8192),
        (
            "max_tokens: 100000 > 64000, which is the maximum allowed for claude-4-5",
            64000,
        ),
        (
            "Maximum context: 8,192 tokens. You requested 101000 (1000 in the messages, 100000 more).",
            7192,
        ),
        (
            "Maximum context: 8192 tokens. You requested 109000 (9000 in the messages, 100000 more).",
            None,
        ),
        ("Your input exceeds the context window of this model.", None),
        ("temperature must be at most 2, not 300", None),
    ],
)
def test_a_limit_that_is_too_large_is_lowered_to_what_the_refusal_allows(message, fits):
    assert tighter_limit(EngineError(message, 400), 100_000, prompt=1000) == fits


def endless(event):
    for _ in itertools.count():
        yield event
        yield asyncio.sleep(0.01)


@pytest.mark.filterwarnings("ignore:coroutine 'sleep' was never awaited")
@pytest.mark.parametrize(
    "events",
    [
        lambda: [STALL],
        lambda: endless(delta(content="")),
        lambda: endless(
            delta(role="assistant", tool_calls=[{"index": 0}], mood="calm") | {"usage": usage(1)}
        ),
        lambda: endless(b": keep-alive\n\n"),
        lambda: endless(b" "),
    ],
)
@pytest.mark.parametrize("options", [SINGLE, VOTE])
def test_a_call_that_makes_no_progress_times_out(serve, events, options):
    with running_api(listing=OPENAI, chat=lambda _: events()) as api:
        served = serve(api.url, upstream_timeout=0.2)
        assert served.post(thinkrate=options).status_code == 504


def test_an_engine_that_never_reads_a_large_body_times_out(serve):
    with running_wire(routes={"/v1/chat/completions": lambda _: asyncio.sleep(3600)}) as wire:
        messages = [{"role": "user", "content": "word " * 4_000_000}]
        assert (
            serve(wire.url, upstream_timeout=0.2).post(messages=messages, thinkrate=SINGLE).status_code == 504
        )


@pytest.mark.parametrize(
    "event", [delta(content="loop " * 20_000), delta(tool_calls=[tool_call("now", "1" * 100_000)])]
)
def test_a_sample_that_never_ends_is_cut(serve, event):
    with running_api(listing=OPENAI, chat=lambda _: itertools.repeat(sse(event))) as api:
        found = serve(api.url).post(thinkrate={"strategy": "vote", "samples": 1}).json()
    assert (found["choices"][0]["finish_reason"], found["thinkrate"]["warnings"]) == (
        "length",
        [sender.TOO_LARGE],
    )
    assert len(json.dumps(found["choices"])) < 1.1 * sender.MOST_CHARACTERS


def test_a_requests_logprobs_are_bounded_over_all_its_samples(served, wire, monkeypatch):
    monkeypatch.setattr(sender, "MOST_HELD", 200_000)
    wire.script(Say(tokens=300))
    assert served.chat(thinkrate=LOGPROBS).choices[0].finish_reason == "stop"
    assert sender.TOO_LARGE in served.chat(thinkrate=VOTE, logprobs=True).thinkrate["warnings"]


@pytest.mark.parametrize(
    ("options", "cause"), [(VOTE, "line of more than 8 MiB"), (SINGLE, "longer than 64 MiB")]
)
def test_a_line_or_a_response_without_end_fails(serve, options, cause):
    with running_api(listing=OPENAI, chat=lambda _: itertools.repeat(b"x" * 2**20)) as api:
        response = serve(api.url).post(thinkrate=options)
    assert response.status_code == 502 and cause in response.json()["error"]["message"]


async def test_events_are_the_same_however_the_bytes_are_split():
    class Blocks:
        async def readany(self):
            return bytes(itertools.islice(left, chance.randint(1, 9)))

    chance, response = random.Random(0), SimpleNamespace(content=Blocks(), connection=None)
    for _ in range(100):
        left = iter(b': hi\r\n\r\ndata: {"a": 1}\r\n\r\nevent: x\ndata:[2]\n\ndata: [DONE]\n\n')
        found = [data async for data in streams.events(response, streams.IdleTimer(60))]
        assert found == [b'{"a": 1}', b"[2]"]


PLAIN_USAGE = {"prompt_tokens": 3, "completion_tokens": 2, "total_tokens": 5}


@pytest.mark.parametrize(
    ("choice", "rest", "is_text"),
    [
        ({}, {}, True),
        ({"logprobs": None, "finish_reason": None}, {"usage": PLAIN_USAGE, "id": "a"}, True),
        ({"delta": {"reasoning": "so", "reasoning_content": "so"}}, {"usage": None}, True),
        ({"delta": {"content": ""}}, {}, False),
        ({"delta": {"content": "a", "tool_calls": []}}, {}, False),
        ({"finish_reason": "stop"}, {}, False),
        ({"error": {"message": "no"}}, {}, False),
        ({}, {"error": "no"}, False),
        ({}, {"usage": PLAIN_USAGE | {"total_tokens": 9}}, False),
        ({}, {"usage": PLAIN_USAGE | {"cost": 1}}, False),
        ({}, {"timings": {"predicted_n": 2}}, False),
    ],
)
def test_a_chunk_is_read_the_short_way_only_if_the_reply_comes_out_the_same(choice, rest, is_text):
    chunk = {"choices": [{"index": 0, "delta": {"content": " more words"}} | choice]} | rest
    text = text_chunk(msgspec.json.encode(chunk))
    assert (text is not None) == is_text
    if is_text:
        long, short = Reply(), Reply()
        assert long.add(chunk)["delta"] == short.add_text(text)["delta"]
        for name in ("full_text", "tokens", "counted", "usage", "size", "pieces", "index", "extras"):
            assert getattr(short, name) == getattr(long, name)


DEEP = [msgspec.Raw(b"[" * depth + b"]" * depth) for depth in (300, 900, 5000)]
ODD = [
    None,
    True,
    -1,
    1.5,
    2**70,
    10**400,
    "",
    "x",
    "7",
    [],
    [None],
    [[]],
    ["x"],
    {},
    {"x": None},
    [{}],
    *DEEP,
]
ODD += [
    "[" * 5000,
    {"name": 1},
    [{"index": "x"}],
    msgspec.Raw(b'"\\ud83d"'),
    msgspec.Raw(b'"\xff"'),
    msgspec.Raw(b"NaN"),
]


def sound_events(index):
    entry = {"token": "x", "logprob": -0.5, "top_logprobs": [{"token": "y", "logprob": -1}]}
    said = {
        "role": "assistant",
        "content": "\\boxed{7}",
        "reasoning": "Hm.",
        "reasoning_details": [{"type": "reasoning.text", "text": "Hm.", "index": 0}],
        "tool_calls": [tool_call("now", '{"a": 1}', index=0)],
        "function_call": {"name": "now", "arguments": "{}"},
    }
    counts = usage(
        5, prompt_tokens_details={"cached_tokens": 2}, completion_tokens_details={"reasoning_tokens": 1}
    )
    choice = {
        "index": index,
        "delta": said,
        "logprobs": {"content": [entry]},
        "finish_reason": None,
        "stop_reason": 1,
    }
    last = {"index": index, "delta": json.loads(json.dumps(said)), "finish_reason": "tool_calls"}
    return [
        {"id": "a", "model": MODEL, "choices": [choice], "timings": {"predicted_n": 3}, "error": None},
        {"choices": [last], "usage": counts},
    ]


def spoilt(events, chance):
    """The events, with odd values in a few places, and at times a part of one cut off."""

    def places(value):
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            yield value, key
            yield from places(value[key])

    for holder, key in chance.sample(list(places(events)), chance.randint(1, 2)):
        holder[key] = chance.choice(ODD)
    lines = [msgspec.json.encode(event) for event in events]
    return [
        b"data: %b\n\n" % (line[: chance.randrange(len(line))] if chance.random() < 0.05 else line)
        for line in lines
    ]


@pytest.mark.parametrize("models", [OPENAI, VLLM])
def test_a_malformed_reply_fails_only_its_own_sample(serve, models):
    chance, calls = random.Random(0), []

    def chat(body):
        calls.append(body)
        good = [
            [{"choices": [{"index": index, "delta": {"content": ANSWER}, "finish_reason": "stop"}]}]
            for index in range(3)
        ]
        if "n" in body:
            return [*spoilt(sound_events(0), chance), *good[1], *good[2]]
        return spoilt(sound_events(0), chance) if len(calls) == 1 else good[0]

    with running_api(listing=models, chat=chat) as api:
        served = serve(api.url)
        for turn in range(200):
            calls.clear()
            response = served.post(thinkrate=VOTE | {"trace": True}, logprobs=turn % 2 == 0)
            assert (response.status_code, response.json().get("thinkrate", {}).get("answer")) == (
                200,
                "42",
            ), turn


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/responses", "/v1/messages"])
def test_a_malformed_lone_reply_is_never_the_routers_own_failure(serve, path, caplog):
    chance = random.Random(1)

    def chat(body):
        if body.get("stream"):
            return spoilt(sound_events(0), chance)
        (line,) = spoilt(sound_events(0)[1:], chance)
        return web.Response(body=line[6:].replace(b'"delta"', b'"message"'), content_type="application/json")

    with running_api(listing=OPENAI, chat=chat) as api:
        served, statuses = serve(api.url), set()
        fields = {"input": PROBLEM} if "responses" in path else {"max_tokens": 99}
        for turn in range(150):
            statuses.add(served.post(path, thinkrate=SINGLE, stream=turn % 2 == 0, **fields).status_code)
    assert statuses == {200, 502}
    assert not [record for record in caplog.records if record.exc_info]


def test_a_vote_keeps_to_the_stated_capacity(serve, wire):
    seen = []
    wire.respond = lambda *_: seen.append(wire.open) or Say(pace=0.0005)
    receipt = serve(wire.url, capacity=4).chat(thinkrate=VOTE | {"samples": 64}).thinkrate
    assert (receipt["votes"], wire.requests) == (64, 64)
    assert 0 < max(seen) < 4


def test_a_vote_is_one_request_that_is_counted_exactly_and_ends_when_it_is_decided(served, wire):
    wire.script(boxed(1, 30), boxed(2, 50), boxed(1, 70))
    assert (served.chat(thinkrate=VOTE).usage.completion_tokens, wire.requests) == (150, 1)
    wire.script(boxed(1, pace=0.001), boxed(1, pace=0.001), Say(stall_at=5))
    assert served.chat(thinkrate=VOTE | {"wait": False}).thinkrate["votes"] == 2
    eventually(lambda: wire.aborted == 1)
    assert wire.requests == 2


@pytest.mark.parametrize("fields", [{"seed": 1}, {"thinkrate": VOTE | {"budget": 900}, "max_tokens": 50}])
def test_samples_with_seeds_or_a_budget_have_a_request_each(served, wire, fields):
    served.post(**{"thinkrate": VOTE} | fields)
    assert wire.requests == 3


@pytest.mark.parametrize("fault", [Say(status=400), Say(reset_at=5), Say(error_at=5)])
def test_when_a_shared_request_fails_its_samples_are_made_alone(served, wire, fault):
    wire.respond = lambda *_: Say() if wire.requests > 1 else fault
    found = served.chat(thinkrate=VOTE)
    assert (found.thinkrate["votes"], wire.requests) == (3, 4)
    assert found.usage.completion_tokens == (
        60 if fault.status == 400 else pytest.approx(wire.generated, abs=10)
    )


def test_an_engine_that_ignores_n_does_not_hold_the_other_samples_back(served, wire):
    wire.takes_n = False
    wire.script(Say(stall_at=0), boxed(3), boxed(3))
    assert served.chat(thinkrate=VOTE | {"wait": False}).thinkrate["answer"] == "3"


def test_one_count_for_several_samples_is_shared_between_them(serve):
    def step(total, *finishes):
        choices = [
            {"index": i, "delta": {"content": ANSWER}, "finish_reason": f} for i, f in enumerate(finishes)
        ]
        return {"choices": choices, "usage": usage(total)}

    events = [step(30, None, None, "stop"), step(50, None, "stop"), step(65, "stop")]
    with running_api(listing=VLLM, chat=lambda _: events) as api:
        calls = serve(api.url).chat(thinkrate=VOTE | {"trace": True}).thinkrate["trace"]["calls"]
    assert [call["tokens"] for call in calls] == [35, 20, 10]


@pytest.mark.parametrize("options", [SINGLE, VOTE, {"strategy": "best_of_n", "samples": 3}])
def test_a_key_that_hangs_up_is_charged_what_was_made(serve, wire, options):
    served, runs, samples = serve(wire.url, api_key=[f"ann:{SECRET}"]), [], options.get("samples", 1)
    served.router.observers.append(runs.append)
    wire.script(Say(tokens=90_000, stall_at=10_240))
    body = {"model": MODEL, "messages": [{"role": "user", "content": PROBLEM}], "thinkrate": options}
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(hang_up, served, body, leave := threading.Event())
        eventually(
            lambda: any(run.charge.completion >= samples * 10_240 for run in list(served.router.running))
        )
        leave.set()
        asking.result()
    charge = eventually(lambda: runs)[0].charge
    assert wire.generated <= charge.completion <= 1.05 * wire.generated
    assert (charge.prompt, charge.prompt - charge.repeated, charge.estimated) == (16 * samples, 16, True)


def hang_up(served, body, leave):
    async def ask():
        async with httpx2.AsyncClient(
            base_url=served.url, headers={"Authorization": f"Bearer {SECRET}"}
        ) as client:
            asking = asyncio.create_task(client.post("/v1/chat/completions", json=body))
            await asyncio.to_thread(leave.wait, 30)
            asking.cancel()

    asyncio.run(ask())


@pytest.mark.parametrize("models", [OPENAI, VLLM])
async def test_an_abandoned_call_that_was_never_counted_is_charged_up_to_its_limit(models):
    with running_api(listing=models, chat=lambda _: [STALL]) as api:
        async with open_router(EngineSettings(upstream=[api.url])) as router:
            runs = []
            router.observers.append(runs.append)
            asking = asyncio.create_task(router.route(query("word " * 300, thinkrate=SINGLE, max_tokens=40)))
            await asyncio.to_thread(eventually, lambda: api.bodies)
            await asyncio.sleep(0.05)
            asking.cancel()
            await asyncio.wait([asking])
    charge = runs[0].charge
    assert (charge.completion, charge.estimated) == (40, True) and 300 < charge.prompt < 600


def test_a_tool_call_that_its_limit_cut_says_so(serve):
    def chat(body):
        return reply(body, "tool_calls", usage(min(body["max_tokens"], 30)), tool_calls=[tool_call("now")])

    with running_api(listing=VLLM, chat=chat) as api:
        served, tools = serve(api.url), [{"type": "function", "function": {"name": "now"}}]
        finishes = [served.chat(tools=tools, max_tokens=limit).choices[0].finish_reason for limit in (20, 50)]
    assert finishes == ["length", "tool_calls"]


def test_a_refusal_with_no_json_keeps_its_status(serve):
    with running_api(listing=OPENAI, chat=lambda _: web.Response(status=413, text="<html>")) as api:
        assert serve(api.url).post().status_code == 413
        api.chat = lambda _: error(500, "x" * 5000)
        assert len(serve(api.url).post().json()["error"]["message"]) < 2100


def test_the_cancelled_twins_of_a_refused_call_cost_nothing(serve):
    turns = itertools.count(1)
    with running_api(
        listing=OPENAI, chat=lambda _: error(400, "No.") if next(turns) == 3 else [STALL]
    ) as api:
        served, runs = serve(api.url), []
        served.router.observers.append(runs.append)
        served.post(thinkrate=VOTE | {"deadline": 0.5})
    assert (runs[0].charge.prompt, runs[0].charge.completion) == (0, 0)


@pytest.mark.parametrize(
    "fault", [Say(status=500), Say(status=429, error="Request too large for the model.")]
)
def test_failures_of_one_keys_making_do_not_rest_the_engine_for_another(serve, wire, fault):
    served = serve(wire.url, api_key=[f"ann:{SECRET}", f"bob:b{SECRET}"])
    served.chat(extra_headers={"Authorization": f"Bearer {SECRET}"})
    wire.script(fault)
    served.http.headers["Authorization"] = f"Bearer b{SECRET}"
    assert all(served.post(thinkrate=VOTE).is_error for _ in range(3))
    assert served.router.fleet.usable(MODEL)


def test_a_malformed_sample_that_runs_on_does_not_hold_up_the_rest_of_its_request(serve):
    good = [
        {"choices": [{"index": i, "delta": {"content": ANSWER}, "finish_reason": "stop"}]} for i in (1, 2)
    ]
    with running_api(listing=VLLM, chat=lambda _: [delta(content=7), *good, STALL]) as api:
        assert serve(api.url).chat(thinkrate=VOTE, timeout=20).thinkrate["votes"] == 2


def test_short_samples_that_are_all_waited_for_come_in_one_piece_once_their_length_is_known(served, wire):
    for _ in range(3):
        found = served.chat(thinkrate=LOGPROBS)
        assert (found.usage.completion_tokens, found.thinkrate["estimated"]) == (40, False)
    assert (wire.requests, "stream" in wire.bodies[0], "stream" in wire.bodies[-1]) == (3, True, False)
