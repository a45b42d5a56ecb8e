"""How a task earns trust in its cheap tiers, and loses it."""

from statistics import fmean

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from tests.support.cascades import TIERS, Asked, Models, Reply, Service, fixed, trusting
from thinkrate.estimators.records import Tier
from thinkrate.policies.cascade import evidence
from thinkrate.policies.cascade.standards import RISK
from thinkrate.policies.cascade.trust import Trust

GOOD, POOR = (4.5, 5, 5.5), (-1, 0, 4)
PAIR = (TIERS[0], TIERS[2])
REFERENCE_COST = TIERS[-1].cost(50, 100)
RETURN_WITHIN = 2000
"""The requests within which the manual says that traffic leaves a tier that has gone bad."""


def serve(service, models, count, **options):
    return [service.serve(models.ask(), **options) for _ in range(count)]


def cost(served):
    return fmean(each.episode.cost for each in served) / REFERENCE_COST


def from_reference(served):
    return fmean(each.tiers[each.observation.chosen] == len(each.observation.tiers) - 1 for each in served)


def ability(accuracy, spread=2.5):
    nodes, abilities = np.linspace(-5, 5, 201), np.linspace(-10, 15, 501)
    chances = 1 / (1 + np.exp(-abilities[:, None] - spread * nodes))
    return float(np.interp(accuracy, np.average(chances, axis=1, weights=np.exp(-(nodes**2) / 2)), abilities))


@pytest.mark.parametrize(
    "tiers",
    [TIERS, (Tier("a", "a", {}, 1, 4), Tier("b", "b", {}, 2, 7), TIERS[2]), [Tier(n, n) for n in "abc"]],
    ids=["cheap", "dear", "unpriced"],
)
@pytest.mark.parametrize("greedy", [True, False])
def test_with_no_evidence_the_reference_serves_for_at_most_a_quarter_more(tiers, greedy):
    served = []
    for seed in range(12):
        served += serve(Service(tiers, seed, greedy=greedy), Models(POOR, seed, draws=2), 39)
    assert from_reference(served) == 1
    assert (
        1
        < fmean(each.episode.cost for each in served) / tiers[-1].cost(50, 100)
        < 1.25 + 0.05 * (not tiers[0].priced)
    )


def test_traffic_moves_down_to_tiers_that_match_and_keeps_its_accuracy():
    service, models = Service(), Models(GOOD)
    serve(service, models, 1200)
    asked = [models.ask() for _ in range(2000)]
    served = [service.serve(each) for each in asked]
    assert cost(served) < 0.3
    assert fmean(s.reply.right - a.replies[-1][0].right for s, a in zip(served, asked, strict=True)) > -0.012
    summary = service.trust.explain()
    assert summary.trusted
    assert cost(served) == pytest.approx(summary.spend.value, abs=0.05)
    assert 0 < sum(each.observation.audit for each in served) < 100


def test_tiers_that_always_agree_are_soon_trusted_and_no_longer_tried():
    served = serve(Service(PAIR), Models((20, 20)), 200)
    assert from_reference(served[130:]) < 0.05


def test_poor_tiers_are_given_up_and_then_cost_next_to_nothing():
    service, models = Service(), Models((-4, -3, 4), shared=0.9)
    serve(service, models, 1500)
    assert from_reference(served := serve(service, models, 500)) == 1
    assert cost(served) < 1.01
    assert service.trust.explain().idle == ["tiny", "small"]


def test_a_question_that_is_asked_again_is_not_fresh_evidence():
    service, models = Service(), Models((9, 9, 9))
    few = [models.ask() for _ in range(45)]
    assert from_reference([service.serve(each) for each in few * 20]) == 1
    assert service.trust.explain().questions == 45


@pytest.mark.parametrize(
    ("tiers", "accuracies"),
    [(PAIR, (0.96, 0.99)), (TIERS, (0.9, 0.96, 0.99))],
)
def test_a_tier_that_is_three_points_worse_is_trusted_no_more_often_than_the_risk(tiers, accuracies):
    """Trusted means that at any time some route returns its replies with no second opinion."""
    streams, worse, trusted = 20, len(tiers) - 2, 0
    for seed in range(streams):
        service, models = Service(tiers, seed), Models([*map(ability, accuracies)], seed)
        served = serve(service, models, 400)
        trusted += sum(each.tiers == [worse] for each in served) > 20
    assert trusted <= RISK * streams


def test_two_copies_of_one_model_are_not_trusted_for_agreeing():
    service, models = Service(), Models((3.5, 5))
    for asked in (models.ask() for _ in range(1500)):
        service.serve(Asked(asked.key, [asked.replies[0], *asked.replies]))
    summary = service.trust.explain()
    assert (summary.trusted, summary.basis) == (False, "agreement with the reference")


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("tiers", [PAIR, TIERS], ids=["alone", "agreeing"])
def test_traffic_returns_to_the_reference_when_trusted_tiers_go_bad(tiers, seed):
    """They fail in the way that is hardest to see: at the same length, all alike, and on half the queries."""
    models = Models([12] * len(tiers), seed)
    service = Service(tiers, seed, trusting(models, tiers))
    assert from_reference(serve(service, models, 100)) < 0.1
    served = []
    for asked in (models.ask() for _ in range(RETURN_WITHIN + 200)):
        if models.random.random() < 0.5:
            asked.replies = [*[[Reply(7, False)]] * (len(tiers) - 1), asked.replies[-1]]
        served.append(service.serve(asked))
    assert from_reference(served[RETURN_WITHIN:]) == 1
    assert service.trust.explain().resets == 1


@pytest.mark.parametrize(("tokens", "feedback"), [(30, 0), (100, 0.5)], ids=["length", "feedback"])
def test_it_returns_far_sooner_where_lengths_or_ratings_show_the_change(tokens, feedback):
    models = Models((12, 12))
    service = Service(PAIR, 0, trusting(models, PAIR), feedback=feedback)
    serve(service, models, 300)
    bad = [replace(fixed(7, 0, tokens={0: tokens}), key=key) for key in range(150)]
    assert from_reference([service.serve(asked) for asked in bad][100:]) == 1


def test_steady_traffic_keeps_its_trust(monkeypatch):
    monkeypatch.setattr(evidence, "AUDITS", 0.5)
    models = Models(GOOD)
    service = Service(trust=trusting(models))
    serve(service, models, 3200)
    summary = service.trust.explain()
    assert (summary.trusted, summary.resets, summary.questions) == (True, 0, evidence.MAX_ROWS)
    assert len(msgspec.json.encode(service.trust)) < 250_000


def test_evidence_is_of_its_models_and_outlives_a_change_of_price():
    models = Models(GOOD)
    cheaper = [replace(tier, name=tier.name.upper(), prompt_price=tier.prompt_price / 2) for tier in TIERS]
    assert from_reference(serve(Service(cheaper, trust=trusting(models)), models, 50)) < 0.3
    other = [replace(TIERS[0], fields={"reasoning_effort": "low"}), *TIERS[1:]]
    service = Service(other, trust=trusting(models))
    assert from_reference(serve(service, models, 30)) == 1
    assert service.trust.explain().questions <= 30


def test_a_tier_that_is_always_barred_does_not_keep_the_others_from_earning_trust():
    service, models = Service(), Models((0, 9, 9))
    served = serve(service, models, 600, barred=[0])
    assert not any(0 in each.tiers for each in served)
    assert from_reference(served[-100:]) < 0.2


def test_a_stored_trust_goes_on_as_the_original_does():
    service, models = Service(feedback=0.3), Models(GOOD)
    serve(service, models, 300)
    copy = Service(trust=msgspec.json.decode(msgspec.json.encode(service.trust), type=Trust), feedback=0.3)
    copy.random.setstate(service.random.getstate())
    for asked in (models.ask() for _ in range(300)):
        assert copy.serve(asked).observation == service.serve(asked).observation


def test_without_exploring_nothing_is_tried():
    assert {tuple(each.tiers) for each in serve(Service(), Models(GOOD), 50, explore=False)} == {(2,)}


def test_efforts_trade_accuracy_for_cost():
    models = Models((1.5, 2.3, 3), shared=0.2)
    trust, asked = trusting(models, labels=True, count=1500), [models.ask() for _ in range(2500)]
    results = []
    for effort in ("low", "medium", "high"):
        served = [Service(seed=each.key, trust=trust).serve(each, effort, explore=False) for each in asked]
        results.append((cost(served), fmean(each.reply.right for each in served)))
    assert results == sorted(results) == sorted(results, key=lambda result: result[1])
    assert results[0][0] < results[2][0] / 2
    assert results[2][1] > fmean(each.replies[-1][0].right for each in asked)


def test_labels_show_what_agreement_cannot():
    """Two tiers often differ, and are as accurate as each other."""
    models = Models((3, 3), spread=1.5)
    assert not trusting(models, PAIR, count=1500).explain().trusted
    assert trusting(models, PAIR, count=1500, labels=True).explain().route == "tiny"


def test_feedback_corrects_the_estimate_of_shared_mistakes():
    """Whenever the cheap tiers outvote the reference they are wrong, which agreement alone cannot tell."""
    kinds = [(0, 0, 0)] * 80 + [(1, 1, 0)] * 5 + [(1, 0, 0), (0, 1, 0)] * 7 + [(1, 2, 0)]
    gaps = []
    for feedback in (0, 1):
        service = Service(feedback=feedback)
        for key in range(300):
            service.serve(replace(fixed(*kinds[key * 37 % 100]), key=key))
        gaps.append(service.trust.explain().tiers[1].alone.gap.value)
    assert gaps[1] < -0.08 < gaps[0]


@pytest.mark.parametrize(("labels", "basis"), [(True, "labels"), (False, "agreement")])
def test_confidence_is_calibrated(labels, basis):
    models = Models((1.5, 2.3, 3), shared=0.5)
    service = Service(trust=trusting(models, labels=labels, count=1500))
    served = serve(service, models, 2500, effort="low", explore=False)
    stated = np.array([each.episode.outcome.confidence.value for each in served])
    right = np.array([each.reply.right for each in served])
    assert {each.episode.outcome.confidence.basis for each in served} == {basis}
    assert abs(stated.mean() - right.mean()) < 0.04
    assert stated[right].mean() > stated[~right].mean() + 0.1


def open_ended(service, rewards, count):
    served = []
    for _ in range(count):
        replies = [[Reply(None, service.random.random() < reward)] for reward in rewards]
        served.append(service.serve(Asked(0, replies), comparable=False))
    return served


def test_open_ended_replies_come_from_the_reference_unless_feedback_arrives():
    assert {tuple(each.tiers) for each in open_ended(Service(), (0.9, 0.9, 0.9), 500)} == {(2,)}


def test_feedback_moves_open_ended_replies_to_a_tier_that_serves_as_well_and_back():
    service = Service(feedback=1)
    served = open_ended(service, (0.6, 0.96, 0.95), 12_000)
    assert {len(each.tiers) for each in served} == {1}
    shares = np.bincount([each.tiers[0] for each in served[-1000:]], minlength=3) / 1000
    assert (shares[0], shares[1] > 0.85, shares[2] > 0.05) == (0, True, True)
    assert from_reference(open_ended(service, (0.6, 0.5, 0.95), 400)[100:]) > 0.85


def test_open_ended_replies_return_to_the_reference_when_feedback_stops():
    service = Service(PAIR, feedback=1)
    assert from_reference(open_ended(service, (1, 0.95), 4000)[-300:]) < 0.2
    service.feedback = 0
    assert from_reference(open_ended(service, (1, 0.95), 1100)[1000:]) == 1
