"""The adaptive strategy, by replay, with the shipped predictor and with the races that stand in for one."""

import itertools
from random import Random
from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support.questions import accuracy, made_up_records, played, spend
from thinkrate.estimators.records import Sample
from thinkrate.policies.cost_weights import EFFORTS, POSITIONS, CostWeights
from thinkrate.policies.episode import Episode, QueryContext
from thinkrate.policies.ledger import Limits
from thinkrate.policies.strategies.single import Single
from thinkrate.router.replay.datasets import questions_from
from thinkrate.router.replay.driver import Permutation, play, play_together

WEIGHTS = [*EFFORTS.values(), *POSITIONS, CostWeights(0), CostWeights(0, 1), CostWeights(5)]
SAMPLES = st.lists(
    st.builds(
        Sample,
        tokens=st.integers(1, 600),
        answer=st.sampled_from(["1", "1", "1", "2", "2", "x/3", "C", None]),
        end=st.sampled_from(["finished"] * 6 + ["cut", "failed"]),
    ),
    min_size=12,
    max_size=12,
)
CONTEXTS = st.builds(
    QueryContext,
    typical=st.sampled_from([None, 1.0, 100.0, 300.0]),
    start_cost=st.sampled_from([0.0, 80.0]),
    cancel_saves=st.booleans(),
    disagreement=st.sampled_from([None, 0.0, 0.3, 1.0]),
)


@pytest.fixture(scope="module", params=["predictor", "races"])
def policy(request, shipped):
    return shipped if request.param == "predictor" else replace(shipped, predictor=None)


def run(strategy, samples, context=QueryContext(typical=100.0), **limits):  # noqa: B008
    groups = [hash(s.answer) if s.answer and s.end == "finished" else None for s in samples]
    episode = Episode.begin(strategy, context, Limits(calls=len(samples), **limits), noted=True)
    play_together([play(episode, Permutation(samples, groups, range(len(samples)), context))])
    return episode


def history(episode):
    calls = [(call.start, call.tokens, call.state) for call in episode.ledger.calls]
    return calls, episode.outcome.call and episode.outcome.call.index, episode.notes


def with_context(questions, **context):
    return [replace(question, context=replace(question.context, **context)) for question in questions]


@settings(max_examples=150)
@given(SAMPLES, SAMPLES, st.sampled_from(WEIGHTS), CONTEXTS, st.floats(0, 1))
def test_what_is_not_yet_generated_changes_no_earlier_decision(
    policy, samples, others, weights, context, share
):
    first = run(policy.auto(weights), samples, context)
    now = int(share * first.ledger.clock)
    changed = list(others)
    for call in first.ledger.calls:
        if call.start + call.tokens <= now and call.state != "cancelled":
            changed[call.index] = samples[call.index]
        elif call.start <= now:
            seen = min(call.tokens, now - call.start)
            changed[call.index] = replace(others[call.index], tokens=seen + others[call.index].tokens)
    second = run(policy.auto(weights), changed, context)

    def so_far(episode):
        begun = [call for call in episode.ledger.calls if call.start <= now]
        ends = [(c.start, c.tokens, c.state) if c.start + c.tokens <= now else c.start for c in begun]
        return ends, [note for note in episode.notes if note.clock <= now]

    assert so_far(second) == so_far(first)


@pytest.mark.parametrize("effort", EFFORTS)
def test_labels_change_no_decision(policy, effort):
    records, rng = made_up_records(15), Random(0)
    variants = [
        records,
        *(
            [replace(r, answer=label()) for r in records]
            for label in (lambda: None, lambda: str(rng.randint(2, 40)))
        ),
    ]
    strategy = policy.auto(EFFORTS[effort])
    honest, unlabelled, wrong = (list(map(history, played(strategy, questions_from(v)))) for v in variants)
    assert honest == unlabelled == wrong


@settings(max_examples=150)
@given(SAMPLES, st.sampled_from(WEIGHTS), CONTEXTS, st.none() | st.integers(1, 2500), st.integers(1, 12))
def test_limits_hold_and_every_run_explains_itself(policy, samples, weights, context, budget, most):
    episode = run(policy.auto(weights, most), samples, context, budget=budget)
    calls, outcome = episode.ledger.calls, episode.outcome
    assert episode.ledger.spent <= (budget or 10**9)
    assert 1 <= len(calls) <= most
    assert not any(call.open for call in calls)
    assert outcome.strategy in ("single", "first_finish", "vote")
    assert 0 <= outcome.difficulty <= 1
    assert outcome.reason
    assert episode.notes
    if episode.tally.votes:
        assert outcome.call.group is not None


@pytest.mark.parametrize("budget", [70, 100, 150, 200, 300, 600, 5000])
@pytest.mark.parametrize("effort", EFFORTS)
def test_under_any_budget_it_does_as_well_as_one_sample_given_all_of_it(policy, unseen, effort, budget):
    alone = accuracy(Single(), unseen, budget=budget)
    assert accuracy(policy.auto(EFFORTS[effort]), unseen, budget=budget) >= alone - 0.005


def test_a_lower_price_buys_more_tokens_and_more_accuracy(policy, unseen):
    strategies = [policy.auto(CostWeights(price)) for price in (0.2, 0.008, 0.0005)]
    one, some, many = (spend(strategy, unseen) for strategy in strategies)
    assert one == pytest.approx(1, abs=0.05)
    assert one < some < many
    assert accuracy(strategies[-1], unseen) > accuracy(strategies[0], unseen) + 0.08


def test_it_spends_on_the_queries_whose_samples_disagree(shipped, unseen):
    hard, easy = unseen[::3], unseen[1::3]
    counts = [
        fmean(len(e.ledger.calls) for e in played(shipped.auto(EFFORTS["high"]), own)) for own in (hard, easy)
    ]
    assert counts[0] > 1.4 * counts[1]
    told = [
        fmean(e.outcome.difficulty for e in played(shipped.auto(CostWeights(0.005)), own))
        for own in (hard, easy)
    ]
    assert told[0] > told[1] + 0.15


def test_a_dear_wait_buys_first_finish_and_dear_accuracy_a_vote(policy):
    samples = [Sample(tokens, "1") for tokens in (390, 120, 300, 200, 250, 280, 310, 330)]
    hurried = run(policy.auto(CostWeights(0.01, 0.2)), samples, QueryContext(typical=300.0))
    assert (hurried.outcome.strategy, hurried.ledger.clock) == ("first_finish", 120)
    assert (
        run(policy.auto(CostWeights(0.001)), samples, QueryContext(typical=300.0)).outcome.strategy == "vote"
    )


def test_it_decides_alike_for_a_model_a_hundred_times_as_long(policy):
    short, long = (questions_from(made_up_records(15, scale=scale)) for scale in (10, 1000))
    for weights in EFFORTS.values():
        depths = [[len(e.ledger.calls) for e in played(policy.auto(weights), own)] for own in (short, long)]
        assert depths[0] == depths[1]


@pytest.mark.parametrize("scale", [1, 100])
def test_the_first_request_is_routed_well_before_the_model_is_known(policy, scale):
    unknown = with_context(questions_from(made_up_records(45, scale=scale)), typical=None, disagreement=None)
    strategy = policy.auto(EFFORTS["medium"])
    assert max(len(episode.ledger.calls) for episode in played(strategy, unknown)) == 3
    assert accuracy(strategy, unknown) > accuracy(Single(), unknown) + 0.02


def test_a_dear_prompt_buys_fewer_samples(policy, unseen):
    strategy = policy.auto(CostWeights(0.003))
    assert spend(strategy, with_context(unseen, start_cost=2000.0)) < 0.6 * spend(strategy, unseen)


def test_where_cancelling_saves_nothing_fewer_samples_are_cancelled(policy, unseen):
    def cancelled(questions):
        episodes = played(policy.auto(CostWeights(0.002, 0.008)), questions)
        return sum(call.state == "cancelled" for episode in episodes for call in episode.ledger.calls)

    assert cancelled(with_context(unseen, cancel_saves=False)) < 0.9 * cancelled(unseen)


def test_it_gives_up_on_a_query_that_never_has_an_answer(shipped):
    episode = run(shipped.auto(CostWeights(0.0001)), [Sample(100)] * 40)
    assert (len(episode.ledger.calls), episode.outcome.reason) == (8, "no sample gave an answer")
    assert episode.outcome.call.index == 0


def test_failures_do_not_use_up_the_efforts_ceiling(shipped):
    samples = [Sample(1, end="failed")] * 2 + [Sample(100, "5")] * 6
    assert run(shipped.auto(EFFORTS["medium"]), samples).outcome.call.answer == "5"


def test_a_mean_spend_is_turned_into_a_price(trained, unseen):
    assert spend(trained.auto(trained.weights_for(0.5), 12), unseen) == pytest.approx(1, abs=0.03)
    assert spend(trained.auto(trained.weights_for(3), 12), unseen) == pytest.approx(3, rel=0.2)


def test_a_mean_spend_between_two_positions_gets_a_price_between_theirs(shipped):
    unhurried = [position for position in shipped.card.curve if not position.weights.wait_price]
    for cheap, dear in itertools.pairwise(unhurried):
        assert shipped.weights_for(dear.result.tokens).price == pytest.approx(dear.weights.price)
        middle = shipped.weights_for((cheap.result.tokens + dear.result.tokens) / 2)
        assert dear.weights.price < middle.price < cheap.weights.price


def test_of_equal_answers_the_plainest_is_returned(policy):
    samples = [Sample(50, "\\text{(C)}\\;9.54"), *[Sample(100, "C")] * 7]
    context = QueryContext(typical=100.0)
    episode = Episode.begin(policy.auto(CostWeights(0.002)), context, Limits())
    play_together([play(episode, Permutation(samples, [0] * 8, range(8), context))])
    assert episode.outcome.call.answer == "C"


def test_a_split_that_the_ceiling_ends_says_so(shipped):
    episode = run(shipped.auto(EFFORTS["medium"]), [Sample(100, str(answer)) for answer in range(8)])
    assert (len(episode.ledger.calls), episode.outcome.reason) == (3, "the effort's ceiling")


def test_a_sample_begun_again_ahead_of_the_clock_is_taken_as_new(shipped):
    episode = Episode.begin(shipped.auto(EFFORTS["high"]), QueryContext(typical=100.0), Limits())

    def step():
        ask = episode.advance()
        while ask is not None:
            ask = episode.advance(ask.model.predict([ask.row])[0])

    step()
    broken, sound, *_ = episode.running
    broken.tokens = 35
    assert episode.ledger.restart(broken)
    sound.tokens, sound.answer, sound.group = 20, "1", 0
    episode.settle(sound, "finished")
    step()
    assert episode.tally.leader is sound
