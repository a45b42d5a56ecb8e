"""A request belongs to a task, and what a task has shown decides what its requests buy."""

import itertools
import json
import random
import string
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.serving import PROBLEM
from tests.support.wire import MODEL, Say, boxed, eventually
from thinkrate.estimators.errors import InputError
from thinkrate.policies.cascade.summary import summarise
from thinkrate.router.engines.providers import PROVIDERS
from thinkrate.router.files.policies import load_policy
from thinkrate.router.planner import Planner
from thinkrate.router.query import Caller, Query
from thinkrate.router.settings import RoutingSettings
from thinkrate.router.tasks import stored, templates
from thinkrate.router.tasks.registry import MAX_TASKS, TaskKey, Tasks

PROSE = Say(
    "It depends on many things. Some people like one, and others like another.\n\nThere is much to say."
)
POEM = "Write a poem about the sea."


def words(seed, count=6):
    rng = random.Random(seed)
    return " ".join("".join(rng.choices(string.ascii_lowercase, k=6)) for _ in range(count))


def query(user, system=None, caller="local", **fields):
    messages = [{"role": "system", "content": system}] * (system is not None)
    body = {"model": MODEL, "messages": [*messages, {"role": "user", "content": user}]}
    return Query.parse(body | fields, Caller(caller))


def last_task(tasks, make):
    return [tasks.recognise(make(words(seed)))[0] for seed in range(20)][-1]


TEMPLATES = [
    lambda text: query(f"Classify the sentiment of this review: {text}"),
    lambda text: query(f"Extract every company name: {text}"),
    lambda text: query(f"{text}\n\nAntworte nur mit ja oder nein."),
    lambda text: query(f"次の文章を肯定か否定に分類してください：{text}"),
    lambda text: query(text, "You route support tickets."),
    lambda text: query("What does it say?", f"Answer from the passage below.\n{text}"),
    lambda text: query(text, tools=[{"type": "function", "function": {"name": "look_up"}}]),
]


def test_each_template_becomes_a_task_of_its_own():
    tasks = Tasks()
    names = [last_task(tasks, make) for make in TEMPLATES]
    assert len(set(names)) == len(TEMPLATES)
    assert not any(name.startswith("other") for name in names)
    assert [last_task(Tasks(), make) for make in TEMPLATES] == names


def test_prompts_with_no_template_and_repeats_of_one_prompt_share_a_task():
    tasks = Tasks()
    assert last_task(tasks, query) == "other"
    assert (
        last_task(tasks, lambda _: query("The same question, as before:\nwhy?", "A system prompt")) == "other"
    )


def test_the_date_in_a_system_prompt_makes_no_new_task():
    days = itertools.count(1)
    assert last_task(Tasks(), lambda text: query(text, f"Today is 2027-01-{next(days):02}.")) != "other"


@given(st.text(), st.text())
def test_any_text_has_a_fingerprint_that_holds_none_of_it(user, system):
    task, fingerprint = Tasks().recognise(query(user, system))
    assert (task, len(bytes.fromhex(fingerprint))) == ("other", 6) or task == "other-json"


def test_memory_is_bounded_however_many_prompts_and_names_come(monkeypatch):
    monkeypatch.setattr(templates, "MAX_CANDIDATES", 100)
    planner = Planner(load_policy(None), RoutingSettings())
    for seed in range(2 * MAX_TASKS):
        planner.resolve(query(PROBLEM, words(seed)))
        planner.plan(planner.resolve(query(PROBLEM, thinkrate={"task": f"t{seed}"})), PROVIDERS["vllm"])
    assert len(list(planner.tasks)) == MAX_TASKS
    assert len(planner.tasks._templates["local"]._prompts) == 100


def test_one_keys_tasks_push_out_none_of_anothers():
    tasks, own = Tasks(), query(PROBLEM, caller="quiet")
    own.task = "mine"
    kept = tasks.of(own)
    for seed in range(2 * MAX_TASKS):
        (other := query(PROBLEM, caller="busy")).task = f"t{seed}" if seed else "mine"
        assert tasks.of(other) is not kept
    assert tasks.of(own) is kept


def test_a_task_is_named_by_the_request_or_its_header(served):
    assert served.chat(thinkrate={"task": "invoices"}).thinkrate["task"] == "invoices"
    assert served.chat(extra_headers={"X-Thinkrate-Task": "tickets"}).thinkrate["task"] == "tickets"
    assert len(served.chat().thinkrate["task"]) == 12
    refused = served.http.post(
        "/v1/chat/completions",
        json={"model": MODEL, "messages": [{"role": "user", "content": "Hi"}]},
        headers={"X-Thinkrate-Task": "<b>" * 40},
    )
    assert (refused.status_code, "X-Thinkrate-Task" in refused.text) == (400, True)


@pytest.fixture
def served(served):
    served.router.planner.random.seed(0)
    return served


def spent(served, count, **fields):
    return [served.chat(**fields).thinkrate for _ in range(count)]


def test_an_unreadable_task_stops_paying_and_spares_the_others(served, wire):
    wire.script(PROSE)
    receipts = spent(served, 60, thinkrate={"task": "judge"})
    assert receipts[0]["samples"] > 1
    assert sum(receipt["samples"] == 1 for receipt in receipts[20:]) >= 30
    assert "the task's answers cannot be read" in {receipt["reason"] for receipt in receipts[20:]}
    wire.script(boxed(1), boxed(2), boxed(2))
    assert served.chat(thinkrate={"task": "maths"}).thinkrate["samples"] > 1
    assert any(receipt["samples"] > 1 for receipt in spent(served, 10, thinkrate={"task": "judge"})[-3:])


def test_a_task_whose_samples_never_differ_stops_paying_and_is_tried_again(served, wire):
    receipts = spent(served, 70, temperature=0.01)
    assert sum(receipt["reason"] == "the task's samples never differ" for receipt in receipts[40:]) >= 22
    wire.respond = lambda _, index: boxed(index)
    eventually(lambda: all(receipt["samples"] > 1 for receipt in spent(served, 10, temperature=0.01)), 60)


def test_readable_replies_overrule_a_prompt_that_suggested_none(served, wire):
    wire.respond = lambda _, index: boxed(index % 3)
    receipts = spent(served, 16, prompt=POEM, thinkrate={"task": "odd"})
    assert (receipts[0]["samples"], receipts[-1]["samples"] > 1) == (1, True)


def test_the_first_reply_settles_a_doubtful_prompt(served, wire, monkeypatch):
    monkeypatch.setattr(Query, "comparable_chance", 0.3)
    wire.script(PROSE)
    receipt = served.chat(POEM).thinkrate
    assert (receipt["samples"], receipt["reason"]) == (1, "no comparable answer")
    wire.script(boxed(7))
    assert served.chat(POEM, thinkrate={"effort": "high"}).thinkrate["votes"] > 1


def test_an_operators_rules_set_effort_fields_and_the_temperature_of_extra_samples(serve, wire):
    rules = {"invoices": {"effort": "high", "vote-on": ["total"], "temperature": 0.7}}
    served = serve(wire.url, task=json.dumps(rules))
    wire.respond = lambda _, index: Say(json.dumps({"total": 5, "ref": index}), pace=0.005)
    asked = {"temperature": 0, "response_format": {"type": "json_object"}}
    receipt = served.chat(thinkrate={"task": "invoices"}, **asked).thinkrate
    assert (receipt["effort"], receipt["votes"] > 1, receipt["alternatives"]) == ("high", True, [])
    temperatures = sorted(body["temperature"] for body in wire.bodies)
    assert temperatures == [0] + [0.7] * (len(temperatures) - 1)
    assert served.chat(thinkrate={"task": "another"}, **asked).thinkrate["reason"] == "temperature: 0"
    assert served.chat(thinkrate={"task": "invoices", "effort": "low"}).thinkrate["effort"] == "low"


@pytest.mark.parametrize(
    ("rules", "named"),
    [
        ({"a": {"efort": "high"}}, "efort"),
        ({"a": {"temperature": 0}}, "temperature"),
        ([1], "tables by name"),
    ],
)
def test_bad_rules_are_refused_by_name(rules, named):
    with pytest.raises(InputError, match=named):
        RoutingSettings(task=json.dumps(rules))


def test_a_named_vote_at_temperature_zero_takes_one_sample(served, wire):
    receipt = served.chat(model=f"{MODEL}@vote:8", temperature=0).thinkrate
    assert (receipt["samples"], receipt["reason"], len(wire.bodies)) == (1, "temperature: 0", 1)


def seen(served):
    task = served.router.tasks.find(TaskKey("local", MODEL, "maths"))
    return task and task.state.history.expected.seen


def test_replicas_share_a_task_and_a_restart_keeps_it(serve, wire, store_options):
    first, second = (serve(wire.url, **store_options) for _ in range(2))
    for served, count in ((first, 3), (second, 4), (first, 2)):
        spent(served, count, prompt=f"{PROBLEM} It is a private matter.", thinkrate={"task": "maths"})
    eventually(lambda: seen(first) == seen(second) == 9)
    assert seen(serve(wire.url, **store_options)) == 9
    assert b"private" not in stored.read(
        first.app.state.learning.shared.store, TaskKey("local", MODEL, "maths")
    )


def test_the_store_keeps_a_bounded_number_of_tasks(store):
    keys = [TaskKey("busy", MODEL, f"t{number}") for number in range(MAX_TASKS + 5)]
    stored.merge(store, keys[0], None, b"{}", [])
    assert stored.enlist(store, [quiet := TaskKey("quiet", MODEL, "t")])
    assert stored.enlist(store, keys)
    assert stored.listed(store) == [quiet, *keys[5:]]
    assert stored.read(store, keys[0]) is None


def test_tasks_of_a_later_format_are_refused_by_name():
    with pytest.raises(InputError, match="format 99"):
        stored.decode(b'{"format": 99}')


def test_a_rule_for_a_fingerprint_keeps_its_traffic():
    def make(text):
        return query(f"Classify the sentiment of this review: {text}", "You read reviews.")

    fingerprint, tasks = Tasks().recognise(make("first"))[1], Tasks()
    assert {tasks.recognise(make(words(seed)), ruled={fingerprint})[0] for seed in range(20)} == {fingerprint}


def test_a_stored_question_is_hashed_under_its_callers_key(serve, wire):
    planners = [serve(wire.url, secret=secret * 32).router.planner for secret in "ab"]
    hashes = [planner.resolve(query(PROBLEM)).stored_question for planner in (*planners, planners[0])]
    assert hashes[0] == hashes[2] != hashes[1] != query(PROBLEM).stored_question


def test_the_first_stored_format_opens():
    state = stored.decode((Path(__file__).parents[1] / "formats" / "task-1.json").read_bytes())
    assert (state.history.expected.seen, len(state.trust.latest.rows)) == (3, 3)


def test_so_does_the_second():
    state = stored.decode((Path(__file__).parents[1] / "formats" / "task-2.json").read_bytes())
    assert (summarise(state.trust).route, [event.change for event in state.trust.events]) == (
        "tiny",
        ["trusted"],
    )
