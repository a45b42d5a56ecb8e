"""An operator pins, labels and resets tasks, on every replica."""

import json
from pathlib import Path

import pytest

from tests.services.test_guarded import PAIR, World
from tests.support.wire import eventually
from thinkrate.estimators.errors import InputError
from thinkrate.router.execution.student.stored import erasures
from thinkrate.router.tasks import overrides, stored
from thinkrate.router.tasks.overrides import Overrides, Selector
from thinkrate.router.tasks.registry import TaskKey
from thinkrate.services.cli.main import app

KEYS = {"api_key": ["alice:secret-a", "bob:secret-b"], "admin_key": ["root:secret-r"]}
ROOT = {"Authorization": "Bearer secret-r"}
FORMATS = Path(__file__).parents[1] / "formats"


def tier_of(served, task="triage", key="unused"):
    served.client.api_key = key
    return served.chat(thinkrate={"task": task}, temperature=0).thinkrate["tier"]


def put(served, path="triage", **change):
    return served.http.put(f"/admin/tasks/{path}", json=change, headers=ROOT)


def events_of(served, task="triage"):
    data = stored.read(served.app.state.learning.shared.store, TaskKey("local", "main", task))
    return [(event.change, event.tiers) for event in stored.decode(data).trust.events]


def test_a_pin_holds_on_every_replica_and_on_a_new_one_until_it_is_lifted(serve_cascade, store_options):
    first, second = (serve_cascade(PAIR, **store_options) for _ in range(2))
    assert tier_of(first) == "large"
    (shown,) = put(first, tier="small", label=" Ticket triage ").json()["tasks"]
    assert (shown["tier"], shown["pinned_by"], shown["label"]) == ("small", "admin", "Ticket triage")
    assert (tier_of(first), tier_of(first, "another")) == ("small", "large")
    eventually(lambda: tier_of(second) == "small")
    assert tier_of(serve_cascade(PAIR, **store_options)) == "small"

    put(second, tier="small")
    (shown,) = put(second, tier=None).json()["tasks"]
    assert (shown["tier"], shown["label"]) == (None, "Ticket triage")
    eventually(lambda: tier_of(first) == "large")
    assert events_of(first) == [("pinned", ["small"]), ("unpinned", ["small"])]


def test_a_name_selects_every_key_unless_it_is_narrowed(serve_cascade):
    served = serve_cascade(PAIR, **KEYS)

    def tiers():
        return [tier_of(served, "eu/a b", key) for key in ("secret-a", "secret-b")]

    assert put(served, "eu%2Fa%20b", tier="small").json() == {"tasks": []}
    assert tiers() == ["small", "small"]
    put(served, "eu%2Fa%20b?key=bob&model=main", tier=None)
    assert tiers() == ["small", "large"]
    put(served, "eu%2Fa%20b?key=bob", tier="small")
    put(served, "eu%2Fa%20b", tier=None)
    assert tiers() == ["large", "large"]
    listed = served.http.get("/admin/tasks", headers=ROOT).json()
    assert ([task["key"] for task in listed["tasks"]], listed["pins"]) == (["alice", "bob"], [])
    for method, path in (("GET", ""), ("PUT", "/triage"), ("POST", "/triage/reset")):
        refused = served.http.request(method, f"/admin/tasks{path}", headers={"x-api-key": "secret-a"})
        assert refused.status_code == 403


def test_the_name_in_a_receipt_can_be_pinned_however_rare_its_template(serve_cascade):
    served = serve_cascade(PAIR)
    put(served, served.chat(temperature=0).thinkrate["task"], tier="small")
    assert served.chat(temperature=0).thinkrate["tier"] == "small"


def test_an_admins_pin_comes_before_the_rules_and_leaves_them_when_lifted(serve_cascade):
    served = serve_cascade(PAIR, task=json.dumps({"triage": {"tier": "small"}}))
    put(served, tier="large")
    assert tier_of(served) == "large"
    (shown,) = put(served, tier=None).json()["tasks"]
    assert (shown["tier"], shown["pinned_by"], tier_of(served)) == ("small", "rules", "small")


def test_a_bad_change_says_why_and_changes_nothing(serve_cascade):
    served = serve_cascade(PAIR)
    for path, change, cause in [
        ("triage", {"tier": "huge", "label": "x"}, "tiers are: large, small"),
        ("triage?model=small", {"tier": "small"}, "no cascade"),
        ("triage?keys=bob", {"tier": "small"}, "`keys` is not a parameter"),
        ("triage", {"teir": "small"}, "teir"),
        ("triage", {"label": "two\nlines", "tier": "small"}, "label"),
        ("triage", {}, "Give `tier`"),
        ("a%0Ab", {"tier": "small"}, ""),
        ("a<b", {"tier": "small"}, "cannot be the name"),
    ]:
        refused = put(served, path, **change)
        assert refused.is_client_error and cause in refused.json()["error"]["message"]
    assert served.http.post("/admin/tasks/triage/reset").status_code == 404
    assert overrides.read(served.app.state.learning.shared.store) == Overrides()


def test_a_pin_is_refused_while_the_store_is_down(serve_cascade, redis_server):
    served = serve_cascade(PAIR, redis=redis_server.url)
    put(served, tier="small")
    redis_server.kill()
    assert put(served, tier="large").status_code == 503
    assert tier_of(served) == "small"


def test_pins_that_the_store_loses_hold_and_are_put_back(serve_cascade, redis_server, caplog):
    served = serve_cascade(PAIR, redis=redis_server.url)
    store = served.app.state.learning.shared.store
    put(served, tier="small")
    redis_server.client.flushall()
    eventually(lambda: overrides.read(store).pins)
    assert tier_of(served) == tier_of(serve_cascade(PAIR, redis=redis_server.url)) == "small"
    assert "lost the tasks' pins" in caplog.text


def test_a_reset_ends_trust_on_a_replica_where_the_task_is_idle(wire, serve_cascade, tmp_path):
    world = World(wire, serve_cascade).start(state=tmp_path / "both").trusting()
    other = serve_cascade(PAIR, effort="low", state=tmp_path / "both")

    def trusted(served):
        return [task["trusted"] for task in served.http.get("/admin/tasks").json()["tasks"]]

    eventually(lambda: trusted(other) == [True])
    assert other.http.post("/admin/tasks/label/reset").json()["tasks"][0]["last_event"]["change"] == "reset"
    eventually(lambda: trusted(world.served) == [False])
    assert set(world.tiers(5)) == {"large"}
    assert events_of(other, "label")[-1] == ("reset", [])
    assert erasures(other.app.state.learning.shared.store) == {TaskKey("local", "main", "label"): 1}


def test_the_command_line_does_the_same(serve_cascade, capsys):
    served = serve_cascade(PAIR, **KEYS)

    def run(*words, key="secret-r"):
        app(["task", *words, "--url", served.url, "--key", key])
        return capsys.readouterr().out

    assert "lists no task 'eu/a b' yet" in run("pin", "eu/a b", "small", "--of-key", "alice")
    assert "eu/a b has had no traffic, and is pinned to small" in run("list")
    assert [tier_of(served, "eu/a b", key) for key in ("secret-a", "secret-b")] == ["small", "large"]
    assert "[red]Triage" in run("label", "eu/a b", "[red]Triage")
    assert run("list").count("pinned to small") == 1
    assert "pinned" not in run("unpin", "eu/a b")
    run("reset", "eu/a b", "--of-key", "bob")
    last = [task["last_event"]["change"] for task in json.loads(run("list", "--json"))["tasks"]]
    assert last == ["unpinned", "reset"]
    with pytest.raises(InputError, match="needs an admin key"):
        run("list", key="secret-a")


def test_pins_are_limited_in_number_and_can_still_be_lifted():
    held = Overrides()
    for number in range(overrides.MAX_OVERRIDES):
        held.set_pin(Selector(str(number)), "small")
    held.set_pin(Selector("0", "bob"), None)
    with pytest.raises(InputError, match="at most 1,000 pins"):
        held.set_pin(Selector("more"), "small")
    with pytest.raises(InputError, match="Upgrade thinkrate"):
        overrides.decode('{"format": 2}')


def test_stored_overrides_of_format_1_open():
    held = overrides.decode((FORMATS / "overrides-1.json").read_text())
    tasks = [TaskKey(key, "main", "triage") for key in ("alice", "bob")]
    assert [(held.pin(task), held.label(task)) for task in tasks] == [
        ("large", "Ticket triage"),
        (None, "Ticket triage"),
    ]
