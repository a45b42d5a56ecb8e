"""cascadeflow, against a server on loopback that returns the recorded replies and counts their cost.

The `cascade-` workloads have no logprobs, so it judges a draft by its heuristics.
"""

import asyncio
import logging
import os
from typing import NamedTuple

from aiohttp import web

from benchmarks.trial.baselines import Score, mean
from benchmarks.trial.generation import Generation
from benchmarks.workload import Question, Workload


class Outcome(NamedTuple):
    score: Score
    confidence: float | None
    """In the draft, if one was made."""


class Engine:
    """cascadeflow rewrites prompts, so any prompt gets the reply to the question being asked."""

    def __init__(self, workload: Workload) -> None:
        self.workload, self.question, self.spent = workload, workload.questions[0], 0.0

    async def chat(self, request: web.Request) -> web.Response:
        model = (await request.json())["model"]
        sample = self.question.deal(model, 0)[0]
        self.spent += self.workload.cost(sample)
        return web.json_response(Generation({"model": model}, [sample]).whole())


def scores(workload: Workload) -> tuple[Score, list[Score]]:
    """With its defaults; and with each choice of drafter, and each threshold on its own confidence."""
    os.environ |= {"DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1", "NO_PROXY": "127.0.0.1"}
    logging.disable(logging.WARNING)
    tiers, defaults, tuned = list(workload.tiers), [], []
    for place, drafter in enumerate(tiers[:-1]):
        outcomes = asyncio.run(_serve(workload, tiers[place:]))
        defaults.append(mean(outcome.score for outcome in outcomes))
        tuned += _thresholds(workload, drafter, [outcome.confidence for outcome in outcomes])
    return defaults[0], defaults + tuned


async def _serve(workload: Workload, models: list[str]) -> list[Outcome]:
    engine, app = Engine(workload), web.Application(client_max_size=2**26)
    app.router.add_post("/v1/chat/completions", engine.chat)
    runner = web.AppRunner(app)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return await _ask(engine, f"http://127.0.0.1:{runner.addresses[0][1]}/v1", models)
    finally:
        await runner.cleanup()


async def _ask(engine: Engine, url: str, models: list[str]) -> list[Outcome]:
    from cascadeflow import CascadeAgent, ModelConfig

    workload, outcomes = engine.workload, []
    # Only its OpenAI provider calls tools, and that takes its address only once it is made.
    if any("tools" in question.request for question in workload.questions):
        where = {"provider": "openai", "api_key": "unused"}
    else:
        where = {"provider": "vllm", "base_url": url}
    # It orders models by one price. Tiers of one price stay in the order given.
    agent = CascadeAgent([ModelConfig(name=m, cost=sum(workload.tiers[m]) / 2000, **where) for m in models])
    for provider in agent.model_providers.values():
        provider.base_url = url
    for question in workload.questions:
        engine.question, engine.spent = question, 0.0
        messages = question.request["messages"]
        tools = [tool["function"] for tool in question.request.get("tools", ())] or None
        result = await agent.run(messages, max_tokens=32_000, temperature=0, tools=tools, max_steps=1)
        if not engine.spent:
            raise RuntimeError(f"cascadeflow made no call for the question {question.id!r}.")
        writer = models[0] if result.draft_accepted else result.model_used.split("+")[-1]
        confidence = result.metadata.get("draft_confidence") if result.cascaded else None
        outcomes.append(Outcome(Score(engine.spent, question.deal(writer, 0)[0].right), confidence))
    for provider in agent.model_providers.values():
        await provider.client.aclose()
    return outcomes


def _thresholds(workload: Workload, drafter: str, confidences: list[float | None]) -> list[Score]:
    """What it would score if it accepted every draft above a confidence, for each one that was seen."""

    def alone(question: Question, tier: str) -> Score:
        sample = question.deal(tier, 0)[0]
        return Score(workload.cost(sample), sample.right)

    def one(least: float, confidence: float | None, draft: Score, reference: Score) -> Score:
        if confidence is None:
            return reference
        return draft if confidence >= least else Score(draft.cost + reference.cost, reference.accuracy)

    rows = [
        (confidence, alone(question, drafter), alone(question, workload.reference))
        for question, confidence in zip(workload.questions, confidences, strict=True)
    ]
    levels = {0.0, *(round(confidence, 2) for confidence in confidences if confidence is not None)}
    return [mean(one(least, *row) for row in rows) for least in levels]
