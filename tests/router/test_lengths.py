"""What the router learns of a model from its traffic."""

import pytest

from thinkrate.policies.auto.rules import depth_allowed
from thinkrate.policies.calls import SAMPLE, Call
from thinkrate.policies.cost_weights import EFFORTS
from thinkrate.policies.episode import QueryContext
from thinkrate.router.tasks.lengths import Lengths


def after(requests):
    lengths = Lengths()
    for groups in requests:
        lengths.observe("m", [Call(SAMPLE, None, 0, "finished", tokens=50, group=group) for group in groups])
    return lengths


def test_the_quick_agreeing_queries_of_a_first_burst_do_not_open_deep_votes():
    disagreement = after([(0, 0)] * 12).disagreement("m", running=15)
    assert depth_allowed(EFFORTS["medium"], QueryContext(disagreement=disagreement), agreed=False) == 3


def test_with_traffic_the_estimate_comes_to_the_true_share():
    lengths = after(([(0, 0)] * 4 + [(0, 1, 1)]) * 1000)
    assert lengths.typical("m") == 50
    assert lengths.disagreement("m", running=50) == pytest.approx(0.2, abs=0.02)
    assert lengths.disagreement("another", running=0) is None
