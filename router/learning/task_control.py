"""An operator's say over tasks, on every replica: pin one, label it, or reset its trust."""

import logging
import time
from collections.abc import Callable

from msgspec import Struct

from thinkrate.estimators.errors import InputError
from thinkrate.policies.cascade.events import Event
from thinkrate.policies.cascade.news import Pinned, Reset
from thinkrate.policies.cascade.summary import summarise
from thinkrate.policies.cascade.trust import Trust
from thinkrate.router.core import Router
from thinkrate.router.execution.student import stored as students
from thinkrate.router.learning.task_sync import TaskSync
from thinkrate.router.outcomes.shared import Shared
from thinkrate.router.outcomes.store import encode
from thinkrate.router.tasks import overrides
from thinkrate.router.tasks.overrides import Overrides, Selector
from thinkrate.router.tasks.registry import TaskKey
from thinkrate.router.tasks.task import Task

log = logging.getLogger(__name__)


class TaskView(Struct, frozen=True, kw_only=True):
    task: str
    key: str
    model: str
    label: str | None
    tier: str | None
    """The one to which it is pinned."""
    pinned_by: str | None
    """`admin`, or `rules` for the config file."""
    tiers: list[str]
    trusted: bool
    route: str
    """What its evidence allows, which serves unless it is pinned."""
    last_event: Event | None


class TaskControl:
    def __init__(self, router: Router, shared: Shared, sync: TaskSync) -> None:
        self._router, self._shared, self._sync = router, shared, sync
        self._cascades = router.planner.cascades
        self._read: str | None = None
        shared.observers.append(self._follow)
        self._follow()

    @property
    def overrides(self) -> Overrides:
        return self._cascades.overrides

    def listed(self, selector: Selector | None = None) -> list[TaskView]:
        keys = [key for key, _ in self._router.tasks if selector is None or selector.selects(key)]
        return sorted(map(self.describe, keys), key=lambda view: (view.task, view.key, view.model))

    def describe(self, key: TaskKey) -> TaskView:
        task = self._router.tasks.find(key)
        summary = summarise(task.state.trust if task else Trust(), origin=self._router.policy.version)
        tiers = self._tiers(key.model)
        tier = self._cascades.pin_of(key, tiers)
        return TaskView(
            task=key.name,
            key=key.caller,
            model=key.model,
            label=self.overrides.label(key),
            tier=tier,
            pinned_by=tier and ("admin" if tier == self.overrides.pin(key) else "rules"),
            tiers=tiers,
            trusted=summary.trusted,
            route=summary.route,
            last_event=summary.events[-1] if summary.events else None,
        )

    async def pin(self, selector: Selector, tier: str | None) -> None:
        """None lifts the pin."""
        await self._sync.sync()
        if tier is not None:
            self._check_tier(selector, tier)
        before = await self._change(lambda held: held.set_pin(selector, tier))
        for key, task in self._selected(selector):
            old = before.pin(key)
            if old != tier and (concerned := tier or old) and concerned in self._tiers(key.model):
                task.learn(Pinned(time.time(), concerned, lifted=tier is None))
        await self._sync.publish()

    async def label(self, selector: Selector, label: str | None) -> None:
        await self._change(lambda held: held.set_label(selector, label))

    async def reset(self, selector: Selector) -> bool:
        """False if nothing is known of such a task."""
        await self._sync.sync()
        selected = self._selected(selector)
        for key, task in selected:
            await self._erase_student(key)
            task.learn(Reset(time.time()))
        # Past a key's limit of tasks the oldest is forgotten, but its student's examples stay.
        left = await self._shared.call(students.with_examples, self._shared.store, self._possible(selector))
        for key in left:
            await self._erase_student(key)
        await self._sync.publish()
        return bool(selected or left)

    def _possible(self, selector: Selector) -> list[TaskKey]:
        """The selected task, under each key and cascade that may have it."""
        callers = [selector.key] if selector.key else {key.caller for key, _ in self._router.tasks}
        models = [selector.model] if selector.model else list(self._cascades.tiers)
        return [TaskKey(caller, model, selector.task) for caller in callers for model in models]

    async def restore(self) -> None:
        """Put back the pins and labels that the store has lost. Nothing else ever deletes them."""
        if self._read is not None and self._shared.value(overrides.VALUE) is None:
            log.warning("The store has lost the tasks' pins and labels, which are being put back.")
            await self._change(lambda _: None)

    async def _erase_student(self, key: TaskKey) -> None:
        """A router with no student tier may share its store with one that has, or once had."""
        if self._router.students is None:
            await self._shared.call(students.erase, self._shared.store, key)
        else:
            await self._router.students.erase(key, self._shared)

    async def _change(self, edit: Callable[[Overrides], None]) -> Overrides:
        """Returns them as they were before."""
        known = self._read

        def edited(text: str | None) -> str:
            held = overrides.decode(text or known)
            edit(held)
            return encode(held)

        before = await self._shared.edit_value(overrides.VALUE, edited)
        self._follow()
        return overrides.decode(before or known)

    def _follow(self) -> None:
        if (text := self._shared.value(overrides.VALUE)) not in (None, self._read):
            self._cascades.follow(self._cascades.settings, overrides.decode(text))
            self._read = text

    def _selected(self, selector: Selector) -> list[tuple[TaskKey, Task]]:
        return [(key, task) for key, task in self._router.tasks if selector.selects(key)]

    def _tiers(self, model: str) -> list[str]:
        return [tier.name for tier in self._cascades.tiers.get(model, ())]

    def _check_tier(self, selector: Selector, tier: str) -> None:
        """A task that has had no traffic may yet come to any cascade."""
        models = {key.model for key, _ in self._selected(selector)} or self._cascades.tiers.keys()
        names = {name for model in models if selector.model in (None, model) for name in self._tiers(model)}
        if tier not in names:
            listed = ", ".join(sorted(names)) or "none, because it uses no cascade"
            raise InputError(f"`tier` is {tier!r}, and this task's tiers are: {listed}.", "tier")
