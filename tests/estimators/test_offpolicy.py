import numpy as np
import pytest

from tests.support.traffic import traffic_table
from thinkrate.estimators.errors import InputError
from thinkrate.estimators.stats.offpolicy import LoggedChoices, UnsupportedError, estimate
from thinkrate.policies.bandit.arms import arms_from
from thinkrate.policies.cost_weights import CostWeights

ARMS = arms_from(["single", "race:lead=2,samples=8", "vote:samples=8"])[1:]
NAMES = [arm.name for arm in ARMS]
KINDS = ("scattered", "misleading", "certain")
EVEN = {"a": 0.5, "b": 0.5}


def replayed(measure):
    """The outcome by context, arm and permutation."""
    return np.array(
        [[getattr(traffic_table(k).runs(arm, CostWeights(0)), measure) for arm in ARMS] for k in KINDS], float
    )


def log_of(outcomes, target, rng, size=800):
    """The logging policy differs by context, and changes halfway with what it has seen."""
    log, favoured = [], 0
    for _ in range(2):
        shares = [np.roll([0.6, 0.2, 0.2], favoured + context) for context in range(3)]
        named = [dict(zip(NAMES, each.tolist(), strict=True)) for each in shares]
        contexts = rng.integers(3, size=size // 2)
        arms = (np.cumsum(shares, axis=1)[contexts] < rng.random((size // 2, 1))).sum(axis=1)
        seen = outcomes[contexts, arms, rng.integers(outcomes.shape[2], size=size // 2)]
        rows = zip(contexts.tolist(), arms.tolist(), seen.tolist(), strict=True)
        log += [
            LoggedChoices(NAMES[arm], named[context], target, outcome, context)
            for context, arm, outcome in rows
        ]
        favoured = int(np.argmax([seen[arms == arm].mean() for arm in range(3)]))
    return log


@pytest.mark.parametrize(
    ("measure", "target", "level"),
    [("right", [0, 0, 1], 0.95), ("right", [0.5, 0.5, 0], 0.8), ("tokens", [0, 1, 0], 0.95)],
)
def test_intervals_cover_the_replayed_value_at_about_their_stated_rate(measure, target, level):
    outcomes, rng, trials = replayed(measure), np.random.default_rng(0), 400
    truth = outcomes.mean(axis=(0, 2)) @ target
    found = [
        estimate(log_of(outcomes, dict(zip(NAMES, target, strict=True)), rng), level) for _ in range(trials)
    ]
    plain, robust = [each.self_normalised for each in found], [each.doubly_robust for each in found]
    for intervals in (plain, robust):
        covered = np.mean([each.low <= truth <= each.high for each in intervals])
        assert covered == pytest.approx(level, abs=3 * (level * (1 - level) / trials) ** 0.5)
    assert np.std([each.value for each in robust]) < np.std([each.value for each in plain])


def test_the_logging_policy_itself_gets_the_plain_mean_and_wilsons_interval():
    found = estimate([LoggedChoices("a", EVEN, EVEN, float(n < 90)) for n in range(100)])
    interval = found.self_normalised
    assert (found.effective, interval.value) == pytest.approx((100, 0.9))
    assert (interval.low, interval.high) == pytest.approx((0.826, 0.945), abs=0.003)


def test_an_arm_that_happened_never_to_fail_is_not_called_certain():
    log = [LoggedChoices("a", EVEN, {"a": 1}, 1.0)] * 60 + [
        LoggedChoices("b", EVEN, {"a": 1}, float(n > 5)) for n in range(60)
    ]
    found = estimate(log)
    assert max(found.self_normalised.low, found.doubly_robust.low) < 0.99


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ([], "equivalent of 0"),
        (
            [LoggedChoices("a", {"a": 1}, {"b": 1}, n % 2) for n in range(500)],
            "no chance of being drawn, such as 'b'",
        ),
        (
            [LoggedChoices("ab"[n < 10], {"a": 0.99, "b": 0.01}, {"b": 1}, n % 2) for n in range(1000)],
            "equivalent of 10",
        ),
        ([LoggedChoices("a", EVEN, EVEN, 1)] * 500, "the same"),
    ],
    ids=["empty", "unexplored", "rare", "constant"],
)
def test_a_log_that_cannot_support_an_estimate_is_refused(log, cause):
    with pytest.raises(UnsupportedError, match=cause):
        estimate(log)


@pytest.mark.parametrize(
    "row",
    [
        LoggedChoices("c", EVEN, EVEN, 1),
        LoggedChoices("a", EVEN, EVEN, float("nan")),
        LoggedChoices("a", EVEN, {"a": 0.7}, 1),
    ],
)
def test_a_malformed_request_is_named(row):
    with pytest.raises(InputError, match="request 1 "):
        estimate([LoggedChoices("a", EVEN, EVEN, 0), row])
