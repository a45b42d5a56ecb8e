import aiohttp
import pytest

from tests.student.teaching import Embeddings
from thinkrate.router.engines.client import Engine
from thinkrate.router.execution.student import upstream_encoder
from thinkrate.router.execution.student.students import Students


@pytest.fixture
def embeddings(wire):
    wire.routes["/v1/embeddings"] = Embeddings()
    return wire.routes["/v1/embeddings"]


@pytest.fixture
async def upstream(wire, embeddings, monkeypatch):
    monkeypatch.setattr(upstream_encoder, "URGENT_SECONDS", 60)
    async with aiohttp.ClientSession() as session:
        engine = Engine(session, wire.url, None, None)
        await engine.discover()
        yield lambda model="embedder": upstream_encoder.UpstreamEncoder(engine, model)


@pytest.fixture
async def replica(upstream):
    made = []

    def make(model="embedder", **options):
        made.append(Students(upstream(model), **options))
        return made[-1]

    yield make
    for students in made:
        await students.close()


@pytest.fixture
def students(replica):
    return replica()
