"""Each expected value is worked out in the line that asserts it."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from thinkrate.estimators.stats import metrics
from thinkrate.estimators.stats.frontier import accuracy_at, bootstrap, tokens_for, tokens_no_slower

GENERATED = [50, 100, 100, 200]


@pytest.mark.parametrize(
    ("right", "k", "expected"),
    [(2, 1, 2 / 5), (2, 2, 1 - 3 / 5 * 2 / 4), (2, 3, 1 - 3 / 5 * 2 / 4 * 1 / 3), (2, 4, 1), (0, 5, 0)],
)
def test_pass_at_k_of_five_samples(right, k, expected):
    assert metrics.pass_at_k(5, right, k) == approx(expected)


def test_control_counts_both_bounds():
    assert metrics.control(GENERATED, 100, 200) == 3 / 4
    assert metrics.control(GENERATED, 0, 99) == 1 / 4


def test_mean_deviation():
    assert metrics.mean_deviation(GENERATED, 100) == approx((0.5 + 0 + 0 + 1) / 4)


def test_rmse():
    assert metrics.rmse(GENERATED, 100) == approx(math.sqrt((0.25 + 0 + 0 + 1) / 4))


def test_scaling_averages_every_pair_of_budgets():
    expected = (0.2 / 100 + 0.1 / 300 - 0.1 / 200) / 3
    assert metrics.scaling([100, 200, 400], [0.5, 0.7, 0.6]) == approx(expected)
    assert metrics.scaling([400, 100, 200], [0.6, 0.5, 0.7]) == approx(expected)
    assert metrics.scaling([100, 100], [0.5, 0.7]) is None


def test_underthinking_is_zero_for_a_response_with_no_correct_thought():
    assert metrics.underthinking([(100, 400), (None, 900), (50, 100)]) == approx((0.75 + 0 + 0.5) / 3)


def test_auc_counts_a_tie_as_half():
    assert metrics.auc([0.1, 0.4, 0.4, 0.8], [0, 0, 1, 1]) == approx((1 + 0.5 + 1 + 1) / 4)
    assert metrics.auc([0.1, 0.4], [1, 1]) is None


def test_brier():
    assert metrics.brier([0.1, 0.6], [0, 1]) == approx((0.01 + 0.16) / 2)


def test_reliability_and_calibration_error():
    bins = metrics.reliability([0.12, 0.18, 0.15, 1.0], [0, 1, 0, 1])
    assert bins == [approx((0.15, 1 / 3, 3)), (1, 1, 1)]
    assert metrics.calibration_error(bins) == approx(3 / 4 * (1 / 3 - 0.15))


def test_a_curve_offers_every_mix_of_two_settings():
    tokens, accuracy = np.array([[100.0, 200, 500]]), np.array([[0.5, 0.52, 0.9]])
    assert accuracy_at(tokens, accuracy, np.array([200.0])) == approx(0.5 + 0.4 / 4)
    assert accuracy_at(tokens, accuracy, np.array([900.0])) == approx(0.9)
    assert tokens_for(tokens, accuracy, np.array([0.7])) == approx(300)
    assert tokens_for(tokens, accuracy, np.array([0.4])) == approx(100)
    assert tokens_for(tokens, accuracy, np.array([0.99])) == approx(500)


@given(st.lists(st.tuples(st.integers(1, 1000), st.integers(0, 100)), min_size=1, max_size=8))
def test_a_curve_is_never_worse_than_its_own_points(points):
    tokens, accuracy = np.array([points] * len(points), float).transpose(2, 0, 1)
    assert (accuracy_at(tokens, accuracy, tokens[0]) >= accuracy[0] - 1e-6).all()
    assert (tokens_for(tokens, accuracy, accuracy[0]) <= tokens[0] + 1e-6).all()


@pytest.mark.parametrize(("wait", "expected"), [(90, 200), (60, 300), (30, 400), (29, math.inf)])
def test_matching_a_shorter_wait_takes_more_tokens(wait, expected):
    points = np.array([[[100, 200, 400]], [[0.5, 0.8, 0.8]], [[50, 90, 30]]])
    assert tokens_no_slower(*points, np.array([0.8]), np.array([wait])) == approx(expected)


@given(
    st.lists(st.tuples(*[st.integers(0, 6)] * 3), min_size=1, max_size=5),
    st.integers(0, 6),
    st.integers(0, 6),
)
def test_no_mix_of_two_settings_is_cheaper_than_the_one_found(points, target, limit):
    table, shares = np.array(points, float), np.linspace(0, 1, 61)[:, None, None, None]
    mixes = (shares * table[:, None] + (1 - shares) * table).reshape(-1, 3).round(9)
    expected = mixes[(mixes[:, 1] >= target) & (mixes[:, 2] <= limit), 0].min(initial=np.inf)
    assert tokens_no_slower(*table.T[:, None], np.array([target]), np.array([limit])) == approx(
        expected, abs=1e-6
    )


def test_the_bootstrap_resamples_questions_and_not_their_rows():
    right = np.array([1.0, 0.0] * 50)
    for copies in (1, 9):
        means = bootstrap(np.tile(right, copies), np.tile(np.arange(100), copies))
        assert means[0] == 0.5
        assert means[1:].std() == approx(math.sqrt(0.25 / 100), rel=0.1)
