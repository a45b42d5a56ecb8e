"""The recorded engine: what it deals, what it bills, and how it judges."""

import json

import aiohttp
import pytest
from msgspec.structs import replace

from benchmarks.trial import engine as engines
from benchmarks.trial import judge
from benchmarks.trial.engine import Engine
from benchmarks.trial.forms import in_form
from benchmarks.trial.grading import Grade, grade
from benchmarks.workload import Workload
from tests.benchmarks import invented


async def ask(engine, body, path="/v1/chat/completions"):
    async with aiohttp.ClientSession() as session, session.post(engine.url + path, json=body) as response:
        return await response.json()


def texts(reply):
    return [choice["message"]["content"] for choice in reply["choices"]]


async def test_samples_come_in_the_order_of_the_deal_and_are_all_billed():
    workload = invented.one_model()
    first = workload.questions[1]
    body = first.request | {"model": "model"}
    async with Engine(workload).running() as engine:
        engine.begin(3)
        got = texts(await ask(engine, body | {"n": 5})) + texts(await ask(engine, body | {"n": 3}))
        cut = await ask(engine, body | {"max_tokens": 4})
        unknown = await ask(engine, body | {"messages": [{"role": "user", "content": "Hello"}]})
    assert got == [sample.text for sample in first.deal("model", 3)]
    assert cut["choices"][0]["finish_reason"] == "length" and "boxed" not in texts(cut)[0]
    assert "no reply" in unknown["error"]["message"]
    assert engine.billed == pytest.approx(8 * 10 + 4)


async def test_a_stream_that_is_dropped_pays_only_for_what_was_made(monkeypatch):
    monkeypatch.setattr(engines, "REPLY_SECONDS", 1000)
    workload = replace(invented.cascade(), tiers={"small": (0, 1), "large": (100, 1)})
    body = workload.questions[0].request | {"model": "large", "stream": True}
    async with Engine(workload).running() as engine, aiohttp.ClientSession() as session:
        (await session.post(f"{engine.url}/v1/chat/completions", json=body)).close()
        await engine.quiet()
    assert 500 < engine.billed < 501


async def test_the_recorded_logprob_is_on_the_answers_token():
    own = invented.sample("small", 7, 7, logprob=-1.5, at=len("The answer is \\boxed{"))
    question = replace(invented.question(0, {}), samples=[own])
    async with Engine(Workload({"small": (0, 1)}, [question])).running() as engine:
        reply = await ask(engine, question.request | {"model": "small", "logprobs": True})
    tokens = reply["choices"][0]["logprobs"]["content"]
    assert "".join(token["token"] for token in tokens) == own.text
    assert [token["token"] for token in tokens if token["logprob"] == -1.5] == ["7"]


@pytest.mark.parametrize("form", ["text", "json", "tool"])
async def test_a_reply_gets_the_grade_of_the_sample_that_it_is(form):
    workload = in_form(invented.cascade(), form)
    question, other = workload.questions[1], workload.questions[2]
    async with Engine(workload).running() as engine:
        small, large = [await ask(engine, question.request | {"model": tier}) for tier in workload.tiers]
    assert (grade(question, small, form), grade(question, large, form)) == (
        Grade("3", False),
        Grade("2", True),
    )
    assert grade(other, large, form) is None
    assert grade(question, {"error": {}}, form) is None


async def test_the_judge_and_the_verifier_answer_from_the_grades(monkeypatch):
    monkeypatch.setattr(judge, "MISJUDGED", 0)
    labelled = invented.cascade()
    prose = replace(labelled, questions=[replace(each, answer=None) for each in labelled.questions])
    messages, (wrong, right) = prose.questions[1].request["messages"], prose.questions[1].samples

    async def verdict(engine, first, second, model="large"):
        pair = json.dumps({"messages": messages, "first": first, "second": second})
        schema = {"json_schema": {"schema": {"properties": {"why": {}, "verdict": {}}}}}
        body = {"model": model, "messages": [{"role": "user", "content": pair}], "response_format": schema}
        reply = await ask(engine, body)
        return "refused" if "error" in reply else json.loads(texts(reply)[0])["verdict"]

    async with Engine(prose).running() as engine:
        assert await verdict(engine, wrong.text, right.text) == "second"
        assert await verdict(engine, wrong.text, "A reply to another request") == "first"
        assert await verdict(engine, wrong.text, right.text, model="small") == "refused"
        assert engine.billed > 0
        candidates = [{"text": wrong.text}, {"text": right.text}]
        assert await ask(engine, {"messages": messages, "candidates": candidates}, "/verify") == {
            "scores": [0, 1]
        }
    async with Engine(prose, blind_judge=True).running() as engine:
        assert await verdict(engine, wrong.text, right.text) == "tie"
    async with Engine(labelled).running() as engine:
        assert await verdict(engine, wrong.text, right.text) == "refused"
