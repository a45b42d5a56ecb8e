"""Whether the report's forecast after a shadow run covers what serving then saves.

    python -m benchmarks.shadow cascade-gsm8k cascade-tools cascade-crux

One half of a workload is shadowed. The router is then restarted without --shadow, and serves the other.
"""

import argparse
import asyncio
import sys

from benchmarks.tables import table
from benchmarks.trial.client import Client
from benchmarks.trial.command import new_router
from benchmarks.trial.engine import Engine
from benchmarks.trial.options import Options
from benchmarks.workload import Workload, add_folder_option, find, read


async def measure(workload: Workload) -> list[str]:
    shadowed, served = workload.halves()
    async with Engine(workload).running() as engine:
        with new_router(engine) as router:
            async with router.serving("--shadow", 1) as session:
                await Client(router, session, Options()).send(shadowed, 0)
            busiest = max(await router.report(), key=lambda row: row["spent"])
            async with router.serving() as session:
                then = await Client(router, session, Options()).send(served, 0)
    forecast, saved = busiest["saving"], 1 - then.spent / then.reference_cost
    if forecast is None:
        return ["None yet", f"{saved:.1%}", ""]
    covered = forecast["low"] <= saved <= forecast["high"]
    return [
        "{value:.1%} ({low:.1%} to {high:.1%})".format(**forecast),
        f"{saved:.1%}",
        "yes" if covered else "no",
    ]


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="+", metavar="WORKLOAD")
    add_folder_option(parser)
    options = parser.parse_args(arguments)
    rows = [[name, *asyncio.run(measure(read(find(name, options.folder))))] for name in options.names]
    print(table(["Workload", "Forecast saving", "Then saved", "Covered"], rows))


if __name__ == "__main__":
    main(sys.argv[1:])
