import threading

import pytest
from playwright.sync_api import expect

from tests.dashboard.hostile import MARKUP
from tests.support.learning import entry_of, settle, store_of
from tests.support.wire import Say, eventually
from thinkrate.policies.catalog import STRATEGIES
from thinkrate.router.outcomes.store import scan


def test_the_playground_shows_the_race_while_it_runs_and_takes_a_rating(screen, served, wire):
    wire.script(Say(f"{MARKUP} \\boxed{{37}}", 200, after=(finish := threading.Event())))
    page = screen.open(served, "playground").page
    page.get_by_label("Its samples").fill("3")
    page.get_by_label("Question").press("Control+Enter")
    ours, fixed = screen.tile("thinkrate, effort medium"), screen.tile("Fixed: vote")
    expect(fixed.locator(".legendtext")).to_have_text("running")
    expect(screen.fact("Calls", fixed)).to_have_text("3")
    expect(screen.fact("Tokens", ours)).not_to_have_text("0")
    expect(screen.fact("Answer", ours)).to_have_text("–")

    finish.set()
    expect(page.get_by_text("They gave the same answer.")).to_be_visible()
    expect(ours.locator("pre")).to_contain_text(MARKUP)
    settle(store_of(served), 2)
    ids = []
    for lane in (ours, fixed):
        ids.append(lane.get_by_role("link").get_attribute("href").removeprefix("#requests/"))
        expect(screen.fact("Answer", lane)).to_have_text("37")
        cost = float(screen.fact("Cost, USD", lane).inner_text())
        assert cost == pytest.approx(entry_of(served, ids[-1]).episode.cost, rel=0.006)
    ours.get_by_role("button", name="Wrong").click()
    expect(ours.get_by_text("Feedback saved.")).to_be_visible()
    assert {entry.id: entry.reward for entry in scan(store_of(served))} == {ids[0]: 0, ids[1]: None}

    wire.script(Say(status=400, error="The window is too small."))
    page.get_by_role("button", name="Ask").click()
    expect(fixed.get_by_role("alert")).to_contain_text("The window is too small.")
    expect(fixed.locator(".legendtext").last).to_have_text("failed")

    wire.script(Say(tokens=5000, stall_at=64))
    for leave in (page.get_by_role("button", name="Stop"), page.get_by_role("link", name="Requests")):
        page.get_by_role("button", name="Ask").click()
        expect(fixed.locator(".legendtext")).to_have_text("running")
        eventually(lambda: wire.open >= 3)
        leave.click()
        eventually(lambda: wire.open == 0)
    page.go_back()
    expect(fixed.get_by_role("alert")).to_have_text("Stopped before an answer.")


def test_a_double_click_asks_once_and_the_race_survives_back_and_reload(screen, served):
    page, races = screen.open(served, "playground").page, []
    page.on("request", lambda request: request.url.endswith("/race") and races.append(request))
    page.get_by_label("Question").fill("What is 6 times 7?")
    page.get_by_role("button", name="Ask").dblclick(delay=100)
    verdict, fixed = page.get_by_text("They gave the same answer."), screen.tile("Fixed: vote")
    said = verdict.inner_text()

    fixed.get_by_role("link", name="Open this request").click()
    screen.shows("requests").page.get_by_role("button", name="Right").click()
    expect(screen.figure("Feedback")).to_have_text("1.00")
    for again in (page.go_back, page.reload):
        again()
        expect(verdict).to_have_text(said)
        expect(page.get_by_label("Question")).to_have_value("What is 6 times 7?")
        expect(fixed.get_by_role("button", name="Right")).to_have_attribute("aria-pressed", "true")
    assert len(races) == 2


def test_a_race_belongs_to_the_task_that_its_header_names(served):
    body = {"model": served.model, "messages": [{"role": "user", "content": "Hello."}]}
    served.http.post("/dashboard/api/race", json=body, headers={"X-Thinkrate-Task": "greetings"})
    settle(store_of(served), 1)
    assert [entry.episode.task for entry in scan(store_of(served))] == ["greetings"]


def test_the_playground_offers_just_the_strategies_that_the_engine_can_run(screen, wire, serve):
    served = serve(wire.url, engine="hosted", mlflow="off")
    page = screen.open(served, "playground").page
    offered = page.locator('label:has(> span:text-is("Fixed strategy")) option').all_inner_texts()
    statuses = {
        name: served.post(thinkrate={"strategy": name, "samples": 2}).status_code for name in STRATEGIES
    }
    assert offered == [name for name, status in statuses.items() if status != 400]
    assert "vote" in offered and "beam" not in offered
