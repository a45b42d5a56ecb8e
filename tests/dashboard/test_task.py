"""A task's page, on a cascade that earns and loses trust through a real server."""

import itertools
import json

import pytest
from playwright.sync_api import expect

from tests.dashboard.hostile import MARKUP
from tests.services.test_guarded import KINDS, PAIR, World, wrong_label
from tests.support.learning import entry_of, settle, store_of
from tests.support.outcomes import batch_of
from tests.support.reports import CascadeTraffic
from tests.support.wire import Say, eventually
from thinkrate.router.report import verdicts

RECALL = "Recall for each answer"


def confirm(page, verb):
    page.get_by_role("dialog").get_by_role("button", name=verb).click()
    expect(page.get_by_role("dialog")).to_have_count(0)


@pytest.fixture(params=["one router", "two replicas"])
def stores(request):
    """Each replica's options. A test names it first, so that Redis outlasts them."""
    return (
        [{}]
        if request.param == "one router"
        else [{"redis": request.getfixturevalue("redis_server").url}] * 2
    )


def test_a_trusted_tier_goes_bad_and_the_operator_sees_it_pins_the_task_and_lifts_the_pin(
    stores, screen, wire, serve_cascade
):
    world = World(wire, serve_cascade)
    routers = [world.start(keep_text=True, mlflow="off", **store).served for store in stores]
    watched, page = routers[0], screen.page

    def tiers(count):
        """That answer, on every replica in turn."""
        return {world.tiers(1)[0] for world.served in itertools.islice(itertools.cycle(routers), count)}

    # All the traffic that earns trust, and loses it, goes to the last replica.
    world.trusting()
    eventually(lambda: tiers(4) == {"small"})
    page.clock.install()
    screen.open(watched, "live")
    expect(screen.tile("Changes of route")).to_contain_text("Trust was given to small")
    expect(screen.tile("Incidents")).to_have_count(0)

    world.cheap = wrong_label
    eventually(lambda: world.tiers(10)[-1] == "large", 120)
    screen.refreshes_until(screen.tile("Incidents").is_visible)
    expect(screen.tile("Incidents")).to_contain_text("task label: Trust was withdrawn from small")
    world.served.http.get("/dashboard/api/tasks", params={"name": "label"})  # Which writes out its log.
    screen.tile("Incidents").get_by_role("link").click()

    screen.shows("tasks")
    expect(page.locator(".banner.alarm:not(.stale)")).to_contain_text("far more changed answers")
    expect(screen.tile("Route")).to_contain_text("Every request goes to large, the reference")
    assert {"small", "large", "Incident"} == screen.traces("Which tiers answered").keys()
    assert sum(screen.traces("Spend")["Audits"]["y"]) > 0
    recalls = {row["Answer"]: float(row["As routed"]) for row in screen.csv(RECALL)}
    assert (recalls.keys(), min(recalls.values()) < 1) == ({f"label={kind}" for kind in KINDS}, True)
    expect(screen.tile("small")).to_contain_text("the client got this")
    wrong, right = (screen.tile(tier).locator("mark").inner_text() for tier in ("small", "large"))
    assert KINDS[KINDS.index(right) - 1] == wrong

    shown = page.locator(".change a")
    first = shown.get_attribute("href").partition("/")[2]
    shown.scroll_into_view_if_needed()
    page.keyboard.press("2")
    expect(page.get_by_text(", 1 rated")).to_contain_text("2 of")
    assert verdicts.read(store_of(routers[-1]), first) == "reference"
    page.keyboard.press("ArrowLeft")
    expect(page.get_by_role("button", name="large is right")).to_have_attribute("aria-pressed", "true")

    page.get_by_role("button", name="Pin", exact=True).click()
    confirm(page, "Pin")
    expect(screen.tile("Route")).to_contain_text("Every request goes to large, because the task is pinned")
    expect(page.locator("p.banner").last).to_contain_text("The task was pinned to large")
    for router in routers:
        eventually(lambda own=router: own.http.get("/admin/tasks/label").json()["tasks"][0]["tier"])
    world.cheap = lambda say, _: say
    assert tiers(20) == {"large"}

    page.get_by_role("button", name="Unpin").click()
    confirm(page, "Unpin")
    expect(screen.rows("Events").first).to_contain_text("The pin to large was lifted")
    world.trusting()
    eventually(lambda: tiers(4) == {"small"})
    route = screen.tile("Route")
    screen.refreshes_until(lambda: "go to small" in route.inner_text())


def test_a_task_is_named_pinned_to_a_cheap_tier_and_reset_and_its_text_stays_text(
    screen, wire, serve_cascade
):
    world, page = World(wire, serve_cascade).start(keep_text=True, mlflow="off"), screen.page
    world.cheap = lambda *_: Say(json.dumps({"label": "account", "why": MARKUP}), 2)
    system = {"role": "system", "content": f"Sort tickets. {MARKUP}"}
    for number in range(4):
        asked = {"role": "user", "content": f"{number} is the ticket's number."}
        world.ask(messages=[system, asked], thinkrate={"task": "a/b"})
    eventually(lambda: not world.served.router.audits)

    page.set_viewport_size({"width": 400, "height": 800})
    screen.open(world.served, "tasks/a%2Fb")
    expect(page.locator(".texts pre")).to_have_text([system["content"], "{…} is the ticket's number."])
    expect(screen.tile("small").locator("pre")).to_contain_text(json.dumps(MARKUP))
    page.get_by_role("button", name="Name").click()
    page.get_by_role("dialog").get_by_role("textbox").press_sequentially("1")
    page.get_by_role("dialog").get_by_role("textbox").fill(label := MARKUP[:80])
    confirm(page, "Name")
    expect(page.get_by_role("heading", level=1)).to_have_text(label)
    expect(page.get_by_text(", 0 rated")).to_be_attached()

    page.get_by_role("button", name="Pin", exact=True).click()
    screen.choose("Tier", "small")
    expect(page.get_by_role("dialog")).to_contain_text("small will answer even where audits show a loss.")
    confirm(page, "Pin")
    page.get_by_role("button", name="Reset").click()
    confirm(page, "Reset")
    expect(screen.rows("Events")).to_contain_text(["The task was reset", "The task was pinned to small"])
    assert (world.trust.latest.rows, screen.overflows()) == ({}, False)

    page.get_by_role("link", name="Overview").click()
    expect(screen.column("Routed: by task", "Task")).to_have_text([f"{label}a/bpinned to small"])
    expect(screen.tile("Changes of route")).to_contain_text(f"task {label}: The task was reset")
    expect(page.locator("main img, main b")).to_have_count(0)


def test_a_receipts_task_is_found_and_a_long_name_leaves_the_figures_on_a_phone(screen, served):
    receipt, page, long = served.chat().thinkrate, screen.page, "a-very-long-name-" * 3
    store_of(served).append(batch_of(*CascadeTraffic().send(9, 0, task=long).episodes))
    settle(store_of(served), 10)
    page.set_viewport_size({"width": 400, "height": 800})
    screen.open(served, "overview")
    figure = screen.column("Routed: by task", "Requests").first
    expect(screen.rows("Routed: by task").get_by_role("link", name=long)).to_be_visible()
    assert sum(figure.bounding_box()[part] for part in ("x", "width")) < 400

    for name, shown in ((receipt["task"], "is still rare, so it is counted with"), ("0" * 12, "No task of")):
        screen.open(served, "overview")
        page.get_by_role("searchbox", name="Task").fill(name)
        page.keyboard.press("Enter")
        expect(page.get_by_text(shown)).to_be_visible()
        assert not screen.settle().overflows()
    screen.excuse("404")


def test_a_cascades_audits_are_counted_and_listed_as_audits(screen, wire, serve_cascade):
    world = World(wire, serve_cascade).start(mlflow="off")
    world.cheap = lambda say, body: wrong_label(say, body) if "billing" in say.text else say
    ids = [world.ask().id for _ in range(8)]
    for id in ids:
        entry_of(world.served, id, lambda entry: entry.audit)

    screen.open(world.served, "live")
    expect(screen.figure("Agreement from audits")).to_have_text("75.0%")
    expect(screen.tile("Agreement from audits")).to_contain_text("In 8 audits")
    expect(screen.tile("Agreement from audits")).not_to_contain_text("Audits are off")
    screen.open(world.served, "requests?audited=true")
    expect(screen.rows("Logged requests")).to_have_count(8)
    screen.open(world.served, f"requests/{ids[0]}")
    expect(screen.fact("Audit")).to_contain_text("small differed from the reference")


def test_a_requests_bill_can_be_worked_out_and_it_says_why_it_left_the_tier_that_rules_pin(
    screen, wire, serve_cascade
):
    world = World(wire, serve_cascade).start(mlflow="off", task='{"label": {"tier": "small"}}')
    world.cheap = lambda *_: Say('{"label": "unsure"}')
    reply = world.ask()
    page = screen.open(world.served, f"requests/{reply.id}").page
    expect(page.get_by_role("list", name="Decisions")).to_contain_text(
        "Moving up from small: its reply is not valid."
    )
    calls, prices = screen.csv("Calls"), {row["Tier"]: row for row in screen.csv("Tiers")}
    assert [call["Tier"] for call in calls] == [tier["model"] for tier in PAIR]
    for call in calls:
        parts = (("Prompt tokens", "Prompt price"), ("Tokens", "Completion price"))
        worked = sum(float(call[tokens]) * float(prices[call["Tier"]][price]) for tokens, price in parts)
        assert float(call["Cost, USD"]) == pytest.approx(worked / 1e6) != 0
    assert sum(float(call["Cost, USD"]) for call in calls) == pytest.approx(reply.thinkrate["cost"])

    screen.fact("Task").get_by_role("link").click()
    expect(screen.tile("Route")).to_contain_text("Every request goes to small, because the task is pinned")
    expect(screen.tile("Route")).to_contain_text("Its rules in the config file pin it.")
    expect(page.get_by_role("button", name="Unpin")).to_have_count(0)
