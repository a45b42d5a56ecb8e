"""A model that scores on an engine of its own."""

import asyncio

from thinkrate.router.engines.client import Engine, EngineError


class RemoteModel:
    def __init__(self, engine: Engine, model: str | None) -> None:
        self.engine, self._model = engine, model
        self._turn = asyncio.Lock()

    async def model(self) -> str:
        """The one that the operator named, or else the first that the engine lists."""
        async with self._turn:
            if not self.engine.models:
                await self.engine.discover()
        if (model := self._model or next(iter(self.engine.models), None)) is None:
            raise EngineError("The engine lists no model.")
        return model
