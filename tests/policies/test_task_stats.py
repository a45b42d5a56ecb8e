"""What the router learns of a task from its traffic."""

import pytest

from thinkrate.policies.auto.rules import depth_allowed
from thinkrate.policies.cost_weights import EFFORTS
from thinkrate.policies.episode import QueryContext
from thinkrate.policies.observation import Observation, ObservedCall
from thinkrate.policies.task_stats import TaskStats


def after(requests):
    stats = TaskStats()
    for groups in requests:
        calls = [ObservedCall(0, group, 50, 0, "finished", 0) for group in groups]
        stats.observe(Observation(calls=calls, chosen=0, tiers=()))
    return stats


def test_the_quick_agreeing_queries_of_a_first_burst_do_not_open_deep_votes():
    disagreement = after([(0, 0)] * 12).disagreement(running=15)
    assert depth_allowed(EFFORTS["medium"], QueryContext(disagreement=disagreement), agreed=False) == 3


def test_with_traffic_the_estimate_comes_to_the_true_share():
    stats = after(([(0, 0)] * 4 + [(0, 1, 1)]) * 1000)
    assert stats.typical == 50
    assert stats.disagreement(running=50) == pytest.approx(0.2, abs=0.02)
    assert TaskStats().disagreement(running=0) is None
