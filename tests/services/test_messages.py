"""Anthropic's Messages API, through Anthropic's own SDK."""

import json
from base64 import b64encode

import anthropic
import pytest
from aiohttp import web

from tests.support.docs import blocks
from tests.support.serving import PROBLEM
from tests.support.wire import MODEL, PROMPT_TOKENS, Say, boxed, running_wire

ASK = {"model": MODEL, "max_tokens": 500, "messages": [{"role": "user", "content": PROBLEM}]}
TOOLS = [{"name": "multiply", "description": "a times b", "input_schema": {"type": "object"}}]
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
USE = {"type": "tool_use", "id": "a", "name": "multiply", "input": {}}
DELTAS = {"text": {"text_delta"}, "thinking": {"thinking_delta", "signature_delta"}}
DELTAS["tool_use"] = {"input_json_delta"}
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


def client_of(served, **options):
    return anthropic.Anthropic(base_url=served.url, max_retries=0, **options or {"api_key": "unused"})


def ask(served, stream=False, **fields):
    """The message. A stream's events are checked against Anthropic's grammar on the way."""
    with client_of(served) as client:
        if not stream:
            return client.messages.create(**ASK | fields)
        with client.messages.stream(**ASK | fields) as events:
            seen = [event for event in events if event.type.startswith(("message", "content_block"))]
            message = events.get_final_message()
    assert [e.type for e in (seen[0], *seen[-2:])] == ["message_start", "message_delta", "message_stop"]
    opened, count = None, 0
    for event in seen[1:-2]:
        assert event.index == count
        if event.type == "content_block_start":
            assert opened is None
            opened = event.content_block.type
        elif event.type == "content_block_delta":
            assert event.delta.type in DELTAS[opened]
        else:
            assert opened is not None
            opened, count = None, count + 1
    assert opened is None
    return message


def send(wire, *deltas, finish="stop", usage=None):
    """Have the engine send exactly these deltas."""

    async def respond(request):
        wire.bodies.append(await request.json())
        choices = [{"index": 0, "delta": delta} for delta in deltas]
        choices.append(
            {"index": 0, "delta": {}} | ({"finish_reason": finish} if isinstance(finish, str) else finish)
        )
        events = [{"choices": [choice]} for choice in choices]
        events.append({"choices": [], "usage": wire.usage(9) | (usage or {})})
        text = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        return web.Response(text=text + "data: [DONE]\n\n", content_type="text/event-stream")

    wire.routes["/v1/chat/completions"] = respond


SINGLE = {"extra_body": {"thinkrate": {"strategy": "single", "deadline": 60}}}
"""The deadline has the router stream from the engine, whatever the client asks."""


def piece(index, arguments, id=None, **more):
    function = {"arguments": arguments} | ({"name": "multiply"} if id else {})
    return {"tool_calls": [{"index": index, "id": id, "function": function} | more]}


@both_ways
def test_a_vote_comes_back_with_its_receipt_and_can_be_rated(served, wire, stream):
    wire.script(boxed(7, 5), boxed(42, 10, reasoning="Six sevens."), boxed(42, 10, reasoning="Six sevens."))
    options = {"thinkrate": {"strategy": "vote", "samples": 3}}
    message = ask(served, stream, system="Be brief.", extra_body=options)
    assert [block.type for block in message.content][-1] == "text" and "boxed{42}" in message.content[-1].text
    assert (message.stop_reason, message.role, message.model) == ("end_turn", "assistant", MODEL)
    assert (message.usage.input_tokens, message.usage.output_tokens) == (PROMPT_TOKENS, 25)
    assert stream or message.thinkrate["votes"] == 2
    assert wire.bodies[0]["messages"] == [{"role": "system", "content": "Be brief."}, *ASK["messages"]]
    assert served.http.post("/v1/feedback", json={"id": message.id, "reward": 1}).is_success


def test_a_stream_opens_with_the_inputs_usage_and_ends_with_the_receipt(served):
    with client_of(served) as client:
        first, *_, last, _ = client.messages.create(**ASK, **SINGLE, stream=True)
    assert first.message.usage.input_tokens == PROMPT_TOKENS
    assert last.thinkrate["answer"] == "42"


@both_ways
def test_interleaved_tool_calls_come_whole_with_no_blank_text(served, wire, stream):
    pieces = piece(0, '{"a"', "one"), piece(1, '{"b": ', "two"), piece(0, ": 6}"), piece(1, "7}")
    send(wire, {"content": ""}, {"content": "\n\n"}, *pieces, piece(2, "", "three"))
    message = ask(served, stream, tools=TOOLS, tool_choice={"type": "tool", "name": "multiply"}, **SINGLE)
    assert [(b.id, b.input) for b in message.content] == [("one", {"a": 6}), ("two", {"b": 7}), ("three", {})]
    assert message.stop_reason == "tool_use"
    assert wire.bodies[0]["tool_choice"] == {"type": "function", "function": {"name": "multiply"}}


@both_ways
def test_a_call_that_is_cut_is_not_passed_off_as_whole(served, wire, stream):
    send(wire, piece(0, '{"a": 1', "one"), finish="length")
    message = ask(served, stream, tools=TOOLS, **SINGLE)
    assert (message.stop_reason, message.content[0].input) == ("max_tokens", {"INVALID_JSON": '{"a": 1'})


@both_ways
@pytest.mark.parametrize("said", ["", "Let me see."])
def test_thinking_and_a_providers_signatures_go_back_to_it(serve, wire, stream, said):
    served = serve(wire.url, engine="litellm")
    details = [{"type": "reasoning.encrypted", "data": "sealed", "index": 0}]
    signed = {"google": {"thought_signature": "abc"}}
    thought = {"reasoning": "I need the tool.", "reasoning_details": details}
    send(wire, thought, {"content": said}, piece(0, "{}", "one", extra_content=signed))
    first = ask(served, stream, tools=TOOLS, **SINGLE)
    assert first.content[0].thinking == "I need the tool." and first.content[0].signature
    result = {"type": "tool_result", "tool_use_id": "one", "content": "42"}
    turns = [{"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
    ask(served, stream, tools=TOOLS, messages=ASK["messages"] + turns, **SINGLE)
    _, assistant, tool = wire.bodies[-1]["messages"]
    assert (assistant["reasoning_details"], assistant["content"]) == (details, said)
    assert assistant["reasoning_content"] == "I need the tool."
    assert assistant["tool_calls"][0]["extra_content"] == signed
    assert tool == {"role": "tool", "tool_call_id": "one", "content": "42"}


@both_ways
@pytest.mark.parametrize(
    ("finish", "stop"),
    [
        ({"finish_reason": "stop", "stop_reason": "END"}, ("stop_sequence", "END")),
        ({"finish_reason": "stop", "stop_reason": 151645}, ("end_turn", None)),
        ("length", ("max_tokens", None)),
        ("content_filter", ("refusal", None)),
    ],
)
def test_why_it_stopped_and_what_was_cached(served, wire, stream, finish, stop):
    send(wire, {"content": "Hello"}, finish=finish, usage={"prompt_tokens_details": {"cached_tokens": 10}})
    message = ask(served, stream, stop_sequences=["END"], **SINGLE)
    assert (message.stop_reason, message.stop_sequence) == stop
    assert (message.usage.input_tokens, message.usage.cache_read_input_tokens) == (PROMPT_TOKENS - 10, 10)


def test_images_documents_and_results_reach_the_engine_in_chats_order(served, wire):
    document = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Page"}}
    result = {"type": "tool_result", "tool_use_id": "a", "is_error": True}
    result["content"] = [{"type": "text", "text": "Too dark"}, IMAGE]
    turns = [
        {"role": "user", "content": [document | {"cache_control": {"type": "ephemeral"}}]},
        {"role": "user", "content": "Look."},
        {"role": "assistant", "content": [USE]},
        {"role": "user", "content": [{"type": "text", "text": "Well?"}, result]},
    ]
    schema = {"format": {"type": "json_schema", "schema": {"type": "object"}}, "effort": "low"}
    ask(served, messages=turns, tools=TOOLS, output_config=schema, service_tier="auto")
    body = wire.bodies[0]
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    assert [(message["role"], message["content"]) for message in body["messages"]] == [
        ("user", "Page\n\nLook."),
        ("assistant", ""),
        ("tool", "Error: Too dark"),
        ("user", [image, {"type": "text", "text": "Well?"}]),
    ]
    assert body["response_format"]["json_schema"]["schema"] == {"type": "object"}
    assert body["reasoning_effort"] == "low" and "service_tier" not in body


def test_thinking_is_switched_and_a_prefill_is_continued_in_the_engines_terms(served, wire):
    wire.script(Say(reasoning="Hm."))
    turns = [*ASK["messages"], {"role": "assistant", "content": "There are"}]
    message = ask(served, messages=turns, thinking={"type": "disabled"})
    assert [block.type for block in message.content] == ["text"]
    assert wire.bodies[0]["chat_template_kwargs"] == {"enable_thinking": False}
    assert wire.bodies[0]["continue_final_message"] and "thinking" not in wire.bodies[0]


def test_a_header_names_the_task(served):
    assert ask(served, extra_headers={"X-Thinkrate-Task": "apples"}).thinkrate["task"] == "apples"


def test_the_manuals_example_runs(served, capsys):
    exec(blocks("docs/anthropic.md", "python")[0].replace("http://127.0.0.1:8400", served.url), {})
    assert "boxed{42}" in capsys.readouterr().out


def signed(data):
    thinking = {"type": "thinking", "thinking": "", "signature": f"thinkrate:{b64encode(data).decode()}"}
    return [{"role": "assistant", "content": [thinking]}, *ASK["messages"]]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"max_tokens": None}, "max_tokens"),
        ({"messages": [{"role": "assistant", "content": [USE]}, *ASK["messages"]]}, "no `tool_result`"),
        (
            {"messages": [{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a"}]}]},
            "no `tool_use`",
        ),
        ({"messages": [{"role": "user", "content": [{"type": "video"}]}]}, "messages[0].content[0].type"),
        ({"messages": signed(b'{"message": {"a": [%b[]]}}' % (b"[]," * 200_000))}, "signature"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "built-in"),
        ({"tools": TOOLS, "tool_choice": {"type": "tool", "name": "divide"}}, "tool_choice.name"),
        ({"priority": -1}, "operator"),
    ],
    ids=range(8),
)
def test_a_mistake_is_named_in_anthropics_shape(served, wire, fields, cause):
    response = served.http.post("/v1/messages", json=ASK | fields)
    assert (response.status_code, response.json()["type"]) == (400, "error")
    assert response.json()["error"]["type"] == "invalid_request_error"
    assert cause in response.json()["error"]["message"]
    assert not wire.bodies


def test_an_engine_that_fails_mid_stream_is_an_error_event(served, wire):
    wire.script(Say(filler="a", error_at=5, error="out of memory"))
    with pytest.raises(anthropic.APIStatusError, match="out of memory") as raised:
        ask(served, stream=True, **SINGLE)
    assert raised.value.body["error"]["type"] == "api_error"


def test_keys_and_quotas_hold(serve, wire):
    served = serve(wire.url, api_key=["ann:a", "bob:b"], quota=["bob:0"])
    for options in ({"api_key": "a"}, {"auth_token": "a"}):
        with client_of(served, **options) as client:
            assert client.messages.create(**ASK).content
    for key, error in (("wrong", anthropic.AuthenticationError), ("b", anthropic.RateLimitError)):
        with client_of(served, api_key=key) as client, pytest.raises(error) as raised:
            client.messages.create(**ASK)
        assert raised.value.body["type"] == "error"


@pytest.mark.parametrize("counts", [True, False])
def test_tokens_are_counted_by_the_engine_or_marked_as_an_estimate(serve, counts):
    async def tokenize(request):
        return web.json_response({"tokens": [1] * 77, "prompt": "Text"})

    routes = dict.fromkeys(("/tokenize", "/detokenize") if counts else (), tokenize)
    with running_wire(routes=routes) as wire, client_of(serve(wire.url)) as client:
        count = client.messages.count_tokens(model=MODEL, messages=ASK["messages"], tools=TOOLS)
    assert count.to_dict().get("thinkrate") == (None if counts else {"estimated": True})
    assert count.input_tokens == 77 if counts else 30 < count.input_tokens < 77
