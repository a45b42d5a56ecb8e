"""A student tier, through a real server."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from random import Random

import anthropic
import pytest
from aiohttp import web
from msgspec.structs import replace

from tests.student.teaching import COMMON, FORM, KINDS, SCHEMA, labelled, tickets
from tests.support.tiers import PRICES, TIERS, list_models
from tests.support.wire import Say, eventually
from thinkrate.estimators.errors import InputError
from thinkrate.policies.cascade.evidence import TierEvidence
from thinkrate.policies.cascade.lineup import Lineup
from thinkrate.policies.cascade.summary import summarise
from thinkrate.policies.cascade.trust import Trust
from thinkrate.router.execution.student import stored, upstream_encoder
from thinkrate.router.files.policies import load_policy, save_policy
from thinkrate.router.learning.log.export import export
from thinkrate.router.report.build import build_report
from thinkrate.router.tasks import registry
from thinkrate.router.tasks import stored as stored_tasks
from thinkrate.router.tasks.registry import TaskKey
from thinkrate.router.tiers import read_cascades

STUDENT, SYSTEM = {"student": True}, "Sort this ticket."
OPTIONS = {"task": "tickets", "comparable": True}


class Desk:
    """The models sort tickets in whatever form they are asked to. `relabel` may change their answers."""

    def __init__(self, wire, start):
        self._start, self._seeds, self.kinds, self.form = start, itertools.count(), {}, FORM
        self.relabel = lambda kind: kind
        wire.respond = self._respond

    def start(self, tiers=(STUDENT, TIERS[2]), **options):
        self.served = self._start(tiers, effort="low", student_encoder="embedder", **options)
        return self

    def new(self, count=1):
        found = tickets(count, next(self._seeds), kinds=KINDS)
        self.kinds |= found
        return [text for text, _ in found]

    def ask(self, text=None, system=SYSTEM, **fields):
        messages = [{"role": "system", "content": system}, {"role": "user", "content": text or self.new()[0]}]
        return self.served.chat(messages=messages, thinkrate=OPTIONS, temperature=0, **self.form | fields)

    def tiers(self, count=12, texts=None, **fields):
        with ThreadPoolExecutor(4) as clients:
            replies = list(clients.map(lambda text: self.ask(text, **fields), texts or self.new(count)))
        eventually(lambda: not self.served.router.audits)
        return [reply.thinkrate["tier"] for reply in replies]

    def trusting(self, ask=None):
        """`ask` sends a text and returns the tier."""

        def serving():
            tiers = self.tiers() if ask is None else list(map(ask, self.new(12)))
            return tiers.count("student") > 8

        eventually(serving, 120)
        return self

    def answered(self, **fields):
        """A new text that the student answers."""

        def found():
            (text,) = self.new()
            return self.ask(text, **fields).thinkrate["tier"] == "student" and text

        return eventually(found)

    @property
    def trust(self):
        ((_, task),) = self.served.router.tasks
        return task.state.trust

    def _respond(self, body, _):
        kind = self.relabel(self.kinds.get(body["messages"][-1]["content"], "billing"))
        if "tools" not in body:
            return Say(labelled(kind) if "response_format" in body else kind, 2)
        call = {"id": "call_1", "type": "function", "function": {"name": "sort", "arguments": labelled(kind)}}
        return Say(None, 2, tool_calls=[call], finish="tool_calls")


@pytest.fixture
def desk(wire, embeddings, serve_cascade, monkeypatch):
    monkeypatch.setattr(upstream_encoder, "URGENT_SECONDS", 60)
    list_models(wire, dict.fromkeys([*PRICES, "embedder"]))
    return Desk(wire, serve_cascade)


def test_it_takes_over_from_a_lone_model_for_nothing_and_steps_back_when_it_must(desk, embeddings):
    text = desk.start().trusting().answered()
    reply = desk.ask(text)
    assert reply.choices[0].message.content == labelled(desk.kinds[text])
    assert (reply.thinkrate["tier"], reply.thinkrate["cost"], reply.usage.total_tokens) == ("student", 0, 0)
    chunks = list(desk.ask(text, stream=True))
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == labelled(desk.kinds[text])
    assert chunks[-1].thinkrate["tier"] == "student"
    store = desk.served.app.state.learning.shared.store
    eventually(lambda: any(row.saving and row.saving.value > 0 for row in build_report(store, 3600).rows))

    unlike = desk.ask("Entirely other words stand here").thinkrate
    assert unlike["tier"] == "large" and "warnings" not in unlike
    assert desk.ask(text, logprobs=True).thinkrate["tier"] == "large"
    # Forty questions are enough for a new lesson to answer, but not for it to be trusted.
    assert {tier for _ in range(4) for tier in desk.tiers(presence_penalty=0.5)} == {"large"}

    async def failing():
        return web.Response(status=500)

    embeddings.fault = failing
    assert set(desk.tiers()) == {"large"}


def test_its_tool_calls_are_valid_in_the_responses_api(desk):
    tool = {"type": "function", "name": "sort", "parameters": SCHEMA}
    fields = {"tools": [tool], "tool_choice": {"type": "function", "name": "sort"}, "instructions": SYSTEM}
    fields |= {"model": "main", "extra_body": {"thinkrate": OPTIONS}}
    responses, replies = desk.start().served.client.responses, {}

    def ask(text):
        replies[text] = responses.create(input=text, **fields)
        return replies[text].thinkrate["tier"]

    desk.trusting(ask)
    text = next(text for text in reversed(replies) if replies[text].thinkrate["tier"] == "student")
    with responses.stream(input=text, **fields) as stream:
        streamed = stream.get_final_response()
    for reply in (replies[text], streamed):
        (call,) = reply.output
        assert (call.name, call.arguments) == ("sort", labelled(desk.kinds[text]))
        assert (reply.status, reply.usage.total_tokens) == ("completed", 0)


def test_its_bare_labels_are_valid_in_the_messages_api_and_before_a_cheap_model(desk):
    desk.start([STUDENT, TIERS[0], TIERS[2]])
    fields = {"model": "main", "system": SYSTEM, "max_tokens": 20, "extra_body": {"thinkrate": OPTIONS}}
    with anthropic.Anthropic(base_url=desk.served.url, api_key="unused", max_retries=0) as client:
        replies = {}

        def ask(text):
            replies[text] = client.messages.create(messages=[{"role": "user", "content": text}], **fields)
            return replies[text].thinkrate["tier"]

        desk.trusting(ask)
        text = next(text for text in reversed(replies) if replies[text].thinkrate["tier"] == "student")
        with client.messages.stream(messages=[{"role": "user", "content": text}], **fields) as stream:
            streamed = stream.get_final_message()
    for reply in (replies[text], streamed):
        assert [block.text.strip() for block in reply.content] == [desk.kinds[text]]
        assert (reply.stop_reason, reply.usage.output_tokens) == ("end_turn", 0)


def test_feedback_wins_on_a_replica_that_never_saw_the_question_and_changed_labels_end_trust(desk, tmp_path):
    text = desk.start(state=tmp_path).trusting().answered()
    first, right = desk.served, "legal" if desk.kinds[text] != "legal" else "billing"
    reply = desk.ask(text)
    desk.start(state=tmp_path).answered()
    assert desk.served.http.post("/v1/feedback", json={"id": reply.id, "answer": right}).is_success
    desk.served = first
    eventually(lambda: desk.ask(text).choices[0].message.content == labelled(right))

    desk.relabel = lambda _: Random().choice(COMMON)
    eventually(lambda: set(desk.tiers(24)) == {"large"}, 120)
    assert "withdrawn" in [event.change for event in desk.trust.events]


def test_questions_that_it_has_by_heart_earn_it_no_trust(desk):
    """One label in three is random, and it repeats those when it is asked again. A shadow run shows that."""
    texts, rng = desk.start(shadow=1.0).new(90), Random(0)
    desk.kinds |= {text: rng.choice(KINDS) for text in texts[::3]}
    desk.tiers(texts=texts)

    def patterns():
        desk.tiers(texts=texts)
        found = [row.pattern for row in desk.trust.latest.rows.values()]
        return found.count("aa") > 40 and found

    assert eventually(patterns).count("ab") > 10


def test_it_starts_from_an_exported_log(desk, embeddings, tmp_path):
    texts = desk.start(keep_text=True).new(48)
    desk.tiers(texts=texts)
    store = desk.served.app.state.learning.shared.store
    eventually(lambda: sum(row.requests for row in build_report(store, 3600).rows) == len(texts))
    export(store, tmp_path / "log.jsonl", everything=True)
    embeddings.texts.clear()
    desk.start(student_examples=[tmp_path / "log.jsonl"]).tiers()
    eventually(lambda: set(texts) <= set(embeddings.texts))
    again = desk.new(12)
    eventually(lambda: desk.tiers(texts=again) and summarise(desk.trust).student_aside is None)


def test_it_starts_from_a_recording(desk, embeddings, tmp_path):
    texts = desk.new(48)
    with (tmp_path / "recording.jsonl").open("w") as file:
        for text in texts:
            record = {
                "id": text,
                "messages": [{"role": "system", "content": SYSTEM}, {"role": "user", "content": text}],
                "samples": [{"tokens": 2, "text": labelled(desk.kinds[text])}],
            }
            print(json.dumps(record), file=file)
    desk.start(student_examples=[tmp_path / "recording.jsonl"]).tiers()
    eventually(lambda: desk.tiers(1) and set(texts) <= set(embeddings.texts))


def test_it_warns_that_trained_trust_goes_unused(desk, tmp_path, caplog):
    lineup = Lineup.of(read_cascades({"main": TIERS}, ())["main"], resample=False)
    trained = {"tickets": Trust({lineup.key: TierEvidence(lineup)})}
    save_policy(replace(load_policy(None), cascades=trained), folder := tmp_path / "policy")
    desk.start(TIERS, policy=folder)
    assert "cannot use the trust" not in caplog.text
    desk.start([STUDENT, *TIERS], policy=folder)
    assert "'main' has a student, so it cannot use the trust" in caplog.text


@pytest.mark.parametrize("forgotten", [False, True])
def test_a_reset_erases_its_examples_even_once_the_task_is_forgotten(desk, monkeypatch, forgotten):
    served, key = desk.start().served, TaskKey("local", "main", "tickets")
    store = served.app.state.learning.shared.store
    eventually(lambda: desk.tiers() and stored.with_examples(store, [key]))
    if forgotten:
        for module in (registry, stored_tasks):
            monkeypatch.setattr(module, "MAX_TASKS", 1)
        served.chat(thinkrate={"task": "newer"})
        eventually(lambda: [own.name for own in stored_tasks.listed(store)] == ["newer"])
        assert served.http.get("/admin/tasks/tickets").status_code == 404
    assert served.http.post("/admin/tasks/tickets/reset").is_success
    assert not stored.Shelf(store, key, 0).exists()
    assert served.router.students.size == 0
    assert served.http.post("/admin/tasks/unheard-of/reset").status_code == 404


def test_where_it_stands_aside_the_task_says_why_and_nothing_is_embedded(desk, embeddings):
    schema = {"type": "object", "properties": {"summary": {"type": "string"}}}
    form = {"type": "json_schema", "json_schema": {"name": "result", "schema": schema}}
    assert set(desk.start().tiers(response_format=form)) == {"large"}
    assert summarise(desk.trust).student_aside == "The field `summary` is not an enum or a boolean."
    assert embeddings.texts == []


@pytest.mark.parametrize(
    ("tiers", "said"),
    [
        ([TIERS[0], STUDENT], "tier 2 of the cascade 'main' is a student, and only the first"),
        ([STUDENT | {"model": "small"}, TIERS[2]], "takes no key but `name`"),
        ([{"name": "small"}, TIERS[2]], "needs a `model`, or else `student = true`"),
        ([STUDENT], "from 2 to 8 tiers"),
    ],
)
def test_a_misplaced_student_is_refused(tiers, said):
    with pytest.raises(InputError, match=said):
        read_cascades(json.dumps({"main": tiers}), ())
