"""Budget forcing, room for an answer, the thought penalty, and the model's own switches."""

import pytest

from tests.support.wire import Say
from tests.support.writer import running_writer, token_of
from thinkrate.router.execution.continuation.rendering import HARMONY

POEM = "Write a poem about the sea."
ANSWER = "Final answer: \\boxed{7}"


def thinker(length, answer="7}\n\nThat is all.", opens=""):
    """Thinks for `length` words each time, in paragraphs, and then answers."""

    def write(turn):
        if turn.begun.endswith("{"):
            return answer
        if "</think>" in turn.begun:
            return "Waves.\n\nTides."
        return ("" if turn.begun else opens) + "hm\n\n" * length + "</think>So \\boxed{9}"

    return write


def forcing(**more):
    return {"strategy": "budget_forcing"} | more


@pytest.fixture(params=["<think>\n", ""], ids=["opened by the template", "opened by the model"])
def thinking(request, writer):
    writer.opening = request.param
    return lambda length, **more: setattr(writer, "write", thinker(length, opens="<think>", **more))


@pytest.mark.parametrize(
    ("options", "tokens", "waits"),
    [
        ({}, 42, 1),
        ({"min_thinking": 50}, 63, 2),
        ({"max_thinking": 10}, 10, 0),
        ({"max_thinking": 99}, 21, 0),
        ({"min_thinking": 50, "max_thinking": 50}, 50, 2),
    ],
)
def test_thinking_is_lengthened_by_wait_and_closed_at_the_maximum(
    writer, serve, thinking, options, tokens, waits
):
    thinking(20)
    reply = serve(writer.url).chat(thinkrate=forcing(**options))
    message, receipt = reply.choices[0].message, reply.thinkrate
    assert (receipt["thinking_tokens"], receipt["waits"], message.reasoning.count("Wait")) == (
        tokens,
        waits,
        waits,
    )
    assert (message.content, receipt["answer"], reply.choices[0].finish_reason) == (ANSWER, "7", "stop")
    assert writer.turns[-1].begun.count("<think>") == writer.turns[-1].begun.count("</think>") == 1
    assert all(b.prompt.startswith(a.prompt) for a, b in zip(writer.turns, writer.turns[1:], strict=False))
    assert reply.usage.completion_tokens == writer.generated


def test_the_callers_stop_applies_to_the_answer_alone(writer, serve, thinking):
    thinking(5)
    served = serve(writer.url)
    for options in (forcing(), {"strategy": "thought_penalty"}, {"strategy": "beam", "steps": 2}):
        if options["strategy"] != "budget_forcing":
            opens = "" if writer.opening else "<think>"
            whole = f"{opens}hm\n\nhm\n\nhm\n\n</think>Waves.\n\nTides."
            writer.write = lambda turn, whole=whole: (writer.opening + whole).removeprefix(turn.begun)
        choice = served.chat(POEM, thinkrate=options, stop=["\n\n"]).choices[0]
        assert (choice.message.content, choice.finish_reason) == ("Waves.", "stop")
        assert choice.message.reasoning.startswith("hm\n\nhm\n\nhm")


@pytest.mark.parametrize(("room", "finish"), [({}, "stop"), ({"answer_room": 0}, "length")])
def test_a_wait_that_is_due_with_the_budget_spent_makes_no_empty_call(writer, serve, thinking, room, finish):
    thinking(127)
    reply = serve(writer.url).chat(thinkrate=forcing(budget=128, **room))
    assert min(body["max_tokens"] for body in writer.bodies) >= 1
    assert writer.generated <= 128
    assert (reply.choices[0].finish_reason, reply.thinkrate["reason"]) == (finish, "budget")


def test_a_model_with_no_thinking_tags_is_forced_only_where_a_bound_requires(writer, serve):
    writer.write = lambda turn: "7}" if turn.begun.endswith("{") else "So it is \\boxed{9}"
    served = serve(writer.url)
    assert served.chat(thinkrate=forcing(max_thinking=50)).choices[0].message.content == "So it is \\boxed{9}"
    message = served.chat(thinkrate=forcing(min_thinking=8)).choices[0].message
    assert (message.reasoning, message.content) == ("So it is \\boxed{9}\nWaitSo it is \\boxed{9}", ANSWER)


def test_a_model_with_channels_is_steered_by_its_own_tags(serve):
    with running_writer(opening="<|start|>assistant") as writer:
        writer.says(f"{HARMONY[0]}hm {HARMONY[1]}So 9", f" hm {HARMONY[1]}So 9", "7}")
        message = serve(writer.url).chat(thinkrate=forcing()).choices[0].message
    assert (message.reasoning, message.content) == ("hm Wait hm", ANSWER)
    assert writer.turns[-1].begun.startswith(f"<|start|>assistant{HARMONY[0]}hm Wait hm \n{HARMONY[1]}")


def test_forcing_leaves_room_in_the_window(serve):
    with running_writer(window=400, opening="<think>", write=thinker(900)) as writer:
        reply = serve(writer.url).chat(thinkrate=forcing(min_thinking=5000))
    assert reply.thinkrate["answer"] == "7"
    assert reply.usage.total_tokens <= 400


def test_a_race_of_forced_samples_stops_at_its_lead(writer, serve, thinking):
    thinking(50)
    receipt = serve(writer.url).chat(thinkrate={"strategy": "forced_race", "max_thinking": 10}).thinkrate
    assert (receipt["answer"], receipt["reason"]) == ("7", "lead of 2")
    assert {turn.body["max_tokens"] for turn in writer.turns if "</think>" not in turn.begun} == {10}


@pytest.mark.parametrize("parser", [False, True])
@pytest.mark.parametrize(
    ("options", "fields", "reason"),
    [
        ({}, {"max_tokens": 200}, "length"),
        ({"strategy": "vote", "samples": 3}, {"max_tokens": 200}, "length"),
        ({"strategy": "best_of_n", "samples": 3}, {"max_tokens": 200}, "length"),
        ({"strategy": "single", "budget": 200}, {}, "budget"),
        ({"budget": 200}, {}, "budget"),
    ],
)
def test_room_is_kept_for_an_answer(writer, serve, thinking, parser, options, fields, reason):
    thinking(900)
    writer.parser = parser
    *chunks, last = serve(writer.url).chat(thinkrate=options, stream=True, **fields)
    content, receipt = "".join(chunk.choices[0].delta.content or "" for chunk in chunks), last.thinkrate
    assert content == ANSWER if parser else content.endswith(f"hm\n\n</think>\n\n{ANSWER}")
    assert (last.choices[0].finish_reason, receipt["answer"], receipt["forced"]) == ("stop", "7", True)
    assert (receipt["reason"], receipt["total_tokens"]) == (reason, writer.generated)
    assert receipt["returned_tokens"] <= 200
    assert writer.generated <= options.get("budget", writer.generated)
    assert writer.turns[-1].begun.startswith((writer.opening or "<think>") + "hm")


def test_forced_answers_lose_to_one_that_finished_and_otherwise_vote(writer, serve):
    served, forced = serve(writer.url), iter("3443444")
    long = "hm " * 500
    writer.write = lambda turn: (
        f"{next(forced)}}}" if turn.begun else "\\boxed{5}" if turn.number == 0 else long
    )
    vote = {"strategy": "vote", "samples": 3, "wait": True}
    assert served.chat(thinkrate=vote, max_tokens=100).thinkrate["answer"] == "5"
    assert served.chat(thinkrate=vote, max_tokens=100).thinkrate["answer"] == "4"


@pytest.mark.parametrize(("length", "finish"), [(190, "stop"), (900, "length")])
def test_prose_that_meets_the_room_just_carries_on(writer, serve, length, finish):
    poem = "sea " * length
    writer.write = lambda turn: poem.removeprefix(turn.begun)
    choice = serve(writer.url).chat(POEM, thinkrate={"budget": 200}).choices[0]
    assert (choice.message.content, choice.finish_reason) == (poem[: 200 * 4], finish)


def test_no_room_is_kept_where_it_could_not_be_used_or_was_not_asked_for(writer, serve):
    writer.write, served = thinker(900), serve(writer.url)
    tools = [{"type": "function", "function": {"name": "f"}}]
    served.chat(POEM, max_tokens=200)
    served.chat(thinkrate={"budget": 200}, tools=tools)
    served.chat(thinkrate={"budget": 200, "answer_room": 0})
    del writer.routes["/tokenize"]
    assert served.chat(thinkrate={"budget": 200}).choices[0].finish_reason == "length"
    assert [body["max_tokens"] for body in writer.bodies] == [200] * 4


def test_an_ignored_thinking_token_budget_is_reported_and_our_cap_holds(served, wire, caplog):
    wire.script(Say(tokens=900, reasoning="hm " * 2000))
    reply = served.chat(thinkrate={"budget": 500}, extra_body={"thinking_token_budget": 50})
    assert wire.generated <= 500
    assert "thinking_token_budget" in reply.thinkrate["warnings"][0]
    assert "thinking_token_budget" in caplog.text
    assert "warnings" not in served.chat(extra_body={"thinking_token_budget": 900}).thinkrate


def test_without_the_plugin_the_bias_lasts_its_duration_and_returns_with_each_new_thought(writer, serve):
    whole = "a b c d e f g Alternatively h Alternatively i j k l m \\boxed{2}"
    writer.write = lambda turn: whole.removeprefix(turn.begun)
    options = {"strategy": "thought_penalty", "strength": 5, "duration": 4, "words": ["Alternatively"]}
    reply = serve(writer.url).chat(thinkrate=options, logit_bias={"1": 2})
    assert (reply.choices[0].message.content, reply.thinkrate["penalty"]) == (whole, "logit_bias")
    bias = {"1": 2} | {str(token_of(word)): -5 for word in ("Alternatively", " Alternatively")}
    assert [body["logit_bias"] for body in writer.bodies] == [bias, {"1": 2}, bias, bias, {"1": 2}]
    assert {body["max_tokens"] for body in writer.bodies if body["logit_bias"] == bias} == {4}


def test_with_the_plugin_the_penalty_is_one_chat_request(writer, serve):
    writer.plugin = True
    receipt = serve(writer.url).chat(thinkrate={"strategy": "thought_penalty"}).thinkrate
    (body,) = writer.bodies
    assert body["vllm_xargs"]["thinkrate_thought_penalty"][:2] == [3.0, 600]
    assert (receipt["penalty"], receipt["samples"], receipt["answer"]) == ("plugin", 1, "42")


def test_the_models_own_effort_and_switch(served, wire):
    own = {"chat_template_kwargs": {"tone": "dry"}}
    served.chat(thinkrate={"strategy": "reasoning", "level": "low"}, reasoning_effort="high")
    served.chat(thinkrate={"strategy": "reasoning", "thinking": False}, extra_body=own)
    assert wire.bodies[0]["reasoning_effort"] == "low"
    assert wire.bodies[1]["chat_template_kwargs"] == {
        "tone": "dry",
        "enable_thinking": False,
        "thinking": False,
    }
