"""One cascade over two real engines: SmolLM2-135M on vLLM, and SmolLM2-360M on transformers."""

import json

import openai
import pytest

from tests.support.wire import eventually, in_thread
from thinkrate.router.engines.local import local_engine
from thinkrate.services.demo.questions import make_questions
from thinkrate.services.demo.setup import LARGE

pytestmark = pytest.mark.engine

# So cheap a tier is compared with the reference on every request, until it has earned trust.
PRICES = {"small": (1, 3), "large": (50, 200)}
ASKED = {"temperature": 0, "max_tokens": 8}
OPTIONS = {"task": "orders", "comparable": True, "effort": "low", "trace": True}


def cost(tier, prompt, completion):
    return (PRICES[tier][0] * prompt + PRICES[tier][1] * completion) / 1e6


class Engines:
    """What the two engines say that they have done, whatever the router says."""

    def __init__(self, vllm, url, log):
        self.vllm, self.url, self._log = vllm, url, log

    def small_cost(self):
        completion = self.vllm.settled()
        return cost("small", self.vllm.counter("prompt_tokens_total"), completion)

    def large_calls(self):
        return self._log.read_text().count("POST /v1/chat/completions")


def direct_reply(url, model, question, **fields):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="unused") as client:
        return client.chat.completions.create(model=model, messages=question.messages, **ASKED, **fields)


@pytest.fixture(scope="module")
def engines(vllm, tmp_path_factory):
    log = tmp_path_factory.mktemp("large") / "engine.log"
    with in_thread(local_engine(LARGE, log, print, cpu_threads=1)) as url:
        yield Engines(vllm, url, log)


@pytest.fixture
def cascade(engines, serve):
    tiers = [
        {"name": name, "model": model, "prompt-price": prompt, "completion-price": completion}
        for model, (name, (prompt, completion)) in zip(
            (engines.vllm.model, LARGE), PRICES.items(), strict=True
        )
    ]
    return serve(engines.vllm.url, engines.url, model="main", cascade=json.dumps({"main": tiers}))


def ask(cascade, question, stream=False):
    """The reply's text and its receipt."""
    reply = cascade.chat(thinkrate=OPTIONS, messages=question.messages, stream=stream, **ASKED)
    if not stream:
        return reply.choices[0].message.content, reply.thinkrate
    chunks = list(reply)
    text = "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)
    return text, chunks[-1].thinkrate


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
def test_a_new_task_gets_the_references_reply_and_its_audit_keeps_the_cheap_answers_logprob(
    engines, cascade, stream
):
    (question,), runs = make_questions(0, 1), []
    cascade.router.observers.append(runs.append)
    direct = direct_reply(engines.url, LARGE, question)
    cheap = direct_reply(engines.vllm.url, engines.vllm.model, question, logprobs=True)
    small, large = engines.small_cost(), engines.large_calls()
    text, receipt = ask(cascade, question, stream)
    eventually(lambda: runs and not cascade.router.audits, 300)
    small, large = engines.small_cost() - small, engines.large_calls() - large

    assert (text, receipt["tier"], large) == (direct.choices[0].message.content, "large", 1)
    assert [call["tier"] for call in receipt["trace"]["calls"]] == ["large"]
    usage = direct.usage
    assert receipt["cost"] == pytest.approx(cost("large", usage.prompt_tokens, usage.completion_tokens))

    (row,) = runs[0].plan.task.state.trust.latest.rows.values()
    audited, tokens = row.calls[0], cheap.choices[0].logprobs.content
    assert small == pytest.approx(cost("small", audited.prompt_tokens, audited.tokens))
    digits = [token for token in tokens if token.token.isdigit()]
    assert "".join(token.token for token in digits) == question.answer and len(digits) < len(tokens)
    assert audited.logprob == pytest.approx(sum(token.logprob for token in digits), rel=0.01)
