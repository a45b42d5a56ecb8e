import msgspec
import pytest
from playwright.sync_api import expect

from tests.dashboard.hostile import MARKUP
from tests.support.learning import policy_named
from thinkrate.policies.card import Position
from thinkrate.policies.cost_weights import CostWeights, Metrics
from thinkrate.router.files.policies import load_policy, save_policy
from thinkrate.router.offline.evaluation.scorecard import encode_evaluation
from thinkrate.services.dashboard.frontier import curves_of
from thinkrate.services.dashboard.report import render

CHART = "Budget against accuracy"


def point_of(part, setting):
    return next(point for point in part.curves[0].points if point.setting == setting)


def check_headline(screen, part, setting):
    rivals = {r.strategy: r for c in part.comparisons if c.setting == setting for r in c.rivals}
    point = point_of(part, setting)
    expect(screen.tile("Over one sample")).to_contain_text(f"{point.accuracy.value:.1%} accuracy")
    expect(screen.tile("Over one sample")).to_contain_text(f"{point.tokens.value:,.0f} tokens a query")
    shown = screen.figure("Over one sample").inner_text().removesuffix(" points")
    assert float(shown) == pytest.approx(100 * rivals["single"].gain.value, abs=0.051)
    saving = rivals["vote"].saving.value
    expect(screen.tile("Over a fixed vote")).to_contain_text(
        f"{saving:.{2 if saving < 2 else 1}f}× the tokens"
    )


def test_a_report_is_one_file_that_shows_its_evaluation(screen, evaluation, tmp_path):
    (path := tmp_path / "report.html").write_text(render([evaluation]), encoding="utf-8")
    page, whole = screen.open_file(path).page, evaluation.slices[0]
    check_headline(screen, whole, "effort medium")

    traces = screen.traces(CHART)
    for curve in whole.curves:
        drawn = traces["thinkrate (auto)" if curve.strategy == "auto" else curve.strategy]
        assert drawn["x"] == [point.tokens.value for point in curve.points]
        assert drawn["y"] == [point.accuracy.value for point in curve.points]
    assert traces["Operating point"]["x"] == [point_of(whole, "effort medium").tokens.value]

    page.get_by_role("slider").press("End")
    best = max(whole.curves[0].points, key=lambda point: point.accuracy.value)
    dearest = max(best, point_of(whole, "effort high"), key=lambda point: point.tokens.value)
    expect(page.locator(".reading")).to_contain_text(f"{dearest.tokens.value:,.0f} tokens give")
    expect(page.locator(".command")).to_contain_text("thinkrate serve --")
    screen.choose("Against", "Wait")
    assert sorted(screen.traces(CHART)["vote"]["x"]) == sorted(
        point.wait.value for curve in whole.curves if curve.strategy == "vote" for point in curve.points
    )

    rows = screen.csv("Every setting")
    points = [point for curve in whole.curves for point in curve.points]
    assert [float(row["Accuracy, low"]) for row in rows] == [point.accuracy.low for point in points]
    assert [float(row["Control"]) for row in rows] == [point.control for point in points]
    image = screen.saved(f"Export {CHART} as an image")
    assert image.startswith(b"\x89PNG") and len(image) > 50_000

    marked = next(part for part in evaluation.slices if part.model == MARKUP)
    screen.choose("Model and data set", f"{MARKUP}, sums")
    check_headline(screen, marked, "effort medium")
    expect(page.locator("main img, main b")).to_have_count(0)

    page.get_by_role("link", name="Learning").press("Enter")
    expect(page.get_by_role("heading", name="Calibration")).to_be_visible()
    assert [trace["y"] for trace in screen.traces("Calibration").values()] == [
        [each.observed for each in stage.bins] for stage in whole.calibration
    ]


def test_a_served_policy_shows_its_own_evaluation_at_the_effort_served(
    screen, evaluation, wire, serve, tmp_path
):
    save_policy(load_policy(None), folder := tmp_path / "policy")
    (folder / "evaluation.json").write_bytes(msgspec.json.encode(evaluation))
    screen.open(serve(wire.url, policy=folder, effort="high", mlflow="off"), "frontier")
    expect(screen.page.get_by_text("Your policy's evaluation")).to_be_visible()
    check_headline(screen, evaluation.slices[0], "effort high")
    assert screen.traces(CHART)["Serving now"]["y"] == [
        point_of(evaluation.slices[0], "effort high").accuracy.value
    ]
    expect(screen.page.locator(".command")).to_have_text("thinkrate serve --effort high")


def test_another_versions_evaluation_or_a_damaged_one_is_never_shown(evaluation, tmp_path):
    policy = policy_named("other")
    save_policy(policy, tmp_path)
    for content in (encode_evaluation(evaluation), b"{"):
        (tmp_path / "evaluation.json").write_bytes(content)
        (shown,) = curves_of(policy, tmp_path).evaluations
        assert (shown.policy, shown.slices[0].questions) == ("other", policy.card.questions)


def test_a_card_stands_in_for_an_evaluation():
    policy = policy_named("trained")
    card = msgspec.structs.replace(
        policy.card,
        typical=100,
        curve=[
            Position(policy.efforts["medium"], Metrics(0.8, 2, 1.5)),
            Position(CostWeights(1e-7), Metrics(0.95, 6, 2)),
        ],
        fixed={"single": {"samples 1": Metrics(0.7, 1, 1)}, "vote": {"samples 9": Metrics(0.9, 9, 2)}},
    )
    (shown,) = curves_of(msgspec.structs.replace(policy, card=card), None).evaluations
    medium, dearest = ({r.strategy: r for r in each.rivals} for each in shown.slices[0].comparisons)
    assert point_of(shown.slices[0], "effort medium").tokens.value == 200
    assert medium["single"].gain.value == pytest.approx(0.1)
    # Half of the traffic at one sample and half at nine is as accurate, for five samples' tokens.
    assert (medium["vote"].saving.value, medium["vote"].reaches) == (pytest.approx(2.5), True)
    assert not dearest["vote"].reaches
