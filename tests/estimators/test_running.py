"""Intervals from running sums cover the truth as often as they say."""

from random import Random

import pytest

from thinkrate.estimators.stats.running import Ratio, RunningShare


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
