"""The guard's promises, each measured over 200 seeds."""

from random import Random
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.cascades import PAIR, TIERS, Models, Service, fixed, trusting
from thinkrate.estimators.tiers.rows import Row, RowCall
from thinkrate.estimators.tiers.table import Table
from thinkrate.policies.cascade.evidence import GROWTH, LEAST_GROWTH
from thinkrate.policies.cascade.review import FIRST_REVIEW
from thinkrate.policies.guard.losses import MARGINS, RISK, Losses
from thinkrate.policies.guard.slices import RouteOutcomes, Slices
from thinkrate.policies.guard.watch import Watch, audit_rate

SEEDS = range(200)
MARGIN = MARGINS["medium"]
SLACK = 1.65 * (RISK * (1 - RISK) / len(SEEDS)) ** 0.5
"""What sampling may add to a share that is just at the risk."""


def looks(most):
    """The sizes at which a task's rows are reviewed."""
    size = FIRST_REVIEW
    while size <= most:
        yield size
        size += max(LEAST_GROWTH, round(GROWTH * size))


def sliced(labels, kinds=None, steps=1.0):
    """The slices of each review of these rows."""
    kinds = ["text"] * len(labels) if kinds is None else kinds
    rows = [
        Row(0, "aa", [RowCall(labels=(own,))] * 2, b"", kind) for own, kind in zip(labels, kinds, strict=True)
    ]
    return [(size, Slices(rows[:size], (), 10**6, steps)) for size in looks(len(rows))]


def rulings(reviews, losses):
    trusted = frozenset()
    for size, slices in reviews:
        outcomes = RouteOutcomes(losses[:size], np.zeros(size), np.zeros(size, bool))
        trusted = slices.rule(outcomes, MARGIN, Losses.earns, trusted).kinds
        yield trusted


def ever_trusted(reviews, draw):
    return fmean(any(rulings(reviews, draw(np.random.default_rng(seed)))) for seed in SEEDS)


@pytest.fixture(scope="module")
def even():
    return sliced([number % 4 for number in range(3000)])


@pytest.mark.parametrize("gains", [0, 0.12], ids=["by value", "by labels or a judge"])
def test_a_route_that_loses_three_points_is_trusted_in_at_most_a_tenth_of_tasks(even, gains):
    chances = [gains + MARGIN, gains, 1 - 2 * gains - MARGIN]
    assert ever_trusted(even, lambda random: random.choice([1.0, -1, 0], 3000, p=chances)) <= RISK + SLACK


@pytest.mark.parametrize("size", [80, 150, 500])
@pytest.mark.parametrize("gains", [0, 0.12])
def test_nor_more_often_on_one_look_at_a_recording(size, gains):
    random, chances = np.random.default_rng(size), [gains + MARGIN, gains, 1 - 2 * gains - MARGIN]
    passed = [Losses(random.choice([1.0, -1, 0], size, p=chances)).passes(MARGIN) for _ in range(1000)]
    assert fmean(passed) <= RISK + SLACK / 2


@pytest.mark.parametrize(
    ("of_wrong", "of_right"),
    [(0.5, 0.5), (1, 1), (0.6, 0.1), (1, 0)],
    ids=["half", "all", "mostly bad", "only bad"],
)
def test_nor_with_ratings_whichever_replies_users_choose_to_rate(of_wrong, of_right):
    """On a fifth of questions the two tiers give different wrong answers. The reference's are rated."""

    def row(random):
        [(pattern, right)] = random.choices([("aa", 1), ("ab", 1), ("ab", 0)], [0.8 - MARGIN, MARGIN, 0.2])
        theirs = right if random.random() < (of_right if right else of_wrong) else None
        cheap = theirs if pattern == "aa" else 0 if theirs else None
        return Row(
            0, pattern, [RowCall(1, grade=cheap), RowCall(1, grade=theirs)], b"", rated=theirs is not None
        )

    def earns(rows):
        losses, variances = Table(rows, (0, 1), PAIR, judge=False).outcomes_of(np.zeros(len(rows), int))
        return Losses(losses, variance=max(variances.sum(), 0)).earns(MARGIN)

    tasks = ([row(random) for _ in range(800)] for random in map(Random, SEEDS))
    assert fmean(any(earns(rows[:size]) for size in (200, 400, 800)) for rows in tasks) <= RISK + SLACK


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(
        st.tuples(st.sampled_from(["aaa", "aab", "aba", "abb", "abc"]), st.sampled_from("abcd")), min_size=1
    )
)
def test_whichever_answer_is_rated_the_references_own_loses_nothing(rated):
    rows = [
        Row(
            0,
            pattern,
            [RowCall(1, grade=0.0 if mark == wrong else None) for mark in pattern],
            b"",
            rated=True,
        )
        for pattern, wrong in rated
    ]
    table = Table(rows, (0, 1, 2), TIERS, judge=False)
    assert table.losses[~table.changed] == pytest.approx(0)


def test_one_that_loses_one_point_nearly_always_is(even):
    assert ever_trusted(even, lambda random: 1.0 * (random.random(3000) < 0.01)) > 0.98


def test_the_same_holds_of_conversations_that_lose_three_points():
    reviews = sliced([number % 4 for number in range(3000)], steps=5)
    assert ever_trusted(reviews, lambda random: 1.0 * (random.random(3000) < MARGIN / 5)) <= RISK + SLACK


def test_and_of_a_route_that_loses_ten_points_of_recall_on_the_rare_answers():
    rare = np.arange(3000) % 30 == 0
    reviews = sliced(rare.astype(int).tolist())
    assert ever_trusted(reviews, lambda random: 1.0 * rare * (random.random(3000) < 0.1)) <= RISK + SLACK
    assert any(rulings(reviews, np.zeros(3000)))


def test_a_kind_of_input_that_is_shown_to_lose_goes_to_the_reference_alone():
    images = np.arange(1500) % 16 == 0
    reviews = sliced([number % 5 for number in range(1500)], np.where(images, "images", "text").tolist())
    for seed in SEEDS:
        losses = 1.0 * images * (np.random.default_rng(seed).random(1500) < 0.3)
        assert list(rulings(reviews, losses))[-1] == {"text"}


def test_a_stray_answer_amid_prose_holds_back_only_its_own_kind():
    kinds = ["question" if number % 20 == 0 else f"prose {number % 3}" for number in range(200)]
    rows = [Row(0, "--", [RowCall()] * 2, b"", kind) for kind in kinds]
    rows[100] = Row(0, "-a", [RowCall(), RowCall(labels=(7,))], b"", "question")
    outcomes = RouteOutcomes(1.0 * (np.arange(200) == 100), np.zeros(200), np.zeros(200, bool))
    ruling = Slices(rows, (), 10**6, 1.0).rule(outcomes, MARGIN, Losses.earns, ())
    assert ruling.kinds == {"prose 0", "prose 1", "prose 2"} and ruling.pass_chance > 0.9


def test_an_answer_that_is_shown_to_lose_goes_to_the_reference():
    """It is too common to be rare, and its loss is too small for the task's mean to show."""
    labels = np.arange(3000) % 14
    reviews = sliced(labels.tolist())
    for seed in SEEDS:
        losses = 1.0 * (labels == 0) * (np.random.default_rng(seed).random(3000) < 0.3)
        assert losses.mean() < MARGIN
        assert not list(rulings(reviews, losses))[-1]


def test_a_trusted_tier_that_starts_to_get_half_wrong_is_out_within_300_requests():
    """Through the planner, its draws and its audits."""
    policy, out = trusting(Models((20, 20)), PAIR, count=150), 0
    for seed in SEEDS:
        service, random = Service(PAIR, seed, policy), Random(seed)
        for _ in range(300):
            if service.serve(fixed(random.randrange(2), 0)).tier == 1:
                out += 1
                break
    assert out >= 0.95 * len(SEEDS)


@pytest.mark.parametrize(
    ("usual", "judged", "within"),
    [(0.1, False, 300), (0.35, False, 300), (0.01, True, 1500), (0.15, True, 1500)],
)
def test_also_where_answers_often_differ_anyway_or_it_takes_a_judge(usual, judged, within):
    def out(seed):
        random, watch = Random(seed), Watch()
        place, rate = random.random(), audit_rate(usual, judged=judged)
        for _ in range(within):
            if (place := (place + (5**0.5 - 1) / 2) % 1) < rate * watch.urgency:
                changed = random.random() < 0.5 or random.random() < usual
                if watch.add("text", usual + 0.03, changed=changed) is not None:
                    return True
        return False

    assert fmean(map(out, range(1000))) >= 0.95


@pytest.mark.parametrize("usual", [0.01, 0.1, 0.35])
def test_a_tier_that_stays_as_it_was_is_hardly_ever_withdrawn(usual):
    random, watch = Random(0), Watch()
    alarms = (watch.add("text", usual + 0.03, changed=random.random() < usual) for _ in range(5000))
    assert not any(alarms)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.sampled_from([0.0] * 30 + [1.0, -1.0, 0.5]), min_size=1, max_size=400), st.integers(0, 399)
)
def test_no_loss_both_passes_and_is_shown_and_a_further_loss_never_helps(values, place):
    own, worse = Losses(np.array(values)), np.array(values)
    worse[place % len(values)] = 1
    assert not (own.exceeds(MARGIN) and (own.earns(MARGIN) or own.passes(MARGIN) or own.keeps(MARGIN)))
    assert own.passes(MARGIN) or not Losses(worse).passes(MARGIN)
    assert own.keeps(MARGIN) or not own.passes(MARGIN)
