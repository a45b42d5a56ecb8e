"""Anthropic as an upstream, on its own Messages API."""

import json

import pytest

from tests.providers.claude import Claude, OlderClaude, events_of, named
from tests.providers.clients import Chat, Messages, Responses
from tests.support.hosted import error, reply

SINGLE = {"strategy": "single"}
ONE = {"extra_body": {"thinkrate": SINGLE}}
MARK = {"cache_control": {"type": "ephemeral"}}
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


@pytest.fixture
def claude(start):
    return start(Claude())


@pytest.fixture
def served(serve, claude):
    return serve(claude.url, model=claude.model, upstream_key=["sk-ant"])


@both_ways
def test_a_messages_client_gets_its_cache_its_effort_and_claudes_own_signatures(served, claude, stream):
    conversation, usages = Messages(served, stream), []
    for _ in range(3):
        conversation.ask(claude.model, thinking={"type": "adaptive", "display": "omitted"}, **ONE)
        thought, _ = conversation.message.content
        assert thought.thinking == "" and thought.signature.startswith(claude.secret)
        usage = conversation.message.usage
        usages.append((usage.input_tokens, usage.cache_read_input_tokens, usage.cache_creation_input_tokens))
    assert usages == [(0, 0, 50), (0, 50, 30), (0, 80, 30)]
    assert (claude.answered[-1]["output_config"], claude.refusals) == ({"effort": "high"}, [])
    assert claude.requests[-1].headers["x-api-key"] == "sk-ant"


@both_ways
@pytest.mark.parametrize("client", [Chat, Responses, Messages])
def test_all_thinking_goes_back_in_its_place_and_no_breakpoint_is_added(served, claude, client, stream):
    claude.thinks_between, conversation = True, client(served, stream)
    for _ in range(4):
        conversation.ask(claude.model, **ONE)
    conversation.turns.append({"role": "user", "content": [{"type": "text", "text": "Again."}]})
    if client is Responses:
        conversation.turns[-1]["content"] = "Again."
    conversation.ask(claude.model, **ONE)
    sent = json.dumps(claude.answered[-1])
    assert (sent.count(claude.secret), claude.refusals) == (7, [])
    assert sent.count("cache_control") == 2 * (client is Messages)


def test_thinking_that_a_changed_conversation_has_spoilt_is_left_out_with_a_warning(served, claude):
    conversation = Messages(served, stream=False)
    conversation.ask(claude.model, **ONE)
    conversation.ask(claude.model, system="Another prompt.", **ONE)
    assert "earlier turns" in conversation.message.thinkrate["warnings"][0]
    again = Messages(served, stream=False)
    for _ in range(2):
        again.ask(claude.model, **ONE)
    assert claude.secret in json.dumps(claude.answered[-1])


def test_a_chat_request_is_put_in_anthropics_terms(served, claude):
    claude.script = lambda *_: ("now", {})
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    tools = [{"type": "function", "function": {"name": "now"}}]
    found = served.chat(
        [image, {"type": "text", "text": "When?"} | MARK],
        thinkrate={"strategy": "vote", "samples": 2, "wait": True},
        **{"tools": tools, "tool_choice": "required", "parallel_tool_calls": False, "temperature": 1.5},
        **{"reasoning_effort": "minimal", "seed": 1, "stop": "END", "user": "ann", "logprobs": True},
    )
    assert found.choices[0].message.tool_calls[0].function.arguments == "{}"
    assert (found.usage.prompt_tokens, found.usage.completion_tokens) == (30, 18)
    source = {"type": "base64", "media_type": "image/png", "data": "AAAA"}
    content = [{"type": "image", "source": source}, {"type": "text", "text": "When?"} | MARK]
    assert claude.answered[-1] == {
        "model": claude.model,
        "messages": [{"role": "user", "content": content}],
        "tools": [{"name": "now", "input_schema": {"type": "object"}}],
        "tool_choice": {"type": "any", "disable_parallel_tool_use": True},
        "thinking": {"type": "adaptive"},
        "output_config": {"effort": "low"},
        **{"max_tokens": 128_000, "temperature": 1, "stop_sequences": ["END"], "stream": True},
        "metadata": {"user_id": "ann"},
    }


def test_a_schema_is_enforced_where_it_can_be_and_else_told(served, claude):
    for schema, enforced in (({"type": "object"}, False), ({"additionalProperties": False}, True)):
        form = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
        receipt = served.chat(thinkrate=SINGLE, response_format=form).thinkrate
        sent = claude.answered[-1]
        assert ("output_config" in sent, "system" in sent, "warnings" in receipt) == (
            enforced,
            not enforced,
            not enforced,
        )


def test_a_blank_stop_string_is_applied_by_the_router(served, claude):
    claude.script = lambda *_: "One\nTwo"
    assert served.chat(thinkrate=SINGLE, stop="\n").choices[0].message.content == "One"


def test_a_judge_runs_on_it(served, claude):
    claude.script = lambda *_: "7"
    receipt = served.chat(thinkrate={"strategy": "best_of_n", "samples": 2, "trace": True}).thinkrate
    assert receipt["trace"]["calls"][-1]["score"] == 0.7


def test_the_older_form_of_tools_goes_to_its_chat_api(served, claude):
    claude.chat = reply
    assert served.post(thinkrate=SINGLE, functions=[{"name": "now"}]).is_success
    assert claude.requests[-1].headers["Authorization"] == "Bearer sk-ant"


@pytest.mark.parametrize(
    ("budget", "thinking"), [(4000, {"type": "enabled", "budget_tokens": 3000}), (900, {"type": "disabled"})]
)
def test_a_budget_below_the_thinkings_lowers_both(serve, start, budget, thinking):
    claude = start(OlderClaude())
    fields = {"max_tokens": 20_000, "thinking": {"type": "enabled", "budget_tokens": 16_000}}
    options = SINGLE | {"budget": budget}
    assert serve(claude.url, model=claude.model).post("/v1/messages", thinkrate=options, **fields).is_success
    assert (claude.answered[0]["max_tokens"], claude.answered[0]["thinking"]) == (budget, thinking)


def test_an_effort_becomes_a_budget_and_a_limit_is_found_for_an_unlisted_older_model(serve, start):
    claude = start(OlderClaude())
    claude.listing = None
    served = serve(f"{claude.url}#kind=anthropic", model=claude.model)
    served.chat(thinkrate=SINGLE, reasoning_effort="low", temperature=0, max_tokens=100_000)
    sent = claude.answered[0]
    assert (sent["thinking"], sent["max_tokens"]) == ({"type": "enabled", "budget_tokens": 4096}, 64_000)


def test_a_tier_may_turn_caching_on_for_clients_that_do_not(mixed):
    claude = Claude()
    conversation = Chat(mixed(OlderClaude(), claude, fields=MARK), stream=False)
    conversation.ask("main", **ONE)
    assert claude.answered[-1]["cache_control"] == MARK["cache_control"]


@pytest.mark.parametrize("begun", [False, True])
def test_an_overload_is_an_overload_even_in_a_stream(served, claude, begun):
    message = {"content": [{"type": "text", "text": "Hello"}], "stop_reason": None, "usage": {}}
    overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    events = [*list(events_of(message))[: 4 * begun], overloaded]
    claude.routes["/v1/messages"] = lambda _: map(named, events)
    response = served.post("/v1/messages", thinkrate=SINGLE, max_tokens=99, stream=True)
    assert response.status_code == (200 if begun else 503)
    assert '"type":"overloaded_error"' in response.text


@pytest.mark.parametrize("odd", [{}, {"type": "message"}, {"type": "message", "content": [{"type": "text"}]}])
def test_a_reply_in_another_form_is_the_engines_fault(served, claude, odd):
    claude.routes["/v1/messages"] = lambda _: odd
    assert served.post(thinkrate=SINGLE).status_code == 502


@pytest.mark.parametrize(
    "fields",
    [
        {"tools": [{"type": "custom"}]},
        {"tools": [{"function": {"name": "now"}}], "tool_choice": {"type": "allowed_tools"}},
        {"messages": [{"role": "tool", "content": "noon"}]},
        {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:"}}]}]},
    ],
)
def test_what_cannot_be_translated_is_the_clients_fault(served, claude, fields):
    assert (served.post(thinkrate=SINGLE, **fields).status_code, claude.bodies) == (400, [])


def test_it_counts_a_prompts_tokens(served, claude):
    def count(body):
        return {"input_tokens": 77} if body.keys() == {"model", "messages"} else error(400, "Extra inputs")

    claude.routes["/v1/messages/count_tokens"] = count
    assert served.post("/v1/messages/count_tokens").json() == {"input_tokens": 77}
