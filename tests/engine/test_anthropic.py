"""Anthropic's SDK, through the router, against real vLLM."""

import anthropic
import pytest

pytestmark = pytest.mark.engine

DIGIT = {"type": "integer", "enum": [2, 3, 4, 5, 6, 7, 8, 9]}
SCHEMA = {"type": "object", "properties": {"a": DIGIT, "b": DIGIT}, "required": ["a", "b"]}
TOOLS = [{"name": "multiply", "strict": True, "input_schema": SCHEMA | {"additionalProperties": False}}]


@pytest.mark.parametrize("options", [{}, {"strategy": "vote", "samples": 3}], ids=["auto", "vote"])
def test_the_sdk_runs_a_streamed_tool_loop(routed, options):
    """The small model calls a tool only when it is made to."""
    messages = [{"role": "user", "content": 'Multiply 6 by 7. Give JSON such as {"a": 2, "b": 3}.'}]
    asked = {"model": routed.model, "messages": messages, "tools": TOOLS}
    with anthropic.Anthropic(base_url=routed.url, api_key="unused", max_retries=0) as client:

        def turn(choice):
            extra = {"thinkrate": options, "seed": 1}
            with client.messages.stream(
                **asked, tool_choice=choice, max_tokens=48, extra_body=extra
            ) as stream:
                return "".join(stream.text_stream), stream.get_final_message()

        _, first = turn({"type": "tool", "name": "multiply"})
        (call,) = first.content
        assert (first.stop_reason, call.name) == ("tool_use", "multiply")
        product = str(call.input["a"] * call.input["b"])
        result = {"type": "tool_result", "tool_use_id": call.id, "content": product}
        messages += [{"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
        text, second = turn({"type": "auto"})
        counted = client.messages.count_tokens(**asked)
    assert text == second.content[0].text != ""
    assert second.stop_reason in ("end_turn", "max_tokens")
    assert first.usage.input_tokens < second.usage.input_tokens == counted.input_tokens
