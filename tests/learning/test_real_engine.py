import pytest

from tests.support.learning import entry_of, metric, rate
from tests.support.wire import eventually
from thinkrate.router.learning.bandit.rewards import AUDIT_SAMPLES

pytestmark = pytest.mark.engine


def test_an_audit_and_feedback_on_real_vllm(vllm, serve):
    served = serve(vllm.url, model=vllm.model, audits=1, keep_text=True)
    reply = served.chat(max_tokens=12, temperature=1, seed=3)
    assert rate(served, reply.id, reward=1).status_code == 200
    eventually(lambda: metric(served.http, "thinkrate_audits_total") == 1, 300)
    audit = entry_of(served, reply.id, lambda entry: entry.audit).audit
    assert len(audit.samples) == AUDIT_SAMPLES
    assert len({sample.text for sample in audit.samples}) > AUDIT_SAMPLES // 2
    assert reply.usage.completion_tokens + audit.tokens == sum(sample.tokens for sample in audit.samples)
    eventually(lambda: metric(served.http, "thinkrate_outcomes_learned") == 1)
