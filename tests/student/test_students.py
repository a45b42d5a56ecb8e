"""One replica's students, with an upstream that embeds."""

import json
from random import Random

import pytest

from tests.student.teaching import (
    COMMON,
    KEY,
    KINDS,
    SCHEMA,
    answered,
    asking,
    held_out,
    labelled,
    saying,
    shaped,
    teach,
    tickets,
    under,
)
from thinkrate.estimators.records import Record, Sample, Tier
from thinkrate.router.execution.student import lesson
from thinkrate.router.tasks.registry import TaskKey

SEEN, NEW = tickets(75), tickets(20, seed=1)


async def test_it_learns_a_task_for_one_key_alone(students):
    assert "no request" in students.why_not(KEY)
    assert await answered(students, NEW) == 0
    await teach(students, SEEN)
    assert await answered(students, NEW * 3) > 0.8
    assert students.why_not(KEY) is None
    assert await answered(students, NEW, TaskKey("another", KEY.model, KEY.name)) == 0


async def test_a_question_is_embedded_once_and_counts_once(students, embeddings):
    await teach(students, SEEN)
    embeddings.texts.clear()
    await answered(students, NEW)
    await teach(students, NEW * 3)
    assert sorted(embeddings.texts) == sorted(text for text, _ in NEW)
    await teach(students, tickets(1, kinds=["legal"]) * 20)
    assert await answered(students, tickets(1, kinds=["legal"])) == 0


@pytest.mark.parametrize(
    "changed",
    [
        {"system": "Say which team is liable."},
        {"form": under(shaped(label={"type": "string", "enum": KINDS[::-1]}))},
        {"earlier": [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]},
        {"documents": [{"text": "A policy"}]},
    ],
)
async def test_a_changed_prompt_or_label_set_starts_afresh(students, changed):
    await teach(students, SEEN)
    assert await answered(students, NEW, **changed) == 0
    assert await answered(students, NEW, user="someone", temperature=0.3) > 0.8


async def test_reordered_fields_start_afresh(students):
    fields = {"label": {"enum": KINDS}, "other": {"enum": KINDS}}
    both = lambda kind: json.dumps({"label": kind, "other": "legal"})  # noqa: E731
    await teach(students, SEEN, written=both, form=under(shaped(**fields)))
    assert await answered(students, NEW, written=both, form=under(shaped(**fields))) > 0.8
    swapped = shaped(**fields) | {"properties": dict(reversed(fields.items()))}
    assert await answered(students, NEW, form=under(swapped)) == 0


async def test_instructions_in_the_users_message_are_not_embedded_and_belong_to_the_lesson(
    students, embeddings
):
    def wrapped(examples, verb="Sort"):
        rules = "".join(f"Rule {number} is long and dull. " for number in range(170))
        return [(f"{verb} this.\n{rules}\nTicket: {text}\nLabel:", kind) for text, kind in examples]

    await teach(students, wrapped(SEEN))
    assert await answered(students, wrapped(NEW)) > 0.8
    assert set(embeddings.texts) <= {text for text, _ in SEEN + NEW}
    assert await answered(students, wrapped(NEW, "Rate")) == 0


async def test_conversations_whose_earlier_turns_vary_cost_nothing_and_unseat_nothing(students, embeddings):
    for number, (text, kind) in enumerate(SEEN):
        for turn in range(10):
            earlier = [{"role": "user", "content": f"Order {number} {turn}"}]
            students.learn(KEY, asking("And now?", earlier=earlier), saying(labelled(kind)))
        students.learn(KEY, asking(text), saying(labelled(kind)))
    await students.settle()
    assert "earlier turns vary" in students.why_not(KEY)
    assert "And now?" not in embeddings.texts


async def test_bare_labels_are_written_as_the_reference_wrote_them(students):
    written = lambda kind: f"**{kind.title()}**\n"  # noqa: E731
    await teach(students, SEEN, written=written, form={})
    assert await answered(students, NEW, written=written, form={}) > 0.8


@pytest.mark.parametrize("reply", ["Case {}", "We are sorry, and will look into it. " * 5])
async def test_replies_that_are_long_or_never_repeat_are_not_learned(students, embeddings, reply):
    for number, (text, _) in enumerate(SEEN):
        students.learn(KEY, asking(text, form={}), saying(reply.format(number)))
    await students.settle()
    assert "small set" in students.why_not(KEY)
    assert (embeddings.texts, students.size) == ([], 0)


async def test_it_writes_a_forced_tool_call(students):
    tool = {"type": "function", "function": {"name": "sort", "parameters": SCHEMA}}
    form = {"tools": [tool], "tool_choice": "required"}
    for text, kind in SEEN:
        call = {"id": "1", "type": "function", "function": {"name": "sort", "arguments": labelled(kind)}}
        students.learn(KEY, asking(text, form=form), saying(None, "tool_calls", tool_calls=[call]))
    await students.settle()
    answer = await students.answer(KEY, asking(NEW[0][0], form=form))
    [call] = answer.response["choices"][0]["message"]["tool_calls"]
    assert call["function"] == {"name": "sort", "arguments": labelled(NEW[0][1])}


async def test_it_learns_nothing_from_a_cut_reply_and_keeps_to_limits(students, embeddings):
    await teach(students, SEEN)
    embeddings.texts.clear()
    students.learn(KEY, asking(NEW[0][0]), saying('{"lab', "length"))
    assert await answered(students, [("invoice " * 600, "billing")]) == 0
    await students.settle()
    assert embeddings.texts == []
    assert await answered(students, NEW, max_tokens=2) == 0


async def test_a_new_label_is_passed_on_and_then_learned(students):
    await teach(students, SEEN)
    legal = tickets(30, kinds=["legal"])
    assert await answered(students, legal) == 0
    await teach(students, legal[:20])
    assert await answered(students, legal[20:]) > 0.7


async def test_it_never_contradicts_the_references_answer_to_the_same_question(students):
    await teach(students, SEEN)
    assert await answered(students, NEW[:1]) == 1
    await teach(students, [(NEW[0][0], "account")])
    assert await students.answer(KEY, asking(NEW[0][0])) is None


async def test_feedback_wins_over_the_reference(students):
    await teach(students, SEEN)
    (text, kind), (other, _) = SEEN[20:22]
    students.correct(KEY, asking(text).stored_question, "legal")
    students.correct(KEY, asking(text).stored_question, "no such label")
    students.correct(KEY, asking(other).stored_question, None)
    await teach(students, [(text, kind)])
    assert await answered(students, [(text, "legal")]) == 1
    assert await students.answer(KEY, asking(other)) is None


async def test_feedback_on_its_own_answers_changes_what_it_says_to_others(students):
    await teach(students, SEEN)
    for text, _ in tickets(120, seed=2, kinds=["billing"]):
        await students.answer(KEY, asking(text))
        students.correct(KEY, asking(text).stored_question, labelled("legal"))
    await students.settle()
    answers = [await students.answer(KEY, asking(text)) for text, _ in tickets(20, seed=3, kinds=["billing"])]
    assert sum(answer is not None and answer.text == labelled("legal") for answer in answers) > 14


async def test_held_out_answers_never_rest_on_the_question_itself(students):
    misled = (NEW[0][0], "account")
    await teach(students, [*SEEN[:50], misled, *SEEN[50:]])
    await teach(students, [(NEW[3][0], "account")])  # Too few for another fit.
    questions = [asking(text).stored_question for text, _ in (NEW[0], NEW[3], SEEN[-1])]
    held = await students.held_out(KEY, students.lesson_of(KEY, asking(NEW[1][0])), [*questions, 12345])
    assert [held[question].text for question in questions] == list(
        map(labelled, ["billing", "billing", "account"])
    )
    assert held.keys() == set(questions)


async def test_a_task_that_cannot_be_learned_is_never_answered_and_seldom_embedded(
    students, embeddings, monkeypatch
):
    monkeypatch.setattr(lesson, "HOPELESS_EXAMPLES", 100)
    monkeypatch.setattr(lesson, "SCARCE", 10)
    rng = Random(0)
    noise = [(text, rng.choice(COMMON)) for text, _ in tickets(300)]
    await teach(students, noise[:150])
    embeddings.texts.clear()
    assert await answered(students, noise) == 0 and embeddings.texts == []
    await teach(students, noise[150:])
    assert "cannot predict" in students.why_not(KEY) and 0 < len(embeddings.texts) < 40
    held = await held_out(students, noise)
    assert {own.text for own in held.values()} == {None}


async def test_it_starts_from_records_of_the_reference_and_their_right_answers(students):
    def record(text, kind, answer=None):
        samples = [
            Sample(5, text=labelled("legal"), tier="small"),
            Sample(5, text="{", tier="large", end="cut"),
            Sample(5, text=f"<think>Hmm</think>{labelled(kind)}", tier="large"),
        ]
        tiers = [Tier("small", "small"), Tier("large", "large")]
        return asking(text), Record(text, samples, text, answer=answer, tiers=tiers)

    textless = (asking("Not kept"), Record("0", [Sample(5)]))
    records = [record(*SEEN[0], answer="account"), *(record(*each) for each in SEEN[1:]), textless]
    assert await students.seed(records) == len(SEEN)
    assert await answered(students, NEW) > 0.8
    assert await answered(students, [(SEEN[0][0], "account")]) == 1
