"""Tries an engine with small requests, made as the router makes them, and says what works."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from copy import copy
from typing import Any, Literal, NamedTuple

from thinkrate.estimators.answers.thinking import split_thinking
from thinkrate.router.core import Router
from thinkrate.router.engines.client import Engine, EngineError, Json
from thinkrate.router.engines.fleet import Fleet
from thinkrate.router.execution.relay import SendChunk
from thinkrate.router.execution.replies.reply import Reply
from thinkrate.router.execution.sampler import ONLY_REASONING
from thinkrate.router.query import Query
from thinkrate.router.run import Run

CheckStatus = Literal["yes", "no", "unknown", "fault"]
"""`no` is something that the engine lacks, and `fault` something that is set up wrongly."""
Found = tuple[CheckStatus, str]
Trials = Mapping[str, Callable[[], Awaitable[Found]]]

STORY = "Invent a strange name for a ship, then tell a long story about it."
SUM = "What is 2 + 3? Reply with the number alone."
TOOL = {"type": "function", "function": {"name": "now", "parameters": {"type": "object", "properties": {}}}}
SCHEMA = {
    "type": "object",
    "properties": {"even": {"type": "boolean"}},
    "required": ["even"],
    "additionalProperties": False,
}
JSON_FORMAT = {"type": "json_schema", "json_schema": {"name": "parity", "strict": True, "schema": SCHEMA}}
SAMPLES = 4
SHORT, THOUGHT, ENDLESS = 24, 512, 4096
"""Token limits: of most trials, of one that must reach its answer, and of the one that is cancelled."""
CANCEL_SECONDS = 10.0


class CheckResult(NamedTuple):
    topic: str
    verdict: CheckStatus
    detail: str


async def results_of(essential: Trials, others: Trials) -> AsyncIterator[CheckResult]:
    """A refusal of one of the `others` is something that it lacks, and no fault."""
    for topic, trial in {**essential, **others}.items():
        try:
            verdict, detail = await trial()
        except EngineError as error:
            lacking = error.refused and topic not in essential
            verdict, detail = ("no", f"Refused: {error}") if lacking else ("fault", str(error))
        yield CheckResult(topic, verdict, detail)
        if verdict == "fault" and topic in essential:
            return


def kept_to_schema(reply: Reply) -> Found:
    if reply.end != "finished":
        return "unknown", "The reply did not end within the trial's limit."
    if reply.answer in ('{"even":true}', '{"even":false}'):
        return "yes", "The reply kept to the schema."
    return "no", "It accepted a schema and ignored it."


class EngineCheck:
    def __init__(self, router: Router, engine: Engine, model: str | None) -> None:
        """Examine one of a router's engines, on a model or else the first that it lists."""
        self.engine, self.model = engine, model or next(iter(engine.models), "")
        self.down = router.fleet.down.get(engine)
        self.router = copy(router)
        self.router.fleet = Fleet([engine])

    def findings(self) -> AsyncIterator[CheckResult]:
        essential = {"Connection": self.connection, "Chat": self.chat}
        others = {
            "Token limit": self.limit,
            "Samples differ": self.variety,
            "Samples run together": self.concurrency,
            "Seeds": self.seeds,
            "Running token count": self.running_count,
            "Reasoning": self.reasoning,
            "Log-probabilities": self.logprobs,
            "Tools": self.tools,
            "JSON schemas": self.schemas,
            "Raw continuation": self.continuation,
            "Load metrics": self.load,
            "Cancelling": self.cancelling,
        }
        return results_of(essential, others)

    async def connection(self) -> Found:
        engine = self.engine
        if self.down is not None:
            raise self.down
        if not self.model:
            return "fault", "It lists no model. Name one with --model."
        window = engine.window(self.model)
        size = f"a window of {window:,} tokens" if window else "no stated window"
        advice = (
            " If it bills by the token, give --engine hosted." if engine.provider.kind == "generic" else ""
        )
        return "yes", f"Kind {engine.provider.kind}, serving {self.model} with {size}.{advice}"

    async def chat(self) -> Found:
        if (await self._ask(STORY, max_tokens=SHORT)).chosen[0].counted:
            return "yes", "It answers, and reports its usage."
        return "yes", "It answers, but reports no usage, so token counts are estimates."

    async def limit(self) -> Found:
        run = await self._ask(STORY, max_completion_tokens=5)
        if (tokens := run.chosen[0].tokens) > (5 if run.chosen[0].counted else 15):
            advice = "Name its kind with --engine: some read only `max_tokens`."
            return "fault", f"It made {tokens} tokens under a limit of 5, so budgets cannot hold. {advice}"
        return "yes", "It stops where it is told to."

    async def variety(self) -> Found:
        if not any(texts := await self._texts()):
            return "unknown", "It showed no text within the trial's limit."
        if len(texts) > 1:
            return "yes", f"{len(texts)} of {SAMPLES} are distinct."
        if len(await self._texts(temperature=1)) > 1:
            cause = "Its default is greedy: raise the default temperature, or have clients send one."
        else:
            cause = "Even at temperature 1: look for greedy decoding, a fixed seed or a response cache."
        return "fault", f"All {SAMPLES} are the same, so a vote would pay for copies. {cause}"

    async def concurrency(self) -> Found:
        order: list[int] = []
        await self._ask(STORY, lambda _, index: order.append(index), n=SAMPLES, max_tokens=SHORT)
        if len(order) <= SAMPLES:
            return "unknown", "Each sample came in one piece."
        if len(list(itertools.groupby(order))) > SAMPLES:
            return "yes", "Their tokens arrive interleaved."
        return "fault", (
            "They arrive one after another, so a vote is slow and a race saves nothing. Allow more at once "
            "(OLLAMA_NUM_PARALLEL, --parallel, --max-num-seqs), or stop a proxy from buffering streams."
        )

    async def seeds(self) -> Found:
        first, second = [await self._texts(n=1, seed=7) for _ in range(2)]
        if first == second:
            return "yes", "A seed repeats its sample."
        return "no", "The same seed gave two samples, so seeded requests do not repeat."

    async def running_count(self) -> Found:
        counted: list[bool] = []

        def note(run: Run, _: int) -> None:
            counted.extend(reply.counted for reply in run.replies.values())

        await self._ask(STORY, note, max_tokens=SHORT)
        if any(counted[:-1]):
            return "yes", "Cancelled samples are counted by the engine."
        return "no", "The tokens of cancelled samples are estimated from their text."

    async def reasoning(self) -> Found:
        run = await self._ask(SUM, max_tokens=min(THOUGHT, self._room()))
        reply = run.chosen[0]
        if ONLY_REASONING in run.driver.sampler.warnings:
            return (
                "fault",
                "The whole reply was filed as reasoning. Its reasoning parser does not suit the model.",
            )
        if reply.reasoning:
            return "yes", "Thinking comes in a field of its own."
        if split_thinking(reply.text())[0]:
            return "fault", (
                "Thinking is left in the content, where clients take it for the answer. Give the engine "
                "a reasoning parser (--reasoning-parser, or --reasoning-format for llama.cpp)."
            )
        return "no", "The model showed no thinking."

    async def logprobs(self) -> Found:
        if (await self._ask(STORY, logprobs=True, max_tokens=4)).chosen[0].logprobs.get("content"):
            return "yes", "A policy can read each sample's confidence."
        return "no", "It sent none, so a policy cannot read a sample's confidence."

    async def tools(self) -> Found:
        await self._ask("What time is it?", tools=[TOOL], max_tokens=4)
        return "yes", "It accepts them."

    async def schemas(self) -> Found:
        run = await self._ask(
            "Is 4 even?", response_format=JSON_FORMAT, max_tokens=min(THOUGHT, self._room())
        )
        return kept_to_schema(run.chosen[0])

    async def continuation(self) -> Found:
        if (render := self.engine.provider_for(self.model).render) is None:
            return "no", "Strategies that continue a sample's text are refused."
        await self.engine.fetch(f"/{render}", self._body(STORY))
        await self.engine.fetch("/v1/completions", {"model": self.model, "prompt": STORY, "max_tokens": 1})
        return "yes", "Strategies can continue a sample's text."

    async def load(self) -> Found:
        if await self._running() is None:
            return "no", (
                "Load is judged from the router's own calls. "
                "llama.cpp needs --metrics, and SGLang --enable-metrics."
            )
        return "yes", "The price of tokens follows its queue."

    async def cancelling(self) -> Found:
        if (others := await self._settle()) != 0:
            why = "it serves no load metrics" if others is None else "it is busy with other requests"
            return "unknown", f"Not tried, since {why}."
        limit, times, flowing = min(ENDLESS, self._room()), [], asyncio.Event()

        def note(*_: object) -> None:
            times.append(time.monotonic())
            if len(times) >= SHORT:
                flowing.set()

        async with asyncio.TaskGroup() as tasks:
            sample = tasks.create_task(self._ask(STORY, note, max_tokens=limit, ignore_eos=True))
            sample.add_done_callback(lambda _: flowing.set())
            await flowing.wait()
            seen = await self._running()
            cancelled = sample.cancel()
        left = time.monotonic()
        if not (seen and cancelled):
            return "unknown", "The sample was not seen running."
        if await self._settle():
            return "fault", (
                f"A sample still ran {CANCEL_SECONDS:.0f} s after its connection closed, so stopping early "
                "saves nothing. Look for a proxy that keeps the connection open."
            )
        if time.monotonic() - left > (times[-1] - times[0]) / len(times) * (limit - len(times)) / 2:
            return "unknown", "The sample may have ended by itself."
        return "yes", "Closing a connection stops its sample."

    async def _settle(self) -> float | None:
        """Give the engine time to fall idle, and return how many requests it is then running."""
        deadline = time.monotonic() + CANCEL_SECONDS
        while (running := await self._running()) and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        return running

    async def _running(self) -> float | None:
        await self.engine.read_load()
        reading = self.engine.load.reading
        return None if reading is None else reading.running

    def _room(self) -> int:
        return (self.engine.window(self.model) or 2 * ENDLESS) // 2

    async def _texts(self, n: int = SAMPLES, **fields: Any) -> set[str]:
        run = await self._ask(STORY, n=n, max_tokens=SHORT, **fields)
        return {reply.full_text for reply in run.chosen}

    def _body(self, prompt: str) -> Json:
        return {"model": self.model, "messages": [{"role": "user", "content": prompt}]}

    async def _ask(
        self, prompt: str, on_chunk: Callable[[Run, int], None] | None = None, **fields: Any
    ) -> Run:
        def watch(run: Run) -> SendChunk:
            async def relay(index: int, _: Json) -> None:
                assert on_chunk is not None
                on_chunk(run, index)

            return relay

        query = Query.parse(self._body(prompt) | fields | {"thinkrate": {"strategy": "single"}})
        return await self.router.route(query, watch if on_chunk else None)
