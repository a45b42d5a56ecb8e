"""A made-up model whose samples give their difficulty away, and a policy trained on it."""

from random import Random
from statistics import fmean

import pytest

from thinkrate.estimators.records import Record, Sample
from thinkrate.policies.ledger import Limits
from thinkrate.router.files.policies import load_policy
from thinkrate.router.replay.datasets import permutations, questions_from
from thinkrate.router.replay.driver import replay

TOPICS = ("sum of the coins in the jar", "area of the shaded triangle within the circle")


def made_up_records(count=90, samples=12, scale=1, seed=0):
    """One question in three is hard: its samples are longer, and little more than half are right."""
    rng = Random(seed)

    def sample(hard):
        right = rng.random() < (0.55 if hard else 0.99)
        tokens = rng.randint(130, 190) if hard else rng.randint(60, 110)
        return Sample(tokens * scale, "1" if right else str(rng.randint(2, 40)))

    return [
        Record(
            f"q{n}",
            [sample(n % 3 == 0) for _ in range(samples)],
            prompt=f"Find the {TOPICS[n % 2]}, given {n} and {rng.randint(1, 999)}.",
            answer="1",
        )
        for n in range(count)
    ]


def played(strategy, questions, repeats=4, **limits):
    return list(replay(strategy, permutations(questions, repeats), Limits(**limits)))


def is_right(question, permutation, repeat, call):
    """Whether the call that an episode returned is `correct`, be it a plain sample or an arm's run."""
    if call is None or call.state != "finished":
        return False
    if call.spec.arm is None:
        sample = permutation.received(call.owner.ledger.calls, call.index)
        return sample is not None and question.correct[sample]
    runs = question.arms[call.spec.arm]
    return runs[repeat % len(runs)].correct


def accuracy(strategy, questions, repeats=4, **limits):
    pairs = zip(played(strategy, questions, repeats, **limits), permutations(questions, repeats), strict=True)
    return fmean(
        is_right(questions[number // repeats], permutation, number % repeats, episode.outcome.call)
        for number, (episode, permutation) in enumerate(pairs)
    )


def spend(strategy, questions, repeats=4):
    """Mean tokens, in typical samples."""
    return fmean(e.ledger.spent / e.context.typical for e in played(strategy, questions, repeats))


@pytest.fixture(scope="session")
def shipped():
    return load_policy(None)


@pytest.fixture(scope="session")
def trained():
    from thinkrate.router.offline.training.run import train

    return train(questions_from(made_up_records()))


@pytest.fixture(scope="session")
def unseen():
    return questions_from(made_up_records(60, seed=1))
