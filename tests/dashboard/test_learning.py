import pytest
from playwright.sync_api import expect

from tests.dashboard.hostile import MARKUP
from tests.support.learning import add_version, policy_named, rate, settle, store_of
from tests.support.wire import eventually

VERSIONS = "Policy versions"


def test_learning_shows_the_bandit_and_promotes_and_rolls_back(screen, served):
    learning, shipped = served.app.state.learning, served.router.policy
    replies = [served.chat() for _ in range(13)]
    for reply in replies:
        rate(served, reply.id, reward=1)
    add_version(store_of(served), policy_named(MARKUP))
    settle(store_of(served), 13)
    eventually(lambda: len(learning.releases.versions) == 2 and learning.bandit.contexts)
    eventually(lambda: learning.task_reports(shipped.efforts["medium"])[0].report.rewards == 13)
    report = learning.task_reports(shipped.efforts["medium"])[0].report

    page = screen.open(served, "learning").page
    expect(screen.figure("Evidence held")).to_have_text(f"{report.requests:.0f}")
    arms = screen.csv("Arms")
    assert [row["Arm"] for row in arms] == [arm.arm for arm in report.arms]
    assert [float(row["Share"]) for row in arms] == pytest.approx([arm.share for arm in report.arms])
    worth = screen.traces("Each arm against auto")[None]["x"]
    assert worth == pytest.approx([100 * arm.utility for arm in report.arms])
    if importances := shipped.card.importances:
        assert screen.traces("Main features")[None]["x"][-1] == max(importances.values())
    row = next(row for row in screen.csv(VERSIONS) if row["State"] == "serving")
    assert (row["Requests"], row["Feedback accuracy"]) == ("13", "1")
    assert float(row["Tokens each"]) == pytest.approx(sum(r.usage.completion_tokens for r in replies) / 13)

    serving, dialog = screen.rows(VERSIONS).filter(has_text="serving"), page.get_by_role("dialog")
    page.get_by_role("button", name="Promote").click()
    page.keyboard.press("Escape")
    expect(dialog).to_have_count(0)
    assert learning.releases.serving == shipped.version
    page.get_by_role("button", name="Promote").click()
    dialog.get_by_role("button", name="Promote").click()
    expect(serving).to_contain_text(MARKUP)
    assert served.chat().thinkrate["policy"] == MARKUP
    page.get_by_role("button", name="Roll back").click()
    expect(dialog).to_contain_text(shipped.version)
    dialog.get_by_role("button", name="Roll back").click()
    expect(serving).to_contain_text(shipped.version)
    assert served.chat().thinkrate["policy"] == shipped.version
