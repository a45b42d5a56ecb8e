import pytest
from playwright.sync_api import expect

from tests.support.learning import add_version, policy_named, settle, store_of
from tests.support.wire import eventually


@pytest.fixture
def replicas(wire, serve, redis_server):
    return [serve(wire.url, redis=redis_server.url, mlflow="off") for _ in range(2)]


def test_a_replica_shows_the_others_traffic_and_says_when_redis_is_down(screen, replicas, redis_server):
    first, second = replicas
    ids = [replica.chat(thinkrate={"task": "sums"}).id for replica in (first, second, second)]
    settle(store_of(first), 3)

    page = screen.page
    page.clock.install()
    screen.open(first, "overview")
    expect(screen.column("Routed: by task", "Requests")).to_have_text(["3"])
    screen.rows("Routed: by task").get_by_role("link", name="sums").click()
    page.get_by_role("link", name="Its requests").click()
    assert {row["Id"] for row in screen.shows("requests").csv("Logged requests")} == set(ids)
    screen.open(first, f"requests/{ids[1]}")
    expect(screen.figure("Answer")).to_have_text("answer A")
    page.get_by_role("button", name="Right").click()
    expect(page.get_by_text("Feedback saved.")).to_be_visible()
    assert store_of(second).entry(ids[1]).reward == 1

    screen.open(first, "live")
    expect(screen.figure("Answered")).to_have_text("3")
    expect(screen.figure("Cost")).to_have_text("–")
    redis_server.kill()
    page.clock.fast_forward(5000)
    expect(page.get_by_role("alert")).to_contain_text(
        "not current. The outcome log is not answering. Check Redis"
    )
    screen.excuse("503")


def test_of_two_admins_who_roll_back_only_the_first_does(screen, replicas):
    first, second = replicas
    serving = first.router.policy.version
    for name in ("second", "third"):
        body = {"version": add_version(store_of(first), policy_named(name)), "expect": serving}
        serving = first.http.post("/dashboard/api/promote", json=body).json()["serving"]
    eventually(lambda: second.app.state.learning.releases.serving == "third")

    page = screen.open(second, "learning").page
    page.get_by_role("button", name="Roll back").click()
    assert first.http.post("/dashboard/api/rollback", json={"expect": "third"}).json() == {
        "serving": "second"
    }
    dialog = page.get_by_role("dialog")
    dialog.get_by_role("button", name="Roll back").click()
    expect(dialog.get_by_role("alert")).to_contain_text(
        "Nothing was rolled back: second serves now, not third."
    )
    dialog.get_by_role("button", name="Close").click()
    expect(screen.rows("Policy versions").filter(has_text="serving")).to_contain_text("second")
    assert [replica.chat().thinkrate["policy"] for replica in replicas] == ["second"] * 2
    screen.excuse("409")
