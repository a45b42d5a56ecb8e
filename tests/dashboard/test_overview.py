import time

import pytest
from playwright.sync_api import expect

from tests.dashboard.hostile import MARKUP
from tests.support.learning import rate, settle, store_of
from tests.support.outcomes import batch_of, episode
from tests.support.reports import CascadeTraffic
from tests.support.serving import PROBLEM
from tests.support.wire import boxed
from thinkrate.policies.cascade.events import Event
from thinkrate.policies.cascade.summary import Summary
from thinkrate.router.outcomes.entries import Shadow
from thinkrate.router.report import build
from thinkrate.router.report.build import build_report
from thinkrate.services.dashboard import overview

DAY = 86400


def logged(count, task, **fields):
    usual = {
        "requested": "auto",
        "effort": "medium",
        "match": 8,
        "reference_votes": 8,
        "unit": "money",
        "task": task,
    }
    return [episode(f"{task}-{fields.get('in_shadow')}-{n}", **usual | fields) for n in range(count)]


def test_shadow_mode_shows_what_switching_would_save(screen, wire, serve):
    served = serve(wire.url, match="vote:8", shadow=1.0, keep_text=True, mlflow="off")
    wire.script(boxed(42))
    ids = [served.chat(f"{MARKUP} {PROBLEM}", {"task": "sums"}).id for _ in range(6)]
    rate(served, ids[0], reward=1)
    settle(store_of(served), 6)
    (row,) = build_report(store_of(served), DAY).rows

    page = screen.open(served, "").page
    expect(page.get_by_text("Shadow mode is on")).to_be_visible()
    expect(screen.figure("Would save")).to_have_text(f"{row.saving.value:.1%}")
    expect(screen.figure("Spent")).to_have_text(f"{row.spent:,.0f} tokens")
    expect(screen.figure("Answers that would change")).to_have_text("0.0%")
    expect(screen.tile("Saved")).to_have_count(0)
    shown = screen.rows("In shadow mode: by task")
    for words in (MARKUP, row.evidence, row.advice, "a vote of 8"):
        expect(shown).to_contain_text(words)
    (saved,) = screen.csv("In shadow mode: by task")
    ends = [float(saved[f"Would save{end}"]) for end in ("", ", low", ", high")]
    assert ends == [row.saving.value, row.saving.low, row.saving.high] and saved["Accuracy"] == "1"

    shown.get_by_role("link").click()
    expect(screen.figure("Would save")).to_have_text(f"{row.saving.value:.1%}")
    expect(screen.tile("Route")).to_contain_text("in place of a vote of 8.")
    page.get_by_role("link", name="Its requests").click()
    screen.rows("Logged requests").first.get_by_role("link").click()
    expect(screen.fact("Its answer")).to_have_text("would be the same")
    expect(page.locator("main img, main b")).to_have_count(0)


def test_after_the_switch_it_sums_the_tasks_and_keeps_shadow_and_units_apart(screen, served):
    store_of(served).append(
        batch_of(
            *logged(120, "sums", in_shadow=True, cost=8, shadow=Shadow(cost=2, spent=0, changed=False)),
            *logged(150, "sums", cost=2, reference_cost=8),
            *logged(100, "labels", cost=3, reference_cost=4),
            *logged(100, "essays", cost=300, reference_cost=100, unit="tokens", match=None),
            episode("embedded", endpoint="embeddings", unit="money", cost=50),
        )
    )
    page = screen.open(served, "overview").page
    routed, unpriced = screen.tile("Routed"), screen.tile("Routed, with no prices")
    expect(routed.locator(".tile strong")).to_have_text(["62.5%", "Not measured", "600.00 USD"])
    expect(routed).to_contain_text("1,000.00 USD less than the reference's 1,600.00 USD")
    expect(screen.rows("Routed: by task")).to_contain_text(["Keep routing."] * 2)
    expect(unpriced.get_by_role("group", name="Cost against the reference")).to_contain_text("3.0×")
    expect(unpriced.locator("tbody")).to_contain_text("costs 3.0×")
    before = screen.tile("Before the switch, in shadow mode")
    expect(before.get_by_role("group", name="Would save")).to_contain_text("75.0%")
    expect(before).not_to_contain_text("Next:")
    expect(page.get_by_text("Left out: 1 request")).to_be_visible()


def test_an_incident_is_shown_once_and_its_task_is_not_said_to_be_well(screen, served, monkeypatch):
    event = Event(time.time() - 5, "withdrawn", ["small"], f"Its answers changed. {MARKUP}", "images")
    monkeypatch.setattr(build, "_summary", lambda *_: Summary(requests=0, trusted=True, events=[event]))
    traffic = CascadeTraffic().send(5, 1, cheap=False, in_shadow=True).send(25, 0, cheap=False).send(75, 0)
    store_of(served).append(traffic.batch())
    page = screen.open(served, "overview").page
    expect(screen.tile("Incidents").get_by_role("listitem")).to_contain_text(
        [f"task tickets: Trust was withdrawn from small for one kind of input (images). {event.cause}"]
    )
    expect(screen.tile("Incidents")).to_contain_text("1 incident in this period")
    expect(screen.rows("Routed: by task")).to_contain_text("Look into the incident")
    expect(screen.figure("Answers changed")).to_have_text("0.0% to 75.0%")
    expect(page.locator("main img, main b")).to_have_count(0)


def test_a_task_with_no_reference_cost_is_in_the_spend_and_not_in_the_saving(store):
    store.append(batch_of(*logged(10, "known", cost=1, reference_cost=4), *logged(10, "unknown", cost=9)))
    summed = overview.summed(build_report(store, DAY).rows)
    assert (summed["spent"], summed["saving"].value, summed["saving_tasks"]) == (100, pytest.approx(0.75), 1)
