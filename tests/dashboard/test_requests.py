import json

import pytest
from playwright.sync_api import expect

from tests.dashboard.hostile import FORMULA, MARKUP
from tests.support.learning import entry_of, rate, settle, store_of
from tests.support.outcomes import batch_of, episode
from tests.support.wire import Say, boxed
from thinkrate.estimators.records import Sample
from thinkrate.router.outcomes.entries import Feedback
from thinkrate.services.dashboard import entries

LIST = "Logged requests"


def test_requests_are_listed_filtered_and_opened_with_their_text_as_text(screen, served, wire):
    store_of(served).append(batch_of(*(episode(f"old-{n}", strategy="beam") for n in range(60))))
    wire.script(boxed("<b>7</b>", 30), boxed("<b>7</b>", 40), boxed(8, 5000, stall_at=64))
    marked = served.chat(MARKUP, {"strategy": "vote", "samples": 3})
    wire.script(boxed(-3))
    formula = served.chat(FORMULA, {"strategy": "single"})
    rate(served, marked.id, reward=1)
    logged = entry_of(served, marked.id).episode
    settle(store_of(served), 62)

    page = screen.open(served, "requests").page
    expect(screen.rows(LIST)).to_have_count(50)
    page.get_by_role("button", name="Show more").click()
    expect(screen.rows(LIST)).to_have_count(62)
    rows = {row["Id"]: row for row in screen.csv(LIST)}
    assert (rows[formula.id]["Prompt"], rows[formula.id]["Answer"]) == (f"'{FORMULA}", "'-3")
    assert (rows[marked.id]["Prompt"], rows[marked.id]["Tokens"]) == (MARKUP, str(logged.completion_tokens))
    screen.choose("Rated", "Yes")
    expect(screen.rows(LIST)).to_have_count(1)
    expect(screen.rows(LIST)).to_contain_text(MARKUP)

    screen.rows(LIST).get_by_role("link").press("Enter")
    expect(screen.figure("Completion tokens")).to_have_text(f"{logged.completion_tokens:,}")
    expect(screen.figure("Answer")).to_have_text(logged.answer)
    expect(screen.figure("Feedback")).to_have_text("1.00")
    expect(page.locator("pre").first).to_have_text(MARKUP)
    expect(page.get_by_role("list", name="Decisions")).to_contain_text(f"Stopped: {logged.reason}.")
    bars = screen.traces("Timeline")
    assert set(bars) == {"returned", "agreed", "cancelled"}
    assert sorted(bars["returned"]["x"] + bars["agreed"]["x"]) == [30, 40]
    assert page.locator(".bartext").all_text_contents() == [f"→ {logged.answer}"] * 2
    assert "<b>" in logged.answer
    expect(page.locator("main img, main b")).to_have_count(0)
    assert [int(row["Tokens"]) for row in screen.csv("Calls")] == [s.tokens for s in logged.record.samples]

    page.get_by_role("link", name="Back to the list").click()
    expect(screen.chosen("Rated")).to_have_text("Yes")
    page.get_by_label("Response id").fill(f" {formula.id} ")
    page.keyboard.press("Enter")
    expect(page.locator("pre").first).to_have_text(FORMULA)
    page.evaluate("location.hash = '#requests/unknown'")
    expect(page.get_by_role("alert")).to_contain_text("The log has no request with this id")
    screen.excuse("404")


def test_a_search_is_a_tree_and_without_text_its_answers_are_letters(screen, wire, serve):
    served = serve(wire.url, mlflow="off")
    wire.respond = lambda body, index: Say(f"Secret step {index}. Verdict: revise. \\boxed{{{index}}}")
    id = served.chat("A secret question?", {"strategy": "self_refine", "rounds": 2}).id
    samples = entry_of(served, id).episode.record.samples
    page = screen.open(served, f"requests/{id}").page
    nodes = page.locator(".tree li")
    expect(nodes).to_have_count(len(samples))
    expect(page.locator(".tree li li")).to_have_count(sum(s.parent is not None for s in samples))
    assert len(samples) == 5 and samples[-1].parent is not None
    expect(nodes.first).to_contain_text("answer A")
    expect(page.get_by_text("Text is not kept")).to_be_visible()
    assert not any(word in page.content().lower() for word in ("secret", "hash#"))


def test_a_beam_search_shows_each_step_under_the_one_that_it_continues(screen, writer, serve):
    served = serve(writer.url, mlflow="off", keep_text=True)
    writer.write = lambda turn: (
        "\\boxed{42}" if turn.begun.count("Step") == 2 else f"Step {turn.number}.\n\nNext"
    )
    id = served.chat(thinkrate={"strategy": "beam", "samples": 4, "scorer": "logprob"}).id
    samples = entry_of(served, id).episode.record.samples
    tree = screen.open(served, f"requests/{id}").page.get_by_role("region", name="Search tree")
    drawn = tree.locator("li").evaluate_all(
        "all => all.map(li => [li, li.parentNode.closest('li')].map(n => n?.firstChild.textContent ?? null))"
    )

    def number(name):
        return name and int(name.split(":")[0].split()[-1]) - 1

    assert {number(own): number(above) for own, above in drawn} == {
        n: s.parent for n, s in enumerate(samples)
    }
    assert any(sample.parent is not None for sample in samples)
    expect(tree.locator(".returned")).to_have_count(1)


def test_the_list_is_sorted_exports_all_that_match_and_keeps_its_place(screen, served):
    logged = [
        episode(
            f"r{n}", samples=[Sample(100 + n * 7 % 371, "a")], task="sums", unit="money", cost=n * 11 % 371
        )
        for n in range(371)
    ]
    store_of(served).append(batch_of(*logged, episode("apart", task="other", unit="money", cost=1000)))
    page = screen.open(served, "requests").page
    screen.choose("Task", "sums")
    screen.choose("Order", "Most expensive")
    expect(screen.column(LIST, "Cost, USD").first).to_have_text("370.00")
    rows = screen.csv(LIST)
    assert [row["Id"] for row in rows] == [each.record.id for each in reversed(logged)]
    assert all(
        part in rows[0]["About"] for part in ("task = sums", served.router.policy.version, "Exported: 20")
    )

    page.get_by_role("button", name="Show more").click()
    expect(screen.column(LIST, "Cost, USD")).to_have_text([f"{370 - n}.00" for n in range(100)])
    screen.rows(LIST).nth(80).get_by_role("link").click()
    expect(screen.figure("Cost")).to_have_text("290.00")
    for again in (page.go_back, page.reload):
        again()
        expect(screen.rows(LIST)).to_have_count(100)
        expect(screen.rows(LIST).nth(80)).to_be_in_viewport()
        expect(screen.chosen("Task")).to_have_text("sums")
        expect(screen.chosen("Order")).to_have_text("Most expensive")

    screen.open(served, "requests?task=never-seen")
    expect(page.get_by_text("No requests found")).to_be_visible()


def test_each_order_puts_the_worst_first_and_says_when_it_read_only_the_latest(served, monkeypatch):
    ids = [served.chat().id for _ in range(2)]
    for id, reward in zip(ids, (0, 1), strict=True):
        rate(served, id, reward=reward)
    settle(store_of(served), 2)
    odd = [
        episode("slow", seconds=99),
        episode("long", samples=[Sample(9999)]),
        episode("unsure", confidence=0.01),
    ]
    store_of(served).append(batch_of(*odd))

    def listed(order):
        return served.http.get("/dashboard/api/requests", params={"order": order}).json()

    firsts = [listed(order)["rows"][0]["id"] for order in ("seconds", "tokens", "confidence", "reward")]
    assert firsts == ["slow", "long", "unsure", ids[0]] and listed("reward")["among"] is None
    monkeypatch.setattr(entries, "MOST_READ", 3)
    assert (len((partial := listed("cost"))["rows"]), partial["among"]) == (3, 3)


def test_auto_traffic_shows_what_was_asked_for_beside_what_ran(screen, served, wire):
    wire.script(boxed(1), boxed(2), boxed(1), boxed(1))
    reply = served.chat(thinkrate={"effort": "high"})
    served.chat(thinkrate={"strategy": "vote", "samples": 3})
    settle(store_of(served), 2)
    page = screen.open(served, "requests").page
    screen.choose("Asked for", "auto")
    expect(screen.column(LIST, "Asked for")).to_have_text(["auto"])
    expect(screen.column(LIST, "Ran")).to_have_text([reply.thinkrate["strategy"]])

    screen.rows(LIST).get_by_role("link").click()
    expect(screen.fact("Effort")).to_have_text("high")
    expect(screen.figure("Confidence")).to_have_text(f"{reply.thinkrate['confidence']:.1%}")
    assert float(screen.figure("Cost").inner_text()) == pytest.approx(reply.thinkrate["cost"], rel=0.006)
    page.get_by_role("button", name="Wrong").click()
    expect(screen.figure("Feedback")).to_have_text("0.00")
    page.reload()
    expect(page.get_by_role("button", name="Wrong")).to_have_attribute("aria-pressed", "true")


def test_a_request_shows_its_warnings_fields_and_only_the_calls_that_began(screen, served, wire):
    page = screen.page
    wire.script(*(Say(json.dumps({"total": 7, "currency": name})) for name in ("EUR", "EUR", "USD")))
    options = {"strategy": "vote", "samples": 3, "wait": True, "vote_on": ["total", "currency"]}
    voted = served.chat(thinkrate=options, response_format={"type": "json_object"})
    screen.open(served, f"requests/{voted.id}")
    assert {row["Field"]: float(row["Confidence"]) for row in screen.csv("Fields")} == voted.thinkrate[
        "fields"
    ]

    wire.script(boxed(1, 140))
    capped = served.chat(thinkrate={"strategy": "vote", "samples": 8, "budget": 150})
    assert capped.thinkrate["samples"] == 1
    screen.open(served, f"requests/{capped.id}")
    expect(page.get_by_role("listitem").filter(has_text="Began")).to_have_text(["at 0Began: sample 1."])

    store_of(served).append(batch_of(episode("left", chosen=None, reason="running", warnings=[MARKUP])))
    screen.open(served, "requests/left")
    expect(page.get_by_text("The client left")).to_be_visible()
    expect(page.get_by_text(f"Warning: {MARKUP}")).to_be_visible()
    expect(page.get_by_role("list", name="Decisions")).not_to_contain_text("Stopped")


def test_a_cascades_request_shows_each_tiers_part(screen, serve_cascade):
    served = serve_cascade(mlflow="off", keep_text=True)
    reply = served.chat()
    called = {sample.tier for sample in entry_of(served, reply.id).episode.record.samples}
    screen.open(served, f"requests/{reply.id}")
    expect(screen.fact("Tier that replied")).to_have_text(reply.thinkrate["tier"])
    assert {row["Tier"]: row["Part"] for row in screen.csv("Tiers")} == {
        name: "wrote the reply"
        if name == reply.thinkrate["tier"]
        else "called"
        if name in called
        else "not called"
        for name in ("small", "medium", "large")
    }


def test_a_tool_call_and_long_names_leave_every_figure_on_the_screen(screen, served):
    call = json.dumps([{"name": "look_up_order", "arguments": {"order": "A-1043", "note": "word " * 40}}])
    for name in ("first", "second"):
        long, figures = (
            f"{name}-with-a-rather-long-name",
            {"cost": 0.00123, "unit": "money", "confidence": 0.9},
        )
        names = {"task": long, "key": long, "tier": long, "strategy": "tree_of_thoughts"}
        logged = episode(name, long, [Sample(12_345, call)], requested="tree_of_thoughts", **names, **figures)
        logged.record.prompt = "Where is my order? " * 20
        store_of(served).append(batch_of(logged))
    store_of(served).rate(Feedback(id="first", time=0, reward=1))

    page = screen.open(served, "requests").page
    expect(screen.column(LIST, "Cost, USD").first).to_be_in_viewport(ratio=1)
    assert page.get_by_role("region", name=LIST).evaluate("list => list.scrollWidth <= list.clientWidth")
    expect(screen.rows(LIST).first).to_contain_text("look_up_order")

    screen.open(served, "requests/first")
    answer = screen.figure("Answer").locator("*")
    expect(answer).to_have_text(call)
    expect(answer).to_have_css("font-size", "12.5px")
    assert screen.tile("Answer").bounding_box()["height"] < 200 and not screen.overflows()
