"""What learning shows in `/metrics`."""

from prometheus_client import CollectorRegistry, Counter, Gauge


class LearningMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"thinkrate_{name}", text, labels, registry=registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(f"thinkrate_{name}", text, labels, registry=registry)

        self.feedback = counter("feedback", "Feedback that was made durable, repeats included.")
        self.learned = gauge("outcomes_learned", "Distinct rewarded requests in the current bandit state.")
        self.unlearned = gauge("outcomes_unlearned", "Feedback and audits that wait for the learner.")
        self.dropped = counter("outcomes_dropped", "Requests that were not logged, the store being down.")
        self.audits = counter("audits", "Audits, by how they ended.", "end")
        self.audit_tokens = counter("audit_tokens", "Completion tokens that audits spent, outside `usage`.")
        self.refused = counter("policies_refused", "Policy versions that could not be loaded.")
        self.share = gauge("policy_share", "Each policy version's share of traffic.", "version")
        self.failing = gauge("learning_failing", "Background jobs whose last turn failed.")
