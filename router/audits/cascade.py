"""A cascade's audits: call the tiers that the request did not, judge the free text, and tell the task."""

import asyncio
from functools import partial
from random import Random

from msgspec import Struct
from msgspec.structs import replace

from thinkrate.estimators.records import Tier
from thinkrate.estimators.stats.regression import Pairs
from thinkrate.estimators.tiers.rows import Row, needing_judge
from thinkrate.policies.calls import Trail
from thinkrate.policies.cascade.news import Audited, Routed
from thinkrate.policies.episode import Episode
from thinkrate.policies.ledger import Limits
from thinkrate.router.audits import plans
from thinkrate.router.audits.calls import driver_after
from thinkrate.router.audits.judge import PairJudge, text_of
from thinkrate.router.audits.queue import AuditQueue
from thinkrate.router.audits.reviews import Reviewer, due_of
from thinkrate.router.audits.teaching import Teacher
from thinkrate.router.bill.bill import cost_of
from thinkrate.router.engines.fleet import Fleet
from thinkrate.router.execution.replies.reply import Reply
from thinkrate.router.execution.student.students import Students
from thinkrate.router.execution.tiers import barred_tiers
from thinkrate.router.grouping import Comparer
from thinkrate.router.outcomes.entries import Audit
from thinkrate.router.planner import Planner
from thinkrate.router.route import Route
from thinkrate.router.run import Run

LONGEST_PLANT = 20_000


class AuditTurn(Struct, frozen=True):
    """An audit's place among its task's."""

    before: asyncio.Event | None
    own: asyncio.Event


class CascadeAudits:
    def __init__(
        self, planner: Planner, fleet: Fleet, comparer: Comparer, queue: AuditQueue, students: Students | None
    ) -> None:
        self._planner, self._fleet, self._comparer, self._queue = planner, fleet, comparer, queue
        self.reviewer = Reviewer()
        self._teacher = None if students is None else Teacher(students)
        self._random = Random()

    def observe(self, run: Run) -> None:
        """Draw for a request that has ended. Whatever its deadline or budget, it has the same chance."""
        route, trail, teacher = run.plan.route, run.outcome.trail, self._teacher_of(run)
        # A shadow run must first find what the student would have said.
        if teacher is not None and run.tier == run.query.tiers[-1].name and not run.plan.shadow:
            teacher.show(run, run.chosen[0])
        if route is None or trail is None:
            return
        if route.audited and run.chosen:
            learn = self._queue.has_room and not run.plan.pressure and self._queue.affordable()
            draw = plans.draw(run.query, run.plan, route, trail, self._random, learn=learn)
            run.audit_chance = draw.chance
            if draw.drawn:
                self._queue.start(
                    run, partial(self.complete, run, route, trail, draw.weight, self.order(run))
                )
        self._planner.cascades.unwatched = self._queue.overdue
        self._consider_review(run, route)

    def order(self, run: Run) -> AuditTurn:
        task = run.plan.task
        order = AuditTurn(task.last_audit, asyncio.Event())
        task.last_audit = order.own
        return order

    async def complete(
        self, run: Run, route: Route, served: Trail, weight: float, order: AuditTurn, audit: Audit
    ) -> tuple[Trail, Row | None]:
        """Returns the calls of every slot, and their row."""
        try:
            trail, news = await self._find(run, route, served, weight, audit)
            self._queue.end_turn()
            # Rows join in the order drawn, or a tier that is slow where it is wrong would seem flawless.
            if order.before is not None and not (news.watched and news.watched.changed):
                await order.before.wait()
            run.plan.task.learn(news)
        finally:
            order.own.set()
        self._consider_review(run, route)
        return trail, run.audit_row

    def _teacher_of(self, run: Run) -> Teacher | None:
        return self._teacher if run.query.has_student else None

    def _consider_review(self, run: Run, route: Route) -> None:
        query, plan, teacher = run.query, run.plan.routed or run.plan, self._teacher_of(run)
        if teacher is not None:
            teacher.explain(query, plan, route)
        if teacher is not None and query.lesson and plan.comparable:
            refresh = partial(teacher.refresh, query, plan, route)
            self.reviewer.consider(due_of(plan, route), refresh, stale=teacher.has_improved(query))
        else:
            self.reviewer.consider(due_of(plan, route))

    async def _find(
        self, run: Run, route: Route, served: Trail, weight: float, audit: Audit
    ) -> tuple[Trail, Audited]:
        query, plan = run.query, run.plan
        tier = self._planner.cascades.judge_of(route.lineup.tiers)
        barred = barred_tiers(query, self._fleet, lambda *_: 0.0, [])
        strategy = plans.other_side(plan, route, served, barred)
        # The request's budget is for its reply. Only the operator's cap binds an audit's calls.
        settings, sample = self._planner.settings, run.ledger.limits.sample
        sample = min(filter(None, (sample, settings.max_budget)), default=None)
        limits = Limits(sample=sample, samples=settings.max_samples + len(route.lineup.slots))
        episode, teacher = Episode.begin(strategy, plan.context, limits), self._teacher_of(run)
        students = teacher.students if teacher and plan.comparable else None
        driver = driver_after(run, episode, len(run.ledger.calls), students)
        judge = None if tier is None else PairJudge(query, tier, self._fleet, self._comparer, self._random)
        control = None
        try:
            await driver.run()
            row = plans.audited_row(query, plan, route, strategy.trail, run.id, weight)
            replies, calls = run.replies | driver.sampler.replies, strategy.trail.calls.items()
            run.audit_replies = {slot: replies.get(call.source or call) or Reply() for slot, call in calls}
            run.audit_row = row
            if row is not None and judge is not None and needing_judge(row):
                texts = {slot: text_of(reply) for slot, reply in run.audit_replies.items()}
                control = await self._judge(run, route, judge, row, texts, served)
        finally:
            run.bill.fill_audit(audit, driver.sampler.meters.charges(), tier, judge.charges if judge else ())
        news = plans.news_of(query, route, served, strategy.trail, row)
        if row is not None and served.served is not None:
            failed = judge is not None and judge.gave_none
            audit.changed = None if failed else plans.changed_in(row, served.served)
            audit.spared = _spared(route, row, audit)
        if row is not None and teacher is not None:
            if served.served != (last := len(row.calls) - 1) or plan.shadow:
                teacher.show(run, run.audit_replies[last])
            news = replace(news, row=await teacher.held_out_row(query, row))
        return strategy.trail, replace(news, control=control, cost=news.cost + _cost(route, tier, judge))

    async def _judge(
        self, run: Run, route: Route, judge: PairJudge, row: Row, texts: dict[int, str], served: Trail
    ) -> bool | None:
        """Fill in the row's verdicts. Returns whether the judge caught a planted reply, if it got one."""
        task, controls = run.plan.task, plans.evidence_of(run.plan, route).controls
        reference, planted, caught = texts[len(row.calls) - 1], task.plant, None
        task.plant = row.question, reference[:LONGEST_PLANT]
        tested = self._random.random() < controls.share(serving=served.trusted)
        if tested and planted is not None and planted[0] != row.question and planted[1] != task.plant[1]:
            caught = await judge.catches(planted[1], reference)
        for slot in () if controls.failed else needing_judge(row):
            loss = await judge.loss(texts[slot], reference)
            row.calls[slot].judged = 1.0 if loss is None else loss  # No verdict is an outcome too.
        return caught


def served_of(run: Run) -> Routed | None:
    """What the log keeps of a request's route, so that feedback on it can reach its task."""
    plan = run.plan.routed or run.plan
    if (route := plan.route) is None or not run.chosen:
        return None
    if run.outcome.trail is None:
        served = replace(plans.served_by(route, reference_trail(run, route)), tiers=())
    else:
        served = plans.served_by(route, run.outcome.trail)
    return replace(served, question=run.query.stored_question) if run.query.lesson else served


def reference_trail(run: Run, route: Route) -> Trail:
    """That of a request which the reference answered with no route."""
    assert run.outcome.call is not None
    last, charge = len(route.lineup.slots) - 1, run.charge
    whole = replace(
        run.outcome.call, tokens=charge.completion, prompt_tokens=charge.prompt, source=run.outcome.call
    )
    return Trail({last: whole if route.vote else run.outcome.call}, served=last)


def _spared(route: Route, row: Row, audit: Audit) -> Pairs | None:
    """A period has few audits, so each brings what the route's evidence shows, at the price that it paid."""
    choice, tokens = route.controller.choice, row.calls[-1].tokens
    if choice is None or choice.spared is None or route.vote or not (tokens and audit.reference_reply_cost):
        return None
    return choice.spared.scaled(audit.reference_reply_cost / tokens)


def _cost(route: Route, tier: Tier | None, judge: PairJudge | None) -> float:
    reference = route.lineup.tiers[-1]
    priced = tier if tier is not None and tier.priced == reference.priced else reference
    return sum(cost_of(priced, charge) for charge in judge.charges) if judge else 0.0
