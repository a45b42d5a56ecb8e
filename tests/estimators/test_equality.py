import json
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from thinkrate.estimators.answers import read_together, shape_of
from thinkrate.estimators.answers.equality import canonical, json_answer
from thinkrate.estimators.answers.numeric import quick_verdict

# Logs hold hashes of these keys, so they are spelled out.
KEYS = {
    "1/2": ["0.5", ".5", "0.50", r"\frac12", r"\dfrac{2}{4}", "½", "$\\tfrac 1 2$", "5e-1", "1 / 2"],
    "-1/2": [r"-\frac{1}{2}", r"\frac{-1}{2}", "−0.5", "-$0.50"],
    "5/2": [r"2\frac{1}{2}", "2 1/2", "2.5 hours"],
    "72": ["072", "72.", "+72", "**72**", r"72^\circ", "72°", r"72\%", r"72 \text{ cm}^2", "72 km/h"],
    "1200": [
        "1,200",
        "1{,}200",
        r"1\,200",
        r"\$1,\!200.00",
        "1200 dollars",
        r"1.2\times10^{3}",
        "1.2 thousand",
    ],
    "5": ["x = 5", "x_1=5", "f(2) = 5", "2 + 3 = 5", "m+n = 2+3 = 5", "Five", r"\mathbf{5}", r"x \approx 5"],
    "C": ["c", "(C)", r"\text{(C)}", r"\textbf{(C)}\; 9.54", "C) Jupiter", "Option C", r"(\mathrm{C})"],
    "new york": ["New York", r"\text{New  York}", "NEW YORK."],
    r"(3,\frac{\pi}{2})": [r"\left( 3, \dfrac{\pi}{2} \right)", r"(3,\frac{π}2)"],
    r"2\sqrt{3}": [r"2\sqrt3", "2√3", "2 sqrt(3)"],
    "3:45 pm": ["3:45 PM", "3:45p.m."],
}
APART = [
    ("2^{-70}", "2^{-71}"),
    (r"\pm 6", "6"),
    ("0.0000001", "0.0000002"),
    ("0.333", "1/3"),
    ("12345678901234567890", "12345678901234567891"),
    ("1 2", "12"),
    ("1, 200", "1200"),
    ("5 million", "5"),
    ("5 or more", "5"),
    ("5 miles north", "5 miles south"),
    ("3 pm", "3 am"),
    (r"3 \text{ PM}", r"3 \text{ AM}"),
    ("4 July", "4 June"),
    ("2x", "2"),
    (r"2\mathrm{i}", "2"),
    (r"\frac12 mgh", "0.5"),
    ("x >= 5", "5"),
    ("x < 5", "5"),
    ("x=1, y=2", "2"),
    (r"x=1 \quad y=2", "2"),
    ("x=1 or x=2", "2"),
    ("5x - 7y + 4 = 0", "0"),
    ("101_2", "101_3"),
    ("(A) and (C)", "A"),
    ("E. coli", "E"),
    ("no", "on"),
    ("C2H6", "C6H2"),
    ("1, 2, 3", "3, 2, 1"),
    ("2024-01-02", "2024-02-01"),
    ("3-1", "4-2"),
    ("1:2", "2:4"),
    ("1/0", "2/0"),
    ("7^{7^{7^{7}}}", "7^{7^{7^{8}}}"),
    ("9" * 5000, "9" * 5001),
]


@pytest.mark.parametrize(("key", "answer"), [(key, answer) for key in KEYS for answer in [key, *KEYS[key]]])
def test_spellings_of_one_value_share_a_key(key, answer):
    assert canonical(answer) == key


@pytest.mark.parametrize(("first", "second"), APART, ids=lambda answer: answer[:20])
def test_different_answers_are_told_apart_without_algebra(first, second):
    assert quick_verdict(canonical(first), canonical(second)) is False


@pytest.mark.parametrize(("first", "second"), [("m+n=127", "127"), ("204", "204_5")])
def test_a_labelled_value_equals_the_bare_one(first, second):
    assert quick_verdict(canonical(first), canonical(second)) is True


@settings(derandomize=True, deadline=None)
@given(st.integers(), st.integers(min_value=1))
def test_fractions_are_exact(top, bottom):
    key = str(Fraction(top, bottom))
    assert canonical(rf"\frac{{{top}}}{{{bottom}}}") == canonical(f"{top:,}/{bottom}") == key


PIECES = [*"{}()[]^_!=,./+- 019xe", r"\frac", r"\sqrt", r"\text{", r"\pm", r"\ln", r"\infty", "\\"]
formulas = st.lists(st.sampled_from(PIECES) | st.text(max_size=1), max_size=12).map("".join)


@settings(derandomize=True, deadline=None, max_examples=500)
@given(formulas, formulas)
def test_any_two_answers_get_the_same_verdict_either_way_round(first, second):
    first, second = canonical(first), canonical(second)
    assert quick_verdict(first, second) == quick_verdict(second, first)


def test_json_is_compared_by_value():
    assert json_answer('{ "b": [1.0, 1e2, -0], "a": "\\u00e9" }') == json_answer('{"a":"é","b":[1,100,0]}')
    assert json_answer("0.10000000000000000001") != json_answer("0.1")


@pytest.mark.parametrize(
    "text",
    ['{{"n":4}', "", "NaN", "{'n': 4}", "[" * 100_000, "[" * 200 + "]" * 200, "1e" + "9" * 30],
    ids=len,
)
def test_invalid_json_is_no_answer(text):
    assert json_answer(text) is None


values = st.recursive(
    st.none() | st.booleans() | st.integers(2, 1200) | st.text("aA 01.", max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("aA", max_size=1), inner),
    max_leaves=4,
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(values, values)
def test_json_answers_are_equal_only_if_their_values_are(first, second):
    keys = [canonical(json_answer(json.dumps(value, indent=1))) for value in (first, second)]
    assert quick_verdict(*keys) is (first == second)


def call(arguments, name="search", id="call_1"):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def tool_answer(calls):
    tools = [{"function": {"name": name}} for name in ("search", "Search")]
    return read_together(shape_of({"tools": tools}, []), [("", calls)])[0]


def test_tool_calls_are_compared_by_name_and_arguments():
    answer = tool_answer([call('{"q":{"a":1,"b":[2]}}')])
    assert answer == canonical(answer) == tool_answer([call('{"q":{"b":[2],"a":1}}', id="call_2")])
    assert answer != tool_answer([call('{"q":{"a":1,"b":[2]}}', name="Search")])
    assert tool_answer([call("")]) == tool_answer([call("{}")]) is not None
    assert tool_answer([call("{}"), call('{"q":')]) is None
    assert tool_answer([]) is None
