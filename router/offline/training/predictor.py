"""Fit the predictor to the states that races of every shape pass through."""

from collections import Counter
from collections.abc import Iterator, Sequence
from random import Random
from statistics import fmean
from typing import Any

import lightgbm
import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray
from sklearn.model_selection import GroupKFold

from thinkrate.estimators.difficulty.features import FEATURES, TASK_FEATURE, FeatureModel
from thinkrate.estimators.difficulty.forest import TESTS
from thinkrate.estimators.difficulty.predictor import Predictor
from thinkrate.policies.auto.strategy import StateTracker
from thinkrate.policies.episode import WAIT, Episode, Flow, Outcome, QueryContext
from thinkrate.policies.policy import DEPTH
from thinkrate.router.offline.training.reading import fit_prompt, fit_reading, has_prompt, mean_length, values
from thinkrate.router.offline.training.tasks import task_contexts
from thinkrate.router.replay.datasets import Question
from thinkrate.router.replay.driver import Permutation, replay

EPISODES = 12
"""Of each question, on average."""
PROMPT_FOLDS = 4
BLIND = 0.25
"""The share of episodes that go without the prompt, and likewise without signals."""
LEAF_SHARE, LEAF_QUESTIONS = 0.004, 2.5
"""A leaf must hold this share of the rows, and as many rows as this many questions give."""
RISING = {
    "prompt_dissent": 1,
    "rival_votes": 1,
    "leader_share": -1,
    "margin": -1,
    "trust_gap": -1,
    TASK_FEATURE: 1,
}
"""Which way the gain must move with a feature."""
_ENDED = FEATURES.index("ended")

FeatureRows = NDArray[np.float32]


class Explorer(Struct, frozen=True):
    """A race of a random shape, which keeps each state with the index of the call that then led."""

    reading: FeatureModel
    random: Random
    states: dict[Episode, list[tuple[list[float], int | None]]] = {}

    def run(self, episode: Episode) -> Flow:
        random = self.random
        lead, most = random.randint(1, 4), random.randint(4, 24)
        width = 1 if random.random() < 0.4 else random.randint(2, 5)
        tracker = StateTracker(episode, self.reading)
        state = tracker.state
        states = self.states[episode] = []
        while True:
            row = tracker.row()
            states.append((row, None if state.leader is None else episode.tally.shortest[state.leader].index))
            for _ in range(0 if episode.refused else width - len(episode.running)):
                episode.start()
            if state.margin >= lead or state.ended >= most or not episode.running:
                return Outcome(None, "explored")
            yield WAIT


def fit_predictor(questions: Sequence[Question]) -> tuple[Predictor, dict[str, float]]:
    """The predictor, and each feature's share in its forecast of the gain."""
    reading = fit_reading(questions)
    table = np.concatenate(list(_examples(questions, reading)))
    names = reading.names
    leaf = max(LEAF_SHARE, LEAF_QUESTIONS / len({question.key for question in questions}))
    shared = {
        "num_leaves": TESTS,
        "min_data_in_leaf": int(leaf * len(table)),
        "lambda_l2": 1.0,
        "max_bin": 31,
        "use_missing": False,
        "feature_pre_filter": False,
        "force_col_wise": True,
        "deterministic": True,
        "num_threads": 1,
        "verbose": -1,
    }
    rows = lightgbm.Dataset(table[:, :-3].copy(), feature_name=names, params=shared)

    def boost(column: int, trees: int, **own: Any) -> lightgbm.Booster:
        return lightgbm.train(shared | own, rows.set_label(table[:, column].copy()), trees)

    gain = boost(
        -3,
        50,
        objective="cross_entropy",
        learning_rate=0.12,
        extra_trees=True,
        feature_fraction=0.8,
        monotone_constraints=[RISING.get(name, 0) for name in names],
    )
    length = boost(-2, 20, objective="gamma", learning_rate=0.3)
    difficulty = boost(-1, 20, objective="cross_entropy", learning_rate=0.25)
    shares = gain.feature_importance("gain") / (gain.feature_importance("gain").sum() or 1)
    return (
        Predictor(
            reading=reading,
            gain=gain.model_to_string(),
            length=length.model_to_string(),
            difficulty=difficulty.model_to_string(),
        ),
        {
            name: round(float(share), 4)
            for name, share in sorted(zip(names, shares, strict=True), key=lambda p: -p[1])
        },
    )


def _examples(questions: Sequence[Question], reading: FeatureModel) -> Iterator[FeatureRows]:
    """Each question's rows, followed by their three targets."""
    random, keys = Random(0), [question.key for question in questions]
    contexts = task_contexts(questions, EPISODES, random)
    # Where some prompts are withheld, so many others are hidden that a missing prompt says nothing.
    hidden = 1 if reading.prompt is None else BLIND if all(map(has_prompt, questions)) else 0.5
    for kept, held in GroupKFold(PROMPT_FOLDS, shuffle=True, random_state=0).split(keys, groups=keys):
        # The trees must learn how good the prompt model is on prompts that it has not seen.
        unseen = reading.prompt and (fit_prompt([questions[index] for index in kept]) or reading.prompt)
        explorer = Explorer(replace(reading, prompt=unseen), random)
        for index in held:
            question = questions[index]
            shuffled = list(_permutations(question, contexts[index], random, hidden, bool(reading.signals)))
            states = [explorer.states.pop(episode) for episode in replay(explorer, shuffled)]
            if shuffled:
                rows = np.array([row for own in states for row, _ in own], np.float32)
                leaders = [
                    -1 if call is None else permutation.order[call]
                    for permutation, own in zip(shuffled, states, strict=True)
                    for _, call in own
                ]
                yield np.column_stack([rows, _targets(question, reading, leaders, rows[:, _ENDED])])


def _targets(
    question: Question, reading: FeatureModel, leaders: list[int], ended: FeatureRows
) -> FeatureRows:
    """The gain, length and difficulty in states where these samples lead; -1 stands for none."""
    votes, chances = Counter(question.groups), np.array(values(question, reading))
    voted = np.array([group is not None for group in question.groups])
    shares = voted * np.array([votes[group] for group in question.groups]) / len(voted)
    best = chances.argmax()
    # With no leader yet, the gain is over whatever one sample would say.
    chances, shares = (np.append(own, own.sum() / max(1, voted.sum())) for own in (chances, shares))
    # Only so much of it is within reach: the closer the two answers' shares, the longer a vote must run.
    reach = np.maximum(shares[best] - shares[leaders], 0) * np.sqrt(ended + 1)
    targets = np.full((len(leaders), 3), (0, mean_length(question), 1 - fmean(question.agrees)), np.float32)
    targets[:, 0] = ((chances[best] - chances[leaders]) * np.minimum(reach, 1)).clip(0, 1)
    return targets


def _permutations(
    question: Question, contexts: Sequence[QueryContext], random: Random, hidden: float, signalled: bool
) -> Iterator[Permutation]:
    samples = question.record.samples
    bare = [replace(sample, signals=None) for sample in samples] if signalled else samples
    for task in contexts:
        blind = random.random() < hidden
        if blind or has_prompt(question):
            order = random.sample(range(len(samples)), min(len(samples), DEPTH))
            context = replace(task, features=()) if blind else task
            yield Permutation(bare if random.random() < BLIND else samples, question.groups, order, context)
