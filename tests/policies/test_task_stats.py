"""What the router learns of a task from its traffic."""

from random import Random

import msgspec
import pytest

from thinkrate.estimators.difficulty.confidence import Votes
from thinkrate.estimators.difficulty.features import USUAL_DISAGREEMENT
from thinkrate.policies.cost_weights import Spend
from thinkrate.policies.observation import Observation, ObservedCall
from thinkrate.policies.task_stats import MAX_ACCOUNTS, OVERTURNED, TaskStats


def seen(groups, tokens=50, **fields):
    calls = [ObservedCall(0, group, tokens, 0, "finished", 0) for group in groups]
    return Observation(calls=calls, chosen=0, tiers=(), **fields)


def after(observations):
    stats = TaskStats()
    for observation in observations:
        stats.observe(observation)
    return stats


def test_with_traffic_the_estimates_come_to_the_truth():
    stats = after(map(seen, ([(0, 0)] * 9 + [(0, 1, 1)]) * 200))
    assert stats.typical == 50
    assert stats.disagreement == pytest.approx(0.1, abs=0.02)
    assert (TaskStats().typical, TaskStats().disagreement) == (None, USUAL_DISAGREEMENT)


def test_samples_with_no_answer_are_not_disagreement():
    assert after(map(seen, [(0, None, 0)] * 200)).disagreement < 0.02


def test_evidence_of_agreement_fades_while_a_task_takes_one_sample():
    assert after(map(seen, [(0, 0)] * 200 + [(0,)] * 2000)).disagreement > USUAL_DISAGREEMENT / 2


def test_a_new_task_borrows_figures_that_its_own_soon_outweigh_and_no_credit():
    pool = after([seen((0, 1), 900, spend=Spend("a", 3, 0, 2, 1800, 900, 0))] * 300)
    own = pool.borrowed()
    assert (own.typical, own.accounts) == (900, {})
    assert own.disagreement > 0.5
    for _ in range(60):
        own.observe(seen((0, 0)))
    assert own.typical == 50
    assert own.disagreement < 0.2


def test_a_sample_is_short_only_by_its_own_tasks_measure():
    rng = Random(0)
    even, varied = (after(seen((0,), int(rng.lognormvariate(6, sd))) for _ in range(200)) for sd in (0.1, 1))
    assert even.is_short(330)
    assert not varied.is_short(330)
    assert not TaskStats().is_short(1)
    assert not after([seen((0,))] * 50).is_short(50)


def test_audits_show_how_often_an_agreeing_pair_is_overturned():
    steady, close = (after([seen(votes, audit=True)] * 100) for votes in ([0] * 15 + [1], [0, 0, 1] * 5))
    assert steady.risk < OVERTURNED / 5 < OVERTURNED < close.risk
    assert after([seen([0] * 16)] * 100).risk == OVERTURNED, "a vote that chose its own depth is no audit"


@pytest.mark.parametrize(("reward", "lower"), [(1, True), (0.7, False)])
def test_feedback_lowers_the_risk_only_where_agreeing_pairs_are_nearly_always_right(reward, lower):
    stats = TaskStats()
    for _ in range(200):
        stats.rate(seen((0, 0)), reward, None)
    assert (stats.risk < OVERTURNED) == lower


def test_ratings_count_for_votes_that_stood_alike():
    stats = TaskStats()
    for number in range(100):
        stats.rate(seen((0, 1, 0)), number % 2, None)
    assert stats.rated_chance(Votes(3, 2, 0), 0.9) == pytest.approx(0.5, abs=0.03)
    assert stats.rated_chance(Votes(2, 0, 0), 0.9) is None


def test_it_stays_small_and_survives_storage():
    stats = after(seen((0, 1), spend=Spend(f"vote:{n}", 3, 0, 2, 100, 50, 0)) for n in range(500))
    stats.rate(seen((0, 0)), 1, 0)
    stored = msgspec.json.encode(stats)
    assert (len(stats.accounts), len(stored) < 2000) == (MAX_ACCOUNTS, True)
    assert msgspec.json.decode(stored, type=TaskStats) == stats
