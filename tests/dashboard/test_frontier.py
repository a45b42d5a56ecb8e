import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from tests.dashboard.hostile import MARKUP
from tests.support.learning import add_version, policy_named, settle, store_of
from tests.support.traces import made_up_traces, write_lines
from tests.support.wire import boxed, eventually
from thinkrate.estimators.stats.interval import Interval
from thinkrate.policies.card import Position
from thinkrate.policies.cost_weights import CostWeights, Metrics
from thinkrate.router.files.policies import load_policy, save_policy
from thinkrate.router.learning.settings import StoreLocation
from thinkrate.router.learning.versions import evaluations
from thinkrate.router.offline.evaluation.scorecard import Curve, encode_evaluation
from thinkrate.services.cli.evaluate import evaluate
from thinkrate.services.cli.evaluation_screen import print_advice
from thinkrate.services.dashboard.frontier import curves_of
from thinkrate.services.dashboard.report import render

CHART = "Budget against accuracy"
NOT_SERVING = "The router is not serving what these figures show."
SPY_ON_IMAGES = """() => {
  const draw = Plotly.toImage;
  Plotly.toImage = (figure, size) => draw((window.exported = figure), size);
}"""


def point_of(part, setting):
    return next(point for point in part.points("auto") if point.setting == setting)


def check_headline(screen, part, setting):
    rivals = {r.strategy: r for c in part.comparisons if c.setting == setting for r in c.rivals}
    point = point_of(part, setting)
    expect(screen.tile("Over one sample")).to_contain_text(f"{point.accuracy.value:.1%} accuracy")
    expect(screen.tile("Over one sample")).to_contain_text(f"{point.tokens.value:,.0f} tokens a request")
    shown = screen.figure("Over one sample").inner_text().removesuffix(" points")
    assert float(shown) == pytest.approx(100 * point.gain.value, abs=0.051)
    saving = rivals["vote"].saving.value
    expect(screen.tile("Over a fixed vote")).to_contain_text(
        f"{saving:.{2 if saving < 2 else 1}f}× the tokens"
    )


@pytest.fixture
def open_report(screen, tmp_path):
    def show(evaluation, policy=None):
        (path := tmp_path / "report.html").write_text(render([evaluation], policy), encoding="utf-8")
        return screen.open_file(path).page

    return show


@pytest.fixture
def evaluated(evaluation, wire, serve):
    """A router whose version has the evaluation, with the options that it names."""

    def start(**options):
        served = serve(wire.url, mlflow="off", **options)
        evaluations.keep(store_of(served), served.router.policy.version, evaluation)
        return served

    return start


def test_a_report_is_one_file_that_shows_its_evaluation(screen, open_report, evaluation):
    page, whole = open_report(evaluation), evaluation.slices[0]
    check_headline(screen, whole, "effort medium")

    traces = screen.traces(CHART)
    for curve in whole.curves:
        drawn = traces[{"auto": "thinkrate", "single": "one sample"}.get(curve.strategy, curve.strategy)]
        assert drawn["x"] == [point.tokens.value for point in curve.points]
        assert drawn["y"] == [point.accuracy.value for point in curve.points]
    assert traces["Evaluated setting"]["x"] == [point_of(whole, "effort medium").tokens.value]
    screen.choose("Against", "Latency")
    assert screen.traces(CHART)["vote"]["x"] == [point.wait.value for point in whole.points("vote")]

    marked = next(part for part in evaluation.slices if part.model == MARKUP)
    screen.choose("Model and data set", f"{MARKUP}, sums")
    page.reload()
    check_headline(screen, marked, "effort medium")
    expect(screen.chosen("Against")).to_have_text("Latency")
    expect(page.locator("main img, main b")).to_have_count(0)

    page.get_by_role("link", name="Calibration").press("Enter")
    assert [trace["y"] for trace in screen.shows("calibration").traces("Calibration").values()] == [
        [each.observed for each in stage.bins] for stage in whole.calibration
    ]


def test_exports_say_what_they_are_of_and_hold_what_is_shown(screen, open_report, evaluation):
    page, whole = open_report(evaluation), evaluation.slices[0]
    rows, points = screen.csv("Every setting"), [point for curve in whole.curves for point in curve.points]
    assert [float(row["Accuracy, low"]) for row in rows] == [point.accuracy.low for point in points]
    sliced = screen.csv("By model and data set")[0]
    gain = point_of(whole, "effort medium").gain
    assert [float(sliced[f"Over one sample, points{end}"]) for end in ("", ", low")] == pytest.approx(
        [100 * gain.value, 100 * gain.low]
    )

    page.evaluate(SPY_ON_IMAGES)
    page.locator(".legend .traces").filter(has=page.get_by_text("vote", exact=True)).click()
    page.wait_for_function("() => document.querySelector('.plot').data.some(t => t.visible === 'legendonly')")
    image = screen.saved(f"Export {CHART} as an image")
    assert image.startswith(b"\x89PNG") and len(image) > 50_000
    figure = page.evaluate("exported")
    assert {trace["legendgroup"] for trace in figure["data"] if not trace["visible"]} == {"vote"}
    caption = figure["layout"]["title"]["subtitle"]["text"].replace("<br>", " ")
    for words in (page.locator(".lead").inner_text(), rows[0]["About"], caption):
        assert all(part in words for part in (evaluation.policy, "plain", "Data set: sums", evaluation.date))


def test_the_slider_offers_only_what_serve_can_run(screen, open_report, evaluation):
    whole = evaluation.slices[0]
    ours, medium = whole.points("auto"), point_of(whole, "effort medium")
    priced = replace(medium, setting="price 0.001", parameters={"price": 0.001}, options=None)
    priced = replace(priced, accuracy=Interval(1, 1, 1), tokens=Interval(9e4, 9e4, 9e4))
    curves = [Curve("auto", [*ours, priced], None), *whole.curves[1:]]
    page = open_report(replace(evaluation, slices=[replace(whole, curves=curves)]))
    slider, offered = page.get_by_role("slider"), []
    slider.press("Home")
    for _ in range(int(slider.get_attribute("max")) + 1):
        offered.append(page.locator(".command").inner_text())
        slider.press("ArrowRight")
    assert offered == [f"thinkrate serve --upstream URL {point.options}" for point in ours]
    assert any("--match vote:8" in command for command in offered)
    expect(screen.tile("With more budget")).not_to_contain_text("price")
    page.reload()
    expect(page.locator(".command")).to_have_text(offered[-1])


def test_a_cascade_is_drawn_in_money_beside_each_tier(screen, open_report, cascade_evaluation):
    open_report(cascade_evaluation)
    whole, traces = cascade_evaluation.slices[0], screen.traces(CHART)
    assert traces["a tier alone"]["text"] == ["small", "large"]
    for name, strategy in (("a tier alone", "tier"), ("thinkrate", "auto")):
        assert traces[name]["x"] == pytest.approx([1000 * p.cost.value for p in whole.points(strategy)])
    saved = 1 - point_of(whole, "effort medium").spend / whole.points("single")[0].spend
    expect(screen.figure("Against the last tier")).to_have_text(
        f"{abs(saved):.0%} {'more' if saved < 0 else 'less'} cost"
    )
    shares = [(row["Tier"], float(row["Writes the reply"])) for row in screen.csv("Tiers")]
    assert shares == [(tier.name, tier.answered) for tier in whole.tiers]


@pytest.mark.parametrize(
    ("options", "setting"), [({"effort": "high"}, "effort high"), ({"match": "vote:8"}, "match vote:8")]
)
def test_the_ring_is_on_the_routers_own_setting(screen, evaluated, evaluation, options, setting):
    page = screen.open(evaluated(**options), "frontier").page
    point = point_of(evaluation.slices[0], setting)
    expect(page.locator(".badge")).to_have_text("This policy's evaluation")
    assert screen.traces(CHART)["Your setting"]["y"] == pytest.approx([point.accuracy.value], abs=1e-5)
    expect(page.locator(".command")).to_have_text(f"thinkrate serve {point.options}")
    expect(page.get_by_text(NOT_SERVING)).to_have_count(0)


def test_limits_that_change_what_is_served_are_named(screen, evaluated):
    served = evaluated(rollout=1e-9, max_budget=150, max_samples=2, mean_tokens=228, shadow=0.0)
    served.chat()
    settle(store_of(served), 1)
    page = screen.open(served, "frontier").page
    warning = page.get_by_role("status").filter(has_text=NOT_SERVING)
    for words in (
        "--rollout",
        "150 tokens here (--max-budget)",
        "--max-samples",
        "--mean-tokens 228",
        "--shadow",
    ):
        expect(warning).to_contain_text(words)
    expect(page.get_by_text("it took one sample on 100%")).to_be_visible()
    assert "Your setting" not in (traces := screen.traces(CHART)) and "Not what runs now" in traces


def test_load_takes_back_the_claim_while_it_lasts(screen, evaluated, wire):
    served, page = evaluated(capacity=2), screen.page
    page.clock.install()
    assert "Your setting" in screen.open(served, "frontier").traces(CHART)

    def pressure():
        return served.http.get("/dashboard/api/now").json()["pressure"]

    wire.script(boxed(1, after=(finish := threading.Event())))
    with ThreadPoolExecutor(4) as pool:
        try:
            asking = [pool.submit(served.chat) for _ in range(4)]
            eventually(pressure)
            page.clock.fast_forward(5000)
            expect(page.get_by_role("status").filter(has_text=NOT_SERVING)).to_contain_text("Load")
        finally:
            finish.set()
    assert all(each.result().choices for each in asking)
    eventually(lambda: not pressure())
    page.clock.fast_forward(5000)
    expect(page.get_by_text(NOT_SERVING)).to_have_count(0)


def test_an_evaluation_belongs_to_its_version(evaluation, wire, serve, tmp_path):
    def shown(served):
        curves = served.http.get("/dashboard/api/frontier").json()
        return curves["policy"], curves["evaluations"][0]["slices"][0]["questions"]

    save_policy(policy_named("retrained"), folder := tmp_path / "policy")
    (folder / "evaluation.json").write_bytes(encode_evaluation(evaluation))
    served = serve(wire.url, policy=folder, mlflow="off")
    assert shown(served) == ("retrained", load_policy(None).card.questions)

    add_version(store_of(served), policy_named("promoted"))
    evaluations.keep(store_of(served), "promoted", replace(evaluation, policy="promoted"))
    served.http.post("/dashboard/api/promote", json={"version": "promoted", "expect": "retrained"})
    assert shown(served) == ("promoted", evaluation.slices[0].questions)


def test_an_older_evaluations_slope_is_not_taken_between_settings_that_nearly_coincide(evaluation):
    def point(tokens, accuracy):
        own = {"tokens": Interval(tokens, tokens, tokens), "accuracy": Interval(accuracy, accuracy, accuracy)}
        return replace(evaluation.slices[0].points("auto")[0], **own)

    curve = Curve("auto", [point(1000, 0.8), point(1004, 0.806), point(2000, 0.85)], scaling=0.48 / 1000)
    old = replace(evaluation, date=None, slices=[replace(evaluation.slices[0], curves=[curve])])
    (shown,) = curves_of(load_policy(None), old).evaluations
    assert 1000 * shown.slices[0].curves[0].scaling == pytest.approx(0.05, abs=0.005)


def test_a_card_stands_in_for_an_evaluation():
    policy = policy_named("trained")
    card = replace(
        policy.card,
        typical=100,
        curve=[
            Position(policy.efforts["medium"], Metrics(0.8, 2, 1.5)),
            Position(CostWeights(1e-7), Metrics(0.95, 6, 2)),
        ],
        fixed={"single": {"samples 1": Metrics(0.7, 1, 1)}, "vote": {"samples 9": Metrics(0.9, 9, 2)}},
    )
    (shown,) = curves_of(replace(policy, card=card), None).evaluations
    medium, dearest = ({r.strategy: r for r in each.rivals} for each in shown.slices[0].comparisons)
    assert point_of(shown.slices[0], "effort medium").tokens.value == 200
    assert medium["single"].gain.value == pytest.approx(0.1)
    # Half of the traffic at one sample and half at nine is as accurate, for five samples' tokens.
    assert (medium["vote"].saving.value, medium["vote"].reaches) == (pytest.approx(2.5), True)
    assert not dearest["vote"].reaches


def test_a_version_with_no_evaluation_is_drawn_from_its_card_and_a_hosted_engine_is_named(
    screen, wire, serve, tmp_path
):
    save_policy(policy := policy_named("learned"), folder := tmp_path / "policy")
    page = screen.open(serve(wire.url, policy=folder, engine="hosted", mlflow="off"), "frontier").page
    expect(page.locator(".badge")).to_have_text("This policy's held-out questions in training")
    drawn = screen.traces(CHART)["thinkrate"]["y"]
    assert sorted(drawn) == sorted(position.result.accuracy for position in policy.card.curve)
    expect(page.locator(".command")).to_have_text("thinkrate serve --effort medium")
    expect(page.get_by_role("status").filter(has_text=NOT_SERVING)).to_contain_text(
        "bills samples differently"
    )
    expect(page.locator("main")).not_to_contain_text("NaN")


def test_a_reports_command_is_the_terminals(screen, open_report, evaluation, cascade_evaluation, capsys):
    for found, policy, words in [
        (replace(evaluation, policy="mine"), Path("my policy"), "--upstream URL --policy 'my policy'"),
        (replace(cascade_evaluation, policy="mine"), Path("p"), "--config thinkrate.toml --policy p"),
        (replace(evaluation, policy="mine"), None, "--policy DIR"),
        (replace(evaluation, policy=None, folds=5), None, "--policy policy"),
    ]:
        options = point_of(found.slices[0], found.setting).options
        found = replace(found, advice=replace(found.advice, setting=found.setting, options=options))
        print_advice(found, [Path("TRACES")], policy)
        printed = [line.strip() for line in capsys.readouterr().out.splitlines() if line.startswith("  ")]
        assert words in printed[-1]
        expect(open_report(found, policy).locator(".command")).to_have_text(printed)


def test_exports_name_the_true_source_of_their_curves_and_keep_its_warning(screen, served, evaluation):
    def calibration_caption():
        screen.open(served, "learning").page.evaluate(SPY_ON_IMAGES)
        screen.saved("Export Calibration as an image")
        return screen.page.evaluate("exported.layout.title.subtitle.text").replace("<br>", " ")

    credit = served.router.policy.card.credit
    caption = calibration_caption()
    assert "Source: Cross-validation" in caption and credit[:40] in caption and "Traffic" not in caption

    warning = "The policy was trained on 100% of these questions."
    evaluations.keep(store_of(served), evaluation.policy, replace(evaluation, warnings=[warning]))
    about = screen.open(served, "frontier").csv("Every setting")[0]["About"]
    shown = screen.page.locator("main").inner_text()
    for words in (shown, about, calibration_caption()):
        assert "This policy's evaluation" in words and warning in words and credit[:40] not in words


def test_an_evaluation_on_training_questions_replaces_a_held_out_one_only_when_told_to(
    screen, wire, serve, tmp_path, capsys
):
    policy = policy_named("mine")
    card = replace(policy.card, fingerprints=[], sources=["seen.jsonl"])
    save_policy(replace(policy, card=card), folder := tmp_path / "policy")
    served = serve(wire.url, policy=folder, state=tmp_path / "state", mlflow="off")
    where = StoreLocation(state=tmp_path / "state", mlflow="off")

    def shown_after(name, **options):
        traces = write_lines(tmp_path / f"{name}.jsonl", made_up_traces(8, 4))
        evaluate([traces], policy=folder, repeats=1, effort=["medium"], workers=1, where=where, **options)
        screen.open(served, "frontier").page.reload()
        return screen.shows("frontier").page.locator("main")

    expect(shown_after("unseen")).to_contain_text("Data set: unseen")
    expect(shown_after("seen")).to_contain_text("Data set: unseen")
    assert "add --replace" in capsys.readouterr().out
    expect(shown_after("seen", replace=True)).to_contain_text("trained on 100% of these questions")
