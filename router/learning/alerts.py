"""Tells the operator of each event, by a log line and a webhook. The replica that claims one tells it."""

import html
import logging
import time
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, nullcontext
from datetime import UTC, datetime
from hashlib import blake2b

import msgspec

from thinkrate.policies.cascade.events import Change, Event
from thinkrate.router.core import Router
from thinkrate.router.engines.client import Json
from thinkrate.router.learning.periodic import PeriodicJobs
from thinkrate.router.learning.task_sync import SYNC_SECONDS, TaskSync
from thinkrate.router.operations.references import ReferenceWatch
from thinkrate.router.operations.webhook import Webhook, open_webhook
from thinkrate.router.outcomes.shared import Shared
from thinkrate.router.outcomes.store import StoreError
from thinkrate.router.tasks.registry import TaskKey

log = logging.getLogger(__name__)
log.setLevel(logging.INFO)

FRESH_SECONDS = 6 * 3600
"""An older event is history, and is not told. A claim lasts twice as long."""
MAX_HEARD = 10_000
FAILING, WELL = b"failing", b"well"


class Alerts:
    def __init__(self, router: Router, shared: Shared, webhook: Webhook | None) -> None:
        self._cascades, self._shared, self.webhook = router.planner.cascades, shared, webhook
        self.references = ReferenceWatch(router)
        self._heard: dict[tuple[TaskKey, bytes], None] = {}
        self._unclaimed: deque[tuple[TaskKey, Event]] = deque(maxlen=MAX_HEARD)
        self._verdicts: dict[str, Change] = {}

    def hear(self, task: TaskKey, events: Sequence[Event]) -> None:
        """Only of stored events: until then, two replicas may each have their own version of one."""
        oldest = time.time() - FRESH_SECONDS
        for event in events:
            if event.time > oldest and (mark := (task, msgspec.json.encode(event))) not in self._heard:
                self._heard[mark] = None
                self._unclaimed.append((task, event))
        while len(self._heard) > MAX_HEARD:
            del self._heard[next(iter(self._heard))]

    async def tell(self) -> None:
        await self._tell_of_references()
        while self._unclaimed:
            task, event = self._unclaimed.popleft()
            name = f"told:{blake2b(msgspec.json.encode((task, event)), digest_size=12).hexdigest()}"
            if await self._claim(name, None, b"1"):
                self._send(event, task.model, task)

    async def _tell_of_references(self) -> None:
        self.references.check_engines()
        for cascade, event in list(self.references.verdicts.items()):
            if (before := self._verdicts.get(cascade)) == event.change:
                continue
            self._verdicts[cascade], name = event.change, f"reference:{cascade}"
            if event.change == "failing":
                ours = await self._claim(name, None, FAILING) or await self._claim(name, WELL, FAILING)
            else:
                ours = await self._claim(name, FAILING, WELL, unsure=before is not None)
            if ours:
                self._send(event, cascade)

    async def _claim(self, name: str, old: bytes | None, new: bytes, *, unsure: bool = True) -> bool:
        """With no store to ask, it is better told twice than never."""
        try:
            return await self._shared.call(self._shared.store.swap, name, old, new, 2 * FRESH_SECONDS)
        except StoreError:
            return unsure

    def _send(self, event: Event, model: str, task: TaskKey | None = None) -> None:
        label = None if task is None else self._cascades.overrides.label(task)
        if task is None:
            subject = f"The reference of {model}"
        else:
            name = task.name if label is None else f"{label} [{task.name}]"
            subject = f"Task {name} of {model}, key {task.caller}"
        text = f"{subject}: {event.text}"
        fields: Json = {
            "event": event.change,
            "incident": event.incident,
            "task": task and task.name,
            "label": label,
            "key": task and task.caller,
            "model": model,
            "tier": ", ".join(event.tiers) or None,
            "kind": event.kind or None,
            "cause": event.cause,
        }
        log.log(logging.WARNING if event.incident else logging.INFO, "%s", text, extra={"fields": fields})
        if self.webhook is not None:
            # Slack reads &, < and > as links and mentions, and with `mrkdwn` much else as formatting.
            slack = {"text": html.escape(text, quote=False), "mrkdwn": False}
            self.webhook.post(slack | {"time": datetime.fromtimestamp(event.time, UTC)} | fields)


@asynccontextmanager
async def open_alerts(
    router: Router, shared: Shared, tasks: TaskSync, url: str | None
) -> AsyncIterator[Alerts]:
    async with open_webhook(url) if url else nullcontext() as webhook:
        alerts, periodic = Alerts(router, shared, webhook), PeriodicJobs()
        tasks.observers.append(alerts.hear)
        periodic.every(SYNC_SECONDS, "tell of events", alerts.tell)
        try:
            yield alerts
        finally:
            await periodic.stop()
