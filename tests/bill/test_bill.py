"""A request's bill is the provider's, and its reference's cost is what no router would have cost."""

import json
from random import Random
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from tests.support.billing import LARGE, SMALL, TABLES, Provider, conversation, finished, follow, price, words
from tests.support.learning import entry_of
from tests.support.tiers import list_models
from tests.support.wire import Say
from thinkrate.estimators.records import Tier
from thinkrate.router.bill import cache
from thinkrate.router.bill.bill import Bill, ReferenceMemory, cost_of
from thinkrate.router.execution.charges import Charge, total
from thinkrate.router.outcomes.entries import Audit, CallCost
from thinkrate.router.query import Caller, Query

STUDENT = Tier("student", "student", student=True)
SYSTEM = words(Random(0), 2500)
QUESTION = [{"role": "user", "content": "Which?"}]


def bill_of(charges, tiers=(SMALL, LARGE), messages=QUESTION, votes=1, key="local"):
    query = replace(Query.parse({"model": "main", "messages": messages}, Caller(key)), tiers=tiers)
    plan = SimpleNamespace(context=SimpleNamespace(tiers=tiers), reference_votes=votes)
    return Bill(query, plan, list(charges), charges)


def charge_of(usage):
    cached = usage["prompt_tokens_details"]["cached_tokens"]
    return Charge(usage["prompt_tokens"], usage["completion_tokens"], cached=cached)


def whole(reference):
    return reference.prompt + reference.reply


@pytest.fixture
def serve_tiers(wire, serve):
    list_models(wire, dict.fromkeys(("small", "large")))
    return lambda tables=TABLES: serve(wire.url, model="main", cascade=json.dumps({"main": tables}))


def test_the_reference_s_cost_is_its_own_call_where_a_cheap_tier_ran_too(serve_tiers):
    follow(served := serve_tiers(), lambda: [0, 1])
    reply = served.chat()
    logged, costs = entry_of(served, reply.id).episode, [SMALL.cost(16, 20), LARGE.cost(16, 20)]
    assert logged.costs == [CallCost(pytest.approx(cost), 16) for cost in costs]
    assert reply.thinkrate["cost"] == pytest.approx(logged.cost) == sum(costs)
    assert logged.reference_cost == pytest.approx(costs[1])


def test_a_question_that_the_reference_has_answered_is_guessed_to_cost_the_same_again(serve_tiers, wire):
    turns = iter(([1], [0], [0]))
    follow(served := serve_tiers(), lambda: next(turns))
    wire.script(Say(tokens=70), Say(tokens=5), Say(tokens=5))
    guesses = [entry_of(served, served.chat(prompt).id).episode.reply_guess for prompt in ("A?", "A?", "B?")]
    assert guesses == [None, pytest.approx(LARGE.cost(0, 70)), None]


def test_cached_tokens_have_their_price_and_a_provider_s_own_cost_wins(serve_tiers, wire):
    large = {"model": "large", "prompt-price": 1.25, "cached-price": 0.125, "completion-price": 100}
    follow(served := serve_tiers([TABLES[0], large]), lambda: [1])
    wire.prompt_tokens, usage = 50_000, wire.usage
    extra = {"prompt_tokens_details": {"cached_tokens": 49_152}}
    wire.usage = lambda tokens: usage(tokens) | extra
    assert served.chat().thinkrate["cost"] == pytest.approx(0.0092, abs=1e-5)
    extra["cost"] = 0.007
    logged = entry_of(served, served.chat().id).episode
    assert logged.costs == [CallCost(0.007, 50_000, 49_152, billed=True)]
    assert logged.cost == 0.007 == pytest.approx(logged.reference_cost)


def test_written_tokens_have_their_price_and_more_if_kept_for_an_hour():
    tier = Tier("claude", "claude", {}, 4, 20, 0.4, 5)
    assert cost_of(tier, Charge(10**6, written=10**6)) == pytest.approx(5)
    assert cost_of(tier, Charge(10**6, written=10**6, hourly=10**6)) == pytest.approx(8)


def test_a_provider_s_cost_is_never_mixed_with_tokens_or_taken_for_two_attempts():
    assert cost_of(Tier("own", "own"), Charge(100, 7, billed=0.5)) == 7
    assert cost_of(LARGE, total(Charge(100, 7, billed=0.5), Charge(100, 7))) == pytest.approx(
        LARGE.cost(200, 14)
    )


def test_a_vote_is_priced_by_its_first_sample_even_if_that_was_cancelled():
    first, second = replace(finished(1, 90), state="cancelled"), finished(1, 30, index=1)
    bill = bill_of({finished(0): Charge(100, 5), first: Charge(100, 90), second: Charge(100, 30)}, votes=8)
    assert whole(bill.reference()) == pytest.approx(8 * LARGE.cost(100, 90))


@pytest.mark.parametrize("caching", [("small", "large"), ("large",), ("small",), ()])
@pytest.mark.parametrize("processes", [1, 3])
def test_a_reference_that_is_called_cold_is_priced_with_the_cache_that_it_would_have_had(caching, processes):
    rng, provider, memory = Random(0), Provider(caching), [ReferenceMemory() for _ in range(processes)]
    for each in memory:
        each.caches.alone = processes == 1
    sums = dict.fromkeys(("true", "found", "paid", "true prompts", "guessed"), 0.0)
    for now in range(150):
        for messages in conversation(rng, SYSTEM):
            true, tier = provider.unrouted(messages), int(rng.random() < 0.3)
            usage = provider.usage(("small", "large")[tier], messages)
            bill = bill_of({finished(tier): charge_of(usage)}, messages=messages)
            bill.recall(rng.choice(memory), now)
            if tier:
                sums["true"] += true
                sums["found"] += whole(bill.reference())
                sums["paid"] += price(LARGE, usage)
            sums["true prompts"] += true - LARGE.cost(0, 20)
            sums["guessed"] += bill.prompt_guess()
    assert sums["found"] == pytest.approx(sums["true"], rel=0.03)
    assert sums["guessed"] == pytest.approx(sums["true prompts"], rel=0.08)
    assert (sums["paid"] > 1.3 * sums["true"]) == ("large" in caching)


def warm_share(memory, messages, now, tiers=(SMALL, LARGE), key="local"):
    """How much of the prompt's price the cache would have saved."""
    bill = bill_of({finished(0): Charge(1, 1)}, tiers, messages, key=key)
    cold = bill.prompt_guess()
    bill.recall(memory, now)
    return round(1 - bill.prompt_guess() / cold, 1)


def test_a_prefix_is_warm_within_a_message_for_its_own_key_and_for_a_while():
    memory, (first, second) = ReferenceMemory(), ([{"role": "user", "content": SYSTEM + end}] for end in "12")
    assert warm_share(memory, first, 0) == 0
    assert warm_share(memory, second, 1, key="other") == 0
    assert warm_share(memory, second, 2) >= 0.8
    marked = [{"role": "user", "content": [{"type": "text", "text": SYSTEM + "1", "cache_control": {}}]}]
    assert warm_share(memory, marked, 3) == 0.9
    assert warm_share(memory, first, 4 + cache.FRESH) == 0


def test_a_reference_that_must_be_asked_to_cache_and_is_not_is_never_warm():
    memory, tiers = ReferenceMemory(), (SMALL, replace(LARGE, cache_write_price=3.75))
    messages = [{"role": "user", "content": SYSTEM}]
    warm_share(memory, messages, 0, tiers)
    bill = bill_of({finished(1): Charge(4000, 20)}, tiers, messages)
    bill.recall(memory, 1)
    assert whole(bill.reference()) == pytest.approx(bill.cost)
    assert warm_share(memory, messages, 2, tiers) == 0


def test_the_memory_of_prefixes_is_bounded_and_keeps_what_recurs(monkeypatch):
    monkeypatch.setattr(cache, "GENERATION", 100)
    rng, memory = Random(0), ReferenceMemory()
    once, often = ([{"role": "user", "content": words(rng, 1500)}] for _ in range(2))
    warm_share(memory, once, 0)
    for _ in range(30):
        warm_share(memory, often, 0)
        warm_share(memory, [{"role": "user", "content": words(rng, 1500)}], 0)
    assert (warm_share(memory, once, 0), warm_share(memory, often, 0)) == (0, 0.9)


def test_an_audit_pays_for_its_judge_and_shows_what_the_reference_costs():
    bill, audit = bill_of({finished(0, 0): Charge()}, (STUDENT, LARGE)), Audit(id="a", tokens=0)
    assert (bill.cost, bill.reference(), bill.prompt_guess() > 0) == (0, None, True)
    bill.fill_audit(audit, {finished(1): Charge(100, 30)}, SMALL, [Charge(200, 10), Charge(200, 10)])
    assert (audit.tokens, audit.cost) == (50, pytest.approx(LARGE.cost(100, 30) + SMALL.cost(400, 20)))
    parts = audit.reference_prompt_cost, audit.reference_reply_cost
    assert parts == pytest.approx((LARGE.cost(100, 0), LARGE.cost(0, 30)))


@pytest.mark.parametrize(("answer", "tokens"), [("42", 9), ("41", None)])
def test_an_audit_of_the_reference_s_own_reply_pairs_it_with_a_cheap_one_that_agrees(answer, tokens):
    bill, audit = bill_of({finished(1): Charge(100, 30)}), Audit(id="a", tokens=0)
    bill.fill_audit(audit, {finished(0, 9, answer): Charge(100, 9)}, Tier("judge", "judge"), [Charge(50, 5)])
    assert audit.cost == pytest.approx(SMALL.cost(100, 9) + LARGE.cost(50, 5))
    assert (audit.cheap_tokens, audit.reference_reply_cost) == (tokens, None)
