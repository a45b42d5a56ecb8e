"""Stock clients, pointed at the router and otherwise unchanged.

They talk to real vLLM, or to the wire where the small model cannot do the task.
"""

import json
import os
import subprocess

import pytest
from langchain_core.messages import HumanMessage
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

from tests.support.commands import PROGRAMS
from tests.support.serving import PROBLEM
from tests.support.wire import MODEL, Say

QUESTION = [{"role": "user", "content": PROBLEM}]
VOTE = {"thinkrate": {"strategy": "vote", "samples": 3}}
MULTIPLY = {
    "name": "multiply",
    "strict": True,
    "parameters": {
        "type": "object",
        "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}},
        "required": ["a", "b"],
        "additionalProperties": False,
    },
}
TOOLS = [{"type": "function", "function": MULTIPLY}]


class Verdict(BaseModel):
    even: bool


def use_the_tool(body, _):
    last = body["messages"][-1]
    if last["role"] == "tool":
        return Say(f"There are {last['content']} apples.", 1)
    function = {"name": "multiply", "arguments": '{"a": 6, "b": 7}'}
    return Say(None, tool_calls=[{"id": "call_1", "type": "function", "function": function}])


def langchain(served, **options):
    return ChatOpenAI(model=served.model, base_url=f"{served.url}/v1", api_key="unused", **options)


@pytest.mark.engine
@pytest.mark.parametrize("options", [None, VOTE], ids=["auto", "vote"])
def test_the_sdks_stream_helper_assembles_the_answer(routed, options):
    with routed.client.chat.completions.stream(
        model=routed.model, messages=QUESTION, max_tokens=12, extra_body=options
    ) as stream:
        pieces = [event.delta for event in stream if event.type == "content.delta"]
        message = stream.current_completion_snapshot.choices[0].message
    assert message.role == "assistant"
    assert message.content == "".join(pieces) != ""


@pytest.mark.engine
def test_the_sdks_responses_stream_helper_assembles_the_answer(routed):
    with routed.client.responses.stream(model=routed.model, input="Say hello.", temperature=0) as stream:
        pieces = [event.delta for event in stream if event.type == "response.output_text.delta"]
        assert stream.get_final_response().output_text == "".join(pieces) != ""


@pytest.mark.engine
def test_the_sdk_parses_a_vote_on_a_schema(routed):
    messages = [{"role": "user", "content": "Is 42 even? Reply in JSON."}]
    reply = routed.client.chat.completions.parse(
        model=routed.model, messages=messages, response_format=Verdict, seed=1, max_tokens=40, extra_body=VOTE
    )
    assert json.loads(reply.thinkrate["answer"]) == reply.choices[0].message.parsed.model_dump()


@pytest.mark.parametrize("options", [None, VOTE], ids=["auto", "vote"])
def test_the_sdk_runs_a_streamed_tool_loop(wire, served, options):
    wire.respond, messages = use_the_tool, list(QUESTION)
    for _ in range(2):
        with served.client.chat.completions.stream(
            model=MODEL, messages=messages, tools=TOOLS, extra_body=options
        ) as stream:
            messages.append(message := stream.get_final_completion().choices[0].message)
        for call in message.tool_calls or ():
            product = call.function.parsed_arguments["a"] * call.function.parsed_arguments["b"]
            messages.append({"role": "tool", "tool_call_id": call.id, "content": str(product)})
    assert messages[-1].content == "There are 42 apples."
    assert wire.bodies[-1]["messages"][1]["tool_calls"][0]["id"] == "call_1"


@pytest.mark.engine
@pytest.mark.parametrize("use_responses_api", [False, True], ids=["chat", "responses"])
def test_langchain_invokes_and_streams(routed, use_responses_api):
    chat = langchain(
        routed, temperature=0, max_tokens=16, stream_usage=True, use_responses_api=use_responses_api
    )
    whole, (first, *rest) = chat.invoke(PROBLEM), chat.stream(PROBLEM)
    assert sum(rest, first).text == whole.text != ""
    assert whole.usage_metadata["output_tokens"] > 0


@pytest.mark.parametrize("use_responses_api", [False, True], ids=["chat", "responses"])
def test_langchain_runs_a_tool_loop(wire, served, use_responses_api):
    wire.respond = use_the_tool
    chat, messages = langchain(served, use_responses_api=use_responses_api).bind_tools(TOOLS), [PROBLEM]
    messages.append(chat.invoke(messages))
    (call,) = messages[-1].tool_calls
    messages.append({"role": "tool", "tool_call_id": call["id"], "content": str(call["args"]["a"] * 7)})
    assert chat.invoke(messages).text == "There are 42 apples."


def test_langchain_gets_the_majoritys_structured_output(wire, serve):
    wire.script(*(Say(json.dumps({"even": even})) for even in (False, True, True)))
    chat = langchain(serve(wire.url, model=f"{MODEL}@vote:3")).with_structured_output(Verdict)
    assert chat.invoke([HumanMessage("Is 42 even?")]) == Verdict(even=True)


def harness(folder, served, kind, path, task, rows, *arguments):
    """Run lm-evaluation-harness on one task of these rows, and return the task's scores."""
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    source = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": "rows.jsonl"}}}
    task |= source | {"task": "tiny", "test_split": "test", "doc_to_text": "text", "doc_to_target": "target"}
    (folder / "tiny.yaml").write_text(json.dumps(task))
    command = [PROGRAMS / "lm-eval", "run", "--model", kind, "--tasks", "tiny.yaml", "--output_path", "out"]
    command += ["--model_args", f"model={served.model},base_url={served.url}{path}", *arguments]
    offline = {"HF_DATASETS_OFFLINE": "1", "HF_DATASETS_CACHE": str(folder / "cache")}
    subprocess.run(command, cwd=folder, env=os.environ | offline, check=True)
    return json.loads(next(folder.glob("out/*/results*.json")).read_text())["results"]["tiny"]


def test_the_harness_scores_a_vote_chosen_by_the_models_name(wire, serve, tmp_path):
    wire.respond = lambda _, index: Say("41" if index % 3 == 0 else "42", 1)
    task = {
        "output_type": "generate_until",
        "generation_kwargs": {"until": ["Q:"], "do_sample": True, "temperature": 0.7},
        "metric_list": [{"metric": "exact_match"}],
    }
    served, rows = serve(wire.url, model=f"{MODEL}@vote:3"), [{"text": PROBLEM, "target": "42"}] * 2
    chat = ("local-chat-completions", "/v1/chat/completions")
    assert harness(tmp_path, served, *chat, task, rows, "--apply_chat_template")["exact_match,none"] == 1


@pytest.mark.engine
def test_the_harness_scores_likelihoods_through_completions(routed, tmp_path):
    task = {"output_type": "multiple_choice", "doc_to_choice": "choices", "metric_list": [{"metric": "acc"}]}
    rows = [
        {"text": "The capital of France is", "choices": ["spoon", "Paris"], "target": 1},
        {"text": "One, two, three, four,", "choices": ["five", "walrus"], "target": 0},
    ]
    scores = harness(
        tmp_path, routed, "local-completions", "/v1/completions", task, rows, "--batch_size", "4"
    )
    assert scores["acc,none"] == 1
