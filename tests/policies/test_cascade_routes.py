"""What one request does with the tiers of a cascade."""

from random import Random
from statistics import fmean

import pytest

from tests.support.cascades import TIERS, Asked, Models, Reply, Service, fixed, play, trusting
from thinkrate.estimators.records import Tier
from thinkrate.policies.cascade.trust import Trust
from thinkrate.policies.episode import QueryContext
from thinkrate.policies.ledger import Limits


@pytest.fixture(scope="module")
def agreeing():
    """Each cheap tier is too weak alone, and the two seldom make the same mistake."""
    return trusting(Models((2.5, 2.5, 6), spread=1, shared=0.05), labels=True, count=800)


def served(trust, asked, *, greedy=True, **options):
    return Service(trust=trust, greedy=greedy).serve(asked, explore=False, **options)


def test_cheap_tiers_start_together_and_their_agreement_ends_the_request(agreeing):
    result = served(agreeing, fixed(0, 0, 0))
    assert [(call.tier, call.start) for call in result.observation.calls] == [(0, 0), (1, 0)]
    assert (result.episode.outcome.reason, result.reply.right) == ("cheaper tiers agreed", True)


@pytest.mark.parametrize("groups", [(1, 2, 0), (None, None, 0), (1, None, 0)])
def test_otherwise_the_reference_answers(agreeing, groups):
    result = served(agreeing, fixed(*groups))
    assert (result.tiers, result.observation.chosen) == ([0, 1, 2], 2)


def test_two_tiers_that_abstain_have_not_agreed(agreeing):
    asked = Asked(0, [[Reply(5, False, abstains=True)]] * 2 + [[Reply(0, True)]])
    assert served(agreeing, asked).reply.right


class Chatty(Models):
    """On half of the turns no tier calls a tool, so there is nothing to compare."""

    def ask(self):
        asked = super().ask()
        if self.random.random() < 0.5:
            asked.replies = [[Reply(5, True, abstains=True)]] * 3
        return asked


@pytest.mark.parametrize("feedback", [0, 1])
def test_replies_with_nothing_to_compare_come_from_the_reference_though_all_tiers_give_them(feedback):
    service, models = Service(feedback=feedback), Chatty((12, 12, 12))
    results = [service.serve(models.ask()) for _ in range(600)]
    assert {each.tiers[each.observation.chosen] for each in results if each.reply.abstains} == {2}
    assert fmean(each.tiers == [0] for each in results[-100:]) > 0.3


@pytest.mark.parametrize("failed", [0, 1])
def test_a_cheap_tier_that_fails_is_passed_over(agreeing, failed):
    assert served(agreeing, fixed(1, 1, 0, failed=[failed])).reply.right


def test_if_the_reference_fails_the_dearest_answer_so_far_is_returned(agreeing):
    result = served(agreeing, fixed(1, 0, 0, failed=[2]))
    assert (result.observation.chosen, result.episode.outcome.reason) == (1, "a tier was passed over")


def test_a_barred_reference_leaves_the_next_tier_to_answer(agreeing):
    assert served(agreeing, fixed(1, 0, 0), barred=[2]).tiers == [1]


def test_min_confidence_buys_the_reference_and_then_its_vote(agreeing):
    assert served(agreeing, fixed(0, 0, 0), min_confidence=0.9).tiers == [0, 1]
    assert served(agreeing, fixed(0, 0, 0), min_confidence=1.0).tiers == [0, 1, 2]
    assert served(agreeing, fixed(0, 0, 0), min_confidence=1.0, greedy=False).tiers == [0, 1, 2, 2]


def test_high_effort_votes_where_it_reaches_the_reference(agreeing):
    asked = Asked(0, [[Reply(1, False)], [Reply(2, False)], [Reply(3, False), *[Reply(0, True)] * 4]])
    for trust in (agreeing, Trust()):
        result = served(trust, asked, effort="high", greedy=False)
        assert result.reply.right
        assert result.tiers.count(2) > 2


def test_one_cheap_tier_is_sampled_again_unless_that_gives_a_copy():
    tiers, models = (TIERS[0], TIERS[2]), Models((2.5, 6), spread=1, shared=0.05, draws=3)
    sampled = Service(tiers, trust=trusting(models, tiers, greedy=False), greedy=False)
    results = [sampled.serve(models.ask(), explore=False) for _ in range(200)]
    assert fmean(each.tiers == [0, 0] for each in results) > 0.6
    greedy = Service(tiers, trust=sampled.trust)
    assert max(greedy.serve(models.ask()).tiers.count(0) for _ in range(100)) == 1


class Mixed(Models):
    """Long prompts are hard for the cheap tier, and short ones are easy."""

    def ask(self):
        hard = self.random.random() < 0.5
        self.abilities = [-1 if hard else 9, 9]
        return super().ask(features=[self.random.gauss(7 if hard else 4, 0.3), *[0] * 7])


def test_the_prompt_decides_whether_the_cheap_tier_is_asked():
    tiers, models = (Tier("cheap", "cheap", {}, 1, 3), TIERS[2]), Mixed((), spread=0.5)
    service = Service(tiers, trust=trusting(models, tiers))
    asked = [models.ask() for _ in range(100)]
    assert {(each.features[0] > 5.5, *service.serve(each, explore=False).tiers) for each in asked} == {
        (True, 1),
        (False, 0),
    }


@pytest.mark.parametrize("count", [2, 3, 5, 8])
def test_whatever_fails_or_runs_out_a_request_ends_within_its_budget_with_any_whole_reply(count):
    tiers = [
        Tier(f"t{place}", f"t{place}", {}, 1, 2.0**place * (1 + 9 * (place == count - 1)))
        for place in range(count)
    ]
    models, random = Models([3 + place / count for place in range(count)], shared=0.1, draws=3), Random(count)
    service = Service(tiers, trust=trusting(models, tiers, labels=True, greedy=False), greedy=False)
    for asked in (models.ask() for _ in range(400)):
        for reply in (reply for own in asked.replies for reply in own):
            reply.tokens = random.randrange(1, 300)
            reply.end = random.choices(["finished", "failed", "cut"], [6, 1, 1])[0]
        budget, barred = random.choice([None, 50, 300, 600]), random.sample(range(count), random.randrange(2))
        effort, limits = random.choice(["low", "medium", "high"]), Limits(budget=budget)
        if random.random() < 0.2:
            context = QueryContext(tiers=tiers, barred=frozenset(barred))
            result = play(service.trust.audit(context), asked, context, limits)
        else:
            result = service.serve(asked, effort, barred, limits)
        episode = result.episode
        assert episode.ledger.spent <= (budget or 10**9)
        assert not any(call.open for call in episode.ledger.calls)
        assert set(barred).isdisjoint(result.tiers)
        if any(call.state == "finished" for call in episode.ledger.calls):
            # A reference that met the caller's own limit is what the caller would have had with no router.
            chosen = episode.outcome.call
            assert chosen.state == "finished" or (chosen.state, chosen.spec.tier % count) == (
                "cut",
                count - 1,
            )
