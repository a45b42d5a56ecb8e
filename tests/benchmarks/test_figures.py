"""Splits, fixed rules and the arithmetic of the tables, with no router."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from benchmarks import trials
from benchmarks.peers import __main__ as peers
from benchmarks.sets import SETS, Setting
from benchmarks.trial import baselines
from benchmarks.trial.baselines import Rule, Score
from benchmarks.trial.client import Outcome, Pass
from benchmarks.trial.figures import figures
from benchmarks.trial.grading import Grade
from benchmarks.trial.options import Options, parse
from benchmarks.trial.run import Split, pays_after
from benchmarks.workload import Workload
from tests.benchmarks import invented


@given(st.lists(st.sampled_from([None, "a", "b", "c"]), min_size=1, max_size=12))
def test_halves_hold_every_question_once_and_split_no_group(groups):
    questions = [invented.question(number, {}, group=group) for number, group in enumerate(groups)]
    one, other = Workload(invented.TIERS, questions).halves()
    assert sorted(int(each.id) for each in one + other) == list(range(len(groups)))
    assert {each.group for each in one} & {each.group for each in other} <= {None}


@pytest.mark.parametrize(
    ("answers", "score"),
    [((2, 2, 9), (30, 1)), ((9, 9, 2), (30, 0)), ((2, 9, 2), (70, 1)), ((2, 8, 9), (70, 0))],
)
def test_the_fixed_rule_stops_when_two_tiers_agree_and_else_takes_the_last(answers, score):
    tiers, rule = {"a": (0, 1), "b": (0, 2), "c": (0, 4)}, Rule((1, 1, 1), lead=2)
    question = invented.question(1, {tier: [own] for tier, own in zip(tiers, answers, strict=True)})
    assert baselines.score(Workload(tiers, [question]), [rule]) == {rule: score}


def test_the_cheapest_way_to_an_accuracy_may_mix_two_rules():
    scores = [Score(1, 0.5), Score(9, 0.8), Score(11, 1)]
    assert baselines.cheapest(scores, 0.75) == pytest.approx(6)
    assert baselines.cheapest(scores[:2], 0.9) is None


def test_figures_of_a_router_that_always_takes_the_small_tier():
    workload = invented.cascade()
    outcomes = [
        Outcome(replace(each, label=str(small.right)), large, Grade(small.key, small.right), 0.75, 0.16)
        for each in workload.questions
        for small, large in [each.samples]
    ]
    found = figures(workload, 1, [Split(Pass([], 660, 600), [Pass(outcomes, 120, 1200)], -0.02)])
    assert found | {"tiers": None, "hindsight_cost": None} == {
        **{"reference": 100, "accuracy": 50, "points": -50, "agreement": 50, "worst_class": -100},
        **{"cost": 0.1, "first_pass_cost": 1.1, "vs_tuned": 1, "wait": 2, "failed": 0, "report_error": -2},
        **{"confidence": {"auc": 0.5, "calibration_error": 0.25}, "tiers": None, "hindsight_cost": None},
        "pays_after": [None],
    }
    assert found["tiers"] == {"small": {"accuracy": 50, "cost": 0.1}, "large": {"accuracy": 100, "cost": 1}}


def test_a_table_gives_the_median_and_the_range_beside_the_mean_and_names_what_is_missing():
    def row(name, cost, points):
        fixed = {"reference": 90, "first_pass_cost": 1.1, "wait": 1.5, "failed": 0, "report_error": 0.4}
        return fixed | {"workload": name, "arguments": "", "cost": cost, "points": points}

    rows = [row("a", 1, 0), row("b", 1, 0.3), row("c", 0.125, -1.2)]
    text = trials.section(Setting("", ("a", "b", "c", "d")), {(each["workload"], ""): each for each in rows})
    assert "| c | 90% | 8.00 | -1.2 | 0.12 | 1.10 | 1.5 | +0.4 |" in text
    assert "geometric mean 2.00, median 1.00, range 1.00 to 8.00" in text
    assert "mean -0.30, worst -1.2" in text and "Not run: d." in text


def test_a_peer_is_tuned_to_its_cheapest_setting_within_each_loss():
    settings = [Score(10, 0.9), Score(25, 0.995), Score(200, 1)]
    peer = peers.Peer("Peer", lambda workload: (settings[0], settings), ())
    text = peers.section(peer, {"mine": peers.compare(peer, invented.cascade(), [0, 0.5])}, [0, 0.5])
    assert "| mine | 10.00, -10.0 | 1.00, +0.0 | 4.00, -0.5 | 0.91, +0.0 |" in text


def test_the_trial_takes_the_arguments_of_every_set(tmp_path):
    named = invented.saved(invented.cascade(), tmp_path, "mine")
    parsed = [parse([*named, *each.arguments.split()])[1] for own in SETS.values() for each in own]
    assert Options(check=True, learn=1, serve=["--judge", "off"]) in parsed
    with pytest.raises(SystemExit, match="no workload in"):
        parse(["another", *named[1:]])


def test_a_router_pays_once_its_savings_have_made_up_for_its_audits():
    learning, saving = Pass([], 12, 10, [-1, -2]), Pass([], 4, 10, [1, 2, 3, 6])
    assert (pays_after([learning]), pays_after([learning, saving]), pays_after([saving])) == (None, 4, 0)
