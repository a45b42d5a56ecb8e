"""The classifier and its examples, on points around known centres."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from sklearn.kernel_ridge import KernelRidge

from thinkrate.estimators.student import examples as bounds
from thinkrate.estimators.student.examples import Examples, StudentExample
from thinkrate.estimators.student.fitting import RIDGE, fit
from thinkrate.estimators.student.vectors import packed, unit

CENTRES = np.random.default_rng(0).normal(size=(8, 48))


def near(centre, number, spread=0.6):
    rng = np.random.default_rng([centre, number])
    return packed((CENTRES[centre] + spread * rng.normal(size=48)).astype(np.float32), rng.bytes(8).hex())


def around(centres, count, label=lambda centre: (centre,), first=0, spread=0.6):
    places = ((number, centres[number % len(centres)]) for number in range(first, first + count))
    return [
        StudentExample(number, label(centre), near(centre, number, spread), number)
        for number, centre in places
    ]


def test_held_out_margins_are_those_of_scikit_learn_fitted_without_the_example():
    examples = around([0, 1, 2], 90, spread=1.5)
    # The last column, which no example has, stands for the labels that are hardly seen.
    classifier, wanted = fit(examples), np.eye(4)[[example.label[0] for example in examples]]
    points, compared = unit(classifier.vectors), 0
    for row in range(0, 90, 5):
        model = KernelRidge(alpha=RIDGE, kernel="rbf", gamma=classifier.sharpness / 2)
        scores = model.fit(np.delete(points, row, 0), np.delete(wanted, row, 0)).predict(points[[row]])[0]
        if guess := classifier.held_out[row]:
            assert guess.label == (scores.argmax(),)
            assert guess.margin == pytest.approx(np.diff(np.sort(scores))[-1], abs=1e-3)
            compared += 1
    assert compared > 15


def test_a_held_out_guess_ignores_its_own_label_even_under_a_second_hash():
    examples = around([0, 1, 2], 90)
    before = fit(examples).held_out[0]
    misled = replace(examples[0], label=(1,))
    after = fit([misled, *examples[1:], replace(misled, question=1000, time=0.5)]).held_out
    assert after[0] == after[1000] == (before.label, pytest.approx(before.margin, abs=1e-4))


@pytest.mark.parametrize("shares", [[0.25] * 4, [0.98, 0.02]])
@pytest.mark.parametrize("seed", range(3))
def test_labels_that_the_text_does_not_tell_give_no_classifier(shares, seed):
    rng = np.random.default_rng(seed)
    assert "cannot predict" in fit(
        around([0, 1, 2], 400, lambda _: (int(rng.choice(len(shares), p=shares)),))
    )


def test_few_examples_or_one_label_give_no_classifier():
    assert "still learning" in fit(around([0, 1], 20))
    assert "two different labels" in fit(around([0], 50))
    assert "two different labels" in fit(around([0], 50, lambda _: None))


def test_it_passes_on_what_is_unlike_all_that_it_has_seen():
    classifier = fit(around([0, 1, 2], 150))
    assert sum(classifier.guess(near(5, number)) is not None for number in range(50)) == 0
    assert sum(classifier.guess(near(1, number)) is not None for number in range(1000, 1050)) >= 45


@pytest.mark.parametrize(("label", "count"), [((7,), 2), (None, 2), (None, 30)])
def test_it_passes_beside_a_label_that_is_hardly_seen_or_cannot_be_written(label, count):
    asked = near(0, 500)
    beside = [
        StudentExample(1000 + number, label, near(0, 500, 0.59 - number / 100), 0) for number in range(count)
    ]
    assert fit(around([0, 1, 2], 150)).guess(asked).label == (0,)
    assert fit(around([0, 1, 2], 150) + beside).guess(asked) is None


def test_it_passes_beside_a_label_that_has_come_since_the_fit():
    classifier = fit(around([0, 1, 2], 150))
    assert classifier.guess(near(0, 500), [near(0, 500, 0.5)]) is None
    assert classifier.guess(near(1, 500), [near(0, 500, 0.5)]).label == (1,)


def test_each_field_is_predicted_and_one_that_cannot_be_stops_it():
    classifier = fit(around([0, 1, 2, 3], 160, lambda centre: (centre % 2, 5, centre // 2)))
    assert [classifier.guess(near(centre, 999, 0.4)).label for centre in (1, 2)] == [(1, 5, 0), (0, 5, 1)]
    rng = np.random.default_rng(0)
    assert "cannot predict" in fit(around([0, 1], 160, lambda centre: (centre, int(rng.integers(2)))))


def test_embeddings_of_another_size_are_left_out():
    odd = packed(np.ones(5, np.float32), "odd")
    classifier = fit([StudentExample(-1, (0,), odd, -1), *around([0, 1], 60)])
    assert classifier.guess(odd) is None and classifier.held_out[-1] is None


EXAMPLES = st.builds(
    StudentExample,
    st.integers(0, 2),
    st.sampled_from([None, (0,), (1,)]),
    st.sampled_from([b"", b"vector"]),
    st.integers(0, 3),
    st.booleans(),
)


@given(st.lists(EXAMPLES, max_size=8), st.randoms())
def test_replicas_agree_in_any_order_and_feedback_wins(examples, random):
    first, second = Examples(), Examples()
    for example in examples:
        first.add(example)
    for example in random.sample(examples * 2, 2 * len(examples)):
        second.add(example)
    assert (first.by_question, first.size) == (second.by_question, second.size)
    assert all(first.by_question[example.question].corrected for example in examples if example.corrected)


def test_examples_are_bounded_and_keep_rare_labels_feedback_and_the_latest():
    examples, count = Examples(), 3 * bounds.MAX_EXAMPLES
    for number in range(count):
        examples.add(StudentExample(number, (int(number < 50),), b"v", number, corrected=number == 60))
        assert len(examples) <= bounds.MAX_EXAMPLES
    assert {*range(50), 60, *range(count - 3000, count)} <= examples.by_question.keys()
    for number in range(count, count + 2 * bounds.SLACK):
        examples.add(StudentExample(number, (0,), b"v", number + bounds.RARE_SECONDS))
    assert 0 not in examples.by_question
