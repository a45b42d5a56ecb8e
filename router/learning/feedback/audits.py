"""A vote's audit: after the reply, a request's samples run to their ends and are joined by more."""

import asyncio
import time
from collections import Counter as Votes
from functools import partial
from random import Random

from msgspec.structs import replace
from prometheus_client import Counter

from thinkrate.policies.calls import Call
from thinkrate.policies.ledger import Limits
from thinkrate.router.audits.calls import add_cost
from thinkrate.router.audits.queue import AuditQueue
from thinkrate.router.execution.charges import Charge
from thinkrate.router.execution.replies.reply import Reply
from thinkrate.router.learning.bandit.rewards import AUDIT_SAMPLES
from thinkrate.router.learning.feedback.allowance import AuditAllowance
from thinkrate.router.learning.log.answer_names import AnswerNames
from thinkrate.router.learning.more_samples import more_samples
from thinkrate.router.learning.versions.serving import unconstrained
from thinkrate.router.outcomes.entries import Audit, Logged
from thinkrate.router.plan import Plan
from thinkrate.router.planner import observe
from thinkrate.router.query import Query
from thinkrate.router.run import Run
from thinkrate.router.tasks.task import Served

RUNNING = 4
"""The most of these that one process runs at a time."""
POLITE_WAVE = 2
"""Samples started at a time, when it is idle, on an engine that has no priorities."""
IDLE_SECONDS = 30
"""How long such a wave waits for that."""
IDLE_POLL = 0.05


class VoteAudits:
    def __init__(self, share: float, allowance: AuditAllowance, queue: AuditQueue, done: Counter) -> None:
        self._share, self._allowance, self._queue, self._done = share, allowance, queue, done
        self._running = 0
        self._random = Random()

    def draw(self, query: Query, plan: Plan) -> Plan:
        """Before any token and whatever the arm, so that audits are a fair sample of requests."""
        if not self._share or not unconstrained(query, plan) or query.options.samples:
            return plan
        drawn = self._random.random() < self._share
        if self._running >= RUNNING or self._allowance.left <= AUDIT_SAMPLES * (plan.context.typical or 0):
            self._done.labels("skipped").inc(drawn)
            return plan
        signals = plan.signals | {"text"} if drawn else plan.signals
        return replace(plan, audit=drawn, audit_chance=self._share, signals=signals)

    def start(self, run: Run, episode: Logged, names: AnswerNames) -> None:
        self._running += 1
        self._queue.start(
            run, partial(self._audit, run, episode, names, self._running <= RUNNING), at_once=True
        )

    async def _audit(
        self, run: Run, episode: Logged, names: AnswerNames, may_deepen: bool, audit: Audit
    ) -> None:
        try:
            replies = await self._deepen(run, audit) if may_deepen else {}
            if len(replies) >= AUDIT_SAMPLES:
                _fill(audit, list(replies.values()), names, episode.answer)
                _update_task(run, replies)
                asked = "\0".join(text for _, text in run.query.turns)
                audit.question = names.key.sign(b"question", asked.encode(), 8).hex()
        finally:
            self._running -= 1
            run.driver.close()
            # The request's own samples ran on past what it was charged for.
            more = sum(max(0, reply.tokens - call.tokens) for call, reply in run.replies.items())
            add_cost(audit, run, [Charge(completion=more)])

    async def _deepen(self, run: Run, audit: Audit) -> dict[Call, Reply]:
        own, limit = run.driver.sampler, run.ledger.limits.sample
        for call, task in run.driver.tasks.items():
            if not call.spec.plain:
                task.cancel()
        await asyncio.gather(*(task for call, task in run.driver.tasks.items() if call.spec.plain))
        replies, started = _whole(own.replies, limit), len(run.ledger.calls)
        ample = max(self._allowance.tokens // RUNNING, 2 * AUDIT_SAMPLES * run.ledger.spent)
        while (missing := AUDIT_SAMPLES - len(replies)) > 0:
            engine = own.engine
            if engine.provider.low_priority is None:
                missing, patience = min(missing, POLITE_WAVE), time.monotonic() + IDLE_SECONDS
                while engine.in_flight and time.monotonic() < patience:  # noqa: ASYNC110
                    await asyncio.sleep(IDLE_POLL)
            if (budget := min(self._allowance.left - audit.tokens, ample)) < 1:
                break
            with self._allowance.reserving(budget):
                driver = await more_samples(run, audit, missing, Limits(budget, limit), started)
            replies, started = replies | (made := _whole(driver.sampler.replies, limit)), started + missing
            if len(made) < missing:
                break
        return replies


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
