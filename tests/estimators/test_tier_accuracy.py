"""The tiers' accuracy, estimated with no labels."""

from collections import Counter

import numpy as np
import pytest

from tests.support.cascades import Models
from thinkrate.estimators.tiers.accuracy import chances_of
from thinkrate.estimators.tiers.logistic import fit_logistic
from thinkrate.estimators.tiers.rows import ABSTAINS, UNREAD, pattern_of


def estimate(counts):
    weights = np.array(list(counts.values()), float)
    chances = chances_of(list(counts), weights)
    accuracy = weights @ chances.right / weights.sum()
    return accuracy[:-1] - accuracy[-1], chances.modelled


def test_patterns_name_answers_in_the_order_they_appear():
    assert pattern_of([7, UNREAD, 3, 7, ABSTAINS, ABSTAINS]) == "a-ba??"


@pytest.mark.parametrize("abilities", [(1, 2, 3), (2, 3, 3), (2, 3, 4, 4.5)])
def test_it_comes_far_closer_than_agreement_with_the_reference(abilities):
    models = Models(abilities, shared=0.55)
    groups = np.array([[own[0].group for own in models.ask().replies] for _ in range(8000)])
    truth = (groups[:, :-1] == 0).mean(axis=0) - (groups[:, -1] == 0).mean()
    gaps, modelled = estimate(Counter(map(pattern_of, groups.tolist())))
    by_agreement = (groups[:, :-1] == groups[:, -1:]).mean(axis=0) - 1
    assert modelled
    assert abs(gaps - truth).max() < min(0.03, abs(by_agreement - truth).min() / 2)


@pytest.mark.parametrize(
    "counts",
    [
        {"aa": 80, "ab": 20},
        {"aaa": 70, "abb": 10, "aba": 10, "aab": 10},
        {"aaa": 75, "abb": 1, "aba": 1, "aab": 20, "abc": 3},
        {"aaa": 65, "abb": 3, "aba": 3, "aab": 2, "abc": 2, "aa?": 25},
    ],
    ids=["two tiers", "two answers", "two copies", "the reference declines"],
)
def test_where_agreement_shows_nothing_the_reference_is_taken_to_be_right(counts):
    gaps, modelled = estimate(counts)
    assert not modelled
    assert gaps.max() < -0.15


def test_no_tier_gains_where_the_reference_gave_no_answer():
    counts = {"aa-": 10, "aa?": 10, "aaa": 700, "abb": 100, "aba": 50, "aab": 50, "abc": 80}
    chances = chances_of(list(counts), np.array(list(counts.values()), float))
    assert chances.modelled
    assert (chances.right[:2, -1] == chances.right[:2].max(axis=1)).all()


@pytest.mark.parametrize("pattern", ["aaa", "---", "abc", "??a"])
def test_one_pattern_alone_gives_finite_chances(pattern):
    chances = chances_of([pattern], np.array([1500.0]))
    assert ((chances.right >= 0) & (chances.right <= 1 + 1e-9)).all()
    assert np.isfinite(chances.influence).all()


@pytest.mark.filterwarnings("error")
def test_a_fit_to_inputs_that_tell_nothing_converges():
    fit = fit_logistic(np.zeros((40, 6)), np.arange(40) < 20, np.ones(40), np.full(6, 2.0))
    assert fit.held_out == pytest.approx(0.5, abs=0.02)
