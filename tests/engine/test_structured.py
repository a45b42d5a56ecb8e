"""A classification under a JSON schema, voted on by its label, on real vLLM."""

import json
from collections import Counter

import pytest

from tests.support.wire import eventually
from thinkrate.router.learning.log.episodes import record_of

pytestmark = pytest.mark.engine

TICKET = 'Classify this ticket as billing or shipping, in JSON: "I was charged twice for a parcel."'
SCHEMA = {
    "type": "object",
    "properties": {
        "reasoning": {"type": "string", "minLength": 20, "maxLength": 40},
        "label": {"type": "string", "enum": ["billing", "shipping"]},
    },
    "required": ["reasoning", "label"],
    "additionalProperties": False,
}
FORMAT = {"type": "json_schema", "json_schema": {"name": "ticket", "strict": True, "schema": SCHEMA}}


@pytest.mark.parametrize("options", [{}, {"strategy": "vote", "samples": 5}], ids=["auto", "vote"])
def test_samples_with_different_reasoning_vote_by_their_label(routed, options):
    records = []
    routed.router.observers.append(lambda run: records.append(record_of(run, text=True)))
    reply = routed.chat(TICKET, options, response_format=FORMAT, temperature=1, seed=1, max_tokens=64)
    receipt, returned = reply.thinkrate, json.loads(reply.choices[0].message.content)
    eventually(lambda: records)
    written = [json.loads(sample.text) for sample in records[0].samples if sample.end == "finished"]
    labels = Counter(each["label"] for each in written)
    assert returned in written
    assert receipt["answer"] == returned["label"]
    assert receipt["votes"] == labels[returned["label"]] == max(labels.values())
    assert len({each["reasoning"] for each in written if each["label"] == returned["label"]}) > 1
    others = {each["answer"]: each["votes"] for each in receipt["alternatives"]}
    assert others | {receipt["answer"]: receipt["votes"]} == labels
    assert list(receipt["fields"]) == ["label"]
