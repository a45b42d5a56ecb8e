"""From a file of prompts to a served policy, on real vLLM, by the commands that a user types."""

import openai
import pytest

from tests.support.commands import serve_command
from tests.support.traces import thinkrate
from thinkrate.router.files.policies import load_policy
from thinkrate.router.files.traces import read_traces
from thinkrate.services.python import load_evaluation

pytestmark = pytest.mark.engine

QUESTIONS, SAMPLES = 14, 6


def test_record_train_evaluate_and_serve(vllm, tmp_path):
    def run(command):
        done = thinkrate(*command.split(), folder=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout

    rows = [f"What is {n} + {n + 3}?,{2 * n + 3}" for n in range(QUESTIONS)]
    (tmp_path / "sums.csv").write_text("\n".join(["question,answer", *rows]))
    before = vllm.settled()
    # No seed: vLLM on the CPU dies if a seeded request's prefill is split across steps.
    run(
        f"record sums.csv --upstream {vllm.url} --samples {SAMPLES} --out traces.jsonl.gz "
        "--temperature 0.7 --max-tokens 24"
    )
    samples = [sample for trace in read_traces([tmp_path / "traces.jsonl.gz"]) for sample in trace.samples]
    assert len(samples) == QUESTIONS * SAMPLES
    assert sum(sample.tokens for sample in samples) == vllm.settled() - before
    answered = [sample for sample in samples if sample.answer is not None]
    assert answered and all(sample.signals["logprob_mean"] < 0 for sample in answered)

    run("train traces.jsonl.gz --out policy")
    policy = load_policy(tmp_path / "policy")
    assert (policy.card.models, policy.card.questions) == ([vllm.model], QUESTIONS)

    printed = run(
        "evaluate traces.jsonl.gz --policy policy --repeats 4 --details --json policy/evaluation.json"
    )
    evaluation = load_evaluation(tmp_path / "policy" / "evaluation.json")
    assert evaluation.policy == policy.version and evaluation.summary in printed
    assert evaluation.slices[0].labelled == QUESTIONS

    with (
        serve_command(tmp_path, "--upstream", vllm.url, "--policy", "policy") as (_, url),
        openai.OpenAI(base_url=f"{url}/v1", api_key="unused") as client,
    ):
        messages = [{"role": "user", "content": "What is 5 + 9?"}]
        reply = client.chat.completions.create(model=vllm.model, messages=messages, max_tokens=24)
    assert reply.thinkrate["policy"] == policy.version and reply.choices[0].message.content
