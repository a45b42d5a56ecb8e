"""The label `task`, which clients choose and so must be bounded, and each task's trust."""

from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from thinkrate.router.learning.alerts import Alerts
from thinkrate.router.learning.task_control import TaskControl
from thinkrate.router.query import Query
from thinkrate.router.tasks.registry import Tasks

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
        return _label(query.task, self._labelled[query.caller.name])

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
        # A task from the store or another replica takes a spare label, but keeps none from a later request.
        labelled = deepcopy(self._labelled)
        for key, task in self._tasks:
            if key.model not in self._alerts.references.cascades:
                continue
            view, events = self._control.describe(key), task.state.trust.events
            incident = max((event.time for event in events if event.incident), default=0)
            values = [float(view.trusted), float(view.tier is not None), incident]
            labels = key.caller, key.model, _label(key.name, labelled[key.caller])
            found[labels] = [max(pair) for pair in zip(values, found.get(labels, values), strict=True)]
        return found


def _label(task: str, labelled: set[str]) -> str:
    if len(labelled) < MAX_LABELLED:
        labelled.add(task)
    return task if task in labelled else REST
