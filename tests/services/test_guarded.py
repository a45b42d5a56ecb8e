"""The guard, the judge and checks, through a real server."""

import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from random import Random

import openai
import pytest

from tests.support.billing import words
from tests.support.tiers import TIERS
from tests.support.wire import Say, eventually, running_wire
from thinkrate.estimators.errors import InputError
from thinkrate.policies.cascade import health
from thinkrate.router.outcomes.store import Filter, scan
from thinkrate.router.report.build import build_report

KINDS = ["billing", "shipping", "account", "product"]
SCHEMA = {"type": "object", "properties": {"label": {"enum": KINDS}}, "required": ["label"]}
FORM = {"type": "json_schema", "json_schema": {"name": "result", "schema": SCHEMA}}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": {"type": "object"}}} for name in KINDS]
PAIR = [TIERS[0], TIERS[2]]
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


class World:
    """Two tiers that sort tickets, write notes or call tools. `cheap` may change what the small one says."""

    def __init__(self, wire, start):
        self.wire, self._start, self._numbers = wire, start, itertools.count()
        self.cheap, self.reference = (lambda say, body: say), (lambda say, body: say)
        self.judge = lambda pair, right: [right in pair[side] for side in ("first", "second")]
        self.pairs = []
        wire.respond = self._respond

    def start(self, **options):
        self.served = self._start(PAIR, effort="low", **options)
        return self

    def ask(self, kind="label", image=False, **fields):
        number = next(self._numbers)
        text = f"{number} {words(Random(number), 12)}"
        options = {"task": kind, "comparable": kind != "note"} | fields.pop("thinkrate", {})
        fields |= {"label": {"response_format": FORM}, "note": {}, "tool": {"tools": TOOLS}}[kind]
        content = [{"type": "text", "text": text}, IMAGE] if image else text
        return self.served.chat(content, thinkrate=options, temperature=0, **fields)

    def tiers(self, count, **fields):
        found = [self.ask(**fields).thinkrate["tier"] for _ in range(count)]
        eventually(lambda: not self.served.router.audits)
        return found

    def trusting(self, kind="label", **fields):
        eventually(lambda: self.tiers(10, kind=kind, **fields)[-1] == "small", 120)
        return self

    @property
    def trust(self):
        ((_, task),) = self.served.router.tasks
        return task.state.trust

    def _respond(self, body, _):
        asked = body["messages"][-1]["content"]
        asked = asked if isinstance(asked, str) else asked[0]["text"]
        if asked.startswith("{"):
            self.pairs.append((body, pair := json.loads(asked)))
            own = pair["messages"][-1]["content"]
            number = (own if isinstance(own, str) else own[0]["text"]).split()[0]
            first, second = self.judge(pair, f"will fix case {number}.")
            return Say(
                json.dumps(
                    {"reason": "", "verdict": "tie" if first == second else "first" if first else "second"}
                ),
                1,
            )
        number, small = int(asked.split()[0]), body["model"] == "small"
        if "response_format" in body:
            say = Say(json.dumps({"label": KINDS[number % 4]}), 2)
        elif "tools" in body:
            call = {
                "id": "call_1",
                "type": "function",
                "function": {"name": KINDS[number % 4], "arguments": "{}"},
            }
            say = Say(None, 2, tool_calls=[call], finish="tool_calls")
        else:
            say = Say(
                f"{'Sorry' if small else 'We apologise'} for the trouble. We will fix case {number}.", 400
            )
        return (self.cheap if small else self.reference)(say, body)


@pytest.fixture
def world(wire, serve_cascade):
    return World(wire, serve_cascade)


def wrong_label(say, _):
    say.text = json.dumps({"label": KINDS[KINDS.index(json.loads(say.text)["label"]) - 1]})
    return say


def refusing(say, _):
    say.text = say.text.replace("will", "cannot")
    return say


def test_a_tier_that_goes_bad_is_withdrawn_and_the_report_tells_of_it(world):
    world.start().trusting().cheap = wrong_label
    served = []
    eventually(
        lambda: served.extend(world.tiers(10, thinkrate={"deadline": 60})) or served[-1] == "large", 120
    )
    assert set(world.tiers(20)) == {"large"}

    def reported():
        rows = build_report(world.served.app.state.learning.shared.store, 3600).rows
        return rows and any(event.incident for event in rows[0].events) and rows[0]

    row = eventually(reported)
    fewest, most = (round(row.requests * share) for share in (row.changed.low, row.changed.high))
    assert fewest <= served.count("small") <= most
    assert "Keep routing" not in row.advice


def test_an_audit_brings_the_report_what_the_route_s_evidence_shows_of_the_reference_s_cost(world):
    world.reference = lambda say, _: Say(say.text, 6)
    store = world.start().trusting().served.app.state.learning.shared.store

    def spared():
        world.tiers(20)
        return [e.audit.spared for e in scan(store, Filter(audited=True)) if e.audit and e.audit.spared]

    pairs = eventually(spared, 120)[0]
    assert pairs.count >= 40
    assert (pairs.x / pairs.weight, pairs.y / pairs.weight) == pytest.approx((2, 6 * 10 / 1e6))


@pytest.mark.parametrize("bad", [Say('{"label": "unsure"}'), Say("Billing."), Say(""), Say(status=500)])
def test_a_bad_reply_moves_up_a_tier(world, bad):
    world.start().trusting().cheap = lambda *_: bad
    assert world.tiers(2) == ["large", "large"]


def test_so_does_one_that_hangs_and_the_tier_is_then_left_out(world, monkeypatch):
    world.start().trusting()
    monkeypatch.setattr(health, "LEAST_PATIENCE", 0.05)
    world.cheap = lambda *_: Say(stall_at=1)
    assert set(world.tiers(8)) == {"large"}
    assert (world.trust.events[-1].change, "slow" in world.trust.events[-1].cause) == ("failing", True)


def test_a_tier_that_is_slow_just_where_it_is_wrong_does_not_seem_flawless_meanwhile(world):
    held = threading.Event()

    def slow(say, body):
        if int(body["messages"][-1]["content"].split()[0]) % 5 == 0:
            say = wrong_label(say, body)
            say.after = held
        return say

    world.start().cheap = slow
    try:
        assert {world.ask().thinkrate["tier"] for _ in range(120)} == {"large"}
        assert not world.trust.latest.rows
    finally:
        held.set()
    assert set(world.tiers(1) + world.tiers(20)) == {"large"}


def test_refused_images_leave_text_on_the_cheap_tier(world):
    world.start().trusting()
    world.cheap = lambda say, body: (
        say if isinstance(body["messages"][-1]["content"], str) else Say(status=400)
    )
    assert set(world.tiers(10, image=True)) == {"large"}
    assert set(world.tiers(10)) == {"small"}


@pytest.mark.parametrize(
    ("failure", "status"), [(Say(status=429), 429), (Say(""), 502), (Say(status=500), 502)]
)
@pytest.mark.parametrize("fallback", ["trusted", "any"])
def test_the_references_failure_is_the_clients_where_nothing_may_stand_in(world, failure, status, fallback):
    world.start(fallback=fallback).reference = lambda *_: failure
    if fallback == "any":
        world.cheap = lambda *_: Say(status=400)
    with pytest.raises(openai.APIStatusError) as raised:
        world.ask()
    assert raised.value.status_code == status


def test_audits_are_not_charged_to_a_keys_quota(wire, serve_cascade):
    world = World(wire, serve_cascade).start(api_key=["ann:unused-but-long-enough"], quota=["ann:1000000"])
    world.served.client.api_key = "unused-but-long-enough"
    receipts = [world.ask().thinkrate for _ in range(10)]
    eventually(lambda: len(wire.bodies) == 20 and not world.served.router.audits)
    assert {(receipt["samples"], receipt["total_tokens"]) for receipt in receipts} == {(1, 2)}


def test_a_judge_lets_prose_move_down_and_brings_it_back(world):
    world.start().trusting("note")
    assert world.trust.latest.controls.passed
    assert {body["model"] for body, _ in world.pairs} == {"large"}
    assert {"Sorry" in pair["first"] for _, pair in world.pairs} == {True, False}
    chunks = list(world.ask("note", stream=True))
    assert (len(chunks) > 50, chunks[-1].thinkrate["tier"]) == (True, "small")
    world.cheap = refusing
    eventually(lambda: world.tiers(25, kind="note")[-1] == "large", 240)


@pytest.mark.parametrize(
    "judge",
    [
        lambda *_: (True, True),
        lambda *_: (True, False),
        lambda pair, _: (len(pair["first"]), len(pair["second"])),
    ],
    ids=["blind", "by order", "by length"],
)
def test_a_judge_that_cannot_tell_earns_no_trust_and_is_soon_not_paid(world, judge):
    world.start().judge = lambda *given: (own := judge(*given)) and (own[0] >= own[1], own[1] >= own[0])
    world.cheap = refusing
    assert set(world.tiers(250, kind="note")) == {"large"}
    assert not world.trust.latest.controls.passed
    assert len(world.pairs) < 80


def test_a_judge_that_goes_by_order_catches_no_planted_reply(world):
    world.start().judge = lambda *_: (True, False)
    eventually(lambda: world.tiers(10, kind="note") and len(world.trust.latest.controls.caught) >= 6)
    assert not any(world.trust.latest.controls.caught)


def test_with_no_judge_prose_is_the_references_and_is_not_audited(world):
    assert set(world.start(judge="off").tiers(30, kind="note")) == {"large"}
    assert {body["model"] for body in world.wire.bodies} == {"large"}


def test_the_judge_sees_images_as_images(world):
    world.start(judge="small")
    eventually(lambda: world.tiers(2, kind="note", image=True) and world.pairs)
    body, pair = world.pairs[0]
    assert (body["model"], body["messages"][1]["content"][1], "base64" in json.dumps(pair)) == (
        "small",
        IMAGE,
        False,
    )


def test_a_judge_that_no_upstream_lists_is_refused(world):
    with pytest.raises(InputError, match="--judge is 'elsewhere'"):
        world.start(judge="elsewhere")


def test_a_streamed_call_to_an_unknown_tool_moves_up_unseen(world):
    def unknown(say, _):
        say.tool_calls[0]["function"]["name"] = "explode"
        return say

    world.start().trusting("tool")
    assert list(world.ask("tool", stream=True))[-1].thinkrate["tier"] == "small"
    world.cheap = unknown
    chunks = list(world.ask("tool", stream=True))
    calls = [call.function.name for chunk in chunks for call in chunk.choices[0].delta.tool_calls or ()]
    assert (chunks[-1].thinkrate["tier"], "explode" in calls, len(calls)) == ("large", False, 1)


def passes(messages, text, partial):
    if "explode" in text:
        raise ValueError("The check has a bug.")
    return float("cannot" not in text)


CHECKED = {"scorer": [f"tests=python:{__name__}:passes"]}


def test_with_no_judge_passing_the_check_is_enough_from_the_start(world):
    world.start(judge="off", task='{"note": {"check": "tests"}}', **CHECKED)
    assert world.tiers(3, kind="note") == ["small"] * 3
    for world.cheap in (refusing, lambda *_: Say("explode")):
        assert world.tiers(1, kind="note") == ["large"]
        assert (
            "".join(c.choices[0].delta.content or "" for c in world.ask("note", stream=True)).count("will")
            == 1
        )


def test_with_a_judge_it_is_not(world):
    assert set(world.start(**CHECKED).tiers(10, kind="note", thinkrate={"check": "tests"})) == {"large"}


def test_an_unknown_check_is_refused_by_name(world):
    with pytest.raises(openai.BadRequestError, match="'lint', and this router's scorers are: tests"):
        world.start(**CHECKED).ask(thinkrate={"check": "lint"})


def test_a_conversation_keeps_to_one_engine_and_others_spread(serve, wire):
    with running_wire() as other, ThreadPoolExecutor(4) as pool:
        served, engines = serve(wire.url, other.url), (wire, other)

        def converse(number):
            for _ in range(4):
                served.chat(
                    f"{number}",
                    thinkrate={"strategy": "single"},
                    extra_headers={"X-Thinkrate-Session": f"s{number}"},
                )

        list(pool.map(converse, range(24)))
        first, second = ({body["messages"][0]["content"] for body in each.bodies} for each in engines)
    assert (first & second, bool(first), bool(second)) == (set(), True, True)
