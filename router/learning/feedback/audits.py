"""A vote's audit: after the reply, a request's samples run to their ends and are joined by more."""

import asyncio
import time
from collections import Counter as Votes
from functools import partial
from random import Random

from msgspec.structs import replace
from prometheus_client import Counter

from thinkrate.policies.calls import Call
from thinkrate.policies.cascade.news import VoteFinished
from thinkrate.policies.guard.votes import audit_chance, lead_of, loss_of, still_needed
from thinkrate.policies.ledger import Limits
from thinkrate.router.audits.calls import add_cost
from thinkrate.router.audits.queue import AuditQueue
from thinkrate.router.execution.charges import Charge
from thinkrate.router.execution.replies.reply import Reply
from thinkrate.router.gate import Verdict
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

_Replies = dict[Call, Reply]


class VoteAudits:
    """A deep audit teaches the bandit and the learner. Any audit of a matched vote tells the guard too."""

    def __init__(
        self, share: float, allowance: AuditAllowance, queue: AuditQueue, done: Counter, *, guard: bool
    ) -> None:
        self._share, self._allowance, self._queue, self._done = share, allowance, queue, done
        self._guard, self._running = guard, 0
        self._random = Random()

    def draw(self, query: Query, plan: Plan) -> Plan:
        """Before any token and whatever the arm, so that audits are a fair sample of requests."""
        place = self._random.random()
        deep = self._share if unconstrained(query, plan) and not query.options.samples else 0.0
        if self._running >= RUNNING or self._allowance.left <= AUDIT_SAMPLES * (plan.context.typical or 0):
            if place < deep:
                self._done.labels("skipped").inc()
            deep = 0.0
        if not (chance := max(deep, self._guard_chance(plan))):
            return plan
        signals = plan.signals | {"text"} if place < deep else plan.signals
        return replace(
            plan, audit=place < chance, deep_audit=place < deep, audit_chance=chance, signals=signals
        )

    def start(self, run: Run, episode: Logged, names: AnswerNames) -> None:
        self._running += 1
        deep = run.plan.deep_audit and self._running <= RUNNING
        self._queue.start(run, partial(self._audit, run, episode, names, deep), at_once=run.plan.deep_audit)

    def _guard_chance(self, plan: Plan) -> float:
        if not (self._guard and _may_stop_early(plan)):
            return 0.0
        state, size = plan.task.state, plan.reference_votes
        chance = audit_chance(size, lone=state.history.never_differs)
        # Audits that are running will soon settle a suspicion, and a busy task would draw hundreds meanwhile.
        if size in state.trust.votes and self._running < RUNNING:
            chance *= state.trust.votes[size].watch.urgency
        return min(chance, 1.0)

    async def _audit(self, run: Run, episode: Logged, names: AnswerNames, deep: bool, audit: Audit) -> None:
        try:
            guarded = _may_stop_early(run.plan)
            replies = await _own_samples(run) if deep or guarded else {}
            made = len(run.ledger.calls)
            if deep:
                replies, made = await self._deepen(run, audit, replies, made)
            if deep and len(replies) >= AUDIT_SAMPLES:
                _fill(audit, list(replies.values()), names, episode.answer)
                _update_task(run, replies)
                asked = "\0".join(text for _, text in run.query.turns)
                audit.question = names.key.sign(b"question", asked.encode(), 8).hex()
            if guarded:
                await _finish_vote(run, audit, replies, made)
        finally:
            self._running -= 1
            run.driver.close()
            # The request's own samples ran on past what it was charged for.
            more = sum(max(0, reply.tokens - call.tokens) for call, reply in run.replies.items())
            add_cost(audit, run, [Charge(completion=more)])

    async def _deepen(self, run: Run, audit: Audit, replies: _Replies, started: int) -> tuple[_Replies, int]:
        """Returns the replies with the new ones, and how many calls have been started."""
        own, limit = run.driver.sampler, run.ledger.limits.sample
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
        return replies, started


def _may_stop_early(plan: Plan) -> bool:
    """Whether it takes the place of one model's vote, and the router is free to take fewer samples."""
    free = plan.adaptive or plan.reason == Verdict.NEVER_DIFFERS.value
    return free and plan.reference_votes > 1 and not plan.full_vote


async def _own_samples(run: Run) -> _Replies:
    """Those that the request gave up on run to their ends."""
    for call, task in run.driver.tasks.items():
        if not call.spec.plain:
            task.cancel()
    await asyncio.gather(*(task for call, task in run.driver.tasks.items() if call.spec.plain))
    return _whole(run.replies, run.ledger.limits.sample)


async def _finish_vote(run: Run, audit: Audit, replies: _Replies, started: int) -> None:
    """Sample until the vote is whole, or can no longer overturn the reply. A failed sample has no vote."""
    plan, limit, taken = run.plan, run.ledger.limits.sample, len(replies)
    size, own = plan.reference_votes, len(replies)
    while missing := still_needed(_lead(run, replies), max(size - taken, 0)):
        driver = await more_samples(run, audit, missing, Limits(None, limit), started)
        replies = replies | _whole(driver.sampler.replies, limit)
        taken, started = taken + missing, started + missing
    if taken > own == len(replies):  # Every further sample failed.
        return
    lead = _lead(run, replies)
    audit.changed = lead < 0
    if run.ledger.refusal is None:  # Otherwise a limit ended the request, and no early stop did.
        plan.task.learn(VoteFinished(time.time(), size, plan.effort, loss_of(lead, max(taken, size))))


def _lead(run: Run, replies: _Replies) -> int:
    assert run.outcome.call is not None
    served = _as_ended(run.outcome.call, run.chosen[0])
    return lead_of(
        served, (_as_ended(call, reply) for call, reply in replies.items() if reply.end == "finished")
    )


def _as_ended(call: Call, reply: Reply) -> Call:
    """The ledger still has as cancelled those samples that the audit let run on."""
    return replace(
        call, state=reply.end, tokens=reply.tokens, answer=reply.answer, group=reply.group, start=0
    )


def _whole(replies: _Replies, limit: int | None) -> _Replies:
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


def _update_task(run: Run, replies: _Replies) -> None:
    calls = {call: _as_ended(call, reply) for call, reply in replies.items()}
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
