"""Audits: after the reply, a request's samples run to their ends and are joined by more."""

import asyncio
import time
from collections import Counter as Votes
from collections.abc import Callable
from random import Random

from msgspec.structs import replace
from prometheus_client import Counter

from thinkrate.policies.calls import Call
from thinkrate.policies.episode import Episode, QueryContext
from thinkrate.policies.ledger import Limits
from thinkrate.policies.strategies.vote import Vote
from thinkrate.router.execution.live import LiveDriver
from thinkrate.router.execution.replies.reply import Reply
from thinkrate.router.execution.requests.chunk_sizes import MOST
from thinkrate.router.execution.sampler import Sampler
from thinkrate.router.execution.tiers import Samplers
from thinkrate.router.learning.background import BackgroundTasks
from thinkrate.router.learning.bandit.rewards import AUDIT_SAMPLES
from thinkrate.router.learning.log.answer_names import AnswerNames
from thinkrate.router.learning.log.writer import LogWriter
from thinkrate.router.learning.versions.serving import unconstrained
from thinkrate.router.outcomes.entries import Audit, Logged
from thinkrate.router.outcomes.shared import Shared
from thinkrate.router.plan import Plan
from thinkrate.router.planner import observe
from thinkrate.router.query import Query
from thinkrate.router.run import Run
from thinkrate.router.tasks.task import Served

RUNNING = 4
"""The most audits that one process runs at a time."""
POLITE_WAVE = 2
"""Samples started at a time, when it is idle, on an engine that has no priorities."""
IDLE_SECONDS = 30
"""How long such a wave waits for that."""
IDLE_POLL = 0.05
SECONDS = 3600
"""After this long an audit is broken off."""
HOUR = 3600


class Auditor:
    def __init__(
        self,
        share: float,
        allowance: int,
        shared: Shared,
        writer: LogWriter,
        done: Counter,
        spent: Counter,
    ) -> None:
        self._share, self._allowance, self._shared, self._writer = share, allowance, shared, writer
        self._done, self._spent = done, spent
        self.observers: list[Callable[[Run, int], None]] = []
        """Each is shown every audit as it ends, with the tokens that it added."""
        self._running = BackgroundTasks()
        self._reserved = 0
        self._random = Random()

    def draw(self, query: Query, plan: Plan) -> Plan:
        """Before any token and whatever the arm, so that audits are a fair sample of requests."""
        if self._random.random() >= self._share or not unconstrained(query, plan) or query.options.samples:
            return plan
        if len(self._running) < RUNNING and self._left() > AUDIT_SAMPLES * (plan.context.typical or 0):
            return replace(plan, audit=True, signals=plan.signals | {"text"})
        self._done.labels("skipped").inc()
        return plan

    def start(self, run: Run, episode: Logged, names: AnswerNames) -> None:
        self._running.start(self._audit(run, episode, names, len(self._running) < RUNNING))

    async def stop(self) -> None:
        await self._running.stop()

    async def _audit(self, run: Run, episode: Logged, names: AnswerNames, may_deepen: bool) -> None:
        own, audit = run.driver.sampler, Audit(id=run.id, tokens=0)
        try:
            async with asyncio.timeout(SECONDS):
                replies = await self._deepen(run, audit) if may_deepen else {}
            if len(replies) >= AUDIT_SAMPLES:
                _fill(audit, list(replies.values()), names, episode.answer)
                _update_task(run, replies)
                asked = "\0".join(text for _, text in run.query.turns)
                audit.question = names.key.sign(b"question", asked.encode(), 8).hex()
        except TimeoutError:
            pass
        finally:
            run.driver.close()
            self._charge(
                audit, sum(max(0, reply.tokens - call.tokens) for call, reply in own.replies.items())
            )
            self._done.labels("finished" if audit.samples else "broken off").inc()
            self._writer.add(audit)
            for show in self.observers:
                show(run, audit.tokens)

    async def _deepen(self, run: Run, audit: Audit) -> dict[Call, Reply]:
        own, limit = run.driver.sampler, run.ledger.limits.sample
        for call, task in run.driver.tasks.items():
            if not call.spec.plain:
                task.cancel()
        await asyncio.gather(*(task for call, task in run.driver.tasks.items() if call.spec.plain))
        replies, started = _whole(own.replies, limit), len(run.ledger.calls)
        ample = max(self._allowance // RUNNING, 2 * AUDIT_SAMPLES * run.ledger.spent)
        while (missing := AUDIT_SAMPLES - len(replies)) > 0:
            engine = own.engine
            if engine.provider.low_priority is None:
                missing, patience = min(missing, POLITE_WAVE), time.monotonic() + IDLE_SECONDS
                while engine.in_flight and time.monotonic() < patience:  # noqa: ASYNC110
                    await asyncio.sleep(IDLE_POLL)
            if (budget := min(self._left(), ample)) < 1:
                break
            call_options = replace(
                own.call_options, chunk=MOST, first_chunk=0, first_seed=started, background=True
            )
            sampler = Sampler(run.query, own.fleet, engine, own.reader, call_options)
            wave = Episode.begin(Vote(samples=missing, wait=True), QueryContext(), Limits(budget, limit))
            self._reserved += budget
            try:
                await LiveDriver(wave, sampler, sampler_for=Samplers(run.query, sampler, sampled=True)).run()
            finally:
                self._reserved -= budget
                self._charge(audit, wave.ledger.spent)
            replies, started = replies | (made := _whole(sampler.replies, limit)), started + missing
            if len(made) < missing:
                break
        return replies

    def _left(self) -> int:
        return int(self._allowance - self._shared.counter(_counter()[0]) - self._reserved)

    def _charge(self, audit: Audit, tokens: int) -> None:
        name, expires = _counter()
        audit.tokens += tokens
        self._spent.inc(tokens)
        self._shared.add(name, tokens, expires)


def _counter() -> tuple[str, float]:
    hour = int(time.time() // HOUR)
    return f"audit-tokens:{hour}", (hour + 1) * HOUR


def _whole(replies: dict[Call, Reply], limit: int | None) -> dict[Call, Reply]:
    """The plain samples that ended as the caller's own would, and were not cut short by a budget."""
    return {
        call: reply
        for call, reply in replies.items()
        if call.spec.plain
        and (
            reply.end == "finished"
            or (reply.end == "cut" and (call.limit == limit or reply.tokens != call.limit))
        )
    }


def _update_task(run: Run, replies: dict[Call, Reply]) -> None:
    """The ledger still has as cancelled those samples that the audit let run on."""
    calls = {
        call: replace(
            call, state=reply.end, tokens=reply.tokens, answer=reply.answer, group=reply.group, start=0
        )
        for call, reply in replies.items()
    }
    chosen = run.outcome.call and calls.get(run.outcome.call)
    run.plan.task.learn(
        Served(observe(run.query, run.plan, list(calls.values()), chosen, run.id, audit=True), True)
    )


def _fill(audit: Audit, replies: list[Reply], names: AnswerNames, returned: str | None) -> None:
    for reply in replies:
        sample = reply.sample(text=names.text)
        sample.answer = names.of(reply.answer, reply.group)
        audit.samples.append(sample)
    audit.names = names.by_hash
    if votes := Votes(sample.answer for sample in audit.samples if sample.answer is not None):
        winners = [answer for answer, count in votes.items() if count == max(votes.values())]
        audit.agreement = (returned in winners) / len(winners)
