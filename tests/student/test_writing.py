"""Which queries a student stands aside from, and what it writes for the others."""

import json

import jsonschema_rs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai.types.chat import ChatCompletion

from tests.student.teaching import SCHEMA, asking, shaped, under
from thinkrate.estimators.student.labels import BareLabels, SchemaLabels, Unwritable
from thinkrate.estimators.student.passages import Passages
from thinkrate.router.execution.replies.reply import Reply
from thinkrate.router.execution.student.writer import applies
from thinkrate.router.query import Query

TOOLS = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in ("sort", "other")]
NAMED = {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "other"}}}
PICTURE = [{"type": "text", "text": "This?"}, {"type": "image_url", "image_url": {"url": "data:,"}}]


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        (asking("Hi", n=2), "several replies"),
        (asking("Hi", logprobs=True), "`logprobs`"),
        (asking("Hi", prompt_logprobs=0), "`prompt_logprobs`"),
        (asking("Hi", web_search_options={}), "`web_search_options`"),
        (asking(PICTURE), "image"),
        (asking("Hi", earlier=[{"role": "user", "content": PICTURE}]), "image"),
        (asking("word " * 2000), "8,000 characters"),
        (asking("Hi", form={"tools": TOOLS}), "whether to call"),
        (asking("Hi", form={"tools": TOOLS, "tool_choice": "required"}), "whether to call"),
        (asking("Hi", form=under(shaped(why={"type": "string"}, ok={"type": "boolean"}))), "`why`"),
        (asking("Hi", form=under(shaped(a={"anyOf": [{"enum": [1]}, {"type": "string"}]}))), "`a`"),
        (asking("Hi", form=under(shaped(tags={"type": "array", "items": {"enum": [1]}}))), "`tags`"),
        (asking("Hi", form=under(shaped(next={"$ref": "#"}))), "`next.next"),
        (asking("Hi", form=under(shaped(**{f"f{n}": {"type": "boolean"} for n in range(17)}))), "16 fields"),
        (asking("Hi", form=under(shaped(tags={"enum": [["a"], ["b"]]}))), "`tags` is not an enum"),
        (Query.parse({"model": "m", "messages": [{"role": "assistant", "content": "I"}]}), "not a user's"),
    ],
)
def test_it_says_why_it_cannot_write_a_reply(query, cause):
    assert cause in applies(query)


@pytest.mark.parametrize(
    ("form", "text", "tool"),
    [
        (under(SCHEMA), '{"label": "legal"}', None),
        (under({"enum": ["a", "b"]}), '"b"', None),
        ({"guided_choice": ["yes", "nö"]}, "nö", None),
        ({"structured_outputs": {"choice": ["yes", "no"]}}, "no", None),
        ({"logprobs": False, "n": 1}, " Spam.\n", None),
        ({"response_format": {"type": "json_object"}}, '{"spam":true}', None),
        (NAMED, '{"label": "account"}', "other"),
        ({"tools": TOOLS[:1], "tool_choice": "required"}, '{"label": "account"}', "sort"),
    ],
)
def test_what_it_writes_is_a_chat_completion_that_it_can_read_back(form, text, tool):
    writer, reply = applies(asking("Hi", form=form)), Reply()
    label = writer.labels.read(text)
    response = writer.response(writer.labels.write(label), "main")
    message = ChatCompletion.model_validate(response).choices[0].message
    reply.add(response)
    assert writer.read(reply.text(), reply.tool_calls) == label
    assert reply.usage["total_tokens"] == 0
    if tool:
        [call] = message.tool_calls
        assert (call.function.name, call.function.arguments, reply.finish_reason) == (
            tool,
            text,
            "tool_calls",
        )
        assert call.id != writer.response(text, "main")["choices"][0]["message"]["tool_calls"][0]["id"]
    else:
        assert (message.content, reply.finish_reason) == (text, "stop")


@pytest.mark.parametrize("text", ["", "no", '{"ok": 1}', '{"ok": true, "note": "x"}', "{}", "[" * 5000])
def test_a_reply_that_it_could_not_have_written_has_no_label(text):
    labels = SchemaLabels(shaped(ok={"type": "boolean"}))
    assert labels.read(text) is None
    assert labels.read('{ "ok":true }') == (1,)


def test_another_tool_a_second_call_or_text_beside_the_call_has_no_label():
    writer = applies(asking("Hi", form=NAMED))
    right, wrong = (
        {"function": {"name": name, "arguments": '{"label": "legal"}'}} for name in ("other", "sort")
    )
    assert writer.read("", [right]) == (3,)
    assert [writer.read("", [wrong]), writer.read("", [right, right]), writer.read("Done", [right])] == [
        None
    ] * 3


LEAVES = st.sampled_from(
    [
        {"type": "boolean"},
        {"type": ["boolean", "null"]},
        {"enum": ["a", 'é"', 1, True, None]},
        {"anyOf": [{"$ref": "#/$defs/kind"}, {"type": "null"}]},
        {"oneOf": [{"const": "x"}, {"const": "y"}]},
        {"allOf": [{"$ref": "#/$defs/kind"}]},
    ]
)


def objects(members):
    return st.dictionaries(st.sampled_from("abc"), members, min_size=1).map(lambda own: shaped(**own))


@given(objects(LEAVES | objects(LEAVES)), st.data())
def test_every_label_is_valid_under_its_schema_and_reads_back(schema, data):
    schema = schema | {"$defs": {"kind": {"enum": ["p", "q"]}}}
    labels = SchemaLabels(schema)
    label = tuple(data.draw(st.integers(0, len(field.values) - 1)) for field in labels.fields)
    assert jsonschema_rs.is_valid(schema, json.loads(labels.write(label)))
    assert labels.read(labels.write(label)) == label


KEYWORDS = st.sampled_from(["properties", "required", "enum", "type", "anyOf", "allOf", "$ref", "const", "a"])
ODD = st.recursive(
    st.sampled_from([None, 1, "boolean", "null", "#", "#/a"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYWORDS, inner, max_size=3),
    max_leaves=12,
)


@given(ODD)
def test_a_malformed_schema_is_read_or_declined(schema):
    try:
        labels = SchemaLabels(schema)
    except Unwritable as reason:
        assert str(reason).endswith(".")
    else:
        assert labels.read(labels.write((0,) * len(labels.fields))) is not None


def test_an_optional_field_may_be_left_out():
    labels = SchemaLabels(shaped(ok={"type": "boolean"}, sure={"type": "boolean"}) | {"required": ["ok"]})
    assert labels.write(labels.read('{"ok": true}')) == '{"ok": true}'


def test_feedback_names_a_bare_label_but_its_own_text_is_never_written():
    labels = BareLabels()
    spam, clean = labels.read("Label: Spam."), labels.read("not spam")
    assert [labels.read_feedback(text) for text in ("spam", "Not spam", "")] == [spam, clean, None]
    assert labels.write(labels.read_feedback("Visit my shop")) is None


def test_instructions_are_taken_out_only_as_often_as_every_message_has_them():
    first, second = (
        Passages(f"Pick one of:\nrefund\nother\nText: {text}\nAnswer:") for text in ("Hi.", "refund")
    )
    fixed = list((first.hashes() & second.hashes()).elements())
    assert (first.without(fixed), second.without(fixed)) == ("Hi.", "refund")
    assert not Passages("Pick two of:\nrefund\nother\nText: Hi.\nAnswer:").holds(fixed)
