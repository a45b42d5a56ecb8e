"""Each event is told once, by a log line and a webhook, and shows in the metrics."""

import asyncio
import json
import logging

import pytest
from aiohttp import web

from tests.operating.test_overrides import KEYS, ROOT, put, tier_of
from tests.services.test_guarded import PAIR, World, wrong_label
from tests.support.operations import scrape
from tests.support.wire import Say, eventually
from thinkrate.estimators.errors import InputError
from thinkrate.router.operations import references, webhook
from thinkrate.router.operations.settings import ProcessSettings
from thinkrate.services.server import task_metrics
from thinkrate.services.server.logs import LineFormatter

SECRET = "T0/hush"


class Hook:
    """It answers with each of `statuses` in turn, and then with 200. None hangs."""

    def __init__(self, wire):
        self.url, self.posts, self.statuses = f"{wire.url.removesuffix('/v1')}/{SECRET}", [], []
        wire.routes[f"/{SECRET}"] = self._handle

    def events(self):
        return [post["event"] for post in self.posts]

    async def _handle(self, request):
        assert (request.method, request.content_type) == ("POST", "application/json")
        self.posts.append(await request.json())
        if (status := self.statuses.pop(0) if self.statuses else 200) is None:
            await asyncio.Event().wait()
        return web.Response(status=status, text="ok")


@pytest.fixture
def hook(wire):
    return Hook(wire)


def test_a_tier_that_goes_bad_is_told_of_once_by_two_replicas(
    wire, serve_cascade, hook, redis_server, caplog
):
    options = {"alert_url": hook.url, "redis": redis_server.url}
    world = World(wire, serve_cascade).start(**options)
    other = serve_cascade(PAIR, effort="low", **options)
    world.trusting()
    eventually(lambda: hook.posts)
    assert scrape(world.served.url)["thinkrate_task_trusted", ("local", "main", "label")] == 1
    put(other, "label", label="<!channel> & <https://a.example|*b*>")
    eventually(lambda: world.served.http.get("/admin/tasks").json()["tasks"][0]["label"])
    world.cheap = wrong_label
    eventually(lambda: world.tiers(10)[-1] == "large", 120)
    eventually(lambda: "withdrawn" in hook.events())
    put(world.served, "label", tier="large")
    eventually(lambda: other.http.get("/admin/tasks").json()["tasks"][0]["last_event"]["change"] == "pinned")
    put(other, "label", tier=None)
    eventually(lambda: "unpinned" in hook.events() and "pinned" in hook.events())

    assert sorted(hook.events()) == ["pinned", "trusted", "unpinned", "withdrawn"]
    post = hook.posts[1]
    assert (post["task"], post["tier"], post["incident"], post["mrkdwn"]) == ("label", "small", True, False)
    assert post["text"].startswith("Task &lt;!channel&gt; &amp; &lt;https") and post["cause"] in post["text"]
    lines = [
        json.loads(LineFormatter().format(each)) for each in caplog.records if each.name.endswith("alerts")
    ]
    assert sorted(line["event"] for line in lines) == sorted(hook.events())
    assert (lines[1]["level"], lines[1]["task"], lines[1]["tier"]) == ("warning", "label", "small")
    found = scrape(world.served.url)
    assert found["thinkrate_task_trusted", ("local", "main", "label")] == 0
    assert found["thinkrate_task_incident_timestamp_seconds", ("local", "main", "label")] > 0


def test_an_address_that_hangs_holds_up_no_request(serve_cascade, hook, monkeypatch):
    monkeypatch.setattr(webhook, "SECONDS", 3600)
    monkeypatch.setattr(webhook, "LAST_SECONDS", 0)
    served, hook.statuses = serve_cascade(PAIR, alert_url=hook.url), [None]
    tier_of(served)
    put(served, tier="small")
    eventually(lambda: hook.posts)
    assert [tier_of(served) for _ in range(20)] == ["small"] * 20
    assert put(served, tier=None).is_success and tier_of(served) == "large"
    assert hook.events() == ["pinned"]


async def test_a_post_is_tried_again_and_a_lost_one_never_shows_the_address(hook, monkeypatch, caplog):
    monkeypatch.setattr(webhook, "WAITS", (0, 0))
    monkeypatch.setattr(webhook, "MAX_WAITING", 3)
    hook.statuses = [429, 503, 200, 404, 500, 500, 500]
    async with webhook.open_webhook(hook.url) as sender:
        for name in "abcd":
            sender.post({"event": name})
        await sender.waiting.join()
    assert ("".join(hook.events()), sender.lost) == ("aaabccc", 3)
    assert "it answered 404" in caplog.text and SECRET not in caplog.text
    with pytest.raises(InputError, match="starts with https") as refusal:
        ProcessSettings(alert_url=f"hooks.example/{SECRET}")
    assert SECRET not in str(refusal.value)


def test_a_failing_reference_is_told_of_once_and_a_bad_request_is_not(
    wire, serve_cascade, hook, tmp_path, caplog
):
    caplog.set_level(logging.CRITICAL)
    replicas = [serve_cascade(PAIR, alert_url=hook.url, state=tmp_path / "both") for _ in range(2)]

    def send(count):
        for served in replicas * count:
            served.post(temperature=0)
        return [scrape(served.url)["thinkrate_reference_failing", ("main",)] for served in replicas]

    wire.script(Say(status=400))
    assert send(references.FAILURES) == [0, 0]
    wire.script(Say(status=500))
    assert send(references.FAILURES) == [1, 1]
    eventually(lambda: hook.posts)
    wire.script(Say())
    eventually(lambda: send(2) == [0, 0] and "recovered" in hook.events(), 120)
    told = [(post["event"], post["tier"]) for post in hook.posts if post["task"] is None]
    assert told == [("failing", "large"), ("recovered", "large")]


def test_metrics_name_a_bounded_number_of_tasks_and_a_key_sees_its_own(serve_cascade, monkeypatch):
    monkeypatch.setattr(task_metrics, "MAX_LABELLED", 2)
    served = serve_cascade(PAIR, **KEYS)
    for task in "abcd":
        tier_of(served, f"task-{task}", "secret-a")
    tier_of(served, "task-bob", "secret-b")
    put(served, "task-d", tier="small")
    alices, all_ = (served.http.get("/metrics", headers=h).text for h in ({"x-api-key": "secret-a"}, ROOT))
    for task, count in (("task-a", 1), ("task-b", 1), ("(other tasks)", 2)):
        assert f'thinkrate_tier_answers_total{{model="main",task="{task}",tier="large"}} {count}.0' in alices
        assert f'thinkrate_cost_total{{model="main",task="{task}",tier="large"}}' in alices
    assert 'thinkrate_task_pinned{key="alice",model="main",task="(other tasks)"} 1.0' in alices
    assert "task-c" not in all_ and "task-bob" in all_ and "bob" not in alices


def test_metrics_name_a_task_that_only_another_replica_has_served(serve_cascade, monkeypatch, tmp_path):
    monkeypatch.setattr(task_metrics, "MAX_LABELLED", 1)
    busy, idle = (serve_cascade(PAIR, state=tmp_path / "both", **KEYS) for _ in range(2))

    def metrics():
        return idle.http.get("/metrics", headers=ROOT).text

    tier_of(busy, "theirs", "secret-a")
    eventually(lambda: 'thinkrate_task_trusted{key="alice",model="main",task="theirs"}' in metrics())
    tier_of(idle, "own", "secret-a")
    assert 'thinkrate_tier_answers_total{model="main",task="own",tier="large"} 1.0' in metrics()
