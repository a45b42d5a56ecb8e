"""What one request does with the tiers of a cascade."""

from math import log
from random import Random
from statistics import fmean

import pytest
from msgspec.structs import replace

from tests.support.cascades import FLAT, PAIR, TIERS, Asked, Models, Reply, Service, fixed, trusting
from thinkrate.estimators.records import Tier


@pytest.fixture(scope="module")
def agreeing():
    """Each cheap tier is too weak alone, and the two seldom make the same mistake."""
    return trusting(Models((2.5, 2.5, 6), spread=1, shared=0.05), labels=True, count=800)


@pytest.fixture(scope="module")
def flawless():
    return trusting(Models((20, 20)), PAIR)


def served(policy, asked, *, tiers=TIERS, greedy=True, settings=None, **options):
    return Service(tiers, policy=policy, greedy=greedy, **settings or {}).serve(asked, audit=False, **options)


def test_cheap_tiers_start_together_and_their_agreement_ends_the_request(agreeing):
    result = served(agreeing, fixed(0, 0, 0))
    assert [(call.spec.tier, call.start) for call in result.episode.ledger.calls] == [(0, 0), (1, 0)]
    assert (result.episode.outcome.reason, result.reply.right) == ("cheaper tiers agreed", True)


@pytest.mark.parametrize("groups", [(1, 2, 0), (None, None, 0), (1, None, 0)])
def test_otherwise_the_reference_answers(agreeing, groups):
    result = served(agreeing, fixed(*groups))
    assert (result.tiers, result.tier) == ([0, 1, 2], 2)


def test_two_tiers_that_abstain_have_not_agreed(agreeing):
    asked = Asked(0, [[Reply(5, False, abstains=True)]] * 2 + [[Reply(0, True)]])
    assert served(agreeing, asked).reply.right


@pytest.mark.parametrize("fault", [{"invalid": True}, {"end": "cut"}, {"end": "failed"}, {"group": None}])
def test_a_bad_reply_moves_up_however_well_its_tier_is_trusted(flawless, fault):
    asked = fixed(0, 0)
    assert served(flawless, asked, tiers=PAIR).tier == 0
    asked.replies[0][0] = replace(asked.replies[0][0], **fault)
    assert served(flawless, asked, tiers=PAIR).tier == 1


class Chatty(Models):
    """On half of the turns every tier replies in words, so there is nothing to compare."""

    def ask(self):
        asked = super().ask()
        if self.random.random() < 0.5:
            asked.replies = [[Reply(None, True)]] * 3
        return asked


def test_with_no_judge_free_text_comes_from_the_reference():
    service, models = Service(), Chatty((12, 12, 12))
    results = [service.serve(models.ask()) for _ in range(600)]
    assert {each.tier for each in results if each.reply.group is None} == {2}
    assert fmean(each.tiers == [0] for each in results[-100:]) > 0.3


@pytest.mark.parametrize("failed", [0, 1])
def test_a_cheap_tier_that_fails_is_passed_over(agreeing, failed):
    assert served(agreeing, fixed(1, 1, 0, failed=[failed])).reply.right


@pytest.mark.parametrize(("fallback", "tier"), [("trusted", None), ("none", None), ("any", 1)])
def test_an_untrusted_tier_stands_in_for_the_reference_only_if_the_operator_says_so(agreeing, fallback, tier):
    result = served(agreeing, fixed(1, 0, 0, failed=[2]), settings={"fallback": fallback})
    assert (result.tier, result.episode.outcome.confidence) == (tier, None)


@pytest.mark.parametrize(("fallback", "tier"), [("trusted", 0), ("none", None)])
def test_a_trusted_tier_stands_in(flawless, fallback, tier):
    result = served(flawless, fixed(0, 0, failed=[1]), tiers=PAIR, settings={"fallback": fallback}, samples=1)
    assert result.tier == tier


def test_a_reference_that_is_down_is_not_waited_for_where_another_may_stand_in(agreeing):
    assert served(None, fixed(1, 0, 0), barred=[2], settings={"fallback": "any"}).tiers == [1]
    assert served(None, fixed(1, 0, 0), barred=[2]).tiers == [2]


def test_min_confidence_buys_the_reference_and_then_its_vote(agreeing):
    assert served(agreeing, fixed(0, 0, 0), min_confidence=0.9).tiers == [0, 1]
    assert served(agreeing, fixed(0, 0, 0), min_confidence=1.0).tiers == [0, 1, 2]
    assert served(agreeing, fixed(0, 0, 0), min_confidence=1.0, greedy=False).tiers[:4] == [0, 1, 2, 2]


@pytest.mark.parametrize("option", [{"effort": "high"}, {"match": "vote:8"}])
def test_high_effort_and_match_vote_where_they_reach_the_reference(agreeing, option):
    asked = Asked(0, [[Reply(1, False)], [Reply(2, False)], [Reply(3, False), *[Reply(0, True)] * 7]])
    for policy in (agreeing, None):
        result = served(policy, asked, greedy=False, **option)
        assert result.reply.right
        assert result.tiers.count(2) > 2


def test_a_cheap_tier_earns_trust_against_the_vote_that_is_to_be_matched():
    """One sample of the reference is often wrong, its vote hardly ever, and the cheap tier never."""
    service, models = Service(PAIR, greedy=False), Models((20, 3), spread=0, shared=0, draws=8)
    results = [service.serve(models.ask(), match="vote:8") for _ in range(400)]
    assert fmean(each.tier == 0 for each in results[-100:]) > 0.9


def test_a_pinned_tier_answers_with_no_evidence_and_no_confidence():
    result = served(None, fixed(1, 0, 0), settings=PINNED)
    assert (result.tiers, result.episode.outcome.confidence) == ([1], None)


PINNED = {
    "cascade": '{"main": [{"model": "small"}, {"model": "large"}]}',
    "task": '{"task": {"tier": "small"}}',
}


def test_one_cheap_tier_is_sampled_again_unless_that_gives_a_copy():
    models = Models((2.5, 6), spread=1, shared=0.05, draws=3)
    policy = trusting(models, PAIR, greedy=False)
    sampled, greedy = (Service(PAIR, policy=policy, greedy=each) for each in (False, True))
    assert fmean(sampled.serve(models.ask(), audit=False).tiers == [0, 0] for _ in range(200)) > 0.6
    assert max(greedy.serve(models.ask()).tiers.count(0) for _ in range(100)) <= 1


class Mixed(Models):
    """One feature of the prompt tells the questions that are hard for the cheap tier from the easy ones."""

    feature = 0

    def ask(self):
        hard = self.random.random() < 0.5
        self.abilities, features = [-1 if hard else 9, 9], list(FLAT)
        features[self.feature] = self.random.gauss(7 if hard else 4, 0.3)
        return super().ask(features=features)


@pytest.mark.parametrize("feature", [0, 20], ids=["shape", "words"])
def test_the_prompt_decides_whether_the_cheap_tier_is_asked(feature):
    tiers, models = (Tier("cheap", "cheap", {}, 1, 3), TIERS[2]), Mixed((), spread=0.5)
    models.feature = feature
    service = Service(tiers, policy=trusting(models, tiers))
    asked = [models.ask() for _ in range(200)]
    routes = [(each.features[feature] > 5.5, *service.serve(each, audit=False).tiers) for each in asked]
    assert fmean(route in ((True, 1), (False, 0)) for route in routes) > 0.95


class Unsure(Models):
    """The cheap tier is right as often as its answer's logprob says."""

    def ask(self):
        chance = 1 - 10 ** self.random.uniform(-5, -0.2)
        right = self.random.random() < chance
        asked = fixed(int(not right), 0)
        asked.replies[0][0].logprob = log(chance)
        return asked


def test_the_answers_logprob_decides_whether_it_is_returned():
    models = Unsure(())
    service = Service(PAIR, policy=trusting(models, PAIR, count=1200))
    asked = [models.ask() for _ in range(500)]
    tiers = [(each.replies[0][0].logprob, service.serve(each, audit=False).tier) for each in asked]
    assert {tier for logprob, tier in tiers if logprob > -0.01} == {0}
    assert {tier for logprob, tier in tiers if logprob < -0.6} == {1}


@pytest.mark.parametrize("count", [2, 3, 5, 8])
def test_whatever_fails_or_runs_out_a_request_ends_within_its_budget_with_a_reply_that_may_be_served(count):
    prices = [2.0**place * (1 + 9 * (place == count - 1)) for place in range(count)]
    tiers = [Tier(f"t{place}", f"t{place}", {}, 1, price) for place, price in enumerate(prices)]
    models, random = Models([3 + place / count for place in range(count)], shared=0.1, draws=3), Random(count)
    service = Service(tiers, policy=trusting(models, tiers, 300, labels=True, greedy=False), greedy=False)
    for asked in (models.ask() for _ in range(400)):
        for reply in (reply for own in asked.replies for reply in own):
            reply.tokens, reply.invalid = random.randrange(1, 300), random.random() < 0.1
            reply.end = random.choices(["finished", "failed", "cut"], [6, 1, 1])[0]
        budget, barred = (
            random.choice([None, 50, 300, 900]),
            random.sample(range(count - 1), random.randrange(2)),
        )
        effort = random.choice(["low", "medium", "high"])
        result = service.serve(asked, barred, audit=False, effort=effort, budget=budget)
        ledger = result.episode.ledger
        assert ledger.spent <= (budget or 10**9)
        assert not any(call.open for call in ledger.calls)
        assert set(barred).isdisjoint(result.tiers)
        if result.tier is None:
            assert not any(c.state == "finished" and c.spec.tier % count == count - 1 for c in ledger.calls)
        elif result.tier < count - 1 and budget is None:
            assert result.reply.end == "finished" and not result.reply.invalid
