"""A hard cap on a recording's tokens that cuts no sample short."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from thinkrate.router.offline.recording.job import Status


class Cap:
    def __init__(self, tokens: int, status: Status) -> None:
        self.tokens, self._status = tokens, status
        self._reserved = 0
        self._room = asyncio.Condition()

    @asynccontextmanager
    async def reserving(self, most: int) -> AsyncIterator[bool]:
        """Wait until the most that a call can spend is set aside. False if it never can be."""
        status = self._status
        async with self._room:
            await self._room.wait_for(
                lambda: not self._reserved or status.tokens + self._reserved + most <= self.tokens
            )
            fits = status.tokens + most <= self.tokens
            status.capped |= not fits
            self._reserved += most * fits
        try:
            yield fits
        finally:
            self._reserved -= most * fits
            async with self._room:
                self._room.notify_all()
