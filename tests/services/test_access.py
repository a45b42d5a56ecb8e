"""Keys, quotas, rates, and the guard on a router that has no keys."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import pytest

from tests.support.learning import entry_of, metric, store_of
from tests.support.wire import Say, eventually
from thinkrate.estimators.errors import InputError
from thinkrate.router.operations.settings import AccessSettings, ProcessSettings, ScalingSettings
from thinkrate.services.server.access_keys import read_keys, read_quotas

KEYS = {"api_key": ["alice:secret-a", "bob:secret-b"], "admin_key": ["root:secret-r"]}
SINGLE = {"strategy": "single"}


def using(served, secret):
    served.http.headers["Authorization"] = f"Bearer {secret}"
    return served


def test_keys_guard_everything_but_probes_and_the_empty_page(serve, wire):
    served = serve(wire.url, **KEYS)
    guarded = [
        (method.upper(), path)
        for path, methods in served.app.openapi()["paths"].items()
        for method in methods
        if path not in ("/healthz", "/readyz", "/dashboard", "/") and "/static/" not in path
    ]
    assert {("POST", "/v1/feedback"), ("GET", "/metrics"), ("POST", "/v1/embeddings")} < set(guarded)
    for method, path in [*guarded, ("GET", "/dashboard/api/requests")]:
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Basic secret-a"}):
            response = served.http.request(method, path, headers=headers)
            assert (path, response.status_code) == (path, 401)
            assert response.json()["error"]["type"] == "authentication_error"
    assert [served.http.get(path).status_code for path in ("/healthz", "/readyz", "/dashboard")] == [200] * 3
    assert not wire.bodies
    assert served.client.with_options(api_key="secret-a").models.list().data
    assert using(served, "secret-a").post().status_code == 200


def test_each_key_has_its_own_cache_salt_on_every_replica(serve, wire):
    first, second = serve(wire.url, **KEYS), serve(wire.url, **KEYS)
    for served, secret in ((first, "secret-a"), (second, "secret-a"), (first, "secret-b")):
        using(served, secret).post(thinkrate=SINGLE)
    alice, again, bob = (body["cache_salt"] for body in wire.bodies)
    assert alice == again != bob
    using(first, "secret-b").post(thinkrate=SINGLE, cache_salt=alice)
    assert wire.bodies[-1]["cache_salt"].startswith(bob)
    assert "secret-" not in json.dumps([wire.bodies, [dict(headers) for headers in wire.headers]])


def test_only_an_admin_changes_routing(serve, wire):
    served = serve(wire.url, **KEYS)
    for secret, status in (("secret-a", 403), ("secret-r", 200)):
        assert not served.app.state.operations.pass_through
        assert using(served, secret).http.get("/admin/status").status_code == status
        assert served.http.post("/admin/routing", json={"pass_through": True}).status_code == status
    assert served.app.state.operations.pass_through
    for change in ({"rollout": 2}, {"passthrough": True}, {"pass_through": "no"}):
        assert served.http.post("/admin/routing", json=change).status_code == 400


def test_a_quota_is_shared_by_replicas(serve, wire, store_options):
    options = KEYS | store_options | {"quota": ["1000000", "alice:100"], "quota_period": 10**9}
    first, second = serve(wire.url, **options), serve(wire.url, **options)
    wire.script(Say(tokens=40))
    assert [using(first, "secret-a").post(thinkrate=SINGLE).status_code for _ in range(3)] == [200, 200, 429]
    wire.script(Say(status=400))
    eventually(lambda: using(second, "secret-a").post(thinkrate=SINGLE).status_code == 429)
    refusal = second.http.post("/v1/completions", json={"model": second.model, "prompt": "Hello"})
    assert refusal.status_code == 429 and int(refusal.headers["Retry-After"]) > 120
    assert "quota of 100 tokens" in refusal.json()["error"]["message"]
    wire.script(Say())
    assert using(second, "secret-b").post().status_code == 200


def test_replicas_that_have_just_started_pass_a_quota_by_about_one_request_each(serve, wire, redis_server):
    options = KEYS | {"redis": redis_server.url, "quota": ["4000"], "quota_period": 10**9}
    replicas = [using(serve(wire.url, **options), "secret-a") for _ in range(2)]
    wire.script(Say(tokens=84))

    def spend(served):
        while served.post(thinkrate=SINGLE, max_tokens=84).status_code == 200:
            pass

    with ThreadPoolExecutor() as pool:
        list(pool.map(spend, replicas * 2))
    assert 2000 <= 100 * len(wire.bodies) <= 4000 + 2 * 100


def test_counts_that_the_store_loses_are_put_back_and_that_is_logged(serve, wire, redis_server, caplog):
    options = KEYS | {"redis": redis_server.url, "quota": ["100"], "quota_period": 10**9}
    served = using(serve(wire.url, **options), "secret-a")
    wire.script(Say(tokens=84))

    def stored():
        return [amount for name, amount in store_of(served).count({}).items() if name.endswith(":alice")]

    assert served.post(thinkrate=SINGLE).status_code == 200
    eventually(lambda: stored() == [100])
    redis_server.client.flushall()
    while not stored():
        assert served.post(thinkrate=SINGLE).status_code == 429
    assert (stored(), caplog.text.count("lost the quotas' counts")) == ([100], 1)


def test_a_key_reads_its_own_spend_in_the_metrics_and_an_admin_the_sum(serve, wire):
    served = serve(wire.url, **KEYS, prompt_price=0, completion_price=10**6)
    for secret in ("secret-a", "secret-b", "secret-b"):
        using(served, secret).post(thinkrate=SINGLE | {"task": "sums"})
    for secret, requests in (("secret-a", 1), ("secret-b", 2), ("secret-r", 3)):
        http = using(served, secret).http
        assert (
            f'thinkrate_cost_total{{model="test-model",task="sums",tier="test-model"}} {20.0 * requests}'
            in http.get("/metrics").text
        )
        assert metric(http, "thinkrate_tier_tokens_total", kind="completion") == 20 * requests
        assert metric(http, "thinkrate_requests_total") == requests


def test_calls_after_the_reply_are_the_operator_s_spend_and_not_a_key_s(serve_cascade, wire):
    served, runs = using(serve_cascade(**KEYS, quota=["1000000"], shadow=1), "secret-a"), []
    served.router.observers.append(runs.append)
    entry_of(served, served.post().json()["id"])
    (operations := served.app.state.operations).audited(runs[0], 500, 0.25)
    assert len(wire.bodies) > 1
    assert 1000000 - operations.quotas.accounts["alice"].left == 16 + 20
    assert metric(served.http, "thinkrate_key_tokens_total") == 16 + 20
    assert metric(served.http, "thinkrate_audit_cost_total") >= 0.25


def test_requests_sent_at_once_cannot_all_pass_on_the_last_of_a_quota(serve, wire):
    served, finish = using(serve(wire.url, **KEYS, quota=["1000"]), "secret-a"), threading.Event()
    wire.script(Say(after=finish))
    with ThreadPoolExecutor(10) as pool:
        asked = [pool.submit(served.post, thinkrate=SINGLE) for _ in range(10)]
        eventually(lambda: sum(one.done() for one in asked) == 9)
        finish.set()
    assert sorted(one.result().status_code for one in asked) == [200] + [429] * 9
    assert served.post().status_code == 200


def test_each_key_has_its_own_rate(serve, wire):
    served = using(serve(wire.url, **KEYS, rate_limit=0.01), "secret-a")
    first, second = served.post(), served.post()
    assert (first.status_code, second.status_code) == (200, 429)
    assert 1 <= int(second.headers["Retry-After"]) <= 100
    assert served.http.get("/readyz").status_code == 200
    assert using(served, "secret-b").post().status_code == 200


def test_a_web_page_cannot_drive_a_router_with_no_keys(served, wire):
    body = json.dumps({"model": served.model, "messages": [{"role": "user", "content": "Hello"}]})
    own, form = served.url.removeprefix("http://"), "application/x-www-form-urlencoded"

    def status(headers):
        return served.http.post("/v1/chat/completions", content=body, headers=headers).status_code

    for headers in (
        {"Origin": "https://site.example", "Content-Type": "text/plain"},
        {"Origin": "null", "Content-Type": "application/json"},
        {"Origin": "http://127.0.0.1:1", "Content-Type": "application/json"},
        {"Host": "site.example:8400", "Origin": "http://site.example:8400"},
        {"Host": "127.0.0.1.site.example"},
        {"Host": "localhost.site.example"},
        {"User-Agent": "Mozilla/4.0", "Content-Type": "text/plain; application/json"},
        {"Referer": "https://site.example/", "Content-Type": form},
    ):
        assert (headers, status(headers)) == (headers, 403)
    assert served.http.get("/admin/status", headers={"Host": "site.example"}).status_code == 403
    assert not wire.bodies
    for headers in (
        {"User-Agent": "curl/8.5.0", "Content-Type": form},
        {"User-Agent": "Mozilla/5.0", "Origin": f"http://{own}", "Content-Type": "application/json"},
        {"Host": "localhost:9000", "Origin": "http://localhost:9000"},
        {"Host": "[::1]:8400"},
    ):
        assert (headers, status(headers)) == (headers, 200)
    assert served.http.get("/healthz", headers={"Host": "10.0.0.7:8400"}).status_code == 200


def test_a_hang_up_closes_all_eight_samples_with_keys_and_metrics_on(serve, wire):
    served = using(serve(wire.url, **KEYS, quota=["1000000"]), "secret-a")
    wire.script(Say(stall_at=5))
    body = {"model": served.model, "messages": [{"role": "user", "content": "2 + 2?"}]}
    vote = json.dumps(body | {"thinkrate": {"strategy": "vote", "samples": 8}})
    with closing(HTTPConnection(served.url.removeprefix("http://"))) as client:
        client.request("POST", "/v1/chat/completions", vote, {"Authorization": "Bearer secret-a"})
        eventually(lambda: wire.open == 8)
    eventually(lambda: wire.aborted == 8 and wire.open == 0, seconds=1)
    assert 'outcome="abandoned",strategy="vote"} 1.0' in served.http.get("/metrics").text


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"api_key": [""]}, "number 1 must be"),
        ({"api_key": ["alice:"]}, "number 1 must be"),
        ({"api_key": ["a:hush", "b:hush hush"]}, "number 2 must be"),
        ({"api_key": ["a:hush"], "admin_key": ["b:hush"]}, "same secret"),
        ({"api_key": ["a:hush"], "quota": ["hush:5"]}, "The keys are: a"),
        ({"api_key": ["a:hush"], "quota": ["lots"]}, "TOKENS or NAME:TOKENS"),
        ({"quota": ["5"]}, "The keys are: none"),
    ],
)
def test_a_mistake_in_keys_is_named_without_the_secret(options, cause):
    with pytest.raises(InputError, match=cause) as raised:
        read_quotas(AccessSettings(**options))
    assert "hush" not in str(raised.value)


def test_a_bare_secret_gets_a_name_that_does_not_depend_on_its_place():
    def names(*keys):
        return [caller.name for caller in read_keys(AccessSettings(api_key=list(keys))).values()]

    assert names("hush==", "other") == names("other", "hush==")[::-1]
    assert "hush" not in names("hush==")[0]
    assert read_quotas(AccessSettings(api_key=["a:x", "b:y"], quota=["a:0", "2,000"])) == {"a": 0, "b": 2000}


@pytest.mark.parametrize(
    ("kind", "field", "value"),
    [
        (ScalingSettings, "rollout", 50),
        (ScalingSettings, "mean_tokens", float("nan")),
        (ScalingSettings, "capacity", 0),
        (AccessSettings, "rate_limit", 0),
        (ProcessSettings, "workers", 0),
    ],
)
def test_a_setting_out_of_range_is_named(kind, field, value):
    with pytest.raises(InputError, match=f"--{field.replace('_', '-')} is"):
        kind(**{field: value})
