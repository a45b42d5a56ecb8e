"""Intervals from running sums cover the truth as often as they say."""

from math import sqrt
from random import Random
from statistics import fmean

import pytest

from thinkrate.estimators.stats.regression import Pairs, unseen_total
from thinkrate.estimators.stats.running import Ratio, RunningShare, Z
from thinkrate.estimators.stats.sampled import SampledShare


def test_a_ratio_and_a_share_cover_their_true_values():
    rng, covered = Random(0), [0, 0]
    for _ in range(400):
        ratio, share = Ratio(), RunningShare()
        for _ in range(200):
            below = rng.expovariate(1)
            ratio.add(below * rng.uniform(0, 0.6), below)
            share.add(rng.random() < 0.1)
        for place, (interval, truth) in enumerate(((ratio.interval(), 0.3), (share.interval(), 0.1))):
            covered[place] += interval.low <= truth <= interval.high
    assert [count / 400 for count in covered] == pytest.approx([0.95, 0.95], abs=0.03)


def test_unknown_outcomes_widen_a_share_both_ways():
    share = RunningShare(count=1000, total=500, unknown=200)
    assert share.interval().low < 0.5 < share.interval().value == 0.6 < 0.7 < share.interval().high
    assert RunningShare(count=3, unknown=3).interval() is None


def sampled(rng, *groups):
    """Each group is a size, a chance of being drawn, and a rate. Returns the interval and the true share."""
    share, outcomes = SampledShare(), []
    for size, chance, rate in groups:
        for _ in range(size):
            outcomes.append(outcome := rng.random() < rate)
            share.add(None, chance)
            if rng.random() < chance:
                share.drawn(outcome, chance)
    share.add(0, None)
    return share.interval(), sum(outcomes) / (len(outcomes) + 1)


@pytest.mark.parametrize(
    "groups",
    [
        [(2000, 0.02, 0.003)],
        [(2000, 0.02, 0.06)],
        [(1500, 0.02, 0), (300, 0.02, 0.5), (200, 0.3, 0.5)],
        [(1000, 1, 0), (1000, 0.004, 0.3)],
        [(1000, 0.05, 0.01), (500, 0.016, 0.2), (500, 0.002, 0.1)],
    ],
)
def test_a_sampled_share_covers_the_truth_however_its_chances_differ(groups):
    rng = Random(0)
    trials = [sampled(rng, *groups) for _ in range(200)]
    assert sum(found.low <= truth <= found.high for found, truth in trials) >= 0.93 * 200
    assert fmean(found.value - truth for found, truth in trials) == pytest.approx(0, abs=0.015)


def test_a_share_that_is_all_drawn_is_exact_and_one_that_is_never_drawn_may_be_anything():
    found, truth = sampled(Random(0), (300, 1, 0.2))
    assert found.low == found.value == found.high == truth
    share = SampledShare()
    for _ in range(30):
        share.add(None, 0.02)
    assert share.interval() is None
    for outcome in [1] * 7 + [0] * 63:
        share.add(outcome, None)
    assert (share.interval().low, share.interval().high) == (0.07, 0.37)


@pytest.mark.parametrize(("draws", "dearer"), [(0, 1.05), (3, 1.05), (30, 1.05), (30, 2)])
def test_an_unseen_total_is_covered_also_where_similar_pairs_mislead(draws, dearer):
    def pair():
        return (x := rng.lognormvariate(0, 0.5)), (1 + x) * rng.lognormvariate(0, 0.3)

    rng, covered, errors = Random(0), 0, []
    for _ in range(200):
        drawn, similar, unseen = Pairs(), Pairs(), [pair() for _ in range(300)]
        for _ in range(draws):
            drawn.add(*pair(), 49)
        for x, y in (pair() for _ in range(100)):
            similar.add(x, dearer * y)
        known, truth = map(sum, zip(*unseen, strict=True))
        total, variance = unseen_total(300, known, drawn, similar, 0.08)
        covered += abs(total - truth) <= Z * sqrt(variance)
        errors.append(abs(total / truth - 1))
    assert (covered >= 0.92 * 200, fmean(errors) < 0.08) == (True, True)
