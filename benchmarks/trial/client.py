"""One pass: each question is sent once, and its reply is graded."""

import asyncio
import time
from dataclasses import dataclass, field
from random import Random

import aiohttp

from benchmarks.trial.command import Thinkrate
from benchmarks.trial.grading import Grade, grade
from benchmarks.trial.options import Options
from benchmarks.workload import Question, Sample

CLIENTS = 12
CHECK = "tests"


@dataclass(frozen=True)
class Outcome:
    question: Question
    reference: Sample
    """What the client would have got with no router."""
    grade: Grade | None
    confidence: float | None
    seconds: float

    @property
    def right(self) -> bool:
        return self.grade is not None and self.grade.right

    @property
    def agrees(self) -> bool:
        return self.grade is not None and self.grade.key == self.reference.key


@dataclass(frozen=True)
class Pass:
    outcomes: list[Outcome]
    spent: float
    reference_cost: float
    savings: list[float] = field(default_factory=list)
    """Its reference's cost less its bill, as each reply came."""


@dataclass(frozen=True)
class Client:
    router: Thinkrate
    session: aiohttp.ClientSession
    options: Options

    async def send(self, questions: list[Question], turn: int) -> Pass:
        engine = self.router.engine
        waiting, outcomes = Random(turn).sample(questions, len(questions)), []

        before, reference_cost, savings = engine.billed, 0.0, []

        async def work() -> None:
            nonlocal reference_cost
            while waiting:
                outcomes.append(outcome := await self._ask(waiting.pop(), turn))
                reference_cost += engine.workload.cost(outcome.reference)
                savings.append(reference_cost - (engine.billed - before))

        engine.begin(turn)
        await asyncio.gather(*(work() for _ in range(CLIENTS)))
        await engine.quiet()
        return Pass(outcomes, engine.billed - before, reference_cost, savings)

    async def _ask(self, question: Question, turn: int) -> Outcome:
        body = {"model": self.router.model} | question.request
        if self.options.check:
            body["thinkrate"] = body.get("thinkrate", {}) | {"check": CHECK}
        began = time.monotonic()
        async with self.session.post("/v1/chat/completions", json=body) as response:
            reply = await response.json()
        seconds = time.monotonic() - began
        reference = question.deal(self.router.engine.workload.reference, turn)[0]
        graded = grade(question, reply, self.options.form)
        if graded is None:
            return Outcome(question, reference, None, None, seconds)
        if Random(f"{question.id} {turn}").random() < self.options.feedback:
            feedback = {"id": reply["id"], "reward": int(graded.right)}
            async with self.session.post("/v1/feedback", json=feedback) as response:
                await response.read()
        return Outcome(question, reference, graded, reply["thinkrate"].get("confidence"), seconds)
