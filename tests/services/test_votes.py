"""Votes through a real router, in which the samples under `win` are one group and it wins.

The cases are model-written. Those in `faults.jsonl` follow faults that users of similar tools reported.
"""

import json
from pathlib import Path

import pytest

from tests.support.serving import serving, settings_from
from tests.support.wire import MODEL, Say, in_thread, running_wire

CASES = [
    json.loads(line)
    for path in sorted(Path(__file__).with_name("votes").glob("*.jsonl"))
    for line in path.read_text(encoding="utf-8").splitlines()
]


@pytest.fixture(scope="module")
def routed(tmp_path_factory):
    with running_wire() as wire:
        settings = settings_from(upstream=[wire.url], state=tmp_path_factory.mktemp("state"))
        with in_thread(serving(settings, MODEL)) as served:
            yield wire, served


def say(sample, tokens):
    if isinstance(sample, str):
        return Say(sample, tokens, filler="")
    if "calls" not in sample:
        return Say(sample["text"], tokens, filler="", finish=sample["finish"])
    calls = [
        {
            "id": f"call_{index}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(given)},
        }
        for index, (name, given) in enumerate(sample["calls"])
    ]
    return Say(None, tokens, tool_calls=calls)


def vote(routed, samples, prompt="Read the document.", thinkrate=None, **request):
    """Later samples are shorter, so a tie goes against the first."""
    wire, served = routed
    wire.script(*(say(sample, 20 - index) for index, sample in enumerate(samples)))
    options = {"strategy": "vote", "samples": len(samples), "wait": True} | (thinkrate or {})
    reply = served.chat(prompt, options, **request)
    message = reply.choices[0].message
    calls = [[call.function.name, json.loads(call.function.arguments)] for call in message.tool_calls or ()]
    return {"calls": calls} if calls else message.content, reply.thinkrate


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_equal_answers_are_one_group_and_it_wins(routed, case):
    returned, receipt = vote(routed, case["win"] + case["lose"], case["prompt"], **case.get("request", {}))
    assert (receipt["votes"], returned in case["win"]) == (len(case["win"]), True), (
        receipt["answer"],
        receipt.get("alternatives"),
    )


def under_schema(**properties):
    schema = {"type": "object", "properties": properties}
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}}


def dumped(*values):
    return [json.dumps(value) for value in values]


TEXT, NUMBER = {"type": "string"}, {"type": "number"}
INVOICE = under_schema(vendor=TEXT, total=NUMBER, currency=TEXT)


def test_stated_confidence_does_not_vote(routed):
    stated = [("billing", 0.95), ("billing", 0.92), ("account", 0.9)]
    samples = dumped(*({"label": label, "confidence": confidence} for label, confidence in stated))
    returned, receipt = vote(routed, samples, response_format={"type": "json_object"})
    assert (json.loads(returned)["label"], receipt["votes"], list(receipt["fields"])) == (
        "billing",
        2,
        ["label"],
    )


@pytest.mark.parametrize("form", ["schema", "forced call", "invoice"])
def test_structured_requests_are_voted_on_by_default(routed, form):
    wire, served = routed
    fields = {"reasoning": TEXT, "label": TEXT}
    tool = {"type": "function", "function": {"name": "classify", "parameters": {"properties": fields}}}
    request = {
        "schema": under_schema(**fields),
        "forced call": {
            "tools": [tool],
            "tool_choice": {"type": "function", "function": {"name": "classify"}},
        },
        "invoice": INVOICE,
    }[form]

    def respond(_, index):
        value = (
            {"vendor": "Acme", "total": 5}
            if form == "invoice"
            else {"reasoning": f"No. {index}", "label": "a"}
        )
        return say({"calls": [["classify", value]]} if form == "forced call" else json.dumps(value), 20)

    wire.respond = respond
    assert served.chat("I was charged twice.", {"effort": "high"}, **request).thinkrate["votes"] > 1


def test_the_sample_that_agrees_best_on_each_field_is_returned_whole(routed):
    right = {"vendor": "Acme", "total": 12, "currency": "EUR"}
    samples = dumped(right, right | {"vendor": "Acne"}, right | {"total": 21}, right | {"currency": "USD"})
    returned, receipt = vote(routed, samples, **INVOICE)
    assert returned == samples[0]
    assert receipt["fields"].keys() == right.keys()


def test_lists_are_aligned_before_they_are_counted(routed):
    pen, ink, pad = ({"item": item, "count": count} for item, count in [("pen", 2), ("ink", 1), ("pad", 5)])
    orders = [
        [pen, ink, pad],
        [pad, pen, ink],
        [ink, pad, pen],
        [pen, ink | {"count": 7}],
        [pen, ink | {"count": 7}],
    ]
    samples = dumped(*({"lines": lines} for lines in orders))
    assert vote(routed, samples, **under_schema(lines={"type": "array"}))[0] in samples[:3]


def test_case_keeps_fields_apart_but_does_not_decide_the_winner(routed):
    samples = dumped({"city": "Paris"}, {"city": "paris"}, {"city": "Lyon"})
    returned, receipt = vote(routed, samples, **under_schema(city=TEXT))
    assert (returned in samples[:2], receipt["votes"]) == (True, 1)


def test_vote_on_names_the_fields_that_count(routed):
    rows = [("Acme", 12), ("Acme Ltd", 12), ("Acme", 21)]
    samples = dumped(*({"vendor": vendor, "sum": {"total": total}} for vendor, total in rows))
    returned, receipt = vote(routed, samples, thinkrate={"vote_on": ["sum.total"]}, **INVOICE)
    assert (returned in samples[:2], receipt["votes"], list(receipt["fields"])) == (True, 2, ["sum.total"])


def test_valid_json_is_returned_before_json_that_had_to_be_repaired(routed):
    samples = ['{"answer": "7"}', "{'answer': '7',}", '{"answer": "7"']
    returned, receipt = vote(routed, samples, 'What is 3 + 4? Reply as JSON with the key "answer".')
    assert (returned, receipt["votes"]) == (samples[0], 3)


@pytest.mark.parametrize(("abstentions", "answers", "abstains"), [(2, 1, False), (3, 1, True), (3, 2, False)])
def test_abstentions_win_only_by_two_over_all_answers(routed, abstentions, answers, abstains):
    samples = ["Answer: Oslo", "Answer: Bern"][:answers] + ["I don't know."] * abstentions
    assert (vote(routed, samples, "Where was she born?")[0] == "I don't know.") is abstains


def test_replies_in_words_outvote_a_stray_tool_call(routed):
    tools = [{"type": "function", "function": {"name": "refund", "parameters": {}}}]
    samples = ["Which order do you mean?"] * 3 + [{"calls": [["refund", {}]]}]
    assert vote(routed, samples, "I have a question.", tools=tools)[0] == samples[0]


def function(name, **properties):
    return {"type": "function", "function": {"name": name, "parameters": {"properties": properties}}}


def test_calls_that_differ_only_in_their_prose_are_one_group(routed):
    summaries = ["The customer wants a manager.", "Angry about a late parcel", "Asks for a person"]
    samples = [{"calls": [["hand_over", {"summary": summary}]]} for summary in summaries]
    samples += [{"calls": [["look_up", {"order": "A1"}]]}] * 2
    tools = [function("hand_over", summary=TEXT), function("look_up", order=TEXT)]
    returned, receipt = vote(routed, samples, tools=tools)
    assert (returned["calls"][0][0], receipt["votes"]) == ("hand_over", 3)


@pytest.mark.parametrize("wait", [True, False])
@pytest.mark.parametrize("name", ["count", "answer"])
@pytest.mark.parametrize("form", ["schema", "free call"])
def test_an_invalid_sample_never_wins_over_a_valid_one(routed, form, name, wait):
    fields, values = {name: {"type": "integer"}}, [{name: 7}, {name: "7"}, {name: "7"}]
    if form == "schema":
        samples, request = dumped(*values), under_schema(**fields)
    else:
        samples, request = (
            [{"calls": [["add", value]]} for value in values],
            {"tools": [function("add", **fields)]},
        )
    assert vote(routed, samples, thinkrate={"wait": wait}, **request)[0] == samples[0]


def test_a_comparison_that_runs_out_of_time_is_in_the_receipt(routed, monkeypatch):
    monkeypatch.setattr("thinkrate.router.grouping.WAIT_SECONDS", 0)
    _, receipt = vote(routed, [r"\boxed{2}", r"\boxed{\sqrt{4}}", r"\boxed{\sqrt{4}}"], "What is 1 + 1?")
    assert any("could not be compared in time" in warning for warning in receipt["warnings"])


def test_a_date_in_the_wrong_format_votes_only_beside_one_in_the_right_format(routed):
    prompt = "Today is 4 August 1997. What was yesterday's date in MM/DD/YYYY?"
    proper, loose = ["A: 08/03/1997", "A: 08/05/1997"], ["A: 8/3/1997", "A: August 3, 1997"]
    returned, receipt = vote(routed, [*proper, *loose], prompt)
    assert (returned, receipt["votes"]) == (proper[0], 3)
    assert vote(routed, [proper[1], *loose], prompt)[0] == proper[1]


def test_among_equal_answers_one_in_the_requested_format_is_returned(routed):
    prompt = 'Which is a fruit?\nA: Kale\nB: Fig\nC: Leek\n\nEnd with: Action: Answer("LETTER")'
    samples = ['Figs grow on trees.\nAction: Answer("B")', "The answer is B.", "B"]
    returned, receipt = vote(routed, samples, prompt)
    assert (returned, receipt["votes"]) == (samples[0], 3)
