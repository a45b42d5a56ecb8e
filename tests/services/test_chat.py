"""The chat protocol, through the OpenAI SDK."""

import json
import threading

import openai
import pytest
from aiohttp import web

from tests.support.serving import PROBLEM
from tests.support.wire import MODEL, PROMPT_TOKENS, Say, boxed, running_wire

VOTE = {"strategy": "vote", "samples": 3, "wait": True}
RECEIPT = {"strategy", "difficulty", "answer", "policy", "total_tokens", "sequential_tokens", "reason"}
LOOKUP = {"type": "function", "function": {"name": "lookup", "parameters": {"type": "object"}}}


def tool_call(call_id, arguments):
    return {"id": call_id, "type": "function", "function": {"name": "lookup", "arguments": arguments}}


def schema(**properties):
    body = {"type": "object", "properties": {name: {"type": kind} for name, kind in properties.items()}}
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": body}}


def test_an_unchanged_request_gets_an_answer_and_a_receipt(served, wire):
    reply = served.chat()
    assert reply.choices[0].message.content.strip() == "\\boxed{42}"
    assert reply.thinkrate.keys() >= RECEIPT
    assert reply.thinkrate["answer"] == "42"
    assert 0 <= reply.thinkrate["difficulty"] <= 1
    assert reply.usage.prompt_tokens == PROMPT_TOKENS
    assert reply.system_fingerprint == "wire"
    assert all(body["messages"] == [{"role": "user", "content": PROBLEM}] for body in wire.bodies)
    assert all("Authorization" not in headers for headers in wire.headers)


def test_the_sdk_stream_helper_gets_the_role_first_and_a_whole_message(served, wire):
    wire.script(boxed(1, 30), boxed(2, 20), boxed(1, 10))
    messages = [{"role": "user", "content": PROBLEM}]
    with served.client.chat.completions.stream(
        model=MODEL, messages=messages, extra_body={"thinkrate": VOTE}
    ) as stream:
        chunks = [event.chunk for event in stream if event.type == "chunk"]
        final = stream.get_final_completion()
    assert chunks[0].choices[0].delta.role == "assistant"
    assert final.choices[0].message.role == "assistant"
    assert final.choices[0].message.content == " " * 9 + "\\boxed{1}"
    assert final.choices[0].finish_reason == "stop"
    assert chunks[-1].thinkrate["votes"] == 2


def test_prose_takes_one_sample_and_streams_before_it_ends(served, wire):
    release = threading.Event()
    wire.script(Say("the end.", 5, filler="la ", after=release))
    text, chunks = "", []
    for chunk in served.chat("Write a short story about a lighthouse keeper.", stream=True):
        chunks.append(chunk)
        if text := text + (chunk.choices[0].delta.content or ""):
            release.set()
    assert text == "la la la la the end."
    assert len(wire.bodies) == 1
    assert chunks[-1].thinkrate["reason"] == "no comparable answer"


def test_a_slow_vote_sends_comments_and_no_empty_data(served, wire):
    release = threading.Event()
    wire.script(Say(after=release))
    body = {
        "model": MODEL,
        "messages": [{"role": "user", "content": PROBLEM}],
        "stream": True,
        "thinkrate": VOTE,
    }
    lines = []
    with served.http.stream("POST", "/v1/chat/completions", json=body) as response:
        for line in filter(None, response.iter_lines()):
            lines.append(line)
            release.set()
    assert lines[0].startswith(":")
    assert lines[-1] == "data: [DONE]"
    assert all(json.loads(line[5:])["id"] for line in lines[:-1] if not line.startswith(":"))


@pytest.mark.parametrize("stream", [False, True])
def test_n_gives_whole_choices_with_tools(served, wire, stream):
    wire.script(*(Say(tool_calls=[tool_call(f"call_{i}", f'{{"q": {i}}}')]) for i in range(3)))
    fields = {"model": MODEL, "messages": [{"role": "user", "content": PROBLEM}], "n": 3, "tools": [LOOKUP]}
    if stream:
        with served.client.chat.completions.stream(**fields) as events:
            reply = events.get_final_completion()
    else:
        reply = served.client.chat.completions.create(**fields)
    calls = {c.message.tool_calls[0].id: c.message.tool_calls[0].function.arguments for c in reply.choices}
    assert calls == {f"call_{i}": f'{{"q": {i}}}' for i in range(3)}
    assert [(c.index, c.finish_reason) for c in reply.choices] == [(i, "tool_calls") for i in range(3)]
    assert all("n" not in body for body in wire.bodies)


def test_n_runs_a_named_strategy_once_for_each_choice(served, wire):
    reply = served.chat(n=2, thinkrate=VOTE)
    assert len(reply.choices) == 2
    assert len(wire.bodies) == 6


def test_tool_calls_vote_by_value_and_the_winner_is_intact(served, wire):
    same, reordered = '{"q":{"a":1,"b":[2]}}', '{"q":{"b":[2],"a":1}}'
    wire.script(
        Say(tokens=5, tool_calls=[tool_call("other", '{"q":0}')]),
        Say(tokens=10, tool_calls=[tool_call("first", same)]),
        Say(tokens=20, tool_calls=[tool_call("second", reordered)]),
    )
    reply = served.chat(tools=[LOOKUP], thinkrate=VOTE)
    assert reply.choices[0].message.tool_calls[0].model_dump() == tool_call("first", same)
    assert reply.thinkrate["votes"] == 2


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
@pytest.mark.parametrize("options", [VOTE, {"strategy": "single"}])
def test_reasoning_survives_both_ways(served, wire, field, options):
    wire.script(Say(reasoning="six sevens", reasoning_field=field))
    earlier = {"role": "assistant", "content": "41", field: "a slip"}
    messages = [{"role": "user", "content": PROBLEM}, earlier, {"role": "user", "content": "Sure?"}]
    assert (
        getattr(served.chat(messages=messages, thinkrate=options).choices[0].message, field) == "six sevens"
    )
    chunks = served.chat(messages=messages, thinkrate=options, stream=True)
    assert "".join(getattr(chunk.choices[0].delta, field, "") for chunk in chunks) == "six sevens"
    assert all(body["messages"] == messages for body in wire.bodies)


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_that_is_all_reasoning_is_not_silently_empty(served, wire, caplog, stream):
    wire.script(Say(None, reasoning="Oslo"))
    reply = served.chat("Hello!", stream=stream)
    if stream:
        *chunks, reply = reply
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "Oslo"
    else:
        assert reply.choices[0].message.content == "Oslo"
    assert "reasoning parser" in reply.thinkrate["warnings"][0]
    assert "reasoning parser" in caplog.text


def test_invalid_json_never_beats_valid_json(served, wire):
    wire.script(Say('{{"n":4}', 5), Say('{{"n":4}', 5), Say('{"n": 5}', 50))
    reply = served.chat(response_format=schema(n="integer"), thinkrate=VOTE)
    assert json.loads(reply.choices[0].message.content) == {"n": 5}


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"temperature": 0}, "temperature: 0"),
        ({"tools": [LOOKUP]}, "tool turn"),
        ({"functions": [LOOKUP["function"]]}, "tool turn"),
        ({"response_format": schema(essay="string"), "prompt": "Write an essay."}, "free-text JSON"),
        ({"response_format": {"type": "json_object"}}, "free-text JSON"),
        ({"prompt": "Write a Python function that sums the first 100 primes."}, "no comparable answer"),
        ({"thinkrate": {"comparable": False}}, "no comparable answer"),
    ],
)
def test_queries_that_take_one_sample(served, wire, fields, reason):
    receipt = served.chat(**fields).thinkrate
    assert (receipt["strategy"], receipt["reason"], len(wire.bodies)) == ("single", reason, 1)


@pytest.mark.parametrize(
    ("options", "fields"),
    [
        ({}, {"response_format": schema(n="integer")}),
        ({}, {"tools": [LOOKUP], "thinkrate": {"effort": "high"}}),
        ({}, {"prompt": "Hello!", "thinkrate": {"comparable": True}}),
        ({"vote_on": ["tools"]}, {"tools": [LOOKUP]}),
    ],
)
def test_queries_that_may_take_more(serve, wire, options, fields):
    served, plans = serve(wire.url, **options), []
    served.router.choose_arm = lambda _, plan: plans.append(plan) or plan
    served.chat(**fields)
    assert plans[0].adaptive


def test_other_fields_are_forwarded_and_no_defaults_are_added(served, wire):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    messages = [{"role": "user", "content": [{"type": "text", "text": "Describe this picture."}, image]}]
    served.chat(messages=messages, stop=["END"], extra_body={"top_k": 20})
    assert wire.bodies == [{"model": MODEL, "messages": messages, "stop": ["END"], "top_k": 20}]


def test_logprobs_are_those_of_the_returned_sample(served, wire):
    wire.script(boxed(1, 70), boxed(1, 90), boxed(2, 5))
    assert len(served.chat(logprobs=True, thinkrate=VOTE).choices[0].logprobs.content) == 70


def test_a_seed_gives_each_sample_its_own_and_the_same_again(served, wire):
    for seed in (7, 7, 8):
        served.chat(seed=seed, thinkrate=VOTE | {"samples": 5})
    first, again, other = ({body["seed"] for body in wire.bodies[at : at + 5]} for at in (0, 5, 10))
    assert len(first) == 5
    assert first == again
    assert not first & other


def test_the_model_name_can_choose_strategy_and_effort(served, wire):
    assert served.chat(model=f"{MODEL}@last_finish:5").thinkrate["samples"] == 5
    assert served.chat(model=f"{MODEL}@high").thinkrate["effort"] == "high"
    assert {body["model"] for body in wire.bodies} == {MODEL}
    served.chat(model="vendor@2026")
    assert wire.bodies[-1]["model"] == "vendor@2026"


def test_models_and_health(served):
    assert [model.id for model in served.client.models.list()] == [MODEL]
    assert served.client.models.retrieve(MODEL).id == MODEL
    assert served.client.models.retrieve(f"{MODEL}@high").id == f"{MODEL}@high"
    with pytest.raises(openai.NotFoundError):
        served.client.models.retrieve("another")
    assert served.http.get("/healthz").status_code == served.http.get("/readyz").status_code == 200


def test_an_unknown_engine_that_refuses_our_extensions_is_not_sent_them_again(serve):
    def strict(body, _):
        if "stream_interval" in body:
            return Say(status=400, error="Unrecognized request argument supplied: stream_interval")
        if "continuous_usage_stats" in body["stream_options"]:
            return Say(status=400, error="Unknown parameter: 'stream_options.continuous_usage_stats'.")
        return Say()

    with running_wire(owner="someone", counts=False, respond=strict) as wire:
        served = serve(wire.url + "/v1/")
        assert served.chat(thinkrate=VOTE).usage.completion_tokens == 60
        before = len(wire.bodies)
        served.chat(thinkrate=VOTE)
        assert len(wire.bodies) == before + 3


def test_what_an_engine_would_take_is_not_refused(served, wire):
    spelled_out = {"best_of": 1, "priority": 0, "use_beam_search": False, "top_k": 40.0, "top_p": "0.9"}
    reply = served.post(max_tokens=100.0, thinkrate={"strategy": "single", "budget": 1e3}, **spelled_out)
    assert reply.json()["thinkrate"]["answer"] == "42"
    assert wire.bodies[0].items() >= (spelled_out | {"max_tokens": 100}).items()


def test_an_older_function_call_that_comes_in_pieces_is_whole(served, wire):
    async def respond(_):
        pieces = [{"name": "lookup", "arguments": ""}, {"arguments": '{"q":'}, {"arguments": "1}"}]
        choices = [{"delta": {"function_call": piece}} for piece in pieces]
        choices.append({"delta": {}, "finish_reason": "function_call"})
        text = "".join(f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices)
        return web.Response(text=text, content_type="text/event-stream")

    wire.routes["/v1/chat/completions"] = respond
    message = served.chat(functions=[LOOKUP["function"]], thinkrate={"budget": 100}).choices[0].message
    assert (message.function_call.name, message.function_call.arguments) == ("lookup", '{"q":1}')
    assert message.content is None
