"""What the receipt says of how sure an answer is, and what a streaming client sees during a vote."""

import json
import threading

import pytest

from tests.support.wire import Say, boxed

VOTE = {"strategy": "vote", "samples": 5, "wait": True}


def voted(served, wire, *answers):
    wire.script(*map(boxed, answers))
    return served.chat(thinkrate=VOTE | {"samples": len(answers)}).thinkrate


def test_confidence_and_difficulty_follow_the_vote(served, wire):
    sure, split, scattered = (voted(served, wire, *votes) for votes in ("77777", "77788", "1234"))
    assert 1 >= sure["confidence"] > split["confidence"] > scattered["confidence"] > 0
    assert sure["difficulty"] < 0.2 < 0.4 < scattered["difficulty"]
    assert sure["confidence_basis"] == "agreement"


def test_a_caches_copies_are_no_surer_than_one_sample(served, wire):
    working = "Each row has seven apples, and the crate has six such rows. " * 12

    def confidence(*openings):
        wire.script(*(Say(f"{opening} {working}\\boxed{{42}}") for opening in openings))
        return served.chat(thinkrate=VOTE | {"samples": len(openings)}).thinkrate["confidence"]

    copies, one, distinct = confidence(*"AAAAA"), confidence("A"), confidence(*"ABCDE")
    assert copies == pytest.approx(one, abs=0.01)
    assert distinct > copies + 0.05


def test_the_other_answers_come_with_their_votes(served, wire):
    receipt = voted(served, wire, *"7787899977")
    assert receipt["alternatives"] == [{"answer": "9", "votes": 3}, {"answer": "8", "votes": 2}]


def test_a_reply_with_no_answer_has_no_confidence(served, wire):
    wire.script(Say("The waves roll in.\nThe waves roll out.\nAnd all the gulls fly round about."))
    receipt = served.chat("Write a poem about the sea.").thinkrate
    assert (receipt["confidence"], receipt["confidence_basis"], receipt["alternatives"]) == (None, None, [])


def test_each_field_has_its_confidence(served, wire):
    wire.script(*(Say(json.dumps({"currency": "EUR", "total": total})) for total in (5, 5, 5, 6, 7)))
    fields = served.chat(response_format={"type": "json_object"}, thinkrate=VOTE).thinkrate["fields"]
    assert fields["currency"] > fields["total"] > 0


def test_min_confidence_buys_until_it_is_met_or_says_that_it_was_not(served, wire):
    wire.script(boxed(1), *[boxed(2)] * 63)
    receipt = served.chat(thinkrate={"min_confidence": 0.97}).thinkrate
    assert (receipt["confidence_met"], receipt["confidence"] >= 0.97, receipt["answer"]) == (True, True, "2")
    wire.respond = lambda _, index: boxed(index)
    receipt = served.chat(thinkrate={"min_confidence": 0.97, "samples": 6}).thinkrate
    assert (receipt["confidence_met"], receipt["reason"]) == (False, "min_confidence is out of reach")


def test_a_vote_streams_its_first_samples_thinking_and_only_the_winners_content(served, wire):
    released = threading.Event()

    def respond(body, _):
        first = body["seed"] == 1
        return boxed(1 if first else 2, 40, reasoning="first" if first else "other", after=released)

    wire.respond = respond
    thinking = content = ""
    for chunk in served.chat(thinkrate=VOTE, seed=1, stream=True):
        delta = chunk.choices[0].delta
        thinking, content = thinking + getattr(delta, "reasoning", ""), content + (delta.content or "")
        if thinking:  # No sample can end before the client has seen some.
            released.set()
    assert (thinking.strip(), content.strip()) == ("first", "\\boxed{2}")
