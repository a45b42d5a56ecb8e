"""Posts JSON to the operator's address, one body at a time. The address is a secret, and is never logged."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import aiohttp
import msgspec

from thinkrate.router.engines.client import Json

log = logging.getLogger(__name__)

SECONDS = 10.0
"""The most that one try may take."""
WAITS = (1.0, 5.0, 30.0)
"""Seconds before each further try."""
MAX_WAITING = 500
LAST_SECONDS = 2.0
"""How long a router that is stopping waits for what it has not yet sent."""


class Webhook:
    def __init__(self, session: aiohttp.ClientSession, url: str) -> None:
        self._session, self._url = session, url
        self.waiting: asyncio.Queue[Json] = asyncio.Queue(MAX_WAITING)
        self.lost = 0

    def post(self, body: Json) -> None:
        try:
            self.waiting.put_nowait(body)
        except asyncio.QueueFull:
            self._lose(f"{MAX_WAITING} others are waiting")

    async def run(self) -> None:
        while True:
            if fault := await self._deliver(msgspec.json.encode(await self.waiting.get())):
                self._lose(fault)
            self.waiting.task_done()

    async def _deliver(self, data: bytes) -> str | None:
        """Why it could not be, if it could not."""
        for wait in (0.0, *WAITS):
            await asyncio.sleep(wait)
            try:
                async with self._session.post(self._url, data=data, allow_redirects=False) as response:
                    status = response.status
            except (aiohttp.ClientError, TimeoutError, ValueError) as error:
                fault = f"it gave no answer ({type(error).__name__})"
                continue
            if status < 300:
                return None
            fault = f"it answered {status}"
            if status < 500 and status not in (408, 429):
                break
        return fault

    def _lose(self, fault: str) -> None:
        self.lost += 1
        log.warning("An alert did not reach --alert-url: %s.", fault)


@asynccontextmanager
async def open_webhook(url: str) -> AsyncIterator[Webhook]:
    headers, timeout = {"Content-Type": "application/json"}, aiohttp.ClientTimeout(total=SECONDS)
    async with aiohttp.ClientSession(headers=headers, timeout=timeout) as session:
        webhook = Webhook(session, url)
        sending = asyncio.create_task(webhook.run())
        try:
            yield webhook
        finally:
            with suppress(TimeoutError):
                await asyncio.wait_for(webhook.waiting.join(), LAST_SECONDS)
            sending.cancel()
