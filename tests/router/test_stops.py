"""A caller's `stop` ends the answer, and never the thinking."""

import random

import pytest

from tests.support.writer import running_writer
from thinkrate.router.execution.replies.stops import StopFilter

THINKING, ANSWER = "Perhaps \\boxed{7}.\n\nNo, six sevens.", "It is \\boxed{42}."
SAID = f"{THINKING}</think>\n\n{ANSWER}\n\nAnother question."
MODELS = {
    "parsed": ({"parser": True}, f"<think>{SAID}"),
    "tagged": ({}, f"<think>{SAID}"),
    "opened by the template": ({"opening": "<think>\n"}, SAID),
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("strategy", [{"strategy": "single"}, {"strategy": "vote", "samples": 3}])
@pytest.mark.parametrize("stream", [False, True])
def test_thinking_runs_past_a_stop(serve, model, strategy, stream):
    traits, text = MODELS[model]
    with running_writer(**traits) as writer:
        writer.says(text)
        found = serve(writer.url).chat(thinkrate=strategy, stop=["\n\n"], stream=stream)
        choices = [chunk.choices[0] for chunk in found if chunk.choices] if stream else found.choices
    content = "".join((choice.delta if stream else choice.message).content or "" for choice in choices)
    assert content.rpartition("</think>")[2].strip() == ANSWER
    assert choices[-1].finish_reason == "stop"


def test_the_engine_applies_the_stop_of_a_model_that_does_not_think(serve, writer):
    writer.says(f"{ANSWER}\n\nAnother question.")
    assert (
        serve(writer.url).chat(thinkrate={"strategy": "single"}, stop="\n\n").choices[0].message.content
        == ANSWER
    )
    assert [body["stop"] for body in writer.bodies] == ["\n\n"]


def test_a_sample_that_is_made_again_keeps_to_the_budget_and_both_are_counted(serve):
    with running_writer(parser=True) as writer:
        writer.says(f"<think>{SAID}")
        found = serve(writer.url).chat(thinkrate={"strategy": "single", "budget": 12}, stop="\n\n")
    assert len(writer.bodies) == 2 and found.usage.completion_tokens == writer.generated <= 12


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("<think>a END b</think>\n\nc EN d END e", "<think>a END b</think>\n\nc EN d "),
        (" <thin END", " <thin "),
        ("<think>never END closed", "<think>never END closed"),
        ("plain EN", "plain EN"),
        ("a\n\nb END", "a"),
    ],
)
def test_the_result_is_the_same_however_the_text_is_split(text, kept):
    chance = random.Random(0)
    for _ in range(50):
        stops, shown, left = StopFilter(["END", "\n\n"]), "", text
        while left and not stops.matched:
            size = chance.randint(1, 6)
            choice = {"delta": {"content": left[:size]}, "finish_reason": None if left[size:] else "stop"}
            stops.apply(choice)
            shown, left = shown + choice["delta"]["content"], left[size:]
        assert shown == kept
