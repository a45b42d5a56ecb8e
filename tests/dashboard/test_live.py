import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web
from playwright.sync_api import expect

from tests.dashboard.hostile import MARKUP
from tests.support.learning import rate, settle, store_of
from tests.support.outcomes import batch_of, episode
from tests.support.serving import PROBLEM
from tests.support.wire import Say, boxed, eventually
from thinkrate.estimators.records import Sample, Tier
from thinkrate.router.outcomes.entries import Audit
from thinkrate.router.outcomes.store import scan


def test_live_shows_what_the_log_holds(screen, served, wire):
    wire.script(boxed(1, 30), boxed(2, 5000, stall_at=64))
    ids = [served.chat(thinkrate={"strategy": "first_finish", "samples": 2}).id for _ in range(3)]
    wire.script(boxed(1, 50))
    ids.append(served.chat(thinkrate={"strategy": "single"}).id)
    for id, reward in zip(ids, (1, 1, 0, 1), strict=True):
        rate(served, id, reward=reward)
    store = store_of(served)
    audits = [Audit(id="a", tokens=700, agreement=1), Audit(id="b", tokens=300, agreement=0)]
    odd = {"key": "=key", "model": MARKUP, "strategy": MARKUP, "difficulty": 0.9}
    store.append(batch_of(episode("a", **odd), episode("b", **odd), audits=audits))
    store.append(batch_of(episode("old", time=time.time() - 3 * 86400)))
    settle(store, 7)
    recent = [entry.episode for entry in scan(store) if entry.id != "old"]
    spent, cancelled = (
        sum(getattr(e, f"{kind}_tokens") for e in recent) for kind in ("completion", "cancelled")
    )

    page = screen.open(served, "live").page
    # Two requests and the audits have no logged cost, and are counted at today's prices.
    cost = sum(logged.cost for logged in recent) + (2 * 140 + 1000) * 1000 / 1e6
    for label, figure in {
        "Answered": "6",
        "Completion tokens": f"{spent:,}",
        "Cost": f"{cost:.2f}",
        "Accuracy from feedback": "75.0%",
        "Agreement from audits": "50.0%",
    }.items():
        expect(screen.figure(label)).to_have_text(figure)
    expect(screen.tile("Agreement from audits")).to_contain_text("Audits are off. Turn them on with --audits")

    tokens = {name: sum(trace["y"]) for name, trace in screen.traces("Completion tokens").items()}
    assert (tokens.pop("Audits"), tokens["Cancelled"], sum(tokens.values())) == (1000, cancelled, spent)
    assert sum(screen.traces("Latency")[None]["y"]) == 6
    assert sum(screen.traces("What ran, by difficulty")["first_finish"]["customdata"]) == 3
    assert MARKUP in page.locator(".legendtext").all_text_contents()
    expect(page.locator("main img, main b, .plot a")).to_have_count(0)

    screen.choose("By", "Key")
    expect(screen.rows("Spend").filter(has_text="=key")).to_have_count(1)
    by_key = {row["Key"]: row for row in screen.csv("Spend")}
    assert {key: row["Answered"] for key, row in by_key.items()} == {"local": "4", "'=key": "2"}
    assert sum(float(row["Cost, USD"]) for row in by_key.values()) == pytest.approx(cost)
    screen.choose("By", "Model")
    expect(screen.rows("Spend").filter(has_text=MARKUP)).to_have_count(1)

    # Totals outlive the requests, and the page follows new traffic by itself.
    store.trim(time.time() + 1, 0)
    screen.choose("Period", "Last 7 days")
    expect(screen.figure("Answered")).to_have_text("7")
    served.chat()
    expect(screen.figure("Answered")).to_have_text("8")
    page.reload()
    expect(screen.figure("Answered")).to_have_text("8")
    expect(screen.chosen("By")).to_have_text("Model")


def test_an_outage_is_counted_apart_and_explained(screen, served, wire):
    wire.script(boxed(1, 50))
    answered = [served.chat(thinkrate={"strategy": "single"}).thinkrate["cost"] for _ in range(2)]
    wire.script(Say(status=500, error="CUDA is out of memory."))
    with ThreadPoolExecutor(8) as pool:
        statuses = list(
            pool.map(lambda _: served.post(thinkrate={"strategy": "single"}).status_code, range(8))
        )
    settle(store_of(served), 10)
    seconds = [entry.episode.seconds for entry in scan(store_of(served)) if not entry.episode.failed]

    page = screen.open(served, "live").page
    warning = page.locator(".banner").filter(has_text="8 of 10 requests failed")
    expect(warning).to_contain_text("CUDA is out of memory.")
    expect(screen.figure("Answered")).to_have_text("2")
    expect(screen.figure("Failed")).to_have_text("8")
    expect(screen.tile("Cost")).to_contain_text(f"{1000 * sum(answered) / 2:,.2f} USD for 1,000 answers")
    total = served.http.get("/dashboard/api/traffic", params={"period": "hour"}).json()["total"]
    assert total["seconds"] == pytest.approx(sum(seconds))
    assert sum(screen.traces("Latency")[None]["y"]) == 2
    assert sum(screen.traces("Requests")["Failed"]["y"]) == 8

    screen.open(served, "overview")
    expect(screen.tile("Spent")).to_contain_text("8 of the requests failed.")
    warning.get_by_role("link").click()
    expect(screen.column("Logged requests", "Status")).to_have_text([f"failed, {s}" for s in statuses])
    expect(screen.rows("Logged requests").first).to_contain_text("CUDA is out of memory.")
    screen.rows("Logged requests").first.get_by_role("link").click()
    expect(page.get_by_role("alert")).to_contain_text(f"It failed with status {statuses[0]}.")


def test_completions_and_embeddings_are_counted(screen, served, wire):
    def answering(**usage):
        async def answer(_):
            return web.json_response({"choices": [], "data": [], "usage": usage})

        return answer

    wire.routes["/v1/completions"] = answering(prompt_tokens=10, completion_tokens=300)
    wire.routes["/v1/embeddings"] = answering(prompt_tokens=7000)
    served.http.post("/v1/completions", json={"model": served.model, "prompt": "Once"}).raise_for_status()
    served.http.post("/v1/embeddings", json={"model": served.model, "input": "Once"}).raise_for_status()
    settle(store_of(served), 2)

    page = screen.open(served, "live?by=endpoint").page
    expect(screen.figure("Answered")).to_have_text("2")
    expect(screen.figure("Completion tokens")).to_have_text("300")
    costs = {row["Endpoint"]: float(row["Cost, USD"]) for row in screen.csv("Spend")}
    assert costs == pytest.approx({"completions": 0.301, "embeddings": 0.7})
    expect(page.get_by_text("No routed request was answered")).to_be_visible()
    screen.open(served, "requests")
    expect(screen.column("Logged requests", "Asked for")).to_have_text(["embeddings", "completions"])
    screen.rows("Logged requests").first.get_by_role("link").click()
    expect(screen.fact("Endpoint")).to_have_text("embeddings, passed through")
    expect(page.get_by_role("button", name="Right")).to_have_count(0)


def test_replies_that_met_their_deadline_draw_no_negative_tokens(screen, served, wire):
    wire.script(Say(tokens=5000, stall_at=64, filler="word "))
    with ThreadPoolExecutor(3) as pool:
        replies = list(pool.map(lambda _: served.chat(thinkrate={"deadline": 2}), range(3)))
    assert {reply.thinkrate["reason"] for reply in replies} == {"deadline"}
    settle(store_of(served), 3)
    drawn = [
        y for trace in screen.open(served, "live").traces("Completion tokens").values() for y in trace["y"]
    ]
    assert (
        min(drawn) >= 0 and sum(drawn) == sum(e.episode.completion_tokens for e in scan(store_of(served))) > 0
    )


def test_real_vllms_load_is_shown_as_it_rises_and_falls(screen, vllm, serve):
    served = serve(vllm.url, model=vllm.model, mlflow="off")
    page = screen.page
    page.clock.install()
    screen.open(served, "live")

    def shown(label):
        with page.expect_response("**/api/now*"):
            page.clock.fast_forward(5000)
        return screen.column("Engines", label)

    def running():
        return served.http.get("/dashboard/api/now").json()["engines"][0]["running"]

    options = {"thinkrate": {"strategy": "vote", "samples": 3, "wait": True}, "ignore_eos": True}
    body = {"model": vllm.model, "messages": [{"role": "user", "content": PROBLEM}], "max_tokens": 1900}
    with served.http.stream("POST", "/dashboard/api/race", json=body | options):
        eventually(lambda: running() == 3, 120)
        assert vllm.counter("num_requests_running") == 3
        expect(shown("Running")).to_have_text("3")
        expect(screen.column("Engines", "Waiting")).to_have_text("0")
        expect(screen.fact("Running")).to_have_text("1")
        (row,) = screen.csv("Engines")
        assert row["Reachable"] == "yes" and 0 < float(row["Cache"]) <= vllm.counter("kv_cache_usage_perc")
    eventually(lambda: running() == 0, 120)
    expect(shown("Running")).to_have_text("0")


def test_a_reference_that_fails_behind_a_cheaper_tier_is_a_warning(screen, served):
    def request(id, tier, end, **fields):
        samples = [Sample(10, "7", tier="small"), Sample(0, end=end, tier="large")]
        logged = episode(id, "main", samples, tier=tier, **fields)
        logged.record.tiers = [Tier(name, name, {}) for name in ("small", "large")]
        return logged

    old = request("old", "small", "failed", time=time.time() - 3600)
    store_of(served).append(batch_of(old, request("trusted", "small", "cancelled")))
    page = screen.open(served, "live").page
    expect(screen.figure("Answered")).to_be_visible()
    expect(page.locator(".banner.alarm:visible")).to_have_count(0)

    rested = request("last", "small", "cancelled", warnings=["The tier 'large' was passed over: it rests."])
    store_of(served).append(batch_of(request("first", "small", "failed"), rested))
    page.reload()
    warning = page.locator(".banner.alarm:visible")
    expect(warning).to_contain_text("The reference large failed on 2 of the latest 3 requests to main.")
    warning.get_by_role("link").click()
    expect(page.locator(".lead")).to_contain_text("last")
