"""Run a coroutine to its end, also in a notebook, whose own event loop is running."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Value = TypeVar("Value")


def wait(work: Coroutine[Any, Any, Value]) -> Value:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return _wait_aside(work)
    return asyncio.run(work)


def _wait_aside(work: Coroutine[Any, Any, Value]) -> Value:
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)
    try:
        with ThreadPoolExecutor(1) as thread:
            try:
                return thread.submit(loop.run_until_complete, task).result()
            finally:
                loop.call_soon_threadsafe(task.cancel)  # An interrupt must stop the spending too.
    finally:
        loop.close()
