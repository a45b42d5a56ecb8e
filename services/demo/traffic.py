"""The demonstration's client. It uses only the HTTP API, and gives the right answer after each reply."""

from collections.abc import Callable, Sequence

import aiohttp

from thinkrate.estimators.errors import InputError
from thinkrate.router.engines.client import Json
from thinkrate.services.demo.questions import DemoQuestion
from thinkrate.services.demo.setup import (
    CASCADE,
    CASCADE_TASK,
    SMALL,
    STUDENT_TASK,
    VOTE_TASK,
    WITH_STUDENT,
    together,
)

TO_CASCADE = {"model": CASCADE, "temperature": 0, "thinkrate": {"task": CASCADE_TASK}}
TO_STUDENT = {"model": WITH_STUDENT, "temperature": 0, "thinkrate": {"task": STUDENT_TASK}}
TO_VOTE = {"model": SMALL, "temperature": 1, "thinkrate": {"task": VOTE_TASK}}
MAX_TOKENS = 8
CLIENTS = 16


async def send(
    url: str, fields: Json, questions: Sequence[DemoQuestion], seen: Callable[[Json], None]
) -> None:
    """`seen` is given each receipt."""
    waiting = iter(questions)

    async def client(session: aiohttp.ClientSession) -> None:
        for question in waiting:
            body = fields | {"messages": question.messages, "max_tokens": MAX_TOKENS}
            reply = await _post(session, "/v1/chat/completions", body)
            await _post(session, "/v1/feedback", {"id": reply["id"], "answer": question.answer})
            seen(reply["thinkrate"])

    async with aiohttp.ClientSession(url, timeout=aiohttp.ClientTimeout()) as session:
        await together(*(client(session) for _ in range(CLIENTS)))


async def _post(session: aiohttp.ClientSession, path: str, body: Json) -> Json:
    async with session.post(path, json=body) as response:
        reply: Json = await response.json()
    if not response.ok:
        raise InputError(f"The router answered {response.status}: {reply['error']['message']}")
    return reply
