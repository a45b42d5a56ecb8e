import pytest
from playwright.sync_api import expect

from tests.dashboard.hostile import MARKUP
from tests.support.billing import LARGE, SMALL
from tests.support.learning import add_version, policy_named, rate, settle, store_of
from tests.support.outcomes import batch_of
from tests.support.reports import cascade_request
from tests.support.wire import eventually
from thinkrate.estimators.stats.interval import Interval
from thinkrate.router.learning.versions import releases

VERSIONS, TASKS = "Policy versions", "Learned against frozen"


def test_learning_shows_each_task_against_frozen(screen, served):
    learning, shipped = served.app.state.learning, served.router.policy
    replies = [served.chat(thinkrate={"task": task}) for task in ["sums"] * 13 + ["labels"] * 3]
    for reply in replies:
        rate(served, reply.id, reward=1)
    settle(store_of(served), 16)

    def reports():
        return {each.task: each.report for each in learning.task_reports(shipped.efforts["medium"])}

    eventually(lambda: sum(report.rewards for report in reports().values()) == pytest.approx(16))
    page = screen.open(served, "learning").page
    expect(page.get_by_text("Audits are off.")).to_be_visible()
    rows = {row["Task"]: row for row in screen.csv(TASKS)}
    assert set(rows) == {"sums", "labels"} and rows["labels"]["Learned is"] == "same as frozen"
    for task, report in reports().items():
        assert float(rows[task]["Net gain, points"]) == pytest.approx(100 * report.learned.utility)
        assert float(rows[task]["On other arms"]) == pytest.approx(1 - report.arms[0].share)
    assert {row["Arm"]: float(row["Share"]) for row in screen.csv("Arms")} == pytest.approx(
        {arm.arm: arm.share for arm in reports()["sums"].arms}
    )
    screen.choose("Task", f"labels (model {served.model}, key local)")
    page.reload()
    expect(screen.chosen("Task")).to_contain_text("labels")
    gains = screen.traces("Each arm against frozen")[None]["x"]
    assert gains == pytest.approx([100 * arm.utility for arm in reports()["labels"].arms])

    assert screen.traces("Main features")[None]["x"][-1] == max(shipped.card.importances.values())
    (row,) = screen.csv(VERSIONS)
    assert (row["Answered"], row["Feedback accuracy"]) == ("16", "1")
    assert float(row["Tokens each"]) == pytest.approx(sum(r.usage.completion_tokens for r in replies) / 16)


def test_with_no_bandit_it_names_the_option_and_claims_no_other_arms(screen, wire, serve):
    served = serve(wire.url, bandit=False, audits=0.5, mlflow="off")
    rate(served, served.chat().id, reward=1)
    settle(store_of(served), 1)
    page = screen.open(served, "learning").page
    expect(page.get_by_text("because of --no-bandit")).to_be_visible()
    expect(page.locator("main")).not_to_contain_text("other arms")
    expect(page.locator("main")).not_to_contain_text("Audits are off")


def test_a_refused_candidate_shows_its_verdict_and_can_be_tried_promoted_and_rolled_back(screen, served):
    learning, shipped = served.app.state.learning, served.router.policy.version
    efforts = {
        "medium": releases.EffortComparison(Interval(0.02, 0.01, 0.03), Interval(-0.1, -0.2, 0)),
        "high": releases.EffortComparison(Interval(-0.04, -0.05, -0.03), Interval(0.3, 0.2, 0.4)),
    }
    evidence = releases.Evidence(shipped, 200, efforts, False, "At effort high it may lose 5.0 points.")
    releases.add(
        store_of(served), policy_named(MARKUP), releases.Version(MARKUP, "learner", evidence=evidence)
    )
    eventually(lambda: len(learning.releases.versions) == 2)

    page = screen.open(served, "learning").page
    candidate, dialog = screen.rows(VERSIONS).first, page.get_by_role("dialog")
    expect(candidate.locator(".problem")).to_contain_text(evidence.verdict)
    expect(candidate).to_contain_text("high, −4.0 (−5.0 to −3.0) points and +30.0%")

    def confirm(verb):
        page.get_by_role("button", name=verb).click()
        dialog.get_by_role("button", name=verb).click()
        expect(dialog).to_have_count(0)

    page.get_by_role("button", name="Promote").click()
    expect(dialog).to_contain_text(evidence.verdict)
    page.keyboard.press("Escape")
    expect(dialog).to_have_count(0)
    confirm("Start a trial")
    expect(candidate).to_contain_text("on trial, 10%")
    assert (learning.releases.serving, learning.releases.candidate) == (shipped, MARKUP)
    confirm("End the trial")
    expect(candidate).to_contain_text("rolled back")
    confirm("Promote")
    expect(candidate).to_contain_text("serving")
    assert served.chat().thinkrate["policy"] == MARKUP
    confirm("Roll back")
    expect(candidate).to_contain_text("rolled back")
    assert served.chat().thinkrate["policy"] == shipped


def test_a_cascades_trial_is_shown_in_cost(screen, served):
    shipped, candidate = served.router.policy.version, add_version(store_of(served), policy_named("second"))
    served.http.post("/dashboard/api/promote", json={"version": candidate, "share": 0.5, "expect": shipped})
    dear = cascade_request((LARGE, "right", 20), policy=shipped)
    wordy = cascade_request((SMALL, "right", 60), policy=candidate)
    store_of(served).append(batch_of(dear, wordy))

    screen.open(served, "learning")
    (trial,) = screen.csv("The trial so far")
    assert [float(trial[f"Cost each, {side}"]) for side in ("serving", "candidate")] == [
        dear.cost,
        wordy.cost,
    ]
    assert float(trial["Change in cost"]) == pytest.approx(wordy.cost / dear.cost - 1)
    costs = {row["Version"]: float(row["USD for 1,000"]) for row in screen.csv(VERSIONS)}
    assert costs == pytest.approx({shipped: 1000 * dear.cost, candidate: 1000 * wordy.cost})


def test_a_promotion_from_a_page_that_is_out_of_date_is_refused(served):
    shipped = served.router.policy.version
    names = [add_version(store_of(served), policy_named(name)) for name in ("second", "third")]
    asked = [
        served.http.post("/dashboard/api/promote", json={"version": n, "expect": shipped}) for n in names
    ]
    assert [response.status_code for response in asked] == [200, 409]
    assert served.chat().thinkrate["policy"] == "second"


def test_a_rated_task_that_the_bandit_never_chose_for_is_not_listed(serve_cascade):
    served = serve_cascade(mlflow="off")
    rate(served, served.chat().id, reward=1)
    settle(store_of(served), 1)
    served.chat(model="small")
    tasks = eventually(lambda: served.http.get("/dashboard/api/learning").json()["tasks"])
    assert [task["model"] for task in tasks] == ["small"]
