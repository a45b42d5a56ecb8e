import pytest
from playwright.sync_api import expect

from tests.support.learning import settle, store_of
from tests.support.serving import PROBLEM
from tests.support.wire import MODEL, Say, eventually

READS = (
    "overview",
    "traffic",
    "requests",
    "filters",
    "failures",
    "now",
    "learning",
    "trial",
    "frontier",
    "playground",
)
ASKED = {"model": MODEL, "messages": [{"role": "user", "content": "Hello."}]}
SECRETS = {name: f"{name}-0123456789abcdef" for name in ("search", "support", "operator")}


def bearing(name):
    return {"Authorization": f"Bearer {SECRETS[name]}"}


@pytest.fixture
def keyed(wire, serve):
    """A router with keys, and the id of one request from each client."""
    *clients, admin = (f"{name}:{secret}" for name, secret in SECRETS.items())
    served = serve(wire.url, api_key=clients, admin_key=[admin], keep_text=True, mlflow="off")
    ids = {}
    for name in ("search", "support"):
        body = {"model": MODEL, "messages": [{"role": "user", "content": f"From {name}. {PROBLEM}"}]}
        body["thinkrate"] = {"task": f"{name}-task"}
        ids[name] = served.http.post("/v1/chat/completions", json=body, headers=bearing(name)).json()["id"]
    settle(store_of(served), 2)
    return served, ids


def test_a_key_reads_only_its_own_traffic_and_changes_nothing(keyed, wire):
    served, ids = keyed

    def get(path, name, **params):
        return served.http.get(
            f"/dashboard/api/{path}", params=params, headers=bearing(name) if name else None
        )

    wire.script(Say(status=400, error="Only for support."))
    assert served.http.post("/v1/chat/completions", json=ASKED, headers=bearing("support")).status_code == 400
    settle(store_of(served), 3)
    eventually(lambda: len(get("learning", "operator").json()["tasks"]) >= 2)
    for path in READS:
        assert get(path, None, period="hour").status_code == 401
        assert get(path, "operator", period="hour").status_code == 200
        for more in ({}, {"order": "cost", "by": "task"}):
            seen = get(path, "search", period="hour", key="support", **more)
            assert seen.status_code == 200
            assert "support" not in seen.text and wire.url.removeprefix("http://") not in seen.text
    assert [get("traffic", name, period="hour").json()["total"]["requests"] for name in SECRETS] == [1, 1, 2]
    assert [get("request", name, id=ids["support"]).status_code for name in SECRETS] == [404, 200, 200]
    for path in ("promote", "rollback"):
        assert (
            served.http.post(f"/dashboard/api/{path}", json={}, headers=bearing("search")).status_code == 403
        )


def test_bad_input_names_its_cause(served):
    cases = [
        ("traffic?period=century", None, "`period`"),
        ("requests?before=-1", None, "`before`"),
        ("requests?order=longest", None, "`order`"),
        ("requests?limit=1001", None, "`limit`"),
        ("promote", {"version": 3, "expect": "a"}, "`version`"),
        ("promote", {"version": "none", "expect": "a"}, "no policy version"),
        ("promote", {"version": "a", "expect": "a", "share": 10}, "`share`"),
        ("promote", {"version": "a"}, "`expect`"),
        ("rollback", {}, "`expect`"),
        ("race", {"model": MODEL}, "messages"),
    ]
    for path, body, cause in cases:
        response = served.http.request("GET" if body is None else "POST", f"/dashboard/api/{path}", json=body)
        assert response.status_code == 400 and cause in response.json()["error"]["message"]


def test_the_page_asks_for_a_key_and_forgets_it(screen, keyed):
    page = screen.open(keyed[0], "requests").page
    page.get_by_label("API key").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("The router refused the key")
    page.get_by_label("API key").fill(SECRETS["search"])
    page.keyboard.press("Enter")
    expect(screen.rows("Logged requests")).to_have_count(1)
    expect(screen.rows("Logged requests")).to_contain_text("From search")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("API key")).to_be_visible()
    assert SECRETS["search"] not in page.evaluate(
        "JSON.stringify([sessionStorage, localStorage, document.cookie])"
    )
    screen.excuse("401")


def test_a_key_that_is_replaced_while_live_is_open_is_reported(screen, keyed):
    page = screen.page
    page.clock.install()
    screen.open(keyed[0], "live").page.get_by_label("API key").fill(SECRETS["operator"])
    page.keyboard.press("Enter")
    expect(screen.figure("Answered")).to_have_text("2")
    page.evaluate("sessionStorage.setItem('thinkrate.key', 'no-longer-one-of-its-keys')")
    page.clock.fast_forward(5000)
    expect(page.get_by_role("alert")).to_contain_text("The router refused the key")
    expect(screen.tile("Answered")).to_have_count(0)

    page.get_by_label("API key").fill(SECRETS["operator"])
    page.keyboard.press("Enter")
    screen.open(keyed[0], f"requests/{keyed[1]['search']}")
    expect(page.get_by_text("Only the key search can rate this answer.")).to_be_visible()
    screen.excuse("401")


def test_live_counts_as_turned_away_only_what_load_or_a_quota_refused(screen, wire, serve):
    keys = {"api_key": [f"search:{SECRETS['search']}"], "admin_key": [f"operator:{SECRETS['operator']}"]}
    served = serve(wire.url, **keys, quota=["search:1"], mlflow="off")
    for _ in range(2):
        last = served.http.post("/v1/chat/completions", json=ASKED, headers=bearing("search"))
    assert last.status_code == 429
    page = screen.open(served, "live").page
    page.get_by_label("API key").fill(SECRETS["operator"])
    page.keyboard.press("Enter")
    expect(page.get_by_text("has turned away")).to_contain_text("turned away 1 request since")
    screen.excuse("401")
