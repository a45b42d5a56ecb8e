"""The label `task`, which clients choose and so must be bounded, and each task's trust."""

from collections import defaultdict
from collections.abc import Iterator

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from thinkrate.router.learning.alerts import Alerts
from thinkrate.router.learning.task_control import TaskControl
from thinkrate.router.query import Query
from thinkrate.router.tasks.registry import TaskKey, Tasks

MAX_LABELLED = 50
"""The tasks of one key that get series of their own: the first that it uses."""
REST = "(other tasks)"
"""No task can have this name."""
GAUGES = {
    "thinkrate_task_trusted": "Whether a task's evidence lets a cheaper tier serve",
    "thinkrate_task_pinned": "Whether a task is pinned to a tier",
    "thinkrate_task_incident_timestamp_seconds": "When a task last lost trust or had a tier fail, or 0",
}


class TaskMetrics:
    def __init__(self, tasks: Tasks, control: TaskControl, alerts: Alerts) -> None:
        self._tasks, self._control, self._alerts = tasks, control, alerts
        self._labelled: defaultdict[str, set[str]] = defaultdict(set)

    def label(self, query: Query) -> str:
        own = self._labelled[query.caller.name]
        if len(own) < MAX_LABELLED:
            own.add(query.task)
        return query.task if query.task in own else REST

    def collect(self) -> Iterator[Metric]:
        gauges = [GaugeMetricFamily(*named, labels=("key", "model", "task")) for named in GAUGES.items()]
        for labels, values in self._trust().items():
            for gauge, value in zip(gauges, values, strict=True):
                gauge.add_metric(labels, value)
        yield from gauges
        failing = GaugeMetricFamily(
            "thinkrate_reference_failing", "Whether a cascade's reference is failing", labels=("model",)
        )
        for cascade in self._alerts.references.cascades:
            verdict = self._alerts.references.verdicts.get(cascade)
            failing.add_metric((cascade,), float(verdict is not None and verdict.incident))
        yield failing
        lost = 0 if self._alerts.webhook is None else self._alerts.webhook.lost
        yield CounterMetricFamily("thinkrate_alerts_lost", "Alerts that did not reach --alert-url", lost)

    def _trust(self) -> dict[tuple[str, str, str], list[float]]:
        """The tasks that share a label show the highest of their values."""
        found: dict[tuple[str, str, str], list[float]] = {}
        for key, task in self._tasks:
            if key.model not in self._alerts.references.cascades:
                continue
            view, events = self._control.describe(key), task.state.trust.events
            incident = max((event.time for event in events if event.incident), default=0)
            values = [float(view.trusted), float(view.tier is not None), incident]
            labels = key.caller, key.model, self._name(key)
            found[labels] = [max(pair) for pair in zip(values, found.get(labels, values), strict=True)]
        return found

    def _name(self, key: TaskKey) -> str:
        return key.name if key.name in self._labelled[key.caller] else REST
