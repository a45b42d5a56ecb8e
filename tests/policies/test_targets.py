"""Efforts, `match` and `min_confidence`, on a task that learns as it is served."""

from random import Random
from statistics import fmean

import pytest
from msgspec.structs import replace

from tests.support.questions import made_up_records
from thinkrate.estimators.answers import ABSTAINED
from thinkrate.estimators.records import Record, Sample, Tier
from thinkrate.estimators.stats import metrics
from thinkrate.policies.cost_weights import EFFORTS
from thinkrate.policies.episode import QueryContext
from thinkrate.policies.ledger import Limits
from thinkrate.policies.observation import Observation, ObservedCall
from thinkrate.policies.strategies.if_readable import IfReadable
from thinkrate.policies.strategies.single import Single
from thinkrate.policies.strategies.vote import Vote
from thinkrate.policies.task_stats import Mean, TaskStats
from thinkrate.router.offline.training.confidence import fit_labels
from thinkrate.router.replay.datasets import questions_from
from thinkrate.router.replay.driver import Permutation, replay

RIGHT = "0"


@pytest.fixture(scope="module", params=["predictor", "races"])
def policy(request, shipped):
    return shipped if request.param == "predictor" else replace(shipped, predictor=None)


def traffic(count, answers=4, skill=(2, 1), hasty=0.0, seed=0):
    """Each question has its own chance of a right sample. `hasty` shortens the wrong ones."""
    rng = Random(seed)

    def sample(chance, length):
        right = rng.random() < chance
        tokens = length * rng.lognormvariate(0 if right else -hasty, 0.2)
        return Sample(int(tokens), RIGHT if right else str(rng.randrange(1, answers)))

    drawn = [(rng.betavariate(*skill), rng.lognormvariate(5, 0.3)) for _ in range(count)]
    return [[sample(*question) for _ in range(24)] for question in drawn]


def in_order(samples, context):
    return Permutation(samples, [s.answer and hash(s.answer) for s in samples], range(len(samples)), context)


def serve(strategy, questions, stats=None, together=8, **known):
    stats, episodes = stats or TaskStats(), []
    for start in range(0, len(questions), together):
        context = QueryContext(typical=stats.typical, disagreement=stats.disagreement, stats=stats, **known)
        for episode in replay(
            strategy, [in_order(own, context) for own in questions[start : start + together]]
        ):
            calls = [ObservedCall(0, c.group, c.tokens, 0, c.state, c.start) for c in episode.ledger.calls]
            stats.observe(Observation(calls=calls, chosen=None, tiers=(), spend=episode.outcome.spend))
            episodes.append(episode)
    return episodes


def accuracy(episodes):
    return fmean(episode.outcome.call.answer == RIGHT for episode in episodes)


def cost(episodes, questions, prompt=0.0):
    """In single samples."""
    single = sum(fmean(sample.tokens for sample in samples) + prompt for samples in questions)
    return sum(episode.ledger.spent + prompt * len(episode.ledger.calls) for episode in episodes) / single


def alone(strategy, answers, **limits):
    samples = [Sample(100 + place, answer) for place, answer in enumerate(answers)]
    return next(replay(strategy, [in_order(samples, QueryContext(typical=100.0))], Limits(**limits)))


@pytest.mark.parametrize("prompt", [0.0, 400.0])
@pytest.mark.parametrize(("answers", "skill"), [(2, (1, 1)), (4, (2, 1)), (1000, (1, 3))])
@pytest.mark.parametrize(("effort", "ceiling"), [("low", 1.8), ("medium", 3)])
def test_an_effort_keeps_its_ceiling_however_weak_the_model(policy, effort, ceiling, answers, skill, prompt):
    questions = traffic(400, answers, skill)
    episodes = serve(policy.auto(EFFORTS[effort]), questions, start_cost=prompt)
    assert cost(episodes, questions, prompt) <= ceiling


@pytest.mark.parametrize("together", [8, 250])
def test_the_ceiling_holds_at_any_price_and_with_many_queries_in_flight(shipped, together):
    questions = traffic(2000)
    episodes = serve(shipped.auto(EFFORTS["medium"].times(0.1)), questions, together=together)
    assert 2.5 < cost(episodes, questions) <= 3


def test_what_an_easy_spell_saves_is_not_spent_without_end(shipped):
    stats, auto, hard = TaskStats(), shipped.auto(EFFORTS["medium"]), traffic(600, skill=(1, 1))
    serve(auto, traffic(1000, skill=(50, 0.1)), stats)
    assert cost(serve(auto, hard, stats), hard) <= 3.05


def test_savings_go_to_the_hard_queries_and_beat_a_vote_of_three(shipped):
    questions = traffic(1500, skill=(1, 0.4))
    episodes = serve(shipped.auto(EFFORTS["medium"]), questions)
    assert max(len(episode.ledger.calls) for episode in episodes[:8]) == 3
    assert max(len(episode.ledger.calls) for episode in episodes) > 5
    assert accuracy(episodes) > accuracy(serve(Vote(samples=3), questions))


@pytest.mark.parametrize("known", [{}, {"cancel_saves": False}, {"start_cost": 300.0}], ids=str)
def test_efforts_are_ordered_on_any_engine(shipped, known):
    questions = traffic(600, skill=(2, 0.5))
    runs = [serve(shipped.auto(weights), questions, **known) for weights in EFFORTS.values()]
    costs, accuracies = [cost(own, questions) for own in runs], list(map(accuracy, runs))
    assert (costs, accuracies) == (sorted(costs), sorted(accuracies))


def test_low_is_first_finish(policy):
    episode = alone(policy.auto(EFFORTS["low"]), "1234")
    assert (episode.outcome.strategy, episode.ledger.clock, episode.ledger.spent) == (
        "first_finish",
        100,
        200,
    )


def test_low_loses_nothing_where_the_short_samples_are_the_wrong_ones(shipped):
    questions = traffic(3000, 1000, (3, 0.4), hasty=0.3)
    one = fmean(sample.answer == RIGHT for samples in questions for sample in samples[:2])
    first = fmean(min(samples[:2], key=lambda s: s.tokens).answer == RIGHT for samples in questions)
    assert first < one - 0.03
    assert accuracy(serve(shipped.auto(EFFORTS["low"]), questions)) > one - 0.01


@pytest.mark.parametrize(("answers", "skill"), [(2, (1, 0.25)), (4, (1, 0.3)), (1000, (1, 0.3))])
@pytest.mark.parametrize(("size", "saving"), [(8, 1.8), (24, 3.5)])
def test_match_gives_a_votes_accuracy_for_far_fewer_tokens(shipped, answers, skill, size, saving):
    questions = traffic(1500, answers, skill)
    episodes = serve(shipped.match(size), questions)
    # Half a point, and two standard errors of so few questions.
    assert accuracy(episodes) > accuracy(serve(Vote(samples=size), questions)) - 0.013
    assert cost(episodes, questions) < size / saving


@pytest.mark.parametrize("size", [1, 2, 3, 4])
def test_match_never_costs_more_than_a_small_vote(policy, size):
    questions = traffic(200, skill=(2, 0.5))
    assert cost(serve(policy.match(size), questions), questions) <= size * 1.03


def test_match_gives_up_its_margin_once_audits_show_no_need_of_it(shipped):
    questions = traffic(800, 1000, (4, 0.4))
    unaudited, audited = (
        cost(serve(shipped.match(8), questions, TaskStats(overturned=audits)), questions)
        for audits in (Mean(), Mean(100, 0.002))
    )
    assert audited < 0.93 * unaudited


def test_a_task_whose_samples_seldom_differ_is_checked_less(shipped):
    def samples(disagreement):
        context = QueryContext(typical=100.0, disagreement=disagreement)
        permutation = in_order([Sample(100, RIGHT)] * 40, context)
        return len(next(replay(shipped.match(40), [permutation])).ledger.calls)

    assert samples(0.01) < samples(0.6)


@pytest.mark.parametrize("effort", EFFORTS)
def test_auto_takes_over_a_first_sample_that_has_ended(policy, effort):
    episode = alone(IfReadable(policy.auto(EFFORTS[effort]), "prose"), "7" * 20)
    assert episode.outcome.call.answer == "7"
    assert len(episode.ledger.calls) <= (3 if effort != "high" else 8)


@pytest.mark.parametrize("effort", EFFORTS)
def test_abstentions_win_only_by_two(policy, effort):
    auto = policy.auto(EFFORTS[effort])
    assert alone(auto, [ABSTAINED, *"7" * 20]).outcome.call.answer == "7"
    unknown = alone(auto, [ABSTAINED] * 20)
    assert (unknown.outcome.call.answer, len(unknown.ledger.calls) < 9) == (ABSTAINED, True)


def confidence(policy, episode):
    finished = [call for call in episode.ledger.calls if call.state == "finished"]
    return policy.confidence(episode.context, finished, episode.outcome.call)


@pytest.mark.parametrize("effort", ["low", "medium"])
def test_min_confidence_buys_past_the_ceiling_and_no_more_than_it_needs(policy, effort):
    depths = []
    for wanted in (0.5, 0.9, 0.97):
        episode = alone(policy.vote(EFFORTS[effort], 40, None, wanted), "12" + "1" * 38)
        assert confidence(policy, episode).value >= wanted
        depths.append(len(episode.ledger.calls))
    assert depths[0] <= depths[1] < depths[2] < 16
    assert depths[0] <= 3 < depths[2]


def test_min_confidence_stops_once_it_is_out_of_reach(policy):
    episode = alone(policy.vote(EFFORTS["medium"], 40, None, 1.0), "1" * 40)
    assert (episode.outcome.reason, len(episode.ledger.calls) <= 3) == (
        "min_confidence is out of reach",
        True,
    )
    poor = alone(policy.vote(EFFORTS["medium"], 40, None, 0.99), "12" * 20, budget=700)
    assert (poor.outcome.reason, poor.ledger.spent <= 700) == ("budget", True)


def test_with_labels_confidence_is_the_chance_of_being_right(shipped):
    records = [Record(str(n), own, answer=RIGHT) for n, own in enumerate(traffic(400, 3, (0.7, 0.5)))]
    policy = replace(shipped, labels=fit_labels(questions_from(records)))
    new = traffic(1500, 3, (0.7, 0.5), seed=1)
    for strategy in (Single(), policy.auto(EFFORTS["medium"]), Vote(samples=8, wait=True)):
        episodes = serve(strategy, new)
        stated = [confidence(policy, episode) for episode in episodes]
        right = [episode.outcome.call.answer == RIGHT for episode in episodes]
        assert {own.basis for own in stated} == {"labels"}
        assert metrics.calibration_error(metrics.reliability([own.value for own in stated], right)) < 0.06


def test_labels_calibrate_only_the_models_that_they_graded(shipped):
    policy = replace(shipped, labels=shipped.agreement, card=replace(shipped.card, models=["small"]))
    (call,) = alone(Single(), "1").ledger.calls
    bases = [
        policy.confidence(QueryContext(tiers=[Tier(m, m)]), [call], call).basis for m in ("small", "big")
    ]
    assert bases == ["labels", "agreement"]


def test_few_labels_or_labels_that_match_nothing_calibrate_nothing():
    records = made_up_records(60)
    assert fit_labels(questions_from([records[0], *(replace(r, answer=None) for r in records[1:])])) is None
    assert fit_labels(questions_from([replace(r, answer="positive") for r in records])) is None


def test_feedback_turns_agreement_into_the_chance_of_being_right(shipped):
    stats, calls = TaskStats(), alone(Vote(samples=2, wait=True), "11").ledger.calls
    context, rated = QueryContext(stats=stats), [ObservedCall(0, 0, 100, 0, "finished", 0)] * 2
    before = shipped.confidence(context, calls, calls[0])
    for number in range(200):
        stats.rate(Observation(calls=rated, chosen=0, tiers=()), float(number % 5 < 3), None)
    after = shipped.confidence(context, calls, calls[0])
    assert (before.basis, after.basis, before.value > 0.8) == ("agreement", "labels", True)
    assert after.value == pytest.approx(0.6, abs=0.02)
