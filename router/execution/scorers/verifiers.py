"""The operator's own verifier, behind HTTP or as a Python function. Only it may run generated code."""

import asyncio
import inspect
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from thinkrate.policies.calls import Score
from thinkrate.router.engines.client import Engine, EngineError
from thinkrate.router.query import Query

log = logging.getLogger(__name__)

THREADS = 8


class HttpVerifier:
    def __init__(self, engine: Engine, path: str) -> None:
        self.engine, self.path = engine, path

    async def scores(self, query: Query, tasks: Sequence[Score]) -> Sequence[Any]:
        candidates = [{"text": task.text, "partial": task.partial} for task in tasks]
        body = {"model": query.model, "messages": query.body["messages"], "candidates": candidates}
        scores = (await self.engine.fetch(self.path, body)).get("scores")
        if not isinstance(scores, list) or len(scores) != len(tasks):
            raise EngineError("Its response needs `scores`, with one for each candidate.")
        return scores


class PythonVerifier:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._threads = ThreadPoolExecutor(THREADS, thread_name_prefix="verifier")
        """Its own, so that a slow verifier holds up nothing else."""

    async def scores(self, query: Query, tasks: Sequence[Score]) -> Sequence[Any]:
        messages = query.body["messages"]
        scores = await asyncio.gather(
            *(self._score(messages, task) for task in tasks), return_exceptions=True
        )
        for error in scores:
            if isinstance(error, BaseException):
                log.warning("A verifier raised %s", type(error).__name__, exc_info=error)
                return [None if isinstance(score, BaseException) else score for score in scores]
        return scores

    async def _score(self, messages: Any, task: Score) -> Any:
        arguments = (messages, task.text, task.partial)
        try:
            if inspect.iscoroutinefunction(self.function):
                return await self.function(*arguments)
            return await asyncio.get_running_loop().run_in_executor(self._threads, self.function, *arguments)
        except SystemExit as error:  # Test runners end so, and it would end the router's event loop.
            raise RuntimeError("The verifier called sys.exit().") from error

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
