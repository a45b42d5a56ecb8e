import sys
from typing import Annotated

from thinkrate.router.engines.settings import EngineSettings
from thinkrate.services.server.settings import section

STYLES = {"yes": "green", "no": "yellow", "unknown": "dim", "fault": "bold red"}


def check(
    *, engines: Annotated[EngineSettings | None, section("Engines")] = None, model: str | None = None
) -> None:
    """Report what an engine supports, and what is set up wrongly. The exit status is 1 if anything is.

    Parameters
    ----------
    model
        The model to try. The default is the first that each engine lists.
    """
    import asyncio

    if faults := asyncio.run(_report(engines or EngineSettings(), model)):
        sys.exit(f"thinkrate: set up wrongly: {', '.join(faults)}.")


async def _report(engines: EngineSettings, model: str | None) -> list[str]:
    """Print each finding as it is made, and return the topics of the faults."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from thinkrate.router.core import open_router
    from thinkrate.router.operations.engine_check import EngineCheck
    from thinkrate.services.cli.asking import plain

    console, faults = Console(), []
    async with open_router(engines) as router:
        for engine in router.fleet.engines:
            console.print(Text(engine.name, "bold"))
            async for topic, verdict, detail in EngineCheck(router, engine, model).findings():
                row = Table.grid(Column(width=22), Column(width=9), Column(overflow="fold"))
                row.add_row(topic, Text(verdict, STYLES[verdict]), plain(detail))
                console.print(row)
                if verdict == "fault":
                    faults.append(f"{topic.lower()} ({engine.name})")
    return faults
