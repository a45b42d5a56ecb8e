"""The Responses API, through the OpenAI SDK."""

import json

import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent

from tests.support.serving import PROBLEM
from tests.support.wire import MODEL, PROMPT_TOKENS, Say, boxed

VOTE = {"thinkrate": {"strategy": "vote", "samples": 3, "wait": True}}
LOOKUP = {"type": "function", "name": "lookup", "parameters": {"type": "object"}, "strict": False}
CALL = {"id": "call_1", "type": "function", "function": {"name": "lookup", "arguments": '{"q": 1}'}}


def test_a_vote_answers_with_usage_and_a_receipt(served, wire):
    wire.script(boxed(1, 10), boxed(2, 5), boxed(1, 20))
    response = served.client.responses.create(
        model=MODEL,
        input=PROBLEM,
        instructions="Be brief.",
        max_output_tokens=50,
        reasoning={"effort": "low"},
        extra_body=VOTE,
    )
    Response.model_validate(response.to_dict())
    assert (response.output_text.strip(), response.status) == ("\\boxed{1}", "completed")
    assert (response.usage.input_tokens, response.usage.output_tokens) == (PROMPT_TOKENS, 35)
    assert response.thinkrate["answer"] == "1"
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": PROBLEM}]
    assert (
        wire.bodies[0].items()
        >= {"messages": messages, "max_completion_tokens": 50, "reasoning_effort": "low"}.items()
    )


@pytest.mark.parametrize("options", [VOTE, {}])
def test_the_stream_helper_gets_reasoning_then_text(served, wire, options):
    wire.script(Say("hello", 3, filler="oh ", reasoning="a greeting"))
    with served.client.responses.stream(model=MODEL, input="Hello!", extra_body=options) as stream:
        text = "".join(event.delta for event in stream if event.type == "response.output_text.delta")
        final = stream.get_final_response()
    assert text == final.output_text == "oh oh hello"
    assert final.output[0].content[0].text == "a greeting"


@pytest.mark.parametrize(
    "say", [Say(reasoning="so"), Say(tool_calls=[CALL]), Say(tokens=99), Say(error_at=5)]
)
def test_every_event_has_the_shape_that_the_sdk_declares(served, wire, say):
    wire.script(say)
    body = {"model": MODEL, "input": "Hello!", "stream": True, "max_output_tokens": 50}
    lines = served.http.post("/v1/responses", json=body).text.splitlines()
    events = [json.loads(line[5:]) for line in lines if line.startswith("data:")]
    for event in events:
        pydantic.TypeAdapter(ResponseStreamEvent).validate_python(event)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    ending = "failed" if say.error_at else "incomplete" if say.tokens > 50 else "completed"
    assert events[-1]["type"] == f"response.{ending}"


def test_a_tool_loop_sends_the_call_its_reasoning_and_its_result_back(served, wire):
    wire.script(Say(tool_calls=[CALL], reasoning="look it up"), Say("Done."))
    items = [{"role": "user", "content": [{"type": "input_text", "text": "Look up 1."}]}]
    first = served.client.responses.create(model=MODEL, input=items, tools=[LOOKUP])
    items += [
        *first.output,
        {"type": "function_call_output", "call_id": first.output[1].call_id, "output": "one"},
    ]
    assert (
        served.client.responses.create(model=MODEL, input=items, tools=[LOOKUP]).output_text.strip()
        == "Done."
    )
    assert wire.bodies[1]["tools"][0]["function"]["name"] == "lookup"
    assert wire.bodies[1]["messages"] == [
        {"role": "user", "content": "Look up 1."},
        {"role": "assistant", "content": "", "reasoning": "look it up", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "call_1", "content": "one"},
    ]


def test_parse_gets_its_model(served, wire):
    class Count(pydantic.BaseModel):
        n: int

    wire.script(Say('{"n": 42}'))
    assert served.client.responses.parse(
        model=MODEL, input=PROBLEM, text_format=Count
    ).output_parsed == Count(n=42)
    assert wire.bodies[0]["response_format"]["json_schema"]["name"] == "Count"


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"background": True}, "background"),
        ({"tools": [{"type": "web_search"}]}, "tools[0].type"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "input[0].type"),
        ({"max_output_tokens": 0}, "max_output_tokens"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(served, fields, param):
    with pytest.raises(openai.BadRequestError) as raised:
        served.client.responses.create(**{"model": MODEL, "input": PROBLEM} | fields)
    assert raised.value.param == param
