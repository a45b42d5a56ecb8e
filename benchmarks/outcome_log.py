"""What the outcome log costs: CPU on each request, and the time of its operations once it is large.

python -m benchmarks.outcome_log logging [--redis URL] [--policy DIR]
python -m benchmarks.outcome_log size --requests 1000000 --state FOLDER [--redis URL]
"""

import argparse
import asyncio
import itertools
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from random import Random

from aiohttp import web
from prometheus_client import CollectorRegistry

from thinkrate.estimators.records import Note, Record, Sample
from thinkrate.router.core import open_router
from thinkrate.router.engines.settings import EngineSettings
from thinkrate.router.files.policies import load_policy
from thinkrate.router.learning.bandit.bandits import Bandits
from thinkrate.router.learning.bandit.updates import request_sums, update_for
from thinkrate.router.learning.feedback.handler import Rating
from thinkrate.router.learning.service import open_learning
from thinkrate.router.learning.settings import LearningSettings
from thinkrate.router.learning.versions import releases
from thinkrate.router.outcomes.entries import Feedback, Logged
from thinkrate.router.outcomes.opening import open_store
from thinkrate.router.outcomes.store import Batch, Filter, Store
from thinkrate.router.query import Query
from thinkrate.router.settings import RoutingSettings

RATE, SECONDS, TICKS = 200, 8, 20
BATCH, DAYS = 1000, 25
REPLY = {"message": {"content": "Six rows of seven. " * 100 + r"\boxed{42}"}, "finish_reason": "stop"}


async def engine(request: web.Request) -> web.Response:
    if request.method == "GET":
        return web.json_response({"data": [{"id": "model"}]})
    return web.json_response({"choices": [REPLY], "usage": {"prompt_tokens": 20, "completion_tokens": 500}})


async def logging_cost(
    redis: str | None, policy: Path | None, options: dict[str, object], text: bool
) -> float:
    """One real run is shown to learning again and again, with every background job running."""
    runner = web.ServerRunner(web.Server(engine))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    upstream = EngineSettings(upstream=[f"http://127.0.0.1:{runner.addresses[0][1]}"])
    messages = [{"role": "user", "content": "How many apples are in 6 rows of 7?"}]
    query = Query.parse({"model": "model", "messages": messages, "thinkrate": options})
    with tempfile.TemporaryDirectory() as state:
        settings = LearningSettings(redis=redis, keep_text=text)
        async with (
            open_router(upstream, RoutingSettings(policy=policy)) as router,
            open_learning(router, settings, Path(state), False, CollectorRegistry()) as learning,
        ):
            for _ in range(20):
                run = await router.route(query)
                await learning.rate(Rating(run.id, 1), "local")
            await asyncio.sleep(2)
            began, started = time.process_time(), time.monotonic()
            for tick in range(SECONDS * TICKS):
                await asyncio.sleep(started + tick / TICKS - time.monotonic())
                for _ in range(RATE // TICKS):
                    router.choose_policy(query, run.plan)
                    router.choose_arm(query, run.plan)
                    run.id = router.issue_id(query, run.plan)
                    router.observers[0](run)
            await learning.flush()
            spent = time.process_time() - began
    await runner.cleanup()
    return spent / (RATE * SECONDS)


def fill(store: Store, requests: int) -> None:
    """Generated traffic over the last days, with feedback on one request in a hundred."""
    policy, rng, bandits, now = load_policy(None), Random(0), Bandits(store, []), time.time()
    releases.begin(store, policy, policy, folder="")
    bandit, weights = bandits.current(policy.version, {}), policy.efforts["medium"]
    for first in range(0, requests, BATCH):
        episodes = []
        for number in range(first, first + BATCH):
            difficulty, model = rng.random() ** 3, f"model-{number % 2}"
            samples = [
                Sample(rng.randrange(200, 2000), f"hash#{int(rng.random() < difficulty):016x}", seconds=2.5)
                for _ in range(1 + int(8 * difficulty))
            ]
            record = Record(f"chatcmpl-{rng.randbytes(26).hex()}", samples, features=[1.5] * 8, model=model)
            record.complete = False
            logged = Logged(
                record=record,
                time=now - DAYS * 86400 * (1 - number / requests),
                policy=policy.version,
                strategy="race" if len(samples) > 1 else "single",
                key=f"team-{int(5 * rng.random() ** 2)}",
                difficulty=round(difficulty, 4),
                seconds=round(rng.expovariate(0.2), 3),
                prompt_tokens=80,
                all_prompt_tokens=80 * len(samples),
                chosen=0,
                notes=[Note(0, "Generated for a benchmark.")],
                draw=bandit.choose(model, difficulty, weights, rng),
                typical=1100,
                task=f"task-{number % 12}",
                requested="auto",
                effort="medium",
                unit="tokens",
                cost=sum(sample.tokens for sample in samples),
                reference_cost=samples[0].tokens,
            )
            episodes.append(logged)
        store.append(Batch(episodes, sums=request_sums(bandits.find, episodes)))
        for logged in episodes[::100]:
            store.rate(Feedback(logged.record.id, logged.time, float(rng.random() > logged.difficulty)))
        store.learn(partial(update_for, bandits.find))


def operations(store: Store) -> dict[str, Callable[[], object]]:
    old = store.recent(before=100).entries[0]
    episodes, numbers = (
        [entry.episode for entry in store.recent().entries if entry.episode],
        itertools.count(),
    )

    def append() -> None:
        for logged in episodes:
            logged.record.id = f"appended-{time.time_ns()}-{next(numbers)}"
        store.append(Batch(episodes, sums=request_sums(lambda _: None, episodes)))

    return {
        "append 50 requests": append,
        "look up an id": lambda: store.entry(old.id),
        "feedback": lambda: store.rate(Feedback(old.id, time.time(), 1)),
        "list the newest 50": store.recent,
        "list 50 by key, strategy and feedback": lambda: store.recent(Filter(None, "race", "team-4", True)),
        "list with a filter that matches nothing": lambda: store.recent(Filter(key="nobody")),
        "totals by day and strategy": lambda: store.totals("day", by=["start", "strategy"]),
        "trim, with nothing to drop": lambda: store.trim(0, 10**9),
    }


def size(state: Path, redis: str | None, requests: int) -> None:
    with closing(open_store(state, redis)) as store:
        if not store.counts().episodes:
            fill(store, requests)
        print(f"{store.counts().episodes:,} requests. The fastest of 9 runs, in wall time:")
        for name, operation in operations(store).items():
            print(f"{name:42}{1000 * min(_timed(operation) for _ in range(9)):8.2f} ms")


def _timed(operation: Callable[[], object]) -> float:
    began = time.perf_counter()
    operation()
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=["logging", "size"])
    parser.add_argument("--redis", help="an empty Redis database")
    parser.add_argument("--policy", type=Path, help="in place of the shipped one")
    parser.add_argument("--state", type=Path, default=Path("large-log"))
    parser.add_argument("--requests", type=int, default=1_000_000)
    given = parser.parse_args()
    if given.measure == "size":
        return size(given.state, given.redis, given.requests)
    vote = {"strategy": "vote", "samples": 8, "wait": True}
    for (name, options), text in itertools.product({"auto": {}, "vote of 8": vote}.items(), (False, True)):
        cost = asyncio.run(logging_cost(given.redis, given.policy, options, text))
        print(f"{name:10}{'with text' if text else 'hashes':10}{1000 * cost:6.3f} ms of CPU a request")
    return None


if __name__ == "__main__":
    main()
