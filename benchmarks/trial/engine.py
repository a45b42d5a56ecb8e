"""An engine that deals recorded samples on a token clock, and keeps the bill.

It refuses a prompt that was not recorded. Nothing is sent before its time, so a router cannot see ahead, and
a call that is cancelled pays for its prompt and for the tokens made so far.
"""

import asyncio
import json
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from statistics import fmean

from aiohttp import web

from benchmarks.trial import judge
from benchmarks.trial.generation import Generation
from benchmarks.workload import Json, Question, Sample, Workload, prompt_of

REPLY_SECONDS = 0.08
"""How long the reference's mean reply takes. Every tier makes tokens at that speed."""
QUIET_SECONDS = 0.2
MOST_QUIET_WAITS = 50
HUNG_UP = 499


class Engine:
    def __init__(self, workload: Workload, blind_judge: bool = False) -> None:
        self.workload, self.blind_judge = workload, blind_judge
        self.url = ""
        self.billed = 0.0
        self._questions = {prompt_of(question.request): question for question in workload.questions}
        # Where there are right answers, a judge that knew the grades would be better than its model.
        self._judges = not any(question.answer for question in workload.questions)
        lengths = [question.deal(workload.reference, 0)[0].tokens for question in workload.questions]
        self._token_seconds = REPLY_SECONDS / fmean(lengths)
        self._open = 0
        self.begin(0)

    def begin(self, turn: int) -> None:
        """Start a pass, which has a deal of its own."""
        self._turn = turn
        self._dealt: Counter[tuple[str, str]] = Counter()

    async def quiet(self) -> None:
        """Wait for audits, which outlast their requests."""
        for _ in range(MOST_QUIET_WAITS):
            before = self.billed
            await asyncio.sleep(QUIET_SECONDS)
            if not self._open and self.billed == before:
                return

    @asynccontextmanager
    async def running(self) -> AsyncIterator["Engine"]:
        app = web.Application(client_max_size=2**26)
        app.router.add_get("/v1/models", self._models)
        app.router.add_post("/v1/chat/completions", self._chat)
        app.router.add_post("/verify", self._verify)
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
            self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
            yield self
        finally:
            await runner.cleanup()

    async def _models(self, request: web.Request) -> web.Response:
        model = {"object": "model", "owned_by": "vllm", "max_model_len": 2**18}
        models = [model | {"id": tier} for tier in self.workload.tiers]
        return web.json_response({"object": "list", "data": models})

    async def _verify(self, request: web.Request) -> web.Response:
        body = await request.json()
        question = self._questions[prompt_of({"messages": body["messages"]})]
        scores = [float(judge.passes(question, each["text"])) for each in body["candidates"]]
        return web.json_response({"scores": scores})

    async def _chat(self, request: web.Request) -> web.StreamResponse:
        body = await request.json()
        question = self._questions.get(prompt_of(body))
        samples = self._deal(question, body) if question else self._judge(body)
        if not samples:
            error = {"message": "The workload has no reply of this model to this prompt.", "code": 400}
            return web.json_response({"error": error}, status=400)
        generation, began = Generation(body, samples), time.monotonic()
        self._open += 1
        try:
            return await self._send(request, generation, began)
        except ConnectionError:
            return web.Response(status=HUNG_UP)
        finally:
            self._open -= 1
            made = (time.monotonic() - began) / self._token_seconds
            for sample, length in zip(samples, generation.lengths, strict=True):
                self.billed += self.workload.cost(sample, min(length, made))

    def _deal(self, question: Question, body: Json) -> list[Sample]:
        """The next samples of this pass. Once they run out, they repeat."""
        tier, count = body.get("model", ""), body.get("n") or 1
        order, dealt = question.deal(tier, self._turn), self._dealt[question.id, tier]
        self._dealt[question.id, tier] += count
        return [order[place % len(order)] for place in range(dealt, dealt + count)] if order else []

    def _judge(self, body: Json) -> list[Sample]:
        """The reference's verdict, if this is a judge's request about a recorded question."""
        if not self._judges or body.get("model") != self.workload.reference:
            return []
        try:
            pair = json.loads(body["messages"][-1]["content"])
            question = self._questions[prompt_of({"messages": pair["messages"]})]
            verdict = "tie" if self.blind_judge else judge.verdict(question, pair["first"], pair["second"])
            text, prompt_tokens, tokens = judge.reply_to(body, verdict)
        except (KeyError, TypeError, ValueError):
            return []
        return [Sample(body["model"], text, prompt_tokens, tokens, None, False)] * (body.get("n") or 1)

    async def _send(self, request: web.Request, generation: Generation, began: float) -> web.StreamResponse:
        async def reach(tokens: int) -> None:
            await asyncio.sleep(began + tokens * self._token_seconds - time.monotonic())

        if not generation.body.get("stream"):
            await reach(max(generation.lengths))
            return web.json_response(generation.whole())
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        sent = 0
        for tick in generation.ticks():
            await reach(tick)
            await response.write(f"data: {json.dumps(generation.chunk(sent, tick))}\n\n".encode())
            sent = tick
        await response.write_eof(b"data: [DONE]\n\n")
        return response
