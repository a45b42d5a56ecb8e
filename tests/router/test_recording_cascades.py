import json

import pytest
from aiohttp import web

from tests.support.docs import blocks
from tests.support.traces import read_lines, thinkrate, write_lines
from tests.support.wire import PROMPT_TOKENS, Say, boxed
from thinkrate.router.files.traces import read_traces
from thinkrate.router.offline.prompts.reading import read_prompts
from thinkrate.services import python
from thinkrate.services.python import EngineError, InputError

SMALL = {"model": "small", "prompt-price": 1, "completion-price": 2}
LARGE = {"model": "large", "fields": {"reasoning_effort": "high"}, "prompt-price": 10, "completion-price": 20}
TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]


def request(number, **fields):
    return {"messages": [{"role": "user", "content": f"What is {number} + 0?"}]} | fields


PROMPTS = [{"id": n, "body": request(n, temperature=n % 2), "answer": n} for n in range(10)]


@pytest.fixture
def engine(wire, monkeypatch):
    async def models(_):
        listed = [{"id": name, "owned_by": "vllm"} for name in ("small", "medium", "large")]
        return web.json_response({"data": listed})

    monkeypatch.setattr("thinkrate.router.offline.recording.patience.PAUSES", (0, 0))
    wire.routes["/v1/models"] = models
    wire.respond = lambda body, index: boxed(index)
    return wire


@pytest.fixture
def out(tmp_path):
    return tmp_path / "traces.jsonl"


@pytest.fixture
def record(engine, out):
    def record(*tiers, prompts=PROMPTS, name="main", **options):
        cascade = {name: tiers or [SMALL, LARGE]}
        return python.record(prompts, engine.url, out, cascade=cascade, **{"samples": 3} | options)

    return record


def test_the_command_records_every_tier_and_a_greedy_request_once(engine, tmp_path, out):
    tiers = "".join(f'[[cascade.main]]\nmodel = "{m}"\ncompletion-price = 1000\n' for m in ("small", "large"))
    (tmp_path / "thinkrate.toml").write_text(f'upstream = ["{engine.url}"]\n{tiers}')
    write_lines(tmp_path / "prompts.jsonl", PROMPTS)
    options = ["--model", "main", "--samples", 3, "--out", out, "--config", "thinkrate.toml"]
    run = thinkrate("record", "prompts.jsonl", *options, folder=tmp_path)
    assert "40 of 40 samples are recorded, for 800 tokens, which cost 0.8000" in run.stdout, run.stderr
    shown = ["10 have a right answer", "body (prompt)", "user: What is 0 + 0?", "Tiers: small, large"]
    assert all(run.stderr.index(part) < run.stderr.index("Sampling") for part in shown)
    greedy, sampled, *_ = read_traces([out])
    assert [sample.tier for sample in greedy.samples] == ["small", "large"]
    assert [sample.tier for sample in sampled.samples] == ["small"] * 3 + ["large"] * 3
    assert (sampled.model, sampled.request, sampled.answer) == ("main", {"temperature": 1}, "1")
    assert [tier.completion_price for tier in sampled.tiers] == [1000, 1000]
    for sample in sampled.samples:
        sent = engine.bodies[int(sample.answer)]
        assert (sent["model"], sent["messages"]) == (sample.tier, request(1)["messages"])
        assert sample.prompt_tokens == PROMPT_TOKENS


def test_a_cascade_may_have_its_references_name_and_tiers_get_their_fields(record, engine):
    status = record(name="large")
    sent = {(body["model"], body.get("reasoning_effort")) for body in engine.bodies}
    assert sent == {("small", None), ("large", "high")}
    assert status.cost == pytest.approx(20 * 11 * (PROMPT_TOKENS + 2 * 20) / 1e6) == status.cost_estimate


def test_a_cascade_resumes_and_takes_new_tiers_and_prices(record, engine, out):
    engine.respond = lambda body, index: boxed(index, status=500 if index >= 30 else 200)
    with pytest.raises(EngineError):
        record(concurrency=1)
    engine.respond, failed = lambda body, index: boxed(index), len(engine.bodies) - 30
    record()
    record(SMALL | {"prompt-price": 5}, SMALL | {"model": "medium"}, LARGE)
    traces = read_traces([out])
    assert len({s.answer for trace in traces for s in trace.samples}) == len(engine.bodies) - failed == 60
    assert [sample.tier for sample in traces[0].samples] == ["small", "medium", "large"]
    assert traces[0].tiers[0].prompt_price == 5


@pytest.mark.parametrize("tiers", [[SMALL, LARGE | {"fields": {}}], [SMALL | {"model": "medium"}, LARGE]])
def test_a_tier_that_changed_or_went_is_never_mixed_in(record, out, tiers):
    record(limit=1)
    before = out.read_bytes()
    with pytest.raises(InputError, match="sampling settings, in the tier"):
        record(*tiers)
    assert out.read_bytes() == before


def test_what_cannot_be_recorded_is_refused_before_any_call(record, engine):
    with pytest.raises(InputError, match="the tier 'tiny', which no engine lists"):
        record(SMALL | {"model": "tiny"}, LARGE)
    with pytest.raises(InputError, match="cannot be recorded for a cascade"):
        record(arms="self_refine")
    assert not engine.bodies


def test_tool_calls_are_kept_and_graded_and_sure_ones_are_no_fault(record, engine, out):
    function = {"name": "add", "arguments": '{"a": 1}'}
    called = Say(tool_calls=[{"id": "c", "type": "function", "function": function}])
    engine.respond = lambda body, index: called if "tools" in body else Say(status=400)
    options = {"vote_on": ["a"], "task": "sums"}
    line = {"body": request(1, tools=TOOLS, thinkrate=options), "answer": [function]}
    record(prompts=[line], grader=lambda case: case["tool_calls"][0]["function"] == function)
    [trace] = read_lines(out)
    assert json.loads(trace["answer"]) == [{"name": "add", "arguments": {"a": 1}}]
    assert (trace["request"], trace["task"]) == ({"tools": TOOLS, "thinkrate": options}, "sums")
    assert read_prompts(out)[0].body == line["body"]
    assert all(s["correct"] and s["answer"] and s["tool_calls"] for s in trace["samples"])


async def test_a_trace_has_the_task_that_serving_gives_it(record, engine, out):
    texts = [f"Work this sum out with care:\n{n} + {'1' * n}" for n in range(12)]
    record(prompts=texts, samples=1)
    async with python.connect(engine.url, cascade={"main": [SMALL, LARGE]}) as client:
        replies = [await client.ask(text) for text in texts]
    assert {trace.task for trace in read_traces([out])} == {replies[-1].receipt["task"]}
    assert replies[-1].receipt["tier"] in ("small", "large")


def test_the_manuals_cascade_runs(engine, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    [code] = blocks("docs/python.md", 'python title="cascade.py"')
    exec(code.replace("http://127.0.0.1:8000", engine.url), {})
    assert capsys.readouterr().out.startswith("0.000")


def test_a_recording_keeps_what_a_cascade_is_told_of_each_reply(engine, record, out):
    async def chat(request):
        body = await request.json()
        label = "unsure" if body["model"] == "small" else "fraud"
        tokens = ['{"label": "', label, '", "message": "We have stopped your card."}']
        entries = [{"token": token, "logprob": -0.5} for token in tokens] if body.get("logprobs") else []
        choice = {
            "message": {"content": "".join(tokens)},
            "finish_reason": "stop",
            "logprobs": {"content": entries},
        }
        usage = {"prompt_tokens": 30, "completion_tokens": 3, "prompt_tokens_details": {"cached_tokens": 16}}
        return web.json_response({"choices": [choice], "usage": usage})

    engine.routes["/v1/chat/completions"] = chat
    schema = {"properties": {"label": {"enum": ["ok", "fraud"]}}}
    form = {"type": "json_schema", "json_schema": {"name": "r", "schema": schema}}
    record(prompts=[{"id": "q1", "body": request(1, temperature=0, response_format=form)}])
    [trace] = read_traces([out])
    assert [(one.answer, one.invalid) for one in trace.samples] == [("unsure", True), ("fraud", False)]
    for one in trace.samples:
        assert (one.free_text, one.cached_tokens, one.signals["answer_logprob"]) == (True, 16, -0.5)
