"""What a cascade is told of a reply, beside its answer: if it is valid, its free text, classes and tokens."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.estimators.test_shape import noise, values
from thinkrate.estimators.answers import ABSTAINED, labels_of
from thinkrate.estimators.answers.equality import canonical
from thinkrate.estimators.answers.samples import SampleReader
from thinkrate.estimators.answers.spans import answer_tokens
from thinkrate.estimators.comparable import expectation
from thinkrate.router.query import Query

TEXT, COUNT, FLAG = {"type": "string"}, {"type": "integer"}, {"type": "boolean"}
KINDS = {"enum": ["ok", "fraud"]}
LETTER = "Thank you for writing to us. We looked into your order with care, and we {} refund it today."
PLANETS = "Which planet is largest?\nA) Mars\nB) Venus\nC) Jupiter"
APPLES = "Tom has 24 apples and eats 2 a day. How many are left after 3 days?"


def shaped(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def under(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "r", "schema": schema}}}


def tool(name, /, **properties):
    return {"type": "function", "function": {"name": name, "parameters": shaped(**properties)}}


def call(name, /, **arguments):
    return {"function": {"name": name, "arguments": json.dumps(arguments)}}


def query(prompt="Read the document.", **request):
    return Query.parse({"model": "m", "messages": [{"role": "user", "content": prompt}]} | request)


def parts(reply):
    """A reply is its text, an object, a list of calls, or a pair of text and calls."""
    if isinstance(reply, dict):
        return json.dumps(reply), []
    return (reply, []) if isinstance(reply, str) else ("", reply) if isinstance(reply, list) else reply


def read(asked, *replies, cascade=True):
    samples = SampleReader(asked.shape, expected=expectation(asked.shape, None), cascade=cascade)
    for reply in replies:
        samples.add(*parts(reply))
    return samples.readings


JSON = {"response_format": {"type": "json_object"}}
FREE = {"tools": [tool("count", n=COUNT), tool("stop")]}
FORCED = FREE | {"tool_choice": {"type": "function", "function": {"name": "count"}}}
ALLOWED = {
    "type": "allowed_tools",
    "allowed_tools": {"mode": "auto", "tools": [{"function": {"name": "stop"}}]},
}
NESTED = shaped(a={"$ref": "#/$defs/A"}) | {"$defs": {"A": {"type": "array", "items": {"$ref": "#"}}}}


@pytest.mark.parametrize(
    ("request_", "valid", "invalid"),
    [
        (under(shaped(label=KINDS)), {"label": "ok"}, {"label": "unsure"}),
        (under(shaped(n=COUNT)), '<think>So.</think>{"n": 7.0}', {"n": "7"}),
        (under(shaped(n=COUNT, m=COUNT)), {"n": 1, "m": 2}, {"n": 1}),
        (under(shaped(id={"pattern": r"^\d{3}$"})), {"id": "123"}, {"id": "12"}),
        (under(shaped(n=COUNT | {"nullable": True})), {"n": None}, {"n": "none"}),
        (under(NESTED), {"a": [{"a": []}]}, {"a": [{"a": 1}]}),
        (JSON, {"n": 1}, '```json\n{"n": 1}\n```'),
        (JSON, {"n": 1}, '{"n": NaN}'),
        ({"structured_outputs": {"choice": ["yes", "no"]}}, "no", "maybe"),
        (FREE, [call("count", n=7)], [call("count", n=7), call("count", n="7")]),
        (FREE, "No tool is needed.", [call("delete")]),
        (
            FREE,
            [{"function": {"name": "stop", "arguments": ""}}],
            [{"function": {"name": "stop", "arguments": "{"}}],
        ),
        (FREE | {"tool_choice": "required"}, [call("stop")], "No tool is needed."),
        (FREE | {"tool_choice": "none"}, "Seven.", [call("stop")]),
        (FREE | {"tool_choice": ALLOWED}, [call("stop")], [call("count", n=7)]),
        (FREE | under(shaped(n=COUNT)), {"n": 7}, "Seven."),
        (FORCED, [call("count", n=7)], [call("stop")]),
        (FORCED, [call("count", n=7)], {"n": 7}),
        (
            {"tools": [{"type": "custom", "custom": {"name": "sh"}}]},
            [{"custom": {"name": "sh"}}],
            [call("ls")],
        ),
    ],
)
def test_a_reply_that_breaks_the_request_is_invalid(request_, valid, invalid):
    assert [reading.invalid for reading in read(query(**request_), valid, invalid)] == [False, True]


DOUBLING = {f"a{n}": {"allOf": [{"$ref": f"#/$defs/a{n + 1}"}] * 2} for n in range(60)} | {"a60": {}}


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "dict"},
        {"type": "integer", "$ref": "#/$defs/missing"},
        {"type": "integer", "$ref": "#/$defs/a0", "$defs": DOUBLING},
        {"pattern": "^(?!a)"},
        {"pattern": "(a{1,100}){1,100}b"},
        {"type": "integer", "description": "x" * 200_000},
    ],
)
def test_a_schema_that_cannot_be_run_quickly_makes_nothing_invalid(schema):
    assert not read(query(**under(schema)), json.dumps("a" * 5000))[0].invalid


def test_a_pattern_cannot_backtrack():
    assert read(query(**under({"pattern": "^(a+)+$"})), json.dumps("a" * 5000 + "b"))[0].invalid


def test_a_schema_fetches_nothing(wire, tmp_path):
    fetched = []
    wire.routes["/integer.json"] = fetched.append
    (tmp_path / "integer.json").write_text(json.dumps(COUNT))
    for address in (f"{wire.url}/integer.json", (tmp_path / "integer.json").as_uri()):
        for keyword in ("$ref", "$schema"):
            assert not read(query(**under({keyword: address})), '"seven"')[0].invalid
    assert fetched == []


def test_a_lone_sample_is_validated_only_once_another_follows():
    samples = SampleReader(query(**under(shaped(n=COUNT))).shape)
    assert not samples.add('{"n": "7"}', [], lone=True).invalid
    samples.add('{"n": 7}', [])
    assert [(one.invalid, one.answer) for one in samples.readings] == [(True, None), (False, '{"n":7}')]


def test_where_no_sample_can_meet_the_schema_the_invalid_ones_vote():
    asked, fenced = query(**JSON), '```json\n{"answer": 7}\n```'
    assert [one.answer for one in read(asked, *[fenced] * 3, cascade=False)] == ["7"] * 3
    assert [one.answer for one in read(asked, *[fenced] * 3, {"answer": 8}, cascade=False)] == [None] * 3 + [
        "8"
    ]


def relation(asked, first, second):
    """What a cascade makes of two replies."""
    one, other = read(asked, first, second)
    if one.answer and other.answer and canonical(one.answer) != canonical(other.answer):
        return "different"
    return "judged" if one.free_text and other.free_text else "same" if one.answer and other.answer else None


@pytest.mark.parametrize(
    ("name", "first", "second", "expected"),
    [
        ("reasoning", "It is plainly so.", "Obvious", "same"),
        ("reason", "It is under the limit.", "Within policy", "same"),
        ("confidence", 0.9, "high", "same"),
        ("probability", 0.9, 0.6, "same"),
        ("label_confidence", 0.9, 0.6, "same"),
        ("discounts", [], None, "same"),
        ("contact", "(202) 555-0143", "202-555-0143", "same"),
        ("message", LETTER.format("will"), LETTER.format("cannot"), "judged"),
        ("viesti", LETTER.format("will"), LETTER.format("cannot"), "judged"),
        ("email", {"body": LETTER.format("will")}, {"body": LETTER.format("cannot")}, "judged"),
        ("summary", "Charged twice", "Refund wanted", "judged"),
        ("notes", "None", "The ticket came with the claim.", "judged"),
        ("points", ["The parcel came two days late."], ["The parcel never came at all."], "judged"),
        ("steps", ["Boil the water.", "Add salt."], ["Freeze the water."], "judged"),
        ("sources", ["page 2"], ["page 9"], "judged"),
        ("cancellation_reason", "Moved abroad in May", "The price went up", "judged"),
        ("reason", "damaged", "It came very late.", "judged"),
        ("rain_probability", 0.1, 0.9, "judged"),
        ("reason", "damaged", "late", "different"),
        ("reasons", ["damaged"], ["late"], "different"),
        ("sentiment_analysis", "positive", "negative", "different"),
        ("confidential", True, False, "different"),
        ("confidentiality", "public", "secret", "different"),
        ("confidence_interval", [1, 2], [1, 9], "different"),
        ("description", "blue cotton shirts", "grey wool socks", "different"),
        ("content", "for row in rows: print(row[0], end='')", "for row in rows: print(row[1])", "different"),
        ("host", "10.1.11.1", "10.11.1.1", "different"),
    ],
)
def test_a_fields_type_and_value_say_how_it_is_compared(name, first, second, expected):
    assert relation(query(**JSON), {"urgent": True, name: first}, {"urgent": True, name: second}) == expected


@pytest.mark.parametrize(
    ("name", "first", "second", "expected"),
    [
        ("thought", "I should pass this on to a person.", "Pass it on.", "same"),
        ("summary", "The customer wants a refund.", "Angry about a late parcel", "judged"),
        ("reason", "The lid was cracked", "Came too late", "judged"),
        ("message", LETTER.format("will"), LETTER.format("cannot"), "judged"),
        ("message", "see you at noon", "see you at nine", "different"),
        (
            "command",
            "echo all of the tests have passed today",
            "echo none of the tests have run",
            "different",
        ),
        (
            "input",
            "select name from users where age is not null and a is b",
            "select 1 from users",
            "different",
        ),
        (
            "content",
            "def f(a):\n    return a if a is not None else b",
            "def f(a):\n    return b",
            "different",
        ),
        ("path", "my notes/on the trip to the sea.txt", "my notes/on the trip to the hills.txt", "different"),
        ("confidence", 0.95, 0.99, "different"),
    ],
)
def test_a_free_calls_prose_is_judged_and_its_code_compared(name, first, second, expected):
    asked = query('Tell Ann "see you at noon", and not "see you at nine".', tools=[tool("act"), tool("stop")])
    assert relation(asked, [call("act", **{name: first})], [call("act", **{name: second})]) == expected


SHOP = '{"name": "Fig Tree", "categories": "Cafes, Bakeries, Delis", "stars": 4.5, "opened": 1998}'
ABOUT = "Fig Tree is a small {} cafe by the harbour, known for bread. " * 3 + "It has a rating of 4.5 stars."
CODE = "def total(rows):\n    if not rows:\n        return {}\n    return len(rows) + 1"
SORT_AND_WRITE = 'Classify it as billing or other, then write a short reply. End with "Category:".'


@pytest.mark.parametrize(
    ("asked", "first", "second", "expected"),
    [
        (
            query(APPLES),
            "24 - 6 = 18\nSo he has 18.",
            "He eats six of them in all. " * 9 + "That leaves 18.",
            "same",
        ),
        (query(PLANETS), "It outweighs all the others. " * 9 + "So Jupiter is largest.", "C", "same"),
        (query("Route this ticket."), "billing", "Billing.", "same"),
        (query("Hmm."), "Add them up.\n\\boxed{7}", "Count them.\n\\boxed{7}", "same"),
        (query(**FREE), ("One moment.", [call("stop")]), [call("stop")], "same"),
        (query(**JSON), {"steps": ["Halve it."], "answer": 4}, {"steps": ["Guess."], "answer": 4}, "same"),
        (
            query(**JSON, thinkrate={"vote_on": ["n"]}),
            {"n": 1, "body": LETTER},
            {"n": 1, "body": "No."},
            "same",
        ),
        (query(**JSON), {"answer": LETTER * 2}, {"answer": LETTER * 3}, "judged"),
        (query(**FREE), (LETTER * 4, [call("stop")]), (LETTER * 5, [call("stop")]), "judged"),
        (query(**FREE), "All done, under case #12.", "It failed, under case #12.", "judged"),
        (query("Write a kind note."), LETTER.format("will"), LETTER.format("cannot"), "judged"),
        (query("Translate into Czech. Yes."), "Ano.", "Jo.", "judged"),
        (query(f"Describe this shop.\n{SHOP}"), ABOUT.format(*"abc"), ABOUT.format(*"def"), "judged"),
        (query("Calculate how many rows there are, plus 1."), CODE.format(0), CODE.format(1), "judged"),
        (query(SORT_AND_WRITE), f"{LETTER}\nCategory: billing", f"{LETTER * 2}\nCategory: billing", "judged"),
    ],
)
def test_writing_is_judged_and_reasoning_is_not(asked, first, second, expected):
    assert relation(asked, first, second) == expected


def test_replies_that_decline_a_call_are_still_free_text():
    readings = read(query(**FREE), "Which order?", "We cannot refund it.", [call("stop")])
    assert [(one.answer == ABSTAINED, one.free_text) for one in readings] == [(True, True)] * 2 + [
        (False, False)
    ]


ORDER = shaped(
    reasoning=TEXT,
    confidence={"enum": ["low", "high"]},
    urgent={"anyOf": [FLAG, {"type": "null"}]},
    lines={"type": "array", "items": {"$ref": "#/$defs/Line"}},
) | {"$defs": {"Line": shaped(sku=TEXT, state={"enum": ["lost", "late"]})}}
LINES = [{"sku": "a", "state": "late"}, {"sku": "b", "state": "lost"}, {"sku": "c", "state": "late"}]
FILLED = {"reasoning": "So.", "confidence": "low", "urgent": True, "lines": LINES}
STATES = ["lines.state=late", "lines.state=lost"]


@pytest.mark.parametrize(
    ("request_", "reply", "own", "others"),
    [
        (under(shaped(label=KINDS)), {"label": "fraud"}, ["label=fraud"], ["label=ok"]),
        (under(shaped(label={"enum": ["Yes.", "No."]})), {"label": "No."}, ["label=No."], ["label=Yes."]),
        (
            under(shaped(label={"enum": ["I don't know"]})),
            {"label": "I don't know"},
            ["label=I don't know"],
            [],
        ),
        (under(shaped(answer=FLAG)), {"answer": False}, ["answer=false"], ["answer=true"]),
        (
            under(shaped(result=shaped(n={"enum": [1, 2]}))),
            {"result": {"n": 2}},
            ["result.n=2"],
            ["result.n=1"],
        ),
        (under(shaped(label={"items": KINDS})), {"label": ["ok"]}, ["label=ok"], ["label=fraud"]),
        (under(KINDS), '"ok"', ["value=ok"], ["value=fraud"]),
        (under(ORDER), FILLED, [*STATES, "urgent=true"], ["urgent=false"]),
        (under(ORDER) | {"thinkrate": {"vote_on": ["lines.state"]}}, FILLED, STATES, []),
        (
            {"tools": [tool("f", kind=KINDS)], "tool_choice": "required"},
            [call("f", kind="ok")],
            ["kind=ok"],
            ["kind=fraud"],
        ),
        ({"tools": [tool("f", kind=KINDS), tool("g")]}, [call("f", kind="ok")] * 2, ["f"], ["g"]),
        (FREE, "42", [], ["count", "stop"]),
        ({"structured_outputs": {"choice": ["Spam", "Ham"]}}, "Spam", ["spam"], ["ham"]),
    ],
)
def test_an_answers_labels_are_among_those_that_the_request_lists(request_, reply, own, others):
    asked = query(**request_)
    assert list(labels_of(read(asked, reply)[0].answer, asked.shape)) == own
    assert asked.shape.labels == {*own, *others}


def test_where_nothing_is_listed_the_answer_is_its_own_label():
    text, json_ = query().shape, query(**JSON).shape
    assert labels_of("0.50", text) == labels_of("1/2", json_) == ("1/2",)
    assert labels_of('{"n":7,"spam":true}', json_) == ("spam=true",)
    assert len(labels_of(json.dumps({f"f{n}": True for n in range(40)}), json_)) == 16
    assert labels_of(None, text) == labels_of(ABSTAINED, json_) == ()
    assert text.labels == json_.labels == frozenset()


def own_tokens(asked, reply, marked):
    """`marked` is what the engine's tokens spell, with «these» around the answer's own."""
    tokens = re.findall(r"«[^»]*»|\s*\w+|\s*[^\w\s«]|\s+", marked)
    wanted = [place for place, token in enumerate(tokens) if token.startswith("«")]
    plain = [token.strip("«»") for token in tokens]
    text, calls = parts(reply or "".join(plain))
    reading = read(asked, (text, calls))[0]
    return answer_tokens(reading, text.rpartition("</think>")[2], calls, asked.shape, plain), wanted


@pytest.mark.parametrize(
    ("asked", "reply", "marked"),
    [
        (query(PLANETS), None, "«C»"),
        (query(PLANETS), None, "A big one, so not B.\nAnswer:« A»\nA is right."),
        (query(PLANETS), None, "The largest is« Jup»«iter»."),
        (query(PLANETS), "C", "<think>Answer: C, or B?</think>«C»<|im_end|>"),
        (query(PLANETS), "C", "It must be C.«C»"),
        (query(APPLES), None, "24 - 6 = 18, so \\boxed{«1»«8»}, and 18 + 6 = 24."),
        (query(APPLES), None, "He has« 18» apples.\nNote that 180 is wrong."),
        (query('Start with "Rating:"'), None, "Rating:« 0»\nRationale: It gets 0 for style."),
        (
            query(**JSON),
            None,
            '{"reasoning": "The \\"label\\": \\"ok\\"", "label": "«ok»", "confidence": 0.9}',
        ),
        (query(**JSON), None, '{"steps": [{"answer": 3}], "answer":« 4»}'),
        (query(**JSON), None, '{"lines": [{"n": «2», "ok": «true»}], "summary": "Two of them came."}'),
        (query('Reply in JSON with "answer".'), None, 'If {x} is "odd:\n```json\n{"answer": "«7»"}\n```'),
        (query(**under(KINDS)), None, '"«fra»«ud»"'),
        (query(**JSON), {"why": "好", "n": 7}, '{"why": "\ufffd\ufffd", "n": «7»}'),
        (query(**FORCED), [call("count", n=7)], '<think>{"n": 6}</think>{"n":«7»}'),
        (
            query(**FREE),
            [call("count", n=7), call("stop")],
            '<call>{"name": "«count»", "arguments": {"n": «7»}}</call><call>{"name": "«stop»"}</call>',
        ),
        (query(**FORCED), [call("count", n=7)], "Counting 7."),
        (query(APPLES), "Answer: 18", "x x x"),
        (query(APPLES), None, "I don't know."),
    ],
)
def test_the_answers_own_tokens_are_found(asked, reply, marked):
    found, wanted = own_tokens(asked, reply, marked)
    assert found == wanted


@settings(derandomize=True, deadline=None, max_examples=200)
@given(values, values, noise, st.integers(1, 5))
def test_any_schema_and_reply_have_facts(schema, value, text, size):
    dumped, function = json.dumps(value), {"name": "f", "parameters": schema}
    for request_ in (under(schema), {"tools": [{"function": function}]}, {}):
        asked = query(text, **request_)
        for said, calls in (
            (dumped, []),
            (text, []),
            (text, [{"function": {"name": "f", "arguments": dumped}}]),
        ):
            (reading,) = read(asked, (said, calls))
            tokens = re.findall(rf"(?s).{{1,{size}}}", said + dumped)
            assert set(answer_tokens(reading, said, calls, asked.shape, tokens)) <= set(range(len(tokens)))
            assert reading.answer is not None or reading.free_text
            assert len(labels_of(reading.answer, asked.shape)) <= 16
        assert all(isinstance(label, str) for label in asked.shape.labels)


def test_in_a_cascade_a_date_in_another_pattern_than_was_asked_for_is_invalid():
    asked = query("Today is 6/25/2019. What is the date tomorrow in MM/DD/YYYY?")
    loose, proper = read(asked, "The answer is 6/26/2019.", "The answer is 06/26/2019.")
    assert (loose.invalid, proper.invalid) == (True, False)
