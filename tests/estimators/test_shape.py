import json
from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from thinkrate.estimators.answers import read_label, read_together, shape_of
from thinkrate.estimators.answers.agreement import Agreement
from thinkrate.estimators.answers.equality import canonical
from thinkrate.estimators.comparable import THRESHOLD, comparable
from training.comparable import read_prompts

TEXT = {"type": "string"}
HELLO = [("user", "Hello")]
STATED = [
    "Which is a fruit?\nA) Kale\nB) Fig\nC) Leek",
    "Какая планета больше?\nА) Марс\nБ) Юпитер\nВ) Венера",
    "Classify each message as billing, account or other.",
    "Klassifiziere den Text als Lob, Kritik oder Frage.",
    "次のレビューを「肯定」「否定」のいずれかに分類してください。",
    "Rate the reply from 1 to 5.",
    "请给下面的回答打分（1到10分）。",
    "Think, then end with Answer: <number>",
    'Start with "Verdict:" and then explain.',
    "Responde solo con el número.",
    "Réponds par oui ou non.",
    "Give the date as MM/DD/YYYY.",
    'Reply in JSON with the keys "vendor" and "total".',
]
OPEN = [
    'Write a Python function that parses JSON and returns the "name" key.',
    "Write a function that classifies a number as odd, even or zero, in Python.",
    "Please do three things: a) summarise it, b) translate it, c) shorten it.",
    'Return JSON with the keys "title" and "story".',
    "Schreibe ein Gedicht über Äpfel, Birnen oder Pflaumen.",
]


def under(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}


def tool(name, **properties):
    return {"type": "function", "function": {"name": name, "parameters": {"properties": properties}}}


@pytest.mark.parametrize("text", STATED)
def test_a_short_answer_is_stated_in_either_turn(text):
    assert shape_of({}, [("user", text)]).stated
    assert shape_of({}, [("system", text), ("user", "It came on Monday.")]).stated


def test_chat_prose_and_code_state_none():
    assert [text for text in OPEN if shape_of({}, [("user", text)]).stated] == []
    everyday = [[("user", text)] for text in read_prompts("held_out/everyday")]
    voted = sum(shape_of({}, turns).stated or comparable(turns) >= THRESHOLD for turns in everyday)
    assert voted <= 0.05 * len(everyday)


@pytest.mark.parametrize(
    ("body", "kind", "stated"),
    [
        (under({"properties": {"reasoning": TEXT, "label": TEXT}}), "json", True),
        (under({"properties": {"title": TEXT, "body": TEXT}}), "json", False),
        (under({"properties": {"a": {"$ref": "#/$defs/A"}}, "$defs": {"A": {"enum": [1]}}}), "json", True),
        (under({"$ref": "#"}), "json", False),
        ({"response_format": {"type": "json_object"}}, "json", False),
        ({"structured_outputs": {"choice": ["a", "b"]}}, "text", True),
        ({"tools": [tool("f", city=TEXT)]}, "agent", False),
        ({"tools": [tool("f", city=TEXT)], "tool_choice": "none"}, "text", False),
        ({"tools": [tool("f", city=TEXT)], "tool_choice": "required"}, "tool", True),
        ({"tools": [tool("f"), tool("g")], "tool_choice": "required"}, "agent", False),
    ],
)
def test_a_schema_or_a_tool_shows_the_shape(body, kind, stated):
    shape = shape_of(body, HELLO)
    assert (shape.kind, shape.stated) == (kind, stated)


@pytest.mark.parametrize(
    ("body", "prompt", "label", "reply"),
    [
        ({}, "Which?\nA) Kale\nB) Fig\nC) Leek", "Fig", "Answer: B"),
        ({}, "Was ist sieben geteilt durch zwei?", "3,5", "Antwort: 3,5"),
        (under({}), "Read it.", '{"total": 5.0, "reasoning": "Given."}', '{"reasoning": "So.", "total": 5}'),
        (
            {"tools": [tool("f", city=TEXT, unit={"default": "C"})]},
            "Weather?",
            '[{"name": "f", "arguments": {"city": "Oslo", "unit": "C"}}]',
            [{"function": {"name": "f", "arguments": '{"city": "Oslo"}'}}],
        ),
    ],
)
def test_a_label_is_read_as_a_reply_is(body, prompt, label, reply):
    shape = shape_of(body, [("user", prompt)])
    (answer,) = read_together(shape, [(reply, []) if isinstance(reply, str) else ("", reply)])
    assert canonical(read_label(label, shape)) == canonical(answer)


@pytest.mark.parametrize("ending", ["Toivottavasti tästä oli apua!", "Kerro, jos {} lisää."])
def test_a_shared_pleasantry_is_no_answer(ending):
    shape = shape_of({}, [("user", "Mikä on Australian pääkaupunki?")])
    replies = [
        ("Monet veikkaavat väärin.\n" + ending.format("haluat"), []),
        ("Vaikea sanoa.\n" + ending.format("tarvitset"), []),
    ]
    assert read_together(shape, replies) == [None, None]


def test_a_field_that_is_prose_in_one_sample_is_left_out_of_all_in_any_order():
    notes = ["Tuplalasku", "Asiakas kertoo, että häntä on laskutettu kahdesti.", "Lasku"]
    for order in permutations(notes):
        replies = [(json.dumps({"perustelu": note, "luokka": "lasku"}), []) for note in order]
        assert set(read_together(shape_of(under({}), HELLO), replies)) == {'{"luokka":"lasku"}'}


NAMES = "name arguments answer reasoning properties items $ref enum type anyOf function default schema"
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.sampled_from(["", "#", "#/items", "3,5 kg", "'", "a b c d e."]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(NAMES.split()), inner, max_size=3)
    ),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(values, st.lists(values, min_size=1, max_size=3), st.sampled_from([None, ["answer"], ["items.name"]]))
def test_any_schema_and_any_replies_can_be_read_and_counted(schema, replies, vote_on):
    function = {"name": "f", "parameters": schema}
    for body in (
        under(schema),
        {"tools": [{"function": function}]},
        {"tools": schema, "tool_choice": schema},
    ):
        shape, texts = shape_of(body, HELLO, vote_on), list(map(json.dumps, replies))
        calls = [("", [{"function": {"name": "f", "arguments": text}}]) for text in texts]
        assert shape.stated in (True, False)
        for answer in read_together(shape, [(text, []) for text in texts]) + read_together(shape, calls):
            assert answer is None or canonical(answer)
        assert read_label(texts[0], shape)
    agreement = Agreement([*replies, replies[0]])
    assert agreement.scores()[0] == agreement.scores()[-1]
    assert all(groups[0] == groups[-1] for groups in agreement.groups(0).values())


PIECES = [
    *"{}[]()\"':,.?\n 15%€万。",
    "Answer: ",
    "A) ",
    "B) ",
    "C) ",
    "json",
    "```",
    " or ",
    "Mai ",
    "2021",
    "<a>",
    "İ",
]
noise = st.lists(st.sampled_from(PIECES), max_size=25).map("".join)


@settings(derandomize=True, deadline=None, max_examples=400)
@given(noise, noise, noise)
def test_any_texts_can_be_read_together_and_equal_texts_alike(prompt, first, second):
    shape = shape_of({}, [("user", prompt)])
    answers = read_together(shape, [(first, []), (second, []), (first, [])])
    assert answers[0] == answers[2]
    assert all(answer is None or canonical(answer) for answer in answers)
    assert shape.stated in (True, False)
