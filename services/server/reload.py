"""Takes up new prices and task rules when the config file changes. Each worker watches it for itself."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import fields, replace

import msgspec
from prometheus_client import CollectorRegistry, Gauge

from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import Tier
from thinkrate.router.bill.list_prices import LISTED_AS, PriceList, with_list_prices
from thinkrate.router.learning.periodic import PeriodicJobs
from thinkrate.router.operations.control import Operations
from thinkrate.services.server.settings import ConfigFile, Settings

log = logging.getLogger(__name__)
log.setLevel(logging.INFO)

WATCH_SECONDS = 1.0
RELOADED = ("task", "cascade", "prompt_price", "completion_price")


class Reloader:
    def __init__(self, file: ConfigFile, settings: Settings, operations: Operations, refused: Gauge) -> None:
        self._file, self._started, self._operations = file, settings, operations
        self._tried: bytes | None = file.content
        self._seen, self._refused = self._content(), refused

    async def check(self) -> None:
        """A change must stand for two turns, lest a file be read while it is half written."""
        content = await asyncio.to_thread(self._content)
        steady, self._seen = content == self._seen, content
        if not steady or content == self._tried:
            return
        self._tried, path = content, self._file.path
        try:
            settings = await asyncio.to_thread(self._file.parse)
            self._apply(settings)
        except InputError as error:
            log.error("%s was not reloaded, and nothing has changed: %s", path, error)
            self._refused.set(1)
            return
        self._refused.set(0)
        log.info("Reloaded the prices and task rules in %s.", path)
        if waiting := ", ".join(self._needing_restart(settings)):
            log.warning("These changes in %s need a restart: %s.", path, waiting)

    def _content(self) -> bytes | None:
        try:
            return self._file.path.read_bytes()
        except OSError:
            return None

    def _apply(self, new: Settings) -> None:
        """All that can fail comes before the first change."""
        new.require_engines()  # An emptied file would otherwise pass, and end every rule.
        operations, router = self._operations, self._operations.router
        routing = replace(router.settings, task=new.routing.task)
        for task, rules in routing.rules.items():
            if rules.check is not None and rules.check not in router.scorers.info:
                raise InputError(
                    f"The task {task!r} has the check {rules.check!r}, which is no running scorer."
                )
        if new.scaling.currency != self._started.scaling.currency:
            raise InputError("A change of `currency` needs a restart.")
        repriced = {name: new.routing.cascades[name] for name in self._same_cascades(new)}
        tiers = with_list_prices(
            repriced, router.fleet, PriceList(router.fleet, in_dollars=new.scaling.in_dollars)
        )
        planner, prompt, completion = router.planner, new.scaling.prompt_price, new.scaling.completion_price

        router.settings = planner.settings = routing
        planner.cascades.follow(routing, planner.cascades.overrides)
        planner.cascades.tiers = {**planner.cascades.tiers, **tiers}
        planner.prices = prompt, completion
        operations.settings = replace(operations.settings, prompt_price=prompt, completion_price=completion)

    def _same_cascades(self, new: Settings) -> list[str]:
        """Those that differ from the running ones in nothing but prices."""
        return [
            name
            for name, tiers in self._started.routing.cascades.items()
            if list(map(_unpriced, tiers)) == list(map(_unpriced, new.routing.cascades.get(name, ())))
        ]

    def _needing_restart(self, new: Settings) -> Iterator[str]:
        cascades = self._started.routing.cascades.keys() | new.routing.cascades.keys()
        for name in sorted(cascades.difference(self._same_cascades(new))):
            yield f"the cascade {name!r}"
        # With --local, the router filled in the upstream itself.
        skipped = (*RELOADED, "upstream") if new.server.local else RELOADED
        for section in fields(Settings):
            before, after = (getattr(settings, section.name) for settings in (self._started, new))
            for name in (option.name for option in fields(before) if option.name not in skipped):
                if getattr(before, name) != getattr(after, name):
                    yield f"`{name.replace('_', '-')}`"


@asynccontextmanager
async def reloading(
    file: ConfigFile | None, settings: Settings, operations: Operations, metrics: CollectorRegistry
) -> AsyncIterator[None]:
    """The first check is waited for, since a worker that replaces another starts from the first settings."""
    meaning, periodic = "Whether the config file's last change was refused", PeriodicJobs()
    refused = Gauge("thinkrate_config_refused", meaning, registry=metrics)
    try:
        if file is not None:
            reloader = Reloader(file, settings, operations, refused)
            await periodic.every(WATCH_SECONDS, "reload the config file", reloader.check).wait()
        yield
    finally:
        await periodic.stop()


def _unpriced(tier: Tier) -> Tier:
    return msgspec.structs.replace(tier, **dict.fromkeys(LISTED_AS))
