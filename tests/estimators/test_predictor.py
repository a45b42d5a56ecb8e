import math
import subprocess
import sys

import lightgbm
import numpy as np
import pytest

from thinkrate.estimators.difficulty.features import (
    HASHED,
    MISSING,
    FeatureModel,
    FeatureState,
    Linear,
    Signal,
)
from thinkrate.estimators.difficulty.forest import Forest
from thinkrate.estimators.difficulty.prompts import PROMPT_FEATURES, placeholders, prompt_features
from thinkrate.estimators.difficulty.signals import signals

WIDTH = len(FeatureModel().names)


def state(*samples, reading=FeatureModel(), typical=100, ages=(), features=()):  # noqa: B008
    state = FeatureState(reading, features, typical)
    for tokens, answer, *own in samples:
        state.add(tokens, None if answer is None else hash(answer), answer, own[0] if own else None)
    return state, dict(zip(reading.names, state.row(ages), strict=True))


def test_the_forest_gives_what_lightgbm_gives(shipped):
    predictor = shipped.predictor
    models = [predictor.gain, predictor.length, predictor.difficulty]
    rng = np.random.default_rng(0)
    rows = np.concatenate(
        [
            rng.normal(0, 2, (500, WIDTH)),
            rng.integers(-1, 5, (500, WIDTH)),
        ]
    )
    theirs = [lightgbm.Booster(model_str=model).predict(rows, raw_score=True) for model in models]
    assert np.array(Forest(models, WIDTH).predict(rows.tolist())) == pytest.approx(np.array(theirs).T)


def test_a_model_with_nothing_to_learn_is_a_constant():
    rows = lightgbm.Dataset(np.zeros((40, 2)), np.full(40, 3.0))
    text = lightgbm.train({"verbose": -1, "use_missing": False}, rows, 3).model_to_string()
    assert Forest([text], 2).predict([[1, 2]]) == [[3.0]]


@pytest.mark.parametrize(
    ("whole", "broken"),
    [
        ("\nTree=", "\nBush="),
        ("leaf_value=", "leaf_value=1 "),
        ("split_feature=", "split_feature=99"),
        ("decision_type=2", "decision_type=1"),
        ("left_child=", "left_child=7"),
        ("threshold=", "threshold=x"),
    ],
)
def test_broken_trees_are_refused(shipped, whole, broken):
    with pytest.raises(ValueError, match=r"tree|convert"):
        Forest([shipped.predictor.gain.replace(whole, broken)], WIDTH)


def test_serving_a_policy_imports_no_training_library():
    program = (
        "import sys; from thinkrate.router.files.policies import load_policy; "
        "from thinkrate.policies.episode import QueryContext; load_policy(None).difficulty(QueryContext()); "
        "print(sorted({'lightgbm', 'sklearn', 'scipy', 'pandas'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


def test_the_state_of_a_vote_by_hand():
    _, row = state((100, "7"), (400, "7"), (200, "1/2"), (200, None), ages=[800, 50])
    assert row == pytest.approx(
        {
            "prompt_length": MISSING,
            "prompt_dissent": MISSING,
            "ended": 4,
            "leader_share": 0.5,
            "rival_votes": 1,
            "margin": 1,
            "distinct_answers": 2,
            "unanswered": 1,
            "trust_gap": math.log(2),
            "leader_unusual": 0,
            "leader_is_choice": 0,
            "leader_length": 0,
            "length": math.log(2) * 7 / 5,  # The sample that has outrun the rest counts as a fifth.
            "length_spread": math.log(2) / math.sqrt(2),
            "length_surprise": 0,
            "running": 2,
            "oldest_running": math.log(4),
            "shortest": 0,
            "task_disagreement": 0.2,
        },
        abs=1e-6,
    )


def test_lengths_are_relative_to_the_model():
    reading = FeatureModel(trust=(-0.3, 0))
    _, short = state((80, "1"), (130, "2"), ages=[150], reading=reading)
    _, long = state((8000, "1"), (13000, "2"), ages=[15000], typical=10000, reading=reading)
    assert long == pytest.approx(short)


def test_with_no_typical_length_a_query_is_its_own_measure():
    assert state((5000, "1"), typical=None)[1] == pytest.approx(state((100, "1"))[1])


@pytest.mark.parametrize(
    ("trust", "winner"), [((0, 0), "1.5"), ((0.5, 0), "4"), ((-0.5, -2), "4"), ((-0.5, 0), "1.5")]
)
def test_trust_in_length_and_form_settles_a_tie(trust, winner):
    seen, _ = state((200, "4"), (100, "1.5"), reading=FeatureModel(trust=trust))
    assert seen.leader == hash(winner)


def test_a_hashed_answer_has_no_form():
    assert state((100, HASHED + "9f3a"))[1] == state((100, "12"))[1]


@pytest.mark.parametrize("found", [None, {}, {"other": 1.0}, {"hedging": math.nan}])
def test_a_missing_signal_is_marked_and_moves_no_vote(found):
    reading = FeatureModel(signals=(Signal("hedging", 2, 1),), trust=(0, 0, -5))
    seen, row = state((200, "4", found), (100, "5", found), reading=reading)
    assert (row["hedging"], seen.leader) == (MISSING, hash("5"))


def test_a_signal_is_standardised_and_can_outweigh_length():
    reading = FeatureModel(signals=(Signal("hedging", 2, 0.5),), trust=(0, 0, -0.2))
    seen, row = state((200, "4", {"hedging": 1}), (100, "5", {"hedging": 99}), reading=reading)
    assert (row["hedging"], seen.leader) == ((-2 + 4) / 2, hash("4"))


def test_prompt_features_of_another_length_count_as_missing():
    reading = FeatureModel(Linear([[1, 1], [0, 1]], [0.5, 0]))
    assert state(reading=reading, features=(1, 2))[1]["prompt_length"] == 3.5
    assert state(reading=reading, features=(1, 2, 3))[1]["prompt_length"] == MISSING


def test_a_follow_up_keeps_the_difficulty_of_its_conversation(shipped):
    problem = "Let $f(x)=\\sum_{k=1}^{2024} \\frac{x^k}{k^2+1}$ and $g(n)=\\lfloor f(n) \\rfloor$. " * 4
    turns = [("user", problem), ("assistant", "It is 7."), ("user", "Are you sure?")]
    whole, asked, last = (np.array(prompt_features(own)) for own in (turns, turns[:1], turns[2:]))
    assert len(whole) == len(PROMPT_FEATURES)
    assert np.abs(whole - asked).sum() < np.abs(whole - last).sum() / 3


def test_only_numbered_copies_of_one_text_are_placeholders():
    withheld = [[("user", f"Question {n} (text withheld).")] for n in range(30)]
    sums = [[("user", f"What is {n} plus {n + 1}?")] for n in range(30)]
    assert placeholders(withheld + sums) == [True] * 30 + [False] * 30


def test_signals_by_hand():
    found = signals("Maybe 3. Wait, 4.".ljust(1000), [-1.0] * 32 + [-math.inf] * 32 + [0.0] * 32)
    assert found == {
        "hedging": 1,
        "switching": 1,
        "late_doubt": 2,
        "logprob_mean": -7,
        "logprob_worst": -20,
        "logprob_tail": 0,
    }
