"""One task's report: from a made-up log, and from a real server's."""

import json

import pytest

from tests.services.test_guarded import KINDS, World, wrong_label
from tests.support.billing import LARGE, SMALL
from tests.support.learning import entry_of, store_of
from tests.support.outcomes import batch_of
from tests.support.reports import ago, cascade_request
from tests.support.tiers import TIERS
from tests.support.wire import Say, eventually
from thinkrate.estimators.errors import InputError
from thinkrate.estimators.stats.interval import Interval
from thinkrate.policies.cascade.evidence import TierEvidence
from thinkrate.policies.cascade.lineup import Lineup
from thinkrate.policies.cascade.summary import Summary
from thinkrate.policies.guard.controls import Controls
from thinkrate.router.outcomes.entries import Audit, TierReply
from thinkrate.router.report.audited import Findings, findings
from thinkrate.router.report.outlook import route_sentence, ways_to_save
from thinkrate.router.report.period import fitted_history, true_start
from thinkrate.router.report.task import report_tasks
from thinkrate.router.report.template import shared_text
from thinkrate.router.tasks.registry import TaskKey
from thinkrate.services.cli.main import app

HOUR, DAY = 3600, 86400
TICKETS, LABEL = TaskKey("local", "main", "tickets"), TaskKey("local", "main", "label")
CHEAP = SMALL, "right", 20


@pytest.fixture
def world(wire, serve_cascade):
    return World(wire, serve_cascade)


def audited(count, chance, ours, theirs, *, routed=True, **fields):
    requests = [cascade_request(CHEAP, audit_chance=chance, **fields) for _ in range(count)]
    replies = [
        TierReply(slot=0, tier="small", routed=routed, changed=ours != theirs, labels=[ours]),
        TierReply(slot=1, tier="large", routed=not routed, changed=False, labels=[theirs]),
    ]
    return batch_of(*requests, audits=[Audit(id=r.record.id, tokens=0, replies=replies) for r in requests])


def costing(share):
    return Interval(share, share, share)


def reported(world, having):
    def found():
        report = report_tasks(store_of(world.served), [LABEL], HOUR)
        return report.rows and having(report) and report

    return eventually(found)


def command(capsys, *arguments):
    app(["report", *map(str, arguments)], exit_on_error=False)
    return " ".join(capsys.readouterr().out.split())


def test_recall_weighs_each_audit_by_the_requests_that_it_stands_for(store):
    store.append(audited(9, 1, "usual", "fraud", time=ago(2 * HOUR)))
    store.append(audited(10, 1, "usual", "fraud", routed=False))
    store.append(audited(3, 0.1, "usual", "fraud"))
    store.append(audited(60, 1, "fraud", "fraud"))
    store.append(audited(18, 0.02, "usual", "usual"))
    store.append(audited(2, 1, "17", "17"))
    usual, fraud = findings(store, TICKETS, ago(HOUR), {}).answers
    assert (usual.routed.value, fraud.audits, fraud.share) == (1, 73, pytest.approx(100 / 1002))
    assert (fraud.routed.value, fraud.tiers["small"].value) == pytest.approx((0.7, 0.6))
    assert fraud.routed.low < 0.55, "Three audits stand for all that was missed."


@pytest.mark.parametrize(("age", "step"), [(600, 60), (DAY, HOUR), (6 * DAY, DAY)])
def test_a_history_is_as_fine_as_the_tasks_age_allows_and_has_all_of_its_period(store, age, step):
    times = (ago(8 * DAY), ago(age), ago(age / 2), ago(0))
    store.append(batch_of(*(cascade_request(CHEAP, time=each) for each in times)))
    history = fitted_history(store, TICKETS, true_start(store, ago(7 * DAY)))
    assert (history.step, history.requests, len(history.steps)) == (step, 3, 3)


@pytest.mark.parametrize(
    ("form", "template"),
    [
        ("Sort this.\nTicket: {}\nUser: {}\nBe brief.", "Sort this.\nTicket: {…}\nUser: {…}\nBe brief."),
        ("请把这句话分类：{}。只回答类别。", "请把这句话分类：{…}。只回答类别。"),
        ("{}", "{…}"),
    ],
)
def test_a_template_is_what_the_prompts_share(form, template):
    values = ["the top of the box", "one of the two", "my card", "a lot of the time"]
    assert shared_text([form.format(value, value[::-1]) for value in values]) == template


@pytest.mark.parametrize(
    ("state", "sentence"),
    [
        ({"calls": {"a": 1, "b": 0, "c": 0}}, "Requests go to a and hardly any need c, for 20% of"),
        (
            {"calls": {"a": 0.9, "b": 0.3, "c": 0.15}},
            "90% of requests go to a, 30% go on to b and 15% need c,",
        ),
        ({"calls": {"a": 2.4, "c": 0.1}}, "Requests go to a (2.4 samples each) and 10% need c,"),
        (
            {"calls": {"a": 1, "c": 0}, "waiting": ["images"]},
            "On the kinds of input that audits vouch for, requests",
        ),
        ({"calls": {"a": 1, "c": 0}, "failing": ["a"]}, "cost, except where a is left out for failing."),
    ],
)
def test_a_route_is_one_sentence(state, sentence):
    summary = Summary(**{"trusted": True, "cost": costing(0.2)} | state)
    assert sentence in route_sentence(summary, "c", None)


def test_a_task_whose_clients_name_a_strategy_is_not_said_to_be_routed(store):
    store.append(batch_of(cascade_request(CHEAP, requested="vote")))
    assert "name a strategy, lately vote" in report_tasks(store, [TICKETS], HOUR).tasks[0].route
    store.append(batch_of(cascade_request(CHEAP)))
    assert "Every request goes to large" in report_tasks(store, [TICKETS], HOUR).tasks[0].route


@pytest.mark.parametrize(
    ("state", "evidence", "way"),
    [
        ({"questions": 12}, {}, "More traffic. Its evidence has 12"),
        ({"student_aside": "Its replies are prose."}, {}, "The student stands aside. Its replies are prose."),
        (
            {"possible_cost": 0.3, "obstacle": "a loss is possible"},
            {},
            "30% of the reference's. So far, a loss",
        ),
        ({"possible_cost": 1}, {}, "No cheaper tier matches"),
        ({}, {"ages": {"text, free text": 5}}, "With no judge"),
        ({}, {"controls": Controls("large", [False] * 4)}, "The judge missed"),
        ({"trusted": True, "waiting": ["images"]}, {}, "of their own: images."),
        ({"trusted": True, "idle": ["medium"]}, {}, "does without medium"),
    ],
)
def test_what_would_let_a_task_save_more(state, evidence, way):
    summary = Summary(**{"questions": 500} | state)
    known = TierEvidence(Lineup.of([SMALL, LARGE], resample=False), **evidence)
    (found,) = ways_to_save(summary, summary, known, Findings(), None)
    assert way in found
    assert (
        "low would cost 30%"
        in ways_to_save(summary, Summary(cost=costing(0.3)), known, Findings(), None)[
            0 if state.get("idle") else -1
        ]
    )


def test_in_shadow_a_tier_that_always_gives_400_is_left_out_and_named(wire, serve_cascade):
    world = World(wire, serve_cascade)
    world.served, respond = serve_cascade(TIERS, effort="low", shadow=1.0), wire.respond
    wire.respond = lambda body, n: Say(status=400) if body["model"] == "medium" else respond(body, n)
    eventually(lambda: world.tiers(10) and any(e.change == "trusted" for e in world.trust.events), 120)
    world.tiers(110)
    # The log and the task's state are stored apart, and either may be the first.
    report = reported(world, lambda it: "Switch" in it.rows[0].advice and "go to small" in it.tasks[0].route)
    (row,), (task,) = report.rows, report.tasks
    named = "Mend or remove the tier medium. It is left out, because it fails with the status 400."
    assert (row.advice.startswith(named), task.ways_to_save[0], row.saving.low > 0.5) == (True, named, True)
    assert task.route.startswith("Without --shadow, ")
    assert "requests go to small and hardly any need large" in task.route
    assert 0 < row.checking < row.spent
    assert (task.findings.audits > 100, list(task.findings.answers[0].tiers)) == (True, ["small"])
    assert sum(body["model"] == "medium" for body in wire.bodies) < row.requests / 5


def test_a_request_field_that_a_tier_refuses_is_named(world):
    refusal = Say(status=400, error="Unsupported parameter: 'response_format'.")
    answer = Say(json.dumps({"label": "billing"}))
    world.start().wire.respond = lambda body, _: (
        refusal if body["model"] == "small" and "response_format" in body else answer
    )
    world.tiers(8)
    report = reported(world, lambda report: report.tasks[0].events)
    for text in (report.rows[0].advice, report.tasks[0].ways_to_save[0]):
        assert "small. It is left out, because it refuses the request field `response_format`." in text


def test_with_no_text_kept_only_a_running_router_names_the_schemas_answers_and_fields(
    world, tmp_path, capsys
):
    def reply(small):
        return lambda say, _: Say(
            json.dumps(json.loads(say.text) | {"refund": small, "to_zebedee": small}), 2
        )

    world.start(state=tmp_path / "state").cheap, world.reference = reply(1), reply(2)
    schema = {"properties": {"label": {"enum": KINDS}, "refund": {"type": "integer"}}}
    form = {"type": "json_schema", "json_schema": {"name": "result", "schema": schema | {"type": "object"}}}
    for number in range(12):
        world.served.chat(f"{number} asks.", {"task": "label"}, temperature=0, response_format=form)
    reported(world, lambda report: report.tasks[0].findings.audits == 12)

    whose = {"name": "label", "key": "local", "model": "main", "period": "hour"}
    page = world.served.http.get("/dashboard/api/task", params=whose)
    found = page.json()["findings"]
    assert {answer["name"] for answer in found["answers"]} == {f"label={kind}" for kind in KINDS}
    assert {own["name"]: own["tiers"]["small"]["value"] for own in found["fields"]}["refund"] == 1
    assert (found["changes"], page.json()["template"], "zebedee" in page.text) == ([], [], False)
    shown = command(capsys, "--task", "label", "--state", tmp_path / "state")
    assert all(words in shown for words in ("answer 4 25.0%", "field 1", "only with --keep-text"))
    stored = b"".join(file.read_bytes() for file in (tmp_path / "state").iterdir() if file.is_file())
    assert not any(word.encode() in stored for word in ("billing", "shipping", "refund", "zebedee"))


def test_a_verdict_grades_the_audit_but_is_no_feedback_and_only_its_key_or_an_admin_gives_it(world):
    keys = {name: f"{name}-0123456789abcdef" for name in ("ann", "bob", "root")}
    *clients, admin = (f"{name}:{secret}" for name, secret in keys.items())
    served = world.start(keep_text=True, api_key=clients, admin_key=[admin]).served
    served.client.api_key = keys["ann"]
    same, world.cheap = entry_of(served, world.ask().id, lambda entry: entry.audit).id, wrong_label
    changed = entry_of(served, world.ask().id, lambda entry: entry.audit).id

    def ask(name, path, body=None, /, **params):
        method, headers = "POST" if body else "GET", {"Authorization": f"Bearer {keys[name]}"}
        return served.http.request(
            method, f"/dashboard/api/{path}", json=body, params=params, headers=headers
        )

    def give(name, id, verdict):
        status = ask(name, "verdict", {"id": id, "verdict": verdict}).status_code
        return status, [call.grade for call in list(world.trust.latest.rows.values())[-1].calls]

    assert give("bob", changed, "cheap") == give("ann", same, "cheap") == (404, [None, None])
    assert give("ann", changed, "maybe") == (400, [None, None])
    assert (give("ann", changed, "cheap"), give("root", changed, "reference")) == (
        (200, [1, 0]),
        (200, [0, 1]),
    )
    assert (world.trust.latest.feedback.wrong.count, store_of(served).entry(changed).feedback) == (0, None)
    whose = {"name": "label", "key": "ann", "model": "main", "period": "hour"}
    assert [ask(name, "tasks", **whose).status_code for name in keys] == [200, 404, 200]
    changes = [ask(name, "task", **whose).json()["findings"]["changes"] for name in keys]
    assert [[own["verdict"] for own in each] for each in changes] == [["reference"], [], ["reference"]]
    assert ask("ann", "verdict", {"id": changed, "verdict": "both"}).json() == {"counted": True}
    served.http.post("/admin/tasks/label/reset", headers={"Authorization": f"Bearer {keys['root']}"})
    assert ask("ann", "verdict", {"id": changed, "verdict": "both"}).json() == {"counted": False}


def test_the_command_shows_one_task_by_its_label_and_its_text_stays_text(world, tmp_path, capsys):
    state, file = tmp_path / "state", tmp_path / "task.json"
    world.start(keep_text=True, state=state).cheap = wrong_label
    for number in range(12):
        world.ask(messages=[{"role": "user", "content": f"{number} is a \x1b[2J[red]ticket to sort."}])
    world.served.chat("1 more", {"task": "another"})
    reported(world, lambda report: report.tasks[0].findings.audits == 12)
    world.served.http.put("/admin/tasks/label", json={"label": "Tickets", "tier": "large"})

    shown = command(capsys, "--task", "Tickets", "--state", state, "--json", file)
    for words in (
        "Task Tickets (label), model main",
        "Every request goes to large, because the task is pinned there.",
        "100% of answers",
        "The task was pinned to large.",
        "label=billing 25.0%",
        "Lift the pin",
        "user {…} is a [2J[red]ticket to sort.",
        "small, not returned:",
    ):
        assert words in shown
    assert ("\x1b" in shown, "another" in shown) == (False, False)
    written = json.loads(file.read_text())
    assert written.keys() == {"since", "until", "complete", "uncosted", "rows", "tasks"}
    assert (len(written["rows"]), len(written["tasks"][0]["findings"]["changes"])) == (1, 12)
    assert "It is pinned to large" in command(capsys, "--state", state)
    with pytest.raises(InputError, match="No task 'missing'"):
        command(capsys, "--task", "missing", "--state", state)


def test_the_command_sees_a_pin_by_the_config_file_until_it_is_taken_out(world, tmp_path, capsys):
    state = tmp_path / "state"
    world.start(state=state, task=json.dumps({"label": {"tier": "small"}})).ask()
    reported(world, lambda report: report.tasks[0].pin == report.rows[0].pin == "small")
    assert "Every request goes to small, because" in command(capsys, "--task", "label", "--state", state)
    assert "It is pinned to small" in command(capsys, "--state", state)
    world.start(state=state).ask()
    reported(world, lambda report: report.tasks[0].pin is report.rows[0].pin is None)
