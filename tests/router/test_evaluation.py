import itertools
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import pytest
from msgspec.structs import replace
from pytest import approx

from tests.support.traces import made_up_traces, read_lines, write_lines
from tests.support.wire import MODEL, Say
from thinkrate.policies.episode import Outcome, finish
from thinkrate.router.files.policies import load_policy
from thinkrate.router.offline.training import run as training
from thinkrate.services.python import InputError, evaluate, load_evaluation

FORMATS = Path(__file__).parents[1] / "formats"
ONE_SETTING = {"efforts": ["medium"], "repeats": 4, "workers": 1}


@pytest.fixture
def traces(tmp_path):
    return write_lines(tmp_path / "sums.small.jsonl", made_up_traces())


def point(part, strategy, setting):
    return next(p for c in part.curves if c.strategy == strategy for p in c.points if p.setting == setting)


def figures(found):
    return found.accuracy.value, found.tokens.value, found.wait.value


def alike(tmp_path, samples, **fields):
    rows = [{"id": n, "answer": "5", "samples": samples} | fields for n in range(6)]
    return write_lines(tmp_path / "alike.jsonl", rows)


FOUR = [
    {"answer": None, "tokens": 10},
    {"answer": "7", "tokens": 20},
    {"answer": "5", "tokens": 30},
    {"answer": "5.0", "tokens": 40},
]


def test_fixed_strategies_score_what_four_samples_must_give(tmp_path):
    part = evaluate(alike(tmp_path, FOUR), bounds=(70, 90), **ONE_SETTING).slices[0]
    assert figures(point(part, "vote", "samples 4")) == (1, 100, 40)
    assert figures(point(part, "last_finish", "samples 4")) == (1, 100, 40)
    assert figures(point(part, "first_finish", "samples 4")) == (0, 10 + 3 * 20, 20)
    assert [point(part, name, "samples 4").control for name in ("vote", "first_finish")] == [0, 1]
    assert {k: chance.value for k, chance in part.pass_at_k.items()} == approx({1: 1 / 2, 2: 5 / 6, 4: 1})


def test_recorded_arms_are_rivals_and_a_budget_holds_for_all(tmp_path):
    runs = [{"answer": "5", "tokens": 30, "wait": 20}, {"answer": "5", "tokens": 90, "wait": 40}]
    path, name = alike(tmp_path, FOUR, arms={"beam:width=2": runs}), "beam:width=2"
    part = evaluate(path, **ONE_SETTING).slices[0]
    assert figures(point(part, "beam", name)) == (1, 60, 30)
    assert "beam" in [rival.strategy for rival in part.comparisons[0].rivals]

    part = evaluate(path, budget=50, **ONE_SETTING).slices[0]
    capped = point(part, "beam", name)
    assert (*figures(capped), capped.mean_deviation, capped.rmse) == approx((0.5, 40, 30, 0.2, 0.08**0.5))
    assert {p.control for curve in part.curves for p in curve.points} == {1}


def test_the_episodes_add_up_to_the_figures(traces, tmp_path):
    found = evaluate(traces, episodes=tmp_path / "episodes.jsonl", repeats=2, workers=1)
    samples, rows = {trace["id"]: trace["samples"] for trace in read_lines(traces)}, defaultdict(list)
    for episode in read_lines(tmp_path / "episodes.jsonl"):
        own, calls = samples[episode["id"]], episode["calls"]
        assert all(tokens <= own[index]["tokens"] for index, _, tokens in calls)
        wait = max(start + tokens for _, start, tokens in calls)
        right = own[episode["chosen"]]["answer"] == 1
        rows[episode["setting"]].append((right, sum(call[2] for call in calls), wait))
    assert {len(own) for own in rows.values()} == {2 * len(samples)} and len(rows) >= 10
    for setting, own in rows.items():
        expected = tuple(map(fmean, zip(*own, strict=True)))
        assert figures(point(found.slices[0], "auto", setting)) == approx(expected)


def test_a_saving_is_what_a_mix_of_votes_needs_for_the_same_accuracy(traces):
    found = evaluate(traces, **ONE_SETTING)
    part = found.slices[0]
    accuracy, tokens, _ = figures(point(part, "auto", "effort medium"))
    votes = [figures(p) for c in part.curves if c.strategy in ("single", "vote") for p in c.points]
    needed = min(
        cheap[1] + (dear[1] - cheap[1]) * (accuracy - cheap[0]) / (dear[0] - cheap[0])
        for cheap, dear in itertools.permutations(votes, 2)
        if cheap[0] <= accuracy <= dear[0] and cheap[0] < dear[0]
    )
    saving = next(rival.saving for rival in part.comparisons[0].rivals if rival.strategy == "vote")
    assert saving.value == approx(needed / tokens) and saving.low < saving.value < saving.high
    assert f"a fixed vote needs {saving.value:.2f}x the tokens" in found.summary


def test_each_model_and_data_set_has_a_slice_that_says_what_it_measures(tmp_path):
    labelled = made_up_traces(6)
    write_lines(tmp_path / "sums.a.jsonl", labelled)
    write_lines(tmp_path / "sums.b.jsonl", labelled)
    write_lines(tmp_path / "quiz.b.jsonl", [trace | {"answer": None} for trace in labelled])
    assert [
        (s.model, s.dataset, s.questions, s.measure) for s in evaluate(tmp_path, **ONE_SETTING).slices
    ] == [
        (None, None, 18, "mixed"),
        ("a", "sums", 6, "accuracy"),
        ("b", None, 12, "mixed"),
        ("b", "quiz", 6, "agreement"),
        ("b", "sums", 6, "accuracy"),
    ]


def test_workers_do_not_change_the_result(traces):
    options = ONE_SETTING | {"efforts": ["low", "medium", "high"]}
    alone = evaluate(traces, **options)
    assert evaluate(traces, **options | {"workers": 2}) == alone


def test_each_fold_is_scored_by_a_policy_that_never_saw_it(traces, tmp_path, monkeypatch):
    trained_on, train = [], training.train

    def watched(questions):
        trained_on.append({question.record.id for question in questions})
        return train(questions)

    monkeypatch.setattr(training, "train", watched)
    found = evaluate(traces, folds=2, episodes=tmp_path / "episodes.jsonl", **ONE_SETTING)
    scored = [episode["id"] for episode in read_lines(tmp_path / "episodes.jsonl") if episode["repeat"] == 0]
    assert [set(scored[20:]), set(scored[:20])] == trained_on and len(set(scored)) == 40
    assert (found.policy, found.folds) == (None, 2)


def test_the_json_and_the_report_hold_the_result(traces, tmp_path):
    found = evaluate(traces, json=tmp_path / "new" / "e.json", report=tmp_path / "e.html", **ONE_SETTING)
    saved = load_evaluation(tmp_path / "new" / "e.json")
    assert saved.summary == found.summary
    assert figures(saved.slices[0].curves[0].points[0]) == approx(
        figures(found.slices[0].curves[0].points[0]), rel=1e-5
    )
    assert found.summary in (tmp_path / "e.html").read_text("utf-8")


def test_a_failed_run_leaves_earlier_output_whole(traces, tmp_path):
    outputs = {name: tmp_path / name for name in ("json", "episodes", "report")}
    for path in outputs.values():
        path.write_text("earlier")

    def interrupt(stage, done, total):
        if done == total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        evaluate(traces, progress=interrupt, **outputs, **ONE_SETTING)
    assert {path.read_text() for path in tmp_path.iterdir() if path != traces} == {"earlier"}
    with pytest.raises(InputError, match="already read or written"):
        evaluate(traces, json=traces)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (made_up_traces(4), {}, "hold 4, and evaluating needs 5"),
        (made_up_traces(5, samples=1), {}, "have 1, and evaluating needs 2"),
        ([{"id": n, "samples": [{"tokens": 1}] * 2} for n in range(5)], {}, "nothing to score"),
        (made_up_traces(5), {"folds": 6}, "5 questions into 6 folds"),
        (made_up_traces(5), {"folds": 2, "policy": "p"}, "but not both"),
        (made_up_traces(5), {"repeats": 0}, "`repeats` is 0"),
        (made_up_traces(5), {"prices": [float("nan")]}, "`price` is nan"),
        (made_up_traces(5), {"efforts": ["most"]}, "Unknown effort"),
        (made_up_traces(5), {"matches": ["8"]}, "must be like vote:8"),
        (made_up_traces(5), {"engine": "steam"}, "Unknown engine 'steam'"),
        (made_up_traces(5), {"prompt_price": -1}, "`prompt_price` is -1"),
        ([t | {"request": {"top_p": 9}} for t in made_up_traces(5)], {}, "would refuse question 'q0'"),
    ],
)
def test_what_cannot_be_evaluated_is_said_plainly(tmp_path, rows, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(write_lines(tmp_path / "t.jsonl", rows), **options)


def test_underthinking_is_the_share_after_the_first_thought_that_the_judge_accepts(tmp_path, wire):
    thoughts = ["Try adding. ", "Alternatively, GOOD. ", "Alternatively, guess at it: seven."]
    samples = [
        {"answer": "7", "tokens": 9, "text": "".join(thoughts)},
        {"answer": "7", "tokens": 9, "text": "Only a guess."},
        {"answer": "5", "tokens": 9, "text": "GOOD. Alternatively, this one is right, and so is not judged."},
    ]
    path, options = alike(tmp_path, samples), {"judge": MODEL, "upstream": wire.url} | ONE_SETTING
    wire.respond = lambda body, _: Say("Yes." if "GOOD" in body["messages"][0]["content"] else "No")
    judged = evaluate(path, **options).slices[0].underthinking
    assert (judged.score.value, judged.responses) == approx(((1 - (12 + 21) / 67 + 0) / 2, 12))
    assert len(wire.bodies) == 6 * 3

    wire.script(Say("Perhaps."))
    with pytest.raises(InputError, match="never replied with yes or no"):
        evaluate(path, **options)


def test_a_policy_that_is_scored_on_its_own_file_is_said_to_be_flattered(traces, caplog):
    shipped = load_policy(None)
    evaluate(traces, shipped, efforts="low", repeats=1, workers=1)
    assert not caplog.text
    own = replace(shipped, card=replace(shipped.card, sources=[traces.name], fingerprints=[]))
    evaluate(traces, own, prices=0.01, repeats=1, workers=1)
    assert "was trained on 100% of these questions" in caplog.text


def test_holding_fewer_permutations_at_a_time_changes_no_fixed_strategy(traces, monkeypatch):
    whole = evaluate(traces, **ONE_SETTING).slices[0]
    monkeypatch.setattr("thinkrate.router.offline.evaluation.trials.BLOCK", 120)
    blocks = evaluate(traces, **ONE_SETTING).slices[0]
    for ours, theirs in zip(whole.points("vote"), blocks.points("vote"), strict=True):
        assert (*figures(ours), ours.rmse) == approx((*figures(theirs), theirs.rmse))


def test_a_custom_strategy_is_replayed_beside_the_fixed_ones(tmp_path):
    class Longest:
        def run(self, episode):
            yield from finish(*(episode.start() for _ in range(4)))
            return Outcome(episode.settled[-1], "the longest")

    part = evaluate(alike(tmp_path, FOUR), strategies={"longest": Longest()}, **ONE_SETTING).slices[0]
    assert figures(point(part, "longest", "longest")) == (1, 100, 40)
    assert "longest" in [rival.strategy for rival in part.comparisons[0].rivals]


def test_both_formats_open(tmp_path):
    old, new = (load_evaluation(FORMATS / f"evaluation-{version}.json") for version in (1, 2))
    assert (old.date, old.advice, old.slices[0].points("auto")[0].cost) == (None, None, None)
    assert {"single_tokens", "medium_accuracy"} <= old.metrics().keys()
    assert (new.currency, new.models, [tier.name for tier in new.slices[0].tiers]) == (
        "USD",
        ["main"],
        ["small", "large"],
    )
    assert new.metrics()["single_cost"] == approx(new.slices[0].points("tier")[-1].cost.value)
