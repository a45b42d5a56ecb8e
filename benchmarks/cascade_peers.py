"""cascadeflow, and a fixed agreement cascade, on recordings of several tiers.

    uv venv peer && uv pip install --python peer cascadeflow==1.2.0
    peer/bin/python benchmarks/cascade_peers.py FILES...

A file's first line has each tier's `tiers` prices, and each other line a `request` with its `samples`.
cascadeflow talks to a server on loopback, which returns the recorded reply and counts the
cost. The recordings have no log-probabilities, so cascadeflow judges drafts by its heuristics.

Each cell is how many times cheaper than the last tier alone, and the points of accuracy gained. "Tuned" is
the cheapest result within half a point of the last tier, over every choice of drafter and every threshold on
cascadeflow's own confidence, chosen in hindsight on the same questions. No user could count on as much.
"""

import argparse
import asyncio
import gzip
import json
import logging
import os
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any, NamedTuple

os.environ |= {"DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1", "NO_PROXY": "127.0.0.1"}

from cascadeflow import CascadeAgent, ModelConfig

Row = dict[str, Any]
TOLERANCE = 0.005


class Result(NamedTuple):
    cost: float
    right: float
    confidence: float | None = None
    """In the draft, if one was made."""


class Engine:
    """Answers every request with the present question's first sample of the model that is named."""

    def __init__(self, prices: dict[str, list[float]]) -> None:
        self.prices, self.question, self.spent = prices, {}, 0.0

    def sample(self, question: Row, model: str) -> Row:
        return next(sample for sample in question["samples"] if sample["model"] == model)

    def alone(self, question: Row, model: str) -> Result:
        sample, (prompt, completion) = self.sample(question, model), self.prices[model]
        return Result(prompt * sample["prompt_tokens"] + completion * sample["tokens"], sample["right"])

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while await reader.readline():
            head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
            length = int(head.partition("content-length:")[2].split()[0])
            body = json.dumps(self._reply(json.loads(await reader.readexactly(length))["model"])).encode()
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        writer.close()

    def _reply(self, model: str) -> Row:
        sample = self.sample(self.question, model)
        self.spent += self.alone(self.question, model).cost
        calls = [{"id": "call", "type": "function", "function": call} for call in sample.get("calls") or ()]
        message = {"role": "assistant", "content": sample["text"], "tool_calls": calls}
        prompt, completion = sample["prompt_tokens"], sample["tokens"]
        return {
            "choices": [{"message": message, "finish_reason": "tool_calls" if calls else "stop"}],
            "usage": {
                "prompt_tokens": prompt,
                "completion_tokens": completion,
                "total_tokens": prompt + completion,
            },
        }


async def cascadeflow(engine: Engine, models: list[str], questions: list[Row]) -> list[Result]:
    server = await asyncio.start_server(engine.serve, "127.0.0.1")
    url, results = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", []
    # Only its OpenAI provider calls tools, and that takes its address only once it is made.
    calls_tools = any("tools" in question["request"] for question in questions)
    where = (
        {"provider": "openai", "api_key": "unused"} if calls_tools else {"provider": "vllm", "base_url": url}
    )
    # It orders models by one price. Tiers of one price stay in the order given.
    agent = CascadeAgent([ModelConfig(name=m, cost=sum(engine.prices[m]) / 2000, **where) for m in models])
    for provider in agent.model_providers.values():
        provider.base_url = url
    for question in questions:
        engine.question, engine.spent, request = question, 0.0, question["request"]
        tools = [tool["function"] for tool in request.get("tools", ())] or None
        result = await agent.run(
            request["messages"], max_tokens=32_000, temperature=0, tools=tools, max_steps=1
        )
        if not engine.spent:
            raise RuntimeError(f"cascadeflow made no call for the question {question['id']!r}.")
        writer = models[0] if result.draft_accepted else result.model_used.split("+")[-1]
        confidence = result.metadata.get("draft_confidence") if result.cascaded else None
        results.append(Result(engine.spent, engine.alone(question, writer).right, confidence))
    for provider in agent.model_providers.values():
        await provider.client.aclose()
    server.close()
    await asyncio.sleep(0.1)  # Lets the server see that its connections have closed.
    return results


def thresholds(
    engine: Engine, models: list[str], questions: list[Row], results: list[Result]
) -> list[Result]:
    """The mean result of accepting every draft above a confidence, at each confidence that was seen."""
    rows = [
        (result.confidence, engine.alone(question, models[0]), engine.alone(question, models[-1]))
        for question, result in zip(questions, results, strict=True)
    ]

    def one(least: float, confidence: float | None, draft: Result, reference: Result) -> Result:
        if confidence is None:
            return reference
        return draft if confidence >= least else Result(draft.cost + reference.cost, reference.right)

    levels = {round(confidence, 2) for confidence, _, _ in rows if confidence is not None}
    return [mean([one(least, *row) for row in rows]) for least in {0.0, *levels}]


def agreement(engine: Engine, question: Row) -> Result:
    """Ask the tiers in turn until two agree. Otherwise the last one answers."""
    cost, keys = 0.0, []
    for model in engine.prices:
        own, key = engine.alone(question, model), engine.sample(question, model)["key"]
        cost += own.cost
        if key is not None and key in keys:
            break
        keys.append(key)
    return Result(cost, own.right)


def mean(results: list[Result]) -> Result:
    return Result(fmean(each.cost for each in results), fmean(each.right for each in results))


async def compare(path: Path) -> list[tuple[float, float]]:
    with gzip.open(path, "rt") as file:
        header, *questions = map(json.loads, file)
    engine = Engine(header["tiers"])
    *cheap, last = engine.prices
    reference = mean([engine.alone(question, last) for question in questions])
    tried, defaults = [reference], []
    for place in range(len(cheap)):
        models = [*cheap[place:], last]
        results = await cascadeflow(engine, models, questions)
        defaults.append(mean(results))
        tried += [defaults[-1], *thresholds(engine, models, questions, results)]
    tuned = min(each for each in tried if each.right >= reference.right - TOLERANCE)
    fixed = mean([agreement(engine, question) for question in questions])
    return [
        (reference.cost / each.cost, 100 * (each.right - reference.right))
        for each in (defaults[0], tuned, fixed)
    ]


def show(name: str, cells: list[tuple[float, float]]) -> None:
    print(f"| {name} | {' | '.join(f'{times:.2f}, {points:+.1f}' for times, points in cells)} |", flush=True)


async def main(files: list[Path]) -> None:
    print("| Workload | cascadeflow | cascadeflow, tuned | Until two tiers agree |\n|---|---|---|---|")
    rows = []
    for path in files:
        rows.append(await compare(path))
        show(path.name.split(".")[0], rows[-1])
    columns = [list(zip(*column, strict=True)) for column in zip(*rows, strict=True)]
    show("Mean", [(geometric_mean(times), fmean(points)) for times, points in columns])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("files", nargs="+", type=Path)
    logging.disable(logging.WARNING)
    asyncio.run(main(parser.parse_args().files))
