"""Tasks' events, as banners show them."""

import time

from thinkrate.policies.cascade.events import Event
from thinkrate.router.engines.client import Json
from thinkrate.router.tasks.overrides import Overrides
from thinkrate.router.tasks.registry import TaskKey, Tasks

RECENT_SECONDS = 3600
MOST_RECENT = 100


def shown_event(event: Event, task: TaskKey, label: str | None) -> Json:
    whose = {"key": task.caller, "model": task.model, "task": task.name, "label": label}
    return whose | {
        "time": event.time,
        "change": event.change,
        "incident": event.incident,
        "text": event.text,
    }


def recent_events(tasks: Tasks, given: Overrides, key: str | None) -> list[Json]:
    """From memory, so that they show while the store is down. The latest first, with a `key` only its own."""
    since = time.time() - RECENT_SECONDS
    own = ((name, task.state.trust.events) for name, task in tasks if key in (None, name.caller))
    found = [(event, name) for name, events in own for event in events if event.time >= since]
    found.sort(key=lambda pair: -pair[0].time)
    return [shown_event(event, name, given.label(name)) for event, name in found[:MOST_RECENT]]
