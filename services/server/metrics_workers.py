"""With several workers, whichever one is scraped answers for all, each under its own `worker` label.

Summing here would be wrong for gauges, and would make one worker's restart look like a reset of all.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, closing
from pathlib import Path

import msgspec
from prometheus_client import CollectorRegistry, Metric

Family = tuple[str, str, str, list[tuple[str, dict[str, str], float]]]
PATIENCE = 5


class GatheredMetrics:
    def __init__(self, families: Iterable[Family]) -> None:
        self._metrics: dict[str, Metric] = {}
        for name, meaning, kind, samples in families:
            metric = self._metrics.setdefault(name, Metric(name, meaning, kind))
            for sample in samples:
                metric.add_sample(*sample)

    def collect(self) -> Iterator[Metric]:
        return iter(self._metrics.values())


@asynccontextmanager
async def publish_metrics(registry: CollectorRegistry, folder: Path, worker: int) -> AsyncIterator[None]:
    """Give this worker's metrics to any that connects to its socket, in a folder that only they can enter."""

    def tell(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        label = {"worker": str(worker)}
        families = [
            (m.name, m.documentation, m.type, [(s.name, s.labels | label, s.value) for s in m.samples])
            for m in registry.collect()
        ]
        with closing(writer):
            writer.write(msgspec.msgpack.encode(families))

    with closing(await asyncio.start_unix_server(tell, str(folder / str(worker)))):
        yield


async def gather_metrics(folder: Path, workers: int) -> GatheredMetrics:
    answers = await asyncio.gather(*(_ask(folder / str(worker)) for worker in range(workers)))
    return GatheredMetrics(family for families in answers for family in families)


async def _ask(path: Path) -> list[Family]:
    """A worker that is being replaced has nothing to tell."""
    try:
        async with asyncio.timeout(PATIENCE):
            reader, writer = await asyncio.open_unix_connection(str(path))
            with closing(writer):
                return msgspec.msgpack.decode(await reader.read(), type=list[Family])
    except (OSError, msgspec.DecodeError):
        return []
