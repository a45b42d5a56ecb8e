"""A sentence encoder behind an upstream's /v1/embeddings."""

import asyncio
import logging
import time
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta, Struct

from thinkrate.estimators.student.vectors import Vectors, unit
from thinkrate.router.engines.client import Engine, EngineError
from thinkrate.router.execution.student.encoder import NoEmbedding

log = logging.getLogger(__name__)

WINDOW_BYTES = 500
"""Some servers cut a long text silently. This is at most as many tokens, and most models take 512."""
MAX_DIMENSIONS = 4096
MAX_CALLS = 64
URGENT_SECONDS, PATIENT_SECONDS = 1.0, 30.0
REST_SECONDS = 5.0
"""After a failure, requests do not wait for it for this long."""
FAILING = "The upstream that embeds is failing or too slow."


class _Embedding(Struct):
    embedding: Annotated[
        list[Annotated[float, Meta(ge=-1e9, le=1e9)]], Meta(min_length=1, max_length=MAX_DIMENSIONS)
    ]
    index: int = 0


class UpstreamEncoder:
    parallel = 8

    def __init__(self, engine: Engine, model: str) -> None:
        self.name, self._engine = model, engine
        self._calls, self._rests_until, self._failing = 0, 0.0, False

    async def embed(self, text: str, key: str, *, urgent: bool) -> Vectors:
        if time.monotonic() < self._rests_until:
            raise NoEmbedding(FAILING)
        if urgent and self._calls >= MAX_CALLS:
            raise NoEmbedding("The encoder is too busy.")
        self._calls += 1
        try:
            async with asyncio.timeout(URGENT_SECONDS if urgent else PATIENT_SECONDS):
                embedding = await self._fetch(_windows(text), key, batch=not urgent)
        except (EngineError, TimeoutError, ValueError, msgspec.ValidationError) as error:
            if not self._failing:
                log.warning("The student gets no embeddings from %s: %r", self._engine.name, error)
            self._failing = True
            # One text that the upstream refuses must not stop the student for all others.
            if not (isinstance(error, EngineError) and error.status in (400, 413)):
                self._rests_until = time.monotonic() + REST_SECONDS
            raise NoEmbedding(FAILING) from error
        finally:
            self._calls -= 1
        self._failing = False
        return embedding

    def close(self) -> None:
        """The engine's session is its fleet's to close."""

    async def _fetch(self, windows: list[str], key: str, *, batch: bool) -> Vectors:
        body = {"model": self.name, "input": windows}
        response = await self._engine.fetch("/v1/embeddings", body, key=key, batch=batch)
        found = sorted(msgspec.convert(response.get("data"), list[_Embedding]), key=lambda each: each.index)
        if len(found) != len(windows):
            raise ValueError(f"{len(found)} embeddings came for {len(windows)} texts")
        embeddings = unit(np.array([each.embedding for each in found], np.float32))
        mean: Vectors = np.average(embeddings, axis=0, weights=list(map(len, windows))).astype(np.float32)
        return mean


def _windows(text: str) -> list[str]:
    """Cut at spaces where there are any, and never inside a character."""
    rest, windows = text.encode(errors="replace"), []
    while rest := rest.lstrip():
        window = rest[:WINDOW_BYTES].decode(errors="ignore")
        if len(rest) > WINDOW_BYTES:
            window = window.rpartition(" ")[0] or window
        windows.append(window)
        rest = rest[len(window.encode()) :]
    return windows
