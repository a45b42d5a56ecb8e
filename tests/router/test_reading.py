"""What the reader tells a strategy of each call."""

import asyncio
import json
from contextlib import closing

import pytest

from tests.estimators.test_reply_facts import KINDS, LETTER, TEXT, query, shaped, under
from thinkrate.estimators.records import Tier
from thinkrate.policies.calls import Spec
from thinkrate.policies.episode import Episode, QueryContext
from thinkrate.policies.ledger import Limits
from thinkrate.policies.strategies.single import Single
from thinkrate.router.execution.replies.reading import AnswerReader
from thinkrate.router.execution.replies.reply import Reply
from thinkrate.router.grouping import Comparer

TIERS = (Tier("small", "small"), Tier("large", "large"))


def said(text, id="", finish="stop", logprobs=()):
    reply, entries = Reply(), [{"token": token, "logprob": value} for token, value in logprobs]
    choice = {"message": {"content": text}, "finish_reason": finish, "logprobs": {"content": entries}}
    reply.add({"id": id, "choices": [choice]})
    return reply


def heard(asked, replies, tiers=(), later=False):
    """The reader, and a finished call for each reply. `tiers` gives each one's place in a cascade."""
    asked.tiers = TIERS if tiers else ()
    episode = Episode.begin(Single(), QueryContext(tiers=asked.tiers or TIERS[:1]), Limits())
    calls = [episode.start(Spec(tier=tier)) for tier in tiers or [-1] * len(replies)]
    episode.ledger.admit()
    replies[-1].index = None if later else 1  # Otherwise it is the second choice of the first's response.

    async def hear(reader):
        for call, reply in zip(calls, replies, strict=True):
            await reader.read(call, reply)
            call.answer, call.group, call.state = reply.answer, reply.group, "finished"
        return reader

    with closing(Comparer()) as comparer:
        return asyncio.run(hear(AnswerReader(asked, comparer, []))), calls


def test_a_cascades_call_says_whether_it_is_valid_and_what_it_holds():
    asked = query(**under(shaped(label=KINDS, message=TEXT)))
    replies = [said(json.dumps({"label": label, "message": LETTER})) for label in ("unsure", "fraud")]
    _, calls = heard(asked, [*replies, said("", finish="content_filter")], tiers=[0, 1, 1])
    assert [(call.invalid, call.free_text) for call in calls] == [(True, True), (False, True), (False, True)]


def test_free_text_is_never_swapped_for_a_cheaper_tiers():
    value = json.dumps({"label": "ok", "message": LETTER})
    asked = query('Reply in JSON with the keys "label" and "message".')
    reader, calls = heard(asked, [said(value), said(f"Here it is:\n{value}")], tiers=[0, 1])
    assert calls[0].group == calls[1].group
    assert reader.elect(calls, calls[1]) is calls[1]


def test_of_a_tiers_samples_a_valid_one_is_returned():
    replies = [said(json.dumps({"label": label})) for label in ("ok", "unsure", "unsure", "fraud")]
    reader, calls = heard(query(**under(shaped(label=KINDS))), replies, tiers=[0, 1, 1, 1])
    assert reader.elect(calls, calls[1]) is calls[3]


@pytest.mark.parametrize(("token", "signals"), [("fr", {"answer_logprob": -0.75}), (None, None)])
def test_the_answers_logprob_is_a_signal_where_its_tokens_are_known(token, signals):
    tokens = [('{"', -1), ("label", -2), ('":"', -3), ("fr", -0.5), ("aud", -0.25), ('"}', -4)]
    reply = said('{"label":"fraud"}', logprobs=[(token and text, value) for text, value in tokens])
    heard(query(**under(shaped(label=KINDS))), [reply])
    assert reply.signals == signals


LONG, UNIQUE = f"{LETTER * 3}\nAnswer: 7", "chatcmpl-9f2c41d07be34a58"


@pytest.mark.parametrize(
    ("texts", "name", "request_", "tiers", "later", "copied"),
    [
        ([LONG, LONG], "", {}, (), False, True),
        ([LONG, f"So. {LONG}"], UNIQUE, {}, (), True, False),
        ([LONG, LONG], "", {"temperature": 0}, (), True, False),
        ([LONG, LONG], UNIQUE, {}, [0, 1], True, False),
        (["spam", "spam"], UNIQUE, {}, (), True, True),
        (["spam", "spam"], UNIQUE, {}, (), False, False),
        (["spam", "spam"], "chatcmpl-417", {}, (), True, False),
        (["spam", "spam"], "", {}, (), True, False),
    ],
)
def test_a_caches_copy_is_known_by_its_id_or_its_long_text(texts, name, request_, tiers, later, copied):
    _, calls = heard(query(**request_), [said(text, name) for text in texts], tiers, later=later)
    assert [call.copied for call in calls] == [False, copied]
