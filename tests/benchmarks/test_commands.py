"""Each benchmark still runs: those that serve a workload do so, and the long ones read their arguments."""

import json
import runpy
import sys

import pytest

from benchmarks import ablation, prediction, shadow, trials
from benchmarks.sets import Setting
from benchmarks.trial import run
from benchmarks.trial.__main__ import trial
from benchmarks.trial.command import new_router
from benchmarks.trial.engine import Engine
from tests.benchmarks import invented

LONG = "isolation load memory offline outcome_log overhead overhead.wide peers regret soak"


@pytest.mark.filterwarnings("ignore:.*found in sys.modules:RuntimeWarning")
@pytest.mark.parametrize("name", LONG.split())
def test_a_long_benchmark_imports_and_reads_its_arguments(name, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, "--help"])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_module(f"benchmarks.{name}", run_name="__main__")
    assert capsys.readouterr().out.startswith("usage:")


def test_a_cascade_learns_on_each_half_and_is_scored_on_the_other(tmp_path, monkeypatch):
    monkeypatch.setattr(run, "LEARNING_SECONDS", 0)
    found = trial([*invented.saved(invented.cascade(), tmp_path, "mine"), "--learn", "1", "--feedback", "1"])
    # Six questions earn a tier no trust, so the reference answers, and is paid for.
    assert (found["accuracy"], found["points"], found["failed"]) == (100, 0, 0)
    assert found["cost"] >= 1 and found["first_pass_cost"] >= 1 and "report_error" in found


def test_a_set_is_run_once_and_its_results_are_kept(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(trials.SETS, "mine", [Setting("-- --match vote:8", ("votes", "absent"))])
    results = tmp_path / "results.jsonl"
    _, *folder = invented.saved(invented.one_model(), tmp_path, "votes")
    assert [trials.main(["mine", *folder, "--results", str(results)]) for _ in range(2)] == [0, 0]
    [row] = map(json.loads, results.read_text().splitlines())
    assert row["failed"] == 0 and 1 < row["cost"] < 8
    assert capsys.readouterr().out.count(f"| votes | 100.0% | {8 / row['cost']:.2f} |") == 2


async def test_a_policy_is_trained_from_what_the_engine_deals():
    workload = invented.one_model(30)
    async with Engine(workload).running() as engine:
        with new_router(engine) as router:
            assert any((await router.train(workload.questions, labels=True)).iterdir())
    assert engine.billed == pytest.approx(30 * 8 * 10)


def test_the_shadow_benchmark_serves_the_other_half(tmp_path, capsys):
    shadow.main(invented.saved(invented.cascade(), tmp_path, "mine"))
    name, _, saved, _ = capsys.readouterr().out.splitlines()[2].strip("|").split("|")
    assert name == " mine " and -100 < float(saved.strip(" %")) <= 0


def test_the_prediction_benchmark_sets_a_forecast_beside_what_was_served(tmp_path, capsys):
    named = invented.saved(invented.one_model(), tmp_path, "mine")
    prediction.main([*named, "--setting", "effort high", "--passes", "1"])
    _, _, *figures, _ = capsys.readouterr().out.splitlines()[2].strip("|").split("|")
    predicted, served, *costs = (float(cell.strip(" %")) for cell in figures)
    assert min(predicted, served) >= 50 and all(1 <= cost <= 8 for cost in costs)


@pytest.mark.parametrize(("what", "rows"), [("parts", len(ablation.PARTS)), ("constants", 2)])
def test_no_variant_in_the_ablation_trusts_a_tier_that_is_half_wrong(what, rows, tmp_path, capsys):
    _, *folder = invented.saved(invented.cascade(90), tmp_path, "cascade-math")
    ablation.main([what, *folder, "--splits", "1"])
    lines = capsys.readouterr().out.strip().splitlines()[2:]
    cells = [cell.split(",") for line in lines for cell in line.strip("|").split("|")[1:]]
    assert len(cells) == 2 * rows
    assert all(0.85 < float(times) <= 1 and float(points) == 0 for times, points in cells)
