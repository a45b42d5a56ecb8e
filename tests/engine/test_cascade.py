"""One cascade over two real engines: SmolLM2-135M on vLLM, and SmolLM2-360M on transformers."""

import json

import openai
import pytest

from tests.support.wire import in_thread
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

    def large_reply(self, question):
        with openai.OpenAI(base_url=f"{self.url}/v1", api_key="unused") as client:
            return client.chat.completions.create(model=LARGE, messages=question.messages, **ASKED)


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
    served = serve(engines.vllm.url, engines.url, model="main", cascade=json.dumps({"main": tiers}))
    served.router.planner.random.seed(0)
    return served


def ask(cascade, question, stream=False):
    """The reply's text and its receipt."""
    reply = cascade.chat(thinkrate=OPTIONS, messages=question.messages, stream=stream, **ASKED)
    if not stream:
        return reply.choices[0].message.content, reply.thinkrate
    chunks = list(reply)
    text = "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)
    return text, chunks[-1].thinkrate


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
def test_a_new_task_gets_the_references_reply_and_pays_for_both_tiers(engines, cascade, stream):
    (question,) = make_questions(0, 1)
    direct = engines.large_reply(question)
    small, large = engines.small_cost(), engines.large_calls()
    text, receipt = ask(cascade, question, stream)
    small, large = engines.small_cost() - small, engines.large_calls() - large
    assert (text, receipt["tier"]) == (direct.choices[0].message.content, "large")
    assert [call["tier"] for call in receipt["trace"]["calls"]] == ["large", "small"]
    assert small > 0 and large == 1
    usage = direct.usage
    assert receipt["cost"] == pytest.approx(
        small + cost("large", usage.prompt_tokens, usage.completion_tokens)
    )
