"""What a client sends that only some providers take: each gets it in its own terms, or is named."""

import asyncio
import json
import random
import re
import threading

import pytest

from tests.providers import fakes
from tests.providers.claude import Claude
from tests.providers.clients import Messages
from tests.support.hosted import delta, error, listing, reply, running_api, tool_call
from tests.support.wire import MODEL
from thinkrate.router.execution.requests.system_turns import folded, has_later_system_turn
from thinkrate.services.api import exchange

SINGLE = {"strategy": "single"}
MARK = {"cache_control": {"type": "ephemeral"}}
ASK = {"max_tokens": 99, "thinkrate": SINGLE}
PDF = "https://example.com/report.pdf"


@pytest.fixture
def alone(serve, start):
    """`alone(fake)` serves one provider, with no cascade."""
    return lambda fake: serve(start(fake).upstream, model=fake.model)


@pytest.mark.parametrize(
    ("kind", "marks"), [(fakes.OpenRouter, 2), (fakes.LiteLLM, 2), (fakes.OpenAI, 0), (fakes.Vllm, 0)]
)
def test_cache_breakpoints_go_where_they_are_understood_and_the_prefix_holds_still(alone, kind, marks):
    def unmarked(turns):
        return [(turn["role"], fakes.text_of(turn["content"])) for turn in turns]

    conversation = Messages(alone(fake := kind()), stream=True)
    for _ in range(3):
        conversation.ask(fake.model, extra_body={"thinkrate": SINGLE})
    first, *_, last = (body["messages"] for body in fake.answered)
    assert [json.dumps(turns).count("cache_control") for turns in (first, last)] == [marks] * 2
    assert unmarked(last)[: len(first)] == unmarked(first)
    assert unmarked(first)[0] == ("system", "Be brief.")
    assert [len(body["user"]) for body in fake.answered] == [64] * 3


def test_a_deferred_tool_is_offered_once_a_result_refers_to_it(serve, start):
    tools = [
        {"name": name, "input_schema": {}, "defer_loading": name != "find"} for name in ("find", "a", "b")
    ]
    reference = {"type": "tool_reference", "tool_name": "b"}
    turns = [
        {"role": "user", "content": "Go."},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "x", "name": "find", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "x", "content": [reference]}]},
    ]
    claude, other = start(Claude()), start(fakes.OpenAI())
    served = serve(claude.url, other.url)
    for fake in (claude, other):
        assert served.post("/v1/messages", model=fake.model, messages=turns, tools=tools, **ASK).is_success
    assert [tool.get("defer_loading") for tool in claude.answered[0]["tools"]] == [None, True, True]
    assert claude.answered[0]["messages"][-1]["content"][0]["content"] == [reference]
    assert [tool["function"]["name"] for tool in other.answered[0]["tools"]] == ["find", "b"]
    assert other.answered[0]["messages"][-1]["content"] == "The tool b can now be called."


@pytest.mark.parametrize(
    ("kind", "part"),
    [
        (Claude, {"type": "document", "source": {"type": "url", "url": PDF}}),
        (fakes.OpenAIResponses, {"type": "input_file", "file_url": PDF}),
        (fakes.OpenRouter, {"type": "file", "file": {"filename": "document.pdf", "file_data": PDF}}),
    ],
)
def test_a_document_by_its_url_is_left_for_the_provider_to_fetch(alone, kind, part):
    turns = [{"role": "user", "content": [{"type": "document", "source": {"type": "url", "url": PDF}}]}]
    alone(fake := kind()).post("/v1/messages", messages=turns, **ASK)
    sent = fake.answered[0]
    assert (sent.get("messages") or sent["input"])[0]["content"] == [part]


def test_an_image_in_a_responses_tool_output_follows_all_the_results(served, wire):
    image = {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}
    calls = [{"type": "function_call", "call_id": id, "name": "look", "arguments": "{}"} for id in "ab"]
    outputs = [[{"type": "input_text", "text": "Here."}, image], "Nothing."]
    results = [
        {"type": "function_call_output", "call_id": id, "output": output}
        for id, output in zip("ab", outputs, strict=True)
    ]
    served.client.responses.create(
        model=MODEL, input=[{"role": "user", "content": "Look."}, *calls, *results]
    )
    assert [(turn["role"], turn["content"]) for turn in wire.bodies[0]["messages"][2:]] == [
        ("tool", "Here."),
        ("tool", "Nothing."),
        ("user", [{"type": "image_url", "image_url": {"url": image["image_url"], "detail": "auto"}}]),
    ]


def test_a_stream_pings_while_a_long_tool_call_is_held_back(serve, monkeypatch):
    def events():
        yield delta(tool_calls=[tool_call("write", '{"text": "', index=0)])
        while not pinged.is_set():
            yield delta(tool_calls=[{"index": 0, "function": {"arguments": "a"}}])
            yield asyncio.sleep(0.001)
        yield delta("tool_calls", tool_calls=[{"index": 0, "function": {"arguments": '"}'}}])

    monkeypatch.setattr(exchange, "HEARTBEAT", 0.2)
    pinged, names = threading.Event(), []
    with running_api(listing=listing(MODEL, owned_by="vllm"), chat=lambda _: events()) as api:
        body = ASK | {"model": MODEL, "messages": [{"role": "user", "content": "Write."}], "stream": True}
        with serve(api.url).http.stream("POST", "/v1/messages", json=body) as response:
            for line in response.iter_lines():
                names += [line[7:]] * line.startswith("event: ")
                if names.count("ping") == 2:
                    pinged.set()
    assert names[-1] == "message_stop" and "content_block_start" in names


@pytest.mark.parametrize(
    "words",
    [
        "This model's maximum context length is 8192 tokens. However, your request has 9000 input tokens.",
        "Your input exceeds the context window of this model.",
        "The input token count (9000) exceeds the maximum number of tokens allowed (8192).",
        "request (9000 tokens) exceeds the available context size (8192 tokens)",
        "prompt is too long: 9000 tokens > 8192 maximum",
    ],
)
def test_an_overflow_is_told_in_the_words_that_each_client_acts_on(serve, words):
    with running_api(listing=listing(MODEL, owned_by="system"), chat=lambda _: error(400, words)) as api:
        served = serve(api.url)
        message = served.post("/v1/messages", **ASK).json()["error"]["message"]
        assert served.post(thinkrate=SINGLE).json()["error"]["code"] == "context_length_exceeded"
    assert message.startswith("prompt is too long") and message.count("too long") == 1 and words in message


@pytest.mark.parametrize(
    "off", [{"thinking": {"type": "disabled"}}, {"chat_template_kwargs": {"enable_thinking": False}}]
)
def test_thinking_is_turned_off_by_each_providers_own_switch(serve, off):
    switches = {
        "ollama": {"reasoning_effort": "none"},
        "gemini": {"reasoning_effort": "none"},
        "openrouter": {"reasoning_effort": "none"},
        "deepseek": {"thinking": {"type": "disabled"}},
        "vllm": {"chat_template_kwargs": {"enable_thinking": False}},
    }
    with running_api() as api:
        switches["together"] = {"reasoning": {"enabled": False}} if "thinking" in off else off
        served = serve(*(f"{api.url}/v1#kind={kind}&models={kind}" for kind in switches))
        for kind, switch in switches.items():
            served.post(model=kind, thinkrate=SINGLE, **off)
            assert api.bodies[-1] == {"model": kind, "messages": api.bodies[-1]["messages"]} | switch


def test_a_model_that_must_think_thinks_as_little_as_it_can(alone):
    alone(gemini := fakes.Gemini()).post(thinkrate=SINGLE, thinking={"type": "disabled"})
    assert gemini.answered[0]["reasoning_effort"] == "minimal"


@pytest.mark.parametrize(
    ("kind", "given", "sent"),
    [
        (fakes.OpenAIResponses, {"temperature": 0.2, "top_p": 0.9}, {}),
        (fakes.OpenAIResponses, {"reasoning_effort": "max"}, {"reasoning_effort": "xhigh"}),
        (fakes.OpenAI, {"reasoning_effort": "low", "temperature": 0.2}, {"temperature": 0.2}),
        (fakes.Gemini, {"seed": 1, "store": False}, {}),
        (Claude, {"temperature": 0.2, "top_k": 5}, {}),
    ],
)
def test_a_setting_that_a_tier_refuses_is_changed_once_and_the_receipt_says_so(mixed, kind, given, sent):
    served = mixed(fakes.Vllm(), fake := kind())
    served.post(thinkrate=SINGLE, **given)
    refusals = len(fake.refusals)
    receipt = served.post(thinkrate=SINGLE, **given).json()["thinkrate"]
    assert {field: fake.answered[-1][field] for field in given if field in fake.answered[-1]} == sent
    assert (receipt["tier"], len(fake.refusals)) == (fake.model, refusals)
    changed = {field for field in given if given[field] != sent.get(field)}
    assert {warning.split("`")[1] for warning in receipt["warnings"]} == changed


def test_a_refused_stop_is_applied_by_the_router(mixed):
    served = mixed(fakes.Vllm(), fakes.OpenAIResponses(script=lambda *_: "One. Two."))
    assert served.chat(thinkrate=SINGLE, stop=" Two").choices[0].message.content == "One."


def test_a_setting_that_was_chosen_for_the_model_is_not_changed(mixed):
    served = mixed(fakes.Vllm(), fake := fakes.OpenAI(), fields={"reasoning_effort": "low"})
    for fields in ({}, {"model": fake.model, "reasoning_effort": "low"}):
        assert "reasoning_effort" in served.post(thinkrate=SINGLE, **fields).json()["error"]["message"]
    assert not fake.answered


def test_any_other_field_that_a_tier_refuses_is_named_until_it_is_dropped(mixed, caplog):
    response = mixed(fakes.Vllm(), fakes.OpenAI()).post(thinkrate=SINGLE, documents=[])
    assert (response.status_code, response.json()["error"]["param"]) == (400, "documents")
    assert "'gpt-4.1' refused `documents`" in caplog.text and "`drop`" in caplog.text
    assert mixed(fakes.Vllm(), fakes.OpenAI(), drop=["documents"]).post(documents=[]).is_success


def test_what_one_keys_request_needed_changed_is_not_changed_for_another(serve):
    def chat(body):
        return (
            error(400, "temperature is not supported")
            if body["user"] == "a" and "temperature" in body
            else reply(body)
        )

    with running_api(listing=listing(MODEL, owned_by="system"), chat=chat) as api:
        served = serve(api.url, api_key=["ann:a", "bob:b"])
        for key in "ab":
            served.http.headers["x-api-key"] = key
            assert served.post("/v1/messages", temperature=0.5, metadata={"user_id": key}, **ASK).is_success
    assert api.bodies[-1]["temperature"] == 0.5


def test_folding_keeps_every_word_in_order_and_what_was_sent_before_the_last_reply():
    chance = random.Random(0)
    for _ in range(300):
        roles = chance.choices(["system", "developer", "user", "assistant", "tool"], k=chance.randint(1, 9))
        turns = [
            {"role": role, "content": chance.choice([f"<{at}>", [{"type": "text", "text": f"<{at}>"}]])}
            for at, role in enumerate(roles)
        ]
        found = folded(turns)
        assert not has_later_system_turn(found)
        assert re.findall(r"<(\d)>", json.dumps(found)) == [str(at) for at in range(len(turns))]
        assert folded([*turns, {"role": "assistant", "content": "So."}, *turns])[: len(found)] == found
