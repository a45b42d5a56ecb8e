"""The router's Prometheus metrics. No label but `task` takes its value from a client."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    Metric,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from thinkrate.policies.ledger import Stop
from thinkrate.router.engines.fleet import Fleet
from thinkrate.router.operations.control import Operations
from thinkrate.router.operations.usage import TierUsage, used_by
from thinkrate.router.query import Caller, Query
from thinkrate.router.run import Run
from thinkrate.services.server.task_metrics import GAUGES, TaskMetrics

SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320, 640)
BY_KEY = ("thinkrate_key_tokens", *GAUGES)
"""The metrics that show their label `key`. The others have it only to keep each key to its own figures."""
CAUSES = (
    "key",
    "browser",
    "rate_limit",
    "memory",
    "quota",
    "token_rate",
    "queue_full",
    "queue_timeout",
    "upstream",
)


def outcome_of(run: Run) -> str:
    if run.ledger.closed is Stop.ABANDONED or run.abandoned:
        return "abandoned"
    return "answered" if run.chosen else "failed"


def model_label(fleet: Fleet, query: Query) -> str:
    return query.model if query.tiers else fleet.known(query.model)


class ServerMetrics:
    def __init__(self, operations: Operations, tasks: TaskMetrics, registry: CollectorRegistry) -> None:
        def counter(name: str, meaning: str, *labels: str) -> Callable[..., Counter]:
            """Gives the series with these values of its labels. Finding one costs more than counting."""
            family = Counter(f"thinkrate_{name}", meaning, ("key", "model", *labels), registry=registry)
            return cache(family.labels)

        self._operations, self._fleet, self._tasks = operations, operations.router.fleet, tasks
        self._requests = counter("requests", "Requests that started", "strategy", "outcome")
        self._samples = counter("samples", "Samples started for queries")
        self._tokens = counter("tokens", "Tokens; the cancelled are among the completion tokens", "kind")
        self._answers = counter(
            "tier_answers", "Replies of a cascade, by the tier that wrote them", "task", "tier"
        )
        self._calls = counter("tier_calls", "Calls that reached an engine", "task", "tier")
        self._tier_tokens = counter(
            "tier_tokens", "Tokens, with the prompt of every call", "task", "tier", "kind"
        )
        self._cost = counter("cost", "Money spent, where prices are known", "task", "tier")
        self._audit_cost = counter("audit_cost", "Money spent on audits, after the replies", "task")
        charged = Counter(
            "thinkrate_key_tokens", "Tokens charged, as a quota counts them", ("key",), registry=registry
        )
        seconds = Histogram(
            "thinkrate_request_seconds",
            "Time to a whole answer",
            ("model",),
            registry=registry,
            buckets=SECONDS,
        )
        self._charged, self._seconds = cache(charged.labels), cache(seconds.labels)
        disable_created_metrics()  # type: ignore[no-untyped-call]
        registry.register(self)
        registry.register(tasks)
        ProcessCollector(registry=registry)
        operations.router.observers.append(self._observe)
        operations.pass_observers.append(self._passed)
        operations.audit_observers.append(self._audited)

    def collect(self) -> Iterator[Metric]:
        operations, now = self._operations, self._operations.snapshot()
        refused = CounterMetricFamily("thinkrate_refused", "Requests turned away", labels=("cause",))
        for cause in CAUSES:
            refused.add_metric((cause,), operations.refused[cause])
        yield refused
        for name, meaning, value in (
            ("requests_running", "Requests that are running", operations.admission.running),
            ("requests_queued", "Requests that wait for an engine", operations.admission.queued),
            ("pass_through", "Whether every query takes one sample", now.pass_through),
            ("rollout", "The share of eligible queries that get auto", now.rollout),
        ):
            yield GaugeMetricFamily(f"thinkrate_{name}", meaning, float(value))
        models = {*(listed["id"] for listed in self._fleet.models()), *operations.demand} or {"other"}
        yield _gauge(
            "demand_tokens_per_second",
            "Completion tokens a second that the configured effort would take, audits left out",
            "model",
            {model: operations.demand[model].tokens_per_second for model in models},
        )
        pressures = {model: operations.pressure(model) for model in models}
        yield _gauge("pressure", "From 0, the configured effort, to 1, one sample", "model", pressures)
        for field, meaning in (
            ("up", "Whether an engine answers"),
            ("calls", "Calls that an engine is running or has queued"),
            ("capacity", "Calls that an engine can run at once, where that is known"),
        ):
            yield _gauge(
                f"engine_{field}", meaning, "engine", {e.name: getattr(e, field) for e in now.engines}
            )

    def _observe(self, run: Run) -> None:
        key, model = run.query.caller.name, model_label(self._fleet, run.query)
        task = self._tasks.label(run.query)
        strategy = "control" if run.plan.control else run.query.options.strategy
        self._requests(key, model, strategy, outcome_of(run)).inc()
        self._count(key, model, run.prompt_tokens, run.charge.completion)
        self._samples(key, model).inc(run.ledger.samples)
        for used in used_by(run):
            self._use(key, model, task, used.tier.name if run.query.tiers else model, used)
        if cancelled := run.cancelled_tokens:
            self._tokens(key, model, "cancelled").inc(cancelled)
        if run.chosen:
            self._seconds(model).observe(run.seconds)
        if run.tier is not None:
            self._answers(key, model, task, run.tier).inc()

    def _audited(self, run: Run, cost: float) -> None:
        if cost and run.bill.unit == "money":
            query = run.query
            model, task = model_label(self._fleet, query), self._tasks.label(query)
            self._audit_cost(query.caller.name, model, task).inc(cost)

    def _passed(self, key: str, used: TierUsage) -> None:
        model = used.tier.model
        self._requests(key, model, "none", "passed").inc()
        self._count(key, model, used.charge.prompt, used.charge.completion)
        self._use(key, model, "", model, used)

    def _use(self, key: str, model: str, task: str, tier: str, used: TierUsage) -> None:
        prompt, completion = used.charge.prompt, used.charge.completion
        self._charged(key).inc(prompt + completion)
        self._calls(key, model, task, tier).inc(used.calls)
        self._tier_tokens(key, model, task, tier, "prompt").inc(prompt)
        self._tier_tokens(key, model, task, tier, "completion").inc(completion)
        if used.tier.priced:
            self._cost(key, model, task, tier).inc(used.cost)

    def _count(self, key: str, model: str, prompt: int, completion: int) -> None:
        self._tokens(key, model, "prompt").inc(prompt)
        self._tokens(key, model, "completion").inc(completion)


class MetricsView:
    """An admin reads the sums over all keys. Any other key reads its own, and engines by number."""

    def __init__(self, source: Collector, engines: list[str], caller: Caller) -> None:
        self._source, self._caller = source, caller
        self._numbers = {name: f"engine-{number}" for number, name in enumerate(engines, 1)}

    def collect(self) -> Iterator[Metric]:
        caller = self._caller
        for metric in self._source.collect():
            sums: defaultdict[tuple[str, tuple[tuple[str, str], ...]], float] = defaultdict(float)
            for name, labels, value, *_ in metric.samples:
                if caller.admin or labels.get("key", caller.name) == caller.name:
                    sums[name, tuple(self._shown(metric.name, labels).items())] += value
            shown = Metric(metric.name, metric.documentation, metric.type)
            for (name, pairs), value in sums.items():
                shown.add_sample(name, dict(pairs), value)
            yield shown

    def _shown(self, metric: str, labels: dict[str, str]) -> dict[str, str]:
        shown = {label: value for label, value in labels.items() if label != "key" or metric in BY_KEY}
        if "engine" in shown and not self._caller.admin:
            shown["engine"] = self._numbers[shown["engine"]]
        return shown


def _gauge(name: str, meaning: str, label: str, values: dict[str, float | None] | dict[str, float]) -> Metric:
    gauge = GaugeMetricFamily(f"thinkrate_{name}", meaning, labels=(label,))
    for key, value in values.items():
        if value is not None:
            gauge.add_metric((key,), float(value))
    return gauge
