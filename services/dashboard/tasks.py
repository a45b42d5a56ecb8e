"""A task's page, and the rating of its changed answers."""

from typing import Annotated

from fastapi import HTTPException
from msgspec import Meta, Struct
from msgspec.structs import asdict

from thinkrate.router.core import Router
from thinkrate.router.engines.client import Json
from thinkrate.router.learning.service import Learning
from thinkrate.router.learning.task_control import TaskView
from thinkrate.router.outcomes.store import Store
from thinkrate.router.report import verdicts
from thinkrate.router.report.task import InMemory, find_tasks, report_tasks
from thinkrate.router.tasks import overrides
from thinkrate.router.tasks.registry import TaskKey
from thinkrate.services.dashboard.events import shown_event
from thinkrate.services.dashboard.overview import SECONDS, ReportPeriod, shown_row, summed

UNKNOWN_TASK = "No task of this name, label or fingerprint has had traffic that this key may see."
UNKNOWN_CHANGE = "The log has no changed answer with this id that this key may see."


class AuditRating(Struct, forbid_unknown_fields=True):
    id: Annotated[str, Meta(max_length=512)]
    verdict: verdicts.AuditVerdict


def matching(store: Store, name: str, key: str | None, model: str | None) -> Json:
    if not (found := find_tasks(store, name, key, model)):
        raise HTTPException(404, UNKNOWN_TASK)
    given = overrides.read(store)
    return {
        "tasks": [{"key": t.caller, "model": t.model, "task": t.name, "label": given.label(t)} for t in found]
    }


def page(store: Store, view: TaskView, period: ReportPeriod, learning: Learning) -> Json:
    key = TaskKey(view.key, view.model, view.task)
    memory = InMemory(view.tier if view.pinned_by == "rules" else None, learning.tier_replies.known)
    report = report_tasks(store, [key], SECONDS[period], memory)
    (task,) = report.tasks
    return asdict(task) | {
        "since": report.since,
        "until": report.until,
        "keeps_text": learning.keeps_text,
        "pinned_by": task.pin and ("rules" if task.pin == memory.pin else "admin"),
        "events": [shown_event(event, key, task.label) for event in reversed(task.events)],
        "groups": [
            {"mode": row.mode, "unit": row.unit, "sum": summed([row]), "rows": [shown_row(row)]}
            for row in report.rows
        ],
    }


async def rate(router: Router, learning: Learning, rating: AuditRating, key: str | None) -> bool:
    """Keep the verdict, and grade that audit in its task's evidence. False if the evidence has dropped it."""
    shared = learning.shared
    entry = await shared.call(shared.store.entry, rating.id)
    news = entry and verdicts.graded(entry, rating.verdict)
    if not (entry and entry.episode and news) or key not in (None, entry.episode.key):
        raise HTTPException(404, UNKNOWN_CHANGE)
    await shared.call(verdicts.write, shared.store, entry.id, rating.verdict)
    episode = entry.episode
    task = router.tasks.find(TaskKey(episode.key, episode.record.model or "", episode.task))
    if task is None or (evidence := task.state.trust.evidence.get(news.key)) is None:
        return False
    task.learn(news)
    return any(row.request == news.request for row in evidence.rows.values())
