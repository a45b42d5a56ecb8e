import sys
from collections.abc import AsyncIterator, Mapping
from typing import TYPE_CHECKING, Annotated

from thinkrate.estimators.records import Tier
from thinkrate.router.engines.settings import EngineSettings
from thinkrate.router.tiers import read_cascades
from thinkrate.services.cli.record import Repeated
from thinkrate.services.server.settings import section

if TYPE_CHECKING:
    from thinkrate.router.operations.engine_check import CheckResult

STYLES = {"yes": "green", "no": "yellow", "unknown": "dim", "fault": "bold red"}


def check(
    *,
    engines: Annotated[EngineSettings | None, section("Engines")] = None,
    model: str | None = None,
    cascade: str | None = None,
    tiers: Repeated = None,
) -> None:
    """Report what each engine and tier supports, and what is set up wrongly. The status is 1 if anything is.

    Parameters
    ----------
    model
        The model to try. The default is each engine's first tier, or else the first model that it lists.
    cascade
        Cascades to try, as for `thinkrate serve`: usually the [[cascade.NAME]] tables of --config.
    tiers
        A cascade of one model's own settings, as MODEL=effort or MODEL=thinking.
    """
    import asyncio

    cascades = read_cascades(cascade, tiers or ())
    if faults := asyncio.run(_report(engines or EngineSettings(), model, cascades)):
        sys.exit(f"thinkrate: set up wrongly: {', '.join(faults)}.")


async def _report(
    engines: EngineSettings, model: str | None, cascades: Mapping[str, tuple[Tier, ...]]
) -> list[str]:
    """Print each finding as it is made, and return the topics of the faults."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from thinkrate.router.core import open_router
    from thinkrate.router.operations.engine_check import EngineCheck
    from thinkrate.router.operations.tier_check import TierCheck
    from thinkrate.services.cli.asking import plain

    console, faults = Console(), []

    async def show(name: str, findings: AsyncIterator["CheckResult"]) -> None:
        console.print(Text(name, "bold"))
        async for topic, verdict, detail in findings:
            row = Table.grid(Column(width=22), Column(width=9), Column(overflow="fold"))
            row.add_row(topic, Text(verdict, STYLES[verdict]), plain(detail))
            console.print(row)
            if verdict == "fault":
                faults.append(f"{topic.lower()} ({name})")

    called = [(name, tier) for name, tiers in cascades.items() for tier in tiers if not tier.student]
    async with open_router(engines) as router:
        for engine in router.fleet.engines:
            own = (tier.model for _, tier in called if engine in router.fleet.serving(tier.model))
            await show(engine.name, EngineCheck(router, engine, model or next(own, None)).findings())
        for name, tier in called:
            await show(f"{name}: {tier.name}", TierCheck(router, cascades[name], tier).findings())
    return faults
