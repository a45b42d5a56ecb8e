import shutil
from pathlib import Path
from random import Random
from statistics import fmean

import msgspec
import pytest
from msgspec.structs import replace

from tests.support.questions import TOPICS, accuracy, made_up_records, played, spend
from tests.support.traces import thinkrate, write_lines
from thinkrate.estimators.difficulty.features import HASHED
from thinkrate.estimators.difficulty.prompts import FEATURE_VERSION, prompt_features
from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import Record, Sample
from thinkrate.policies.cascade.summary import summarise
from thinkrate.policies.cost_weights import EFFORTS, CostWeights
from thinkrate.policies.episode import QueryContext
from thinkrate.policies.strategies.race import Race
from thinkrate.policies.strategies.vote import Vote
from thinkrate.router.files.policies import decode_policy, encode_policy, load_policy
from thinkrate.router.offline.training.arms import AsServed
from thinkrate.router.offline.training.predictor import fit_predictor
from thinkrate.router.offline.training.reading import fit_reading
from thinkrate.router.offline.training.run import train
from thinkrate.router.replay.datasets import questions_from

STORED = Path(__file__).parent.parent / "formats" / "policy-1.json"
ARM = "self_refine"


def with_samples(records, change):
    return [replace(record, samples=[change(sample) for sample in record.samples]) for record in records]


def test_it_matches_a_vote_of_eight_on_new_questions_for_far_fewer_tokens_than_a_race(trained, unseen):
    auto, race = trained.auto(CostWeights(0.005), 12), Race(lead=3, samples=12, spare=0)
    assert accuracy(auto, unseen, 8) >= accuracy(Vote(samples=8), unseen, 8) - 0.01
    assert spend(auto, unseen) < 0.85 * spend(race, unseen)


def test_the_card_says_what_it_was_trained_on_and_how_it_scored(trained):
    card = trained.card
    assert (card.questions, card.samples, card.labelled) == (90, 90 * 12, 90)
    assert card.feature_version == FEATURE_VERSION
    assert "beat the best fixed race" in card.verdict
    assert card.scores["lead"] > card.scores["lead_error"] > 0
    assert card.scores["auc_after_one"] > 0.75
    assert card.scores["calibration_error_after_one"] < 0.1
    assert {position.weights for position in card.curve} == {*trained.sweep, *trained.efforts.values()}
    assert card.fixed["vote"]["samples 8"].tokens == pytest.approx(8, rel=0.05)
    assert sum(card.importances.values()) == pytest.approx(1, abs=0.01)


def test_it_learns_from_a_log_with_no_text_labels_or_readable_answers(unseen):
    hashed = with_samples(made_up_records(), lambda s: replace(s, answer=f"{HASHED}{hash(s.answer):x}"))
    audits = [
        Record(
            r.id,
            r.samples,
            features=list(prompt_features([("user", r.prompt)])),
            feature_version=FEATURE_VERSION,
        )
        for r in hashed
    ]
    stopped_early = [replace(r, id=f"early-{r.id}", samples=r.samples[:4], complete=False) for r in audits]
    policy = train(questions_from(audits + stopped_early))
    assert (policy.card.questions, policy.card.labelled) == (90, 0)
    assert policy.predictor.reading.prompt is not None
    assert accuracy(policy.auto(CostWeights(0.005), 12), unseen) >= accuracy(Vote(samples=8), unseen) - 0.02


def test_it_learns_from_several_models_with_some_labels():
    short = [replace(r, model="a", sampling={"temperature": 1}) for r in made_up_records(45)]
    long = [replace(r, model="b", answer=None) for r in made_up_records(60, scale=100, seed=2)]
    card = train(questions_from(short + long)).card
    assert (card.models, card.sampling) == (["a", "b"], [{"temperature": 1}])
    assert (card.questions, card.labelled) == (60, 45)
    assert card.scores["auc_after_one"] > 0.75


def test_where_there_is_nothing_to_predict_it_falls_back_to_a_race():
    records = [Record(str(n), [Sample(100, "1")] * 6) for n in range(12)]
    policy = train(questions := questions_from(records))
    assert policy.predictor is None
    assert "not shown to beat" in policy.card.verdict
    assert spend(policy.auto(EFFORTS["high"]), questions) == 1
    assert decode_policy(encode_policy(policy), "it") == policy
    assert train(questions).version == policy.version != train(questions[1:]).version


def test_it_learns_which_samples_to_trust():
    rng = Random(0)
    hasty = with_samples(
        made_up_records(), lambda s: s if s.answer == "1" else replace(s, tokens=s.tokens - 40)
    )
    odd = with_samples(
        made_up_records(), lambda s: replace(s, answer="1" if s.answer == "1" else f"{s.answer}.5")
    )
    unsure = with_samples(
        made_up_records(),
        lambda s: replace(s, signals={"logprob_mean": rng.gauss(-0.3 - (s.answer != "1"), 0.3)}),
    )
    length, form, signal = (fit_reading(questions_from(own)).trust for own in (hasty, odd, unsure))
    assert length[0] > 0.3
    assert form[1] < -0.3
    assert signal[2] > 0.2


def test_a_signal_is_used_where_the_engine_gives_it_and_done_without_where_not(trained):
    rng = Random(0)

    def signalled(seed):
        same_length = with_samples(
            made_up_records(seed=seed), lambda s: replace(s, tokens=rng.randint(80, 120))
        )
        return with_samples(
            same_length,
            lambda s: replace(s, signals={"logprob_mean": rng.gauss(-0.3 - (s.answer != "1"), 0.2)}),
        )

    policy = replace(trained, predictor=fit_predictor(questions_from(signalled(0)))[0])
    assert (policy.signals, trained.signals) == ({"logprobs"}, set())
    auto, new = policy.auto(CostWeights(0.01), 12), signalled(1)
    seeing, blind = questions_from(new), questions_from(with_samples(new, lambda s: replace(s, signals=None)))
    assert spend(auto, seeing) < 0.8 * spend(auto, blind)
    assert min(accuracy(auto, seeing), accuracy(auto, blind)) > 0.93


def test_a_withheld_prompt_tells_the_predictor_nothing(trained):
    records = made_up_records(120)
    for record in records[::3]:  # Exactly the hard ones.
        record.prompt = f"Question {record.id} (text withheld)."
    questions = questions_from(records)
    policy = replace(trained, predictor=fit_predictor(questions)[0])
    assert questions[0].context.features == ()
    assert policy.difficulty(questions[0].context) == pytest.approx(
        1 - fmean(fmean(q.agrees) for q in questions), abs=0.04
    )


def with_arm(records):
    """Plain samples agree on a wrong answer to every triangle. The arm gets those right, and only those."""
    for record in records:
        triangle = TOPICS[1] in record.prompt
        if triangle:
            record.samples = [replace(sample, answer="9") for sample in record.samples]
        record.arms = {ARM: [Sample(300, "1" if triangle else "77")] * 2}
    return questions_from(records)


@pytest.fixture(scope="module")
def armed():
    return decode_policy(encode_policy(train(with_arm(made_up_records(60)))), "it")


@pytest.mark.parametrize("effort", ["medium", "high"])
def test_it_picks_an_arm_for_the_kind_of_prompt_where_that_is_best(armed, effort):
    new, auto = with_arm(made_up_records(30, seed=1)), AsServed(armed, EFFORTS[effort], 12)
    assert [episode.outcome.strategy == ARM for episode in played(auto, new, 1)] == [False, True] * 15
    assert accuracy(auto, new) > 0.9


def test_an_arm_is_passed_over_where_it_cannot_run_or_costs_too_much(armed):
    new, auto = with_arm(made_up_records(10, seed=1)), AsServed(armed, EFFORTS["high"], 12)
    unrecorded = [replace(question, arms={}) for question in new]
    for episodes in (
        played(auto, unrecorded),
        played(auto, new, budget=250),
        played(AsServed(armed, CostWeights(2), 12), new),
    ):
        assert ARM not in {episode.outcome.strategy for episode in episodes}


def test_plain_samples_take_over_from_an_arm_that_fails(armed):
    new = with_arm(made_up_records(2, seed=1))[1:]
    new[0].record.arms[ARM] = [Sample(10, end="failed")] * 2
    assert {episode.outcome.call.answer for episode in played(AsServed(armed, EFFORTS["high"], 12), new)} == {
        "9"
    }


@pytest.mark.parametrize(
    ("records", "message"),
    [
        (made_up_records(9), "Too few questions: the traces hold 9, and training needs 10"),
        (made_up_records(30, samples=3), "Too few samples: training needs 10 questions with 4 or more"),
        (with_samples(made_up_records(12), lambda s: Sample(s.tokens)), "No finished sample has an `answer`"),
    ],
)
def test_too_little_to_learn_from_is_said_plainly(records, message):
    with pytest.raises(InputError, match=message):
        train(questions_from(records))


def test_the_command_writes_a_policy_and_a_failed_run_leaves_it_whole(tmp_path):
    rows = msgspec.to_builtins(made_up_records(12))
    arguments = (
        "train",
        write_lines(tmp_path / "sums.tiny.jsonl", rows),
        "--out",
        "policy",
        "--mlflow",
        "off",
    )
    done = thinkrate(*arguments, folder=tmp_path)
    policy = load_policy(tmp_path / "policy")
    assert done.returncode == 0
    assert "Warning" not in done.stderr
    assert f"Wrote policy {policy.version}" in done.stdout
    assert (policy.card.models, policy.card.sources) == (["tiny"], ["sums.tiny.jsonl"])

    write_lines(tmp_path / "sums.tiny.jsonl", rows[:3])
    failed = thinkrate(*arguments, folder=tmp_path)
    assert (failed.returncode, "Too few questions" in failed.stderr) == (1, True)
    assert [path.name for path in (tmp_path / "policy").iterdir()] == ["policy.json"]
    assert load_policy(tmp_path / "policy").version == policy.version


def test_a_stored_policy_of_format_1_opens_and_decides(tmp_path, unseen):
    shutil.copy(STORED, tmp_path / "policy.json")
    policy = load_policy(tmp_path)
    assert load_policy(STORED).version == policy.version
    assert 0 < policy.difficulty(QueryContext()) < 1
    assert policy.efforts["low"] == EFFORTS["low"]
    assert accuracy(policy.match(8), unseen) > 0.9
    assert accuracy(policy.auto(policy.efforts["high"]), unseen) > 0.9


def test_a_stored_policy_of_format_2_opens_and_decides(unseen):
    policy = load_policy(STORED.with_name("policy-2.json"))
    assert (policy.labels is not None, list(policy.cascades)) == (True, ["task"])
    assert len(policy.card.fingerprints) >= 90
    assert accuracy(policy.auto(policy.efforts["high"]), unseen) > 0.9


def test_a_stored_policy_of_format_3_opens_with_its_route():
    assert summarise(load_policy(STORED.with_name("policy-3.json")).cascades["task"]).route == "tiny"


def test_a_policy_that_was_only_indented_still_opens():
    assert decode_policy(msgspec.json.format(STORED.read_bytes(), indent=2), "it").predictor is not None


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[: len(data) // 2], "not a whole policy"),
        (lambda data: b"", "not a whole policy"),
        (lambda data: b"\x80\x04pickled", "not a whole policy"),
        (lambda data: data.replace(b"leaf_value=-", b"leaf_value=", 1), "has changed since it was written"),
        (lambda data: data.replace(b'"format":1', b'"format":4'), "has format 4"),
        (lambda data: data.replace(b'"feature_version":1', b'"feature_version":7'), "has feature version 7"),
    ],
)
def test_a_damaged_policy_is_refused(damage, message):
    with pytest.raises(InputError, match=message):
        decode_policy(damage(STORED.read_bytes()), "it")


def test_the_shipped_policy_has_a_predictor_and_credits_its_data(shipped):
    assert shipped.predictor is not None
    assert shipped.efforts == EFFORTS
    assert "MIT" in shipped.card.credit
    assert {source.partition(".")[0] for source in shipped.card.sources} == {
        "aime",
        "exams",
        "gpqa",
        "math500",
    }
    assert shipped.labels is None
