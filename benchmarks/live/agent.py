"""A streamed agent's bill and wait for a first token: straight from the reference, and through a cascade.

    python -m benchmarks.live.agent

The engine is a fake that keeps its own bill. Its two tiers take equally long, and agree. Each conversation
is a tool call and then prose. A timed request is sent both ways, in a random order, so that the machine's
load falls on both alike.
"""

import argparse
import itertools
import json
import re
import tempfile
import time
from asyncio import sleep
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from random import Random
from statistics import median, quantiles

import httpx2

from benchmarks.live.engines import CASCADE, PRICES, cascade_of
from benchmarks.tables import table
from tests.support.commands import serve_command
from tests.support.tiers import list_models
from tests.support.wire import Say, Wire, in_thread, listening

RULES = "You help a shop's customers. Look an order up before you say anything about it. " * 100
ORDER = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
TOOLS = [
    {
        "type": "function",
        "function": {"name": f"{verb}_order", "description": RULES[:300], "parameters": ORDER},
    }
    for verb in ("find", "track", "cancel", "refund", "repeat", "split", "hold", "release")
]
PACE = 0.01
"""Seconds a token, after the first."""
MOST_CONVERSATIONS = 3000
PROMPT_TOKENS = 2500
FIRST_ORDER = 1000


class AgentEngine(Wire):
    delay = 0.0
    """Seconds before its first token."""
    bill = 0.0

    async def handle(self, request):
        await sleep(self.delay * (request.method == "POST"))
        self.bodies.clear()
        return await super().handle(request)

    async def sample(self, request, response, body, say, index):
        self.bill += PRICES[body["model"]] * (self.prompt_tokens + say.tokens)
        return await super().sample(request, response, body, say, index)

    def say(self, body: dict, _: int) -> Say:
        last = body["messages"][-1]
        if "response_format" in body:
            return verdict_on(json.loads(last["content"]))
        order, pace = order_in(body["messages"]), PACE * bool(self.delay)
        if last["role"] == "user":
            return Say(None, 1, pace, tool_calls=[lookup(order)])
        day = "tomorrow" if body["model"] == "small" else "by the end of tomorrow"
        return Say(f". Your parcel {order} is on its way, and will come {day}.", 10, pace, filler=" Well")


def verdict_on(pair: dict) -> Say:
    """The better reply is the one about the customer's own order."""
    order = re.compile(rf"\b{order_in(pair['messages'])}\b")
    first, second = (bool(order.search(pair[side])) for side in ("first", "second"))
    verdict = "tie" if first == second else "first" if first else "second"
    return Say(json.dumps({"reason": "", "verdict": verdict}), 1)


def order_in(messages: Sequence[dict]) -> int:
    return int(re.search(r"\d+", messages[1]["content"])[0])


def lookup(order: int) -> dict:
    function = {"name": "find_order", "arguments": json.dumps({"order": order})}
    return {"id": f"call_{order}", "type": "function", "function": function}


def steps(order: int) -> dict[str, list[dict]]:
    opening = [{"role": "system", "content": RULES}, {"role": "user", "content": f"Where is order {order}?"}]
    called = {"role": "assistant", "tool_calls": [lookup(order)]}
    result = {"role": "tool", "tool_call_id": f"call_{order}", "content": "It was sent today."}
    return {"Tool call": opening, "Prose": [*opening, called, result]}


def ask(client: httpx2.Client, model: str, messages: list[dict]) -> tuple[float, str | None]:
    """The seconds until the first text or tool call, and the tier in the receipt."""
    body = {"model": model, "messages": messages, "tools": TOOLS, "stream": True}
    began, wait, tier = time.perf_counter(), None, None
    with client.stream("POST", "/v1/chat/completions", json=body) as response:
        for line in response.raise_for_status().iter_lines():
            chunk = json.loads(line.removeprefix("data: ")) if line.startswith("data: {") else {}
            deltas = [choice["delta"] for choice in chunk.get("choices", ())]
            if wait is None and any(delta.get("content") or delta.get("tool_calls") for delta in deltas):
                wait = time.perf_counter() - began
            tier = chunk.get("thinkrate", {}).get("tier", tier)
    return wait, tier


def measure(direct: httpx2.Client, routed: httpx2.Client, orders: Iterator[int]) -> Iterator[list[str]]:
    waits, tiers, random = defaultdict(list), defaultdict(Counter), Random(0)
    for order in orders:
        for step, messages in steps(order).items():
            for client, model in random.sample([(direct, "large"), (routed, CASCADE)], 2):
                wait, tier = ask(client, model, messages)
                waits[step, client].append(1000 * wait)
                tiers[step].update([tier] if tier else [])
    for step, counts in tiers.items():
        before, after = waits[step, direct], waits[step, routed]
        yield [
            step,
            ", ".join(f"{tier} {count}" for tier, count in counts.items()),
            *(
                f"{median(own):.0f} ({quantiles(own, n=10, method='inclusive')[-1]:.0f})"
                for own in (before, after)
            ),
            f"{median(after) / median(before):.3f}",
        ]


def converse(client: httpx2.Client, model: str, order: int) -> set[str | None]:
    """The tiers that answered."""
    return {ask(client, model, messages)[1] for messages in steps(order).values()}


def earn_trust(routed: httpx2.Client, orders: Iterator[int]) -> None:
    for order in itertools.islice(orders, MOST_CONVERSATIONS):
        if converse(routed, CASCADE, order) == {"small"}:
            return
    raise SystemExit(f"The cheap tier earned no trust in {MOST_CONVERSATIONS} conversations.")


def saving(engine: AgentEngine, direct: httpx2.Client, routed: httpx2.Client, conversations: int) -> str:
    """Of a router that has seen nothing yet."""
    converse(direct, "large", FIRST_ORDER)
    reference, engine.bill, bills = engine.bill, 0.0, []
    for order in range(FIRST_ORDER, FIRST_ORDER + conversations):
        converse(routed, CASCADE, order)
        bills.append(engine.bill / reference)
    behind = max((count for count, bill in enumerate(bills, 1) if bill >= count), default=0)
    late = conversations // 4
    cheaper = late / (bills[-1] - bills[-1 - late])
    pays = f"It paid after {behind}." if behind < conversations else "It had not paid yet."
    return f"The last {late} of {conversations} conversations were {cheaper:.2f} times cheaper. {pays}"


@contextmanager
def clients(engine: AgentEngine, effort: str) -> Iterator[tuple[httpx2.Client, httpx2.Client]]:
    """One of the engine, and one of a new router."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--upstream", engine.url, "--cascade", cascade_of("small", "large"), "--state", folder]
        with (
            serve_command(Path(folder), *flags, "--effort", effort, "--mlflow", "off") as (_, url),
            httpx2.Client(base_url=engine.url, timeout=60) as direct,
            httpx2.Client(base_url=url, timeout=60) as routed,
        ):
            yield direct, routed


def first_tokens(
    engine: AgentEngine, direct: httpx2.Client, routed: httpx2.Client, count: int, delay: float
) -> str:
    orders = itertools.count(FIRST_ORDER)

    def timed(stage: str) -> list[list[str]]:
        engine.delay = delay
        rows = list(measure(direct, routed, itertools.islice(orders, count)))
        engine.delay = 0.0
        return [[stage, *row] for row in rows]

    rows = timed("Learning")
    earn_trust(routed, orders)
    rows += timed("Trusted")
    return table(["Stage", "Step", "Answered by", "Direct, ms (p90)", "Cascade, ms (p90)", "Ratio"], rows)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--delay", type=float, default=0.3, help="seconds before the engine's first token")
    parser.add_argument("--conversations", type=int, default=30, help="timed, before and after trust")
    parser.add_argument("--billed", type=int, default=3000, help="conversations whose bill is kept")
    parser.add_argument("--effort", default="medium")
    options = parser.parse_args(arguments)
    engine = AgentEngine(prompt_tokens=PROMPT_TOKENS)
    engine.respond = engine.say
    list_models(engine, {"small": None, "large": None})
    with in_thread(listening(engine)):
        with clients(engine, options.effort) as both:
            print(saving(engine, *both, options.billed), end="\n\n")
        with clients(engine, options.effort) as both:
            print(first_tokens(engine, *both, options.conversations, options.delay))


if __name__ == "__main__":
    main()
