"""Each provider's contract, against an API that behaves as its documentation or source says."""

import itertools
import json

import pytest
from aiohttp import web

from tests.support.hosted import ANSWER, STALL, delta, error, listing, reply, running_api, tool_call, usage
from tests.support.serving import PROBLEM
from tests.support.wire import MODEL, Say, running_wire
from tests.support.writer import running_writer
from thinkrate.estimators.errors import InputError
from thinkrate.router.engines.client import Engine
from thinkrate.router.engines.load import LoadReading, read_load
from thinkrate.router.engines.providers import by_models
from thinkrate.router.engines.settings import EngineSettings

KEY = "sk-upstream"
SINGLE, VOTE = {"strategy": "single"}, {"strategy": "vote", "samples": 3, "wait": True}
TOOLS = [{"type": "function", "function": {"name": "now", "parameters": {"type": "object"}}}]
ASKED = [{"role": "user", "content": PROBLEM}]
OPENAI = listing(MODEL, "gpt-5.4", owned_by="system")
GEMINI = listing(f"models/{MODEL}", owned_by="google", display_name="Test")
OPENROUTER = listing(MODEL, top_provider={})
SIGNATURE = {"google": {"thought_signature": "c2lnbmVk"}}


def kinds(served):
    return [engine.provider.kind for engine in served.router.fleet.engines]


def with_results(message):
    """The conversation that a client sends once it has run a reply's tools."""
    turn = message.model_dump(exclude_none=True)
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "noon"} for call in turn["tool_calls"]]
    return [*ASKED, turn, *results]


@pytest.mark.parametrize(
    ("url", "kind", "chat"),
    [
        ("https://api.openai.com", "openai", "/v1/chat/completions"),
        ("https://me.openai.azure.com", "azure", "/openai/v1/chat/completions"),
        ("https://api.anthropic.com/v1/", "anthropic", "/v1/chat/completions"),
        ("https://generativelanguage.googleapis.com", "gemini", "/v1beta/openai/chat/completions"),
        ("https://api.deepseek.com/chat/completions", "deepseek", "/v1/chat/completions"),
        ("https://openrouter.ai/api", "openrouter", "/api/v1/chat/completions"),
        ("https://api.z.ai/api/coding/paas/v4", "zai", "/api/coding/paas/v4/chat/completions"),
        ("https://ark.cn-beijing.volces.com/api/v3", "ark", "/api/v3/chat/completions"),
        ("https://api.openai.com.example.com", "hosted", "/v1/chat/completions"),
        ("http://example.com/behind/a/proxy", "generic", "/behind/a/proxy/v1/chat/completions"),
        ("http://example.com#kind=ollama&base-path=/", "ollama", "/chat/completions"),
    ],
)
def test_an_address_tells_a_kind_and_a_base_path(url, kind, chat):
    engine = Engine(None, url, None, None)  # With no session, nothing can be sent.
    assert engine.provider.kind == kind
    assert engine.address.base_paths(engine.provider.base_path)[0] + "/chat/completions" == chat


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        ({"id": "a", "owned_by": "vllm-frontend-rs"}, "vllm"),
        ({"id": "a", "owned_by": "openai", "created": 1677610602}, "litellm"),
        ({"id": "ann/llama:8b", "owned_by": "ann"}, "ollama"),
        ({"id": "hf.co/ann/llama:Q4", "owned_by": "ann"}, "ollama"),
        ({"id": "a", "lifecycle_status": "preview"}, "azure"),
        ({"id": "ann/llama", "owned_by": "ann"}, None),
        ({"id": "a", "owned_by": ["somebody"]}, None),
    ],
)
def test_a_model_list_tells_a_kind(model, kind):
    found = by_models([model], secure=False)
    assert (found and found.kind) == kind


@pytest.mark.parametrize("options", ["kind=nobody", "key=hush", "key-header=a b", "base-path=v2"])
def test_a_bad_option_of_an_upstream_is_refused(options):
    with pytest.raises(InputError, match="key-header, base-path") as refusal:
        EngineSettings(upstream=[f"http://127.0.0.1:8000#{options}"])
    assert "hush" not in str(refusal.value)


def test_each_upstream_has_its_own_kind_path_key_header_and_models(serve, wire):
    with running_api(base="/llm") as api:
        own = f"{api.url}#kind=deepseek&base-path=/llm&key-header=X-Token&models=big,bigger"
        served = serve(wire.url, own, engine="sglang", upstream_key=["-", KEY])
        assert served.chat(model="bigger", thinkrate=SINGLE).thinkrate["answer"] == "42"
        assert [model.id for model in served.client.models.list()] == [MODEL, "big", "bigger"]
    assert kinds(served) == ["sglang", "deepseek"]
    assert (api.requests[-1].headers["X-Token"], "Authorization" in api.requests[-1].headers) == (KEY, False)


def test_openais_hidden_reasoning_is_charged_for_cancelled_samples_and_so_is_every_prompt(serve):
    turns = itertools.count(1)

    def chat(body):
        return reply(body, counts=usage(4000, 500)) if next(turns) == 8 else [delta(role="assistant"), STALL]

    with running_api(listing=OPENAI, chat=chat) as api:
        receipt = serve(api.url).chat(thinkrate={"strategy": "first_finish", "samples": 8}).thinkrate
    assert 4000 + 7 * 4800 <= receipt["total_tokens"] <= 4000 + 7 * 8000
    assert (receipt["all_prompt_tokens"], receipt["estimated"]) == (8 * 500, True)


def responses(body):
    """It calls a tool, and then answers. It holds a client to what the real API does."""
    assert not body.keys() & {
        "messages",
        "max_completion_tokens",
        "reasoning_effort",
        "stream_options",
        "stop",
    }
    assert body["tools"] == [
        {"type": "function", "name": "now", "parameters": {"type": "object"}, "strict": False}
    ]
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
    call = {"type": "function_call", "call_id": "call_1", "name": "now", "arguments": '{"zone":"UTC"}'}
    result = {"type": "function_call_output", "call_id": "call_1", "output": "noon"}
    if len(body["input"]) == 1:
        output, events = [thought, call], [
            {"type": "response.output_item.done", "output_index": 0, "item": thought},
            {"type": "response.output_item.added", "output_index": 1, "item": call | {"arguments": ""}},
            *(
                {"type": "response.function_call_arguments.delta", "output_index": 1, "delta": piece}
                for piece in ('{"zone":', '"UTC"}')
            ),
        ]  # fmt: skip
    else:
        assert body["input"][-2:] == [call, result]
        said = f"Noon, {'remembered' if thought in body['input'] else 'afresh'}. More."
        output = [{"type": "message", "content": [{"type": "output_text", "text": said}]}]
        events = [{"type": "response.output_text.delta", "output_index": 0, "delta": said}]
    counts = {"input_tokens": 30, "output_tokens": 700, "output_tokens_details": {"reasoning_tokens": 690}}
    whole = {"object": "response", "status": "completed", "error": None, "output": output, "usage": counts}
    return [*events, {"type": "response.completed", "response": whole}] if body.get("stream") else whole


def refusing_tools(_):
    return error(
        400, "Function tools with reasoning_effort are not supported. Please use /v1/responses instead."
    )


@pytest.mark.parametrize("model", ["gpt-5.4", "a-deployment"])
@pytest.mark.parametrize("strategy", [SINGLE, VOTE])
def test_tools_with_reasoning_go_to_openais_responses_api(serve, model, strategy):
    with running_api(listing=OPENAI, chat=refusing_tools, routes={"/v1/responses": responses}) as api:
        served = serve(api.url, model=model)
        fields = {"thinkrate": strategy, "tools": TOOLS, "reasoning_effort": "high", "max_tokens": 900}
        first = served.chat(**fields)
        second = served.chat(messages=with_results(first.choices[0].message), stop=" More", **fields)
    assert first.choices[0].finish_reason == "tool_calls"
    assert first.usage.completion_tokens == 700 * strategy.get("samples", 1)
    assert second.choices[0].message.content == "Noon, remembered."
    last = api.bodies[-1]
    assert (last["reasoning"], last["max_output_tokens"], last["store"]) == ({"effort": "high"}, 900, False)
    assert any("messages" in body for body in api.bodies) == (model != "gpt-5.4")


def test_a_responses_clients_tool_loop_runs_on_a_responses_upstream(serve):
    with running_api(listing=OPENAI, chat=refusing_tools, routes={"/v1/responses": responses}) as api:
        client, tools = serve(api.url).client, [{"type": "function"} | TOOLS[0]["function"]]
        with client.responses.stream(model="gpt-5.4", input=ASKED, tools=tools) as events:
            call = events.get_final_response().output[-1]
        result = {"type": "function_call_output", "call_id": call.call_id, "output": "noon"}
        turns = [*ASKED, call.model_dump(include={"type", "call_id", "name", "arguments"}), result]
        assert client.responses.create(model="gpt-5.4", input=turns, tools=tools).output_text.startswith(
            "Noon"
        )


def azure_chat(body):
    if "max_tokens" in body:
        message = "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."
        return error(400, message, code="unsupported_parameter")
    said = reply(body)
    return [{"id": "", "choices": [], "prompt_filter_results": []}, *said] if body.get("stream") else said


def test_azures_deployment_url_key_header_and_limit_field(serve):
    def refuse(request):
        if request.query.get("api-version") != "2025-04-01-preview":
            return error(404, "Resource not found")
        return None if request.headers.get("api-key") == KEY else error(401, "Access denied")

    with running_api(base="/openai/deployments/mine", chat=azure_chat, refuse=refuse) as api:
        url = f"{api.url}/openai/deployments/mine/chat/completions?api-version=2025-04-01-preview"
        served = serve(url, model="mine", upstream_key=[KEY])
        assert served.http.get("/readyz").status_code == 200
        assert served.chat(thinkrate=VOTE | {"budget": 900}, max_tokens=100).thinkrate["votes"] == 3
        assert [model.id for model in served.client.models.list()] == ["mine"]
    assert [body["max_completion_tokens"] for body in api.bodies] == [100] * 3


def test_an_unrecognised_api_that_refuses_max_tokens_gets_the_same_limit_in_the_other_field(serve):
    with running_api(listing=listing(MODEL), chat=azure_chat) as api:
        assert serve(api.url).chat(thinkrate=SINGLE | {"budget": 500}).thinkrate["answer"] == "42"
    own = [body for body in api.bodies if body["messages"] == ASKED]
    assert [(body.get("max_tokens"), body.get("max_completion_tokens")) for body in own] == [
        (500, None),
        (None, 500),
    ]


def deepseek_chat(body):
    turns = [turn for turn in body["messages"] if turn["role"] == "assistant"]
    if any(not turn.get("reasoning_content") for turn in turns):
        return error(400, "The `reasoning_content` in the thinking mode must be passed back to the API.")
    if body.get("tools") and not turns:
        return reply(body, "tool_calls", reasoning_content="Ask the clock.", tool_calls=[tool_call("now")])
    return reply(body, counts=usage(min(500, body.get("max_tokens", 500))))


@pytest.mark.parametrize("engine", [None, "hosted"])
def test_deepseek_gets_max_tokens_and_its_reasoning_back(serve, engine):
    with running_api(listing=listing(MODEL, owned_by="deepseek"), chat=deepseek_chat) as api:
        served, tools = serve(api.url, engine=engine), [{"type": "function", "name": "now"}]
        assert served.chat(thinkrate=SINGLE, max_completion_tokens=20).usage.completion_tokens == 20
        first = served.client.responses.create(model=MODEL, input=ASKED, tools=tools)
        result = {"type": "function_call_output", "call_id": first.output[-1].call_id, "output": "noon"}
        for kept, sent in ((first.output, "Ask the clock."), (first.output[-1:], " ")):
            second = served.client.responses.create(model=MODEL, input=[*ASKED, *kept, result], tools=tools)
            assert (second.output_text, api.bodies[-1]["messages"][1]["reasoning_content"]) == (ANSWER, sent)


def gemini_chat(body):
    turns = [turn for turn in body["messages"] if turn.get("tool_calls")]
    if any("extra_content" not in turn["tool_calls"][0] for turn in turns):
        fault = {
            "code": 400,
            "message": "Function call is missing a thought_signature.",
            "status": "INVALID_ARGUMENT",
        }
        return web.json_response([{"error": fault}], status=400)
    counts = usage(28, total_tokens=3038)
    if turns or not body.get("tools"):
        return reply(body, counts=counts)
    calls = [tool_call("now", '{"zone":"UTC"}', extra_content=SIGNATURE), tool_call("today")]
    if not body.get("stream"):
        return reply(body, counts=counts, tool_calls=calls)
    return [*(delta(tool_calls=[call]) for call in calls), delta("stop") | {"usage": counts}]


def test_geminis_thinking_is_counted_from_its_total(serve):
    with running_api(base="/v1beta/openai", listing=GEMINI, chat=gemini_chat) as api:
        served = serve(f"{api.url}/v1beta/openai/")
        counts = served.chat(thinkrate=SINGLE).usage
    assert (counts.completion_tokens, counts.completion_tokens_details.reasoning_tokens) == (3028, 3000)
    assert served.router.fleet.known(MODEL) == MODEL


@pytest.mark.parametrize("way", ["voted", "streamed"])
def test_geminis_tool_calls_stay_apart_and_their_signature_goes_back(serve, way):
    with running_api(listing=GEMINI, chat=gemini_chat) as api:
        served = serve(api.url)
        if way == "voted":
            choice = served.chat(thinkrate=VOTE, tools=TOOLS).choices[0]
        else:
            with served.client.chat.completions.stream(model=MODEL, messages=ASKED, tools=TOOLS) as events:
                choice = events.get_final_completion().choices[0]
        calls = [(call.function.name, call.function.arguments) for call in choice.message.tool_calls]
        assert (calls, choice.finish_reason) == ([("now", '{"zone":"UTC"}'), ("today", "{}")], "tool_calls")
        turns = with_results(choice.message)
        served.chat(messages=turns, tools=TOOLS)
        assert api.bodies[-1]["messages"][1]["tool_calls"][0]["extra_content"] == SIGNATURE
        del turns[1]["tool_calls"][0]["extra_content"]  # As a client that knows only OpenAI's fields does.
        assert served.chat(messages=turns, tools=TOOLS).choices[0].message.content == ANSWER


def test_anthropic_is_told_by_the_header_that_it_takes_the_key_in(serve):
    def refuse(request):
        known = request.headers.get("x-api-key") == KEY and "anthropic-version" in request.headers
        return None if known else error(401, "Invalid bearer token")

    with running_api(listing=listing(MODEL, type="model", display_name="Test"), refuse=refuse) as api:
        served, wrong = serve(api.url, upstream_key=[KEY]), serve(api.url, upstream_key=["sk-wrong"])
        assert [each.http.get("/readyz").status_code for each in (served, wrong)] == [200, 503]
    assert kinds(served) == ["anthropic"]
    assert api.requests[1].query["limit"] == "1000"


def test_togethers_model_list_is_a_bare_array(serve):
    with running_api(listing=[{"id": MODEL, "organization": "Test", "pricing": {}}]) as api:
        served = serve(api.url)
        assert [model.id for model in served.client.models.list()] == [MODEL]
    assert kinds(served) == ["together"]


@pytest.mark.parametrize("base", ["/api/paas/v4", "/api/v3", "/inference"])
@pytest.mark.parametrize("models", [listing(MODEL), None])
def test_a_base_path_need_not_be_v1(serve, base, models):
    with running_api(base=base, listing=models) as api:
        assert serve(api.url + base).chat(thinkrate=SINGLE).thinkrate["answer"] == "42"


def test_an_upstream_with_a_wrong_path_is_not_ready(serve, caplog):
    with running_api(base="/api/v3") as api:
        assert serve(api.url).http.get("/readyz").status_code == 503
    assert "404 at /v1/chat/completions" in caplog.text


def test_openrouters_fragments_of_reasoning_become_the_blocks_that_were_signed(serve):
    block = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
    sealed = {"type": "reasoning.encrypted", "data": "c2VhbGVk", "index": 1}
    pieces = [
        block | {"text": "Let", "signature": ""},
        block | {"text": " me."},
        block | {"signature": "sig"},
        sealed,
    ]
    events = [b": OPENROUTER PROCESSING\n\n", *(delta(reasoning_details=[piece]) for piece in pieces)]
    with running_api(listing=OPENROUTER, chat=lambda body: events + reply(body)) as api:
        message = serve(api.url).chat(thinkrate=VOTE).choices[0].message
    assert message.reasoning_details == [block | {"text": "Let me.", "signature": "sig"}, sealed]


LIMITED = {"code": 429, "message": "Said so."}


@pytest.mark.parametrize(
    ("models", "respond", "status", "code"),
    [
        (OPENROUTER, lambda _: error(403, "Said so.", code=403, metadata={"reasons": ["x"]}), 403, None),
        (OPENROUTER, lambda _: error(402, "Said so.", code=402), 402, None),
        (OPENROUTER, lambda _: {"error": LIMITED}, 429, None),
        (OPENROUTER, lambda _: [delta("error") | {"error": LIMITED}], 429, None),
        (OPENROUTER, lambda _: {"choices": [{"finish_reason": "error", "error": LIMITED}]}, 429, None),
        (
            OPENAI,
            lambda _: error(400, "Said so.", code="context_length_exceeded"),
            400,
            "context_length_exceeded",
        ),
        (OPENAI, lambda _: error(429, "Said so.", code="insufficient_quota"), 429, "insufficient_quota"),
        (
            GEMINI,
            lambda _: web.json_response([{"error": LIMITED | {"status": "RESOURCE_EXHAUSTED"}}], status=429),
            429,
            "RESOURCE_EXHAUSTED",
        ),
    ],
)
def test_an_error_keeps_its_status_code_and_message_and_costs_nothing(serve, models, respond, status, code):
    with running_api(listing=models, chat=respond) as api:
        served, runs = serve(api.url), []
        served.router.observers.append(runs.append)
        response = served.post(thinkrate=VOTE)
    found = response.json()["error"]
    assert (response.status_code, found["message"], found["code"]) == (status, "Said so.", code)
    assert (runs[0].charge.prompt, runs[0].charge.completion) == (0, 0)


def test_vllms_full_queue_is_a_503_and_pressure_but_not_an_outage(served, wire):
    wire.script(Say(status=503, error="The engine is currently busy and cannot accept new requests."))
    response = served.post(thinkrate=VOTE)
    assert (response.status_code, wire.requests) == (503, 1)
    assert served.router.fleet.use(MODEL, 2) >= 1
    assert served.http.get("/readyz").status_code == 200


@pytest.mark.parametrize("fields", [{"tool_choice": "auto"}, {"tools": [], "tool_choice": "none"}])
def test_a_choice_among_no_tools_is_not_sent(served, wire, fields):
    served.post(thinkrate=SINGLE, **fields)
    assert wire.bodies[0].keys() == {"model", "messages"}


@pytest.mark.parametrize(("effort", "thinks"), [("high", True), ("none", False)])
def test_a_prompt_is_rendered_with_what_vllms_chat_endpoint_gives_the_template(serve, effort, thinks):
    documents, seen = [{"title": "Apples", "text": "Six rows."}], []
    with running_writer() as writer:
        writer.render = lambda body: seen.append(body.get("chat_template_kwargs")) or "<assistant>"
        fields = {"reasoning_effort": effort, "documents": documents}
        assert serve(writer.url).post(thinkrate={"strategy": "budget_forcing"}, **fields).is_success
    assert fields | {"enable_thinking": thinks} in seen


def test_sglangs_rows_for_each_priority_are_not_added_to_its_totals():
    rows = [
        (name, priority, count)
        for name in ("running", "queue")
        for priority, count in (("", 6), (1, 4), (2, 2))
    ]
    metrics = "".join(
        f'sglang:num_{name}_reqs{{model_name="m",priority="{p}"}} {n}.0\n' for name, p, n in rows
    )
    assert read_load(metrics.encode()) == LoadReading(6, 6)


def test_sglang_adds_its_own_first_token_to_a_continuation(serve):
    async def tokenize(request):
        body = await request.json()
        text = (
            "^" + writer.render(body)
            if "messages" in body
            else "^" * body["add_special_tokens"] + body["prompt"]
        )
        return web.json_response({"tokens": list(map(ord, text))})

    with running_writer(owner="sglang") as writer:
        writer.routes["/tokenize"] = tokenize
        serve(writer.url).chat(thinkrate={"strategy": "budget_forcing"})
    assert writer.turns and all(turn.prompt.startswith("<user>") for turn in writer.turns)


def test_ollamas_name_without_a_tag_means_the_latest(serve, wire):
    with running_api(listing=listing("llama3.2:latest", owned_by="library")) as api:
        serve(wire.url, api.url).chat(model="llama3.2", thinkrate=SINGLE)
    assert (len(wire.bodies), len(api.bodies)) == (0, 1)


@pytest.mark.parametrize(
    ("owner", "sent"),
    [
        ("vllm", {"chat_template_kwargs": {"enable_thinking": True}}),
        ("system", {"reasoning_effort": "low"}),
        ("deepseek", {"thinking": {"type": "enabled", "budget_tokens": 2000}}),
    ],
)
def test_anthropics_thinking_object_is_put_in_each_providers_terms(serve, owner, sent):
    with running_wire(owner=owner) as wire:
        serve(wire.url).post(thinkrate=SINGLE, thinking={"type": "enabled", "budget_tokens": 2000})
    assert wire.bodies == [{"model": MODEL, "messages": ASKED} | sent]


def test_batch_work_has_low_priority_where_the_engine_has_priorities(serve, wire):
    served = serve(wire.url, task=json.dumps({"nightly": {"batch": True}}))
    for task in ("nightly", "urgent"):
        served.chat(thinkrate=SINGLE | {"task": task})
    assert [body.get("priority") for body in wire.bodies] == [100, None]


@pytest.mark.parametrize("writer", ["gemini", "deepseek", "openrouter"])
def test_in_a_cascade_reasoning_goes_back_only_to_the_model_that_wrote_it(serve, writer):
    signed = [{"type": "reasoning.text", "text": "private", "signature": "private", "index": 0}]
    thoughts = {
        "gemini": {
            "tool_calls": [tool_call("now", extra_content={"google": {"thought_signature": "private"}})]
        },
        "deepseek": {"reasoning_content": "private", "tool_calls": [tool_call("now")]},
        "openrouter": {"reasoning": "private", "reasoning_details": signed, "tool_calls": [tool_call("now")]},
    }
    with running_api(chat=lambda body: reply(body, "tool_calls", **thoughts[body["model"]])) as api:
        cascades = {f"to-{last}": [{"model": "spare"}, {"model": last}] for last in thoughts}
        upstreams = [f"{api.url}/v1#kind={kind}&models={kind}" for kind in thoughts]
        served = serve(*upstreams, f"{api.url}#kind=vllm&models=spare", cascade=json.dumps(cascades))
        turns = with_results(
            served.chat(model=f"to-{writer}", thinkrate=SINGLE, tools=TOOLS).choices[0].message
        )
        for reader in thoughts:
            served.chat(model=f"to-{reader}", messages=turns, thinkrate=SINGLE, tools=TOOLS)
            _, turn, result = api.bodies[-1]["messages"]
            assert (api.bodies[-1]["model"], "private" in json.dumps(turn)) == (reader, reader == writer)
            assert turn["tool_calls"][0]["id"] == result["tool_call_id"] == "call_now"


def test_a_refusal_of_the_routers_key_is_not_blamed_on_the_client(serve):
    with running_api(listing=OPENAI, chat=lambda _: error(403, f"The key {KEY} may not.")) as api:
        response = serve(api.url, upstream_key=[KEY]).post()
    assert response.status_code == 502 and "upstream key" in response.text
