"""Which of a cascade's requests are audited, and what each shows. It does no I/O, so replay runs it too."""

import time
from random import Random

from msgspec import Struct
from msgspec.structs import replace

from thinkrate.estimators.tiers.rows import BAD, FAILED, Row, needing_judge
from thinkrate.policies.calls import Trail
from thinkrate.policies.cascade.audits import RECORDED_AGE, AuditChances, OtherSide, chances
from thinkrate.policies.cascade.evidence import TierEvidence
from thinkrate.policies.cascade.news import Audited, Routed, Watched
from thinkrate.policies.cascade.replies import row_of
from thinkrate.policies.cascade.review import CONVERSATION
from thinkrate.policies.guard.watch import AUDITS, EVERY_KIND, JUDGED_AUDITS
from thinkrate.policies.observation import request_hash
from thinkrate.router.cascades import attempts_of, listed_labels
from thinkrate.router.conversations import conversation_of
from thinkrate.router.plan import Plan
from thinkrate.router.query import Query
from thinkrate.router.route import Route
from thinkrate.router.tasks.task import Task

GOLDEN = (5**0.5 - 1) / 2
MORE_PATIENT = 10
"""An audit waits this many times longer for a cheap tier than a request does, to see what it would say."""
REFERENCE_SECONDS = 1800.0
RECENT, LEAST_NEW = 30, 0.2
"""The requests over which the share of new questions is taken, and the least that it is taken to be."""


class AuditDraw(Struct, frozen=True):
    chance: float
    drawn: bool
    weight: float = 1.0
    """Of its row."""


def draw(query: Query, plan: Plan, route: Route, trail: Trail, random: Random, *, learn: bool) -> AuditDraw:
    """Without `learn`, only the audits that the guard needs are drawn."""
    evidence, controller = evidence_of(plan, route), route.controller
    own = _chances(evidence, route)
    cheap = trail.served != len(route.lineup.slots) - 1
    base = own.watching
    if controller.choice is None and (cheap or controller.arm is not None):  # On the operator's word.
        base = AUDITS if plan.comparable else JUDGED_AUDITS
    place = _next_place(plan.task, random, cheap=cheap)
    on_word = controller.arm is not None and controller.choice is None
    is_new = query.stored_question not in evidence.rows
    plan.task.new_share += (is_new - plan.task.new_share) / RECENT
    if not learn or on_word or not is_new:
        return AuditDraw(base, place < base)
    if _is_free(query, plan, route):
        return AuditDraw(1.0, True)
    if evidence.steps >= CONVERSATION:
        # All its steps or none, so that each tier has the cache that it would have in serving it.
        whole = conversation_of(query) / 2**48 < own.learning
        return AuditDraw(1 - (1 - base) * (1 - own.learning), whole or place < base)
    # A question that is asked again teaches nothing, so its part of the allowance goes to the new ones.
    base = chance = max(base, min(own.learning / max(plan.task.new_share, LEAST_NEW), 1.0))
    if own.rare > base and is_rare(route, trail):
        chance = own.rare
    return AuditDraw(chance, place < chance, round(base / chance, 4))


def _is_free(query: Query, plan: Plan, route: Route) -> bool:
    """Whether the reference answers all such requests, and their audits have only a student to ask."""
    alone = len(route.lineup.slots) == 2 and route.controller.vote is route.vote
    return bool(query.lesson) and plan.comparable and alone and route.controller.arm is None


def watching(plan: Plan, route: Route) -> float:
    """The share of requests that are audited for good, once there is no more to learn."""
    return _chances(evidence_of(plan, route), route).watching


def _chances(evidence: TierEvidence, route: Route) -> AuditChances:
    kind = route.controller.kind
    vouched = route.recorded is not None and evidence.distrusted.isdisjoint((kind, EVERY_KIND))
    recorded = route.recorded.ages.get(kind, 0) if route.recorded and vouched else 0
    age = evidence.ages.get(kind, 0) / evidence.steps + RECORDED_AGE * recorded
    return chances(evidence, route.controller.standing, route.options, route.controller.choice, age=age)


def _next_place(task: Task, random: Random, *, cheap: bool) -> float:
    """Uniform from 0 to 1, but spread evenly, so that no long run of requests goes unaudited by bad luck."""
    before = task.places.get(cheap)
    task.places[cheap] = place = random.random() if before is None else (before + GOLDEN) % 1
    return place


def evidence_of(plan: Plan, route: Route) -> TierEvidence:
    return plan.task.state.trust.evidence.get(route.lineup.key) or TierEvidence(route.lineup)


def is_rare(route: Route, trail: Trail) -> bool:
    """Whether the answer that was served is a rare one."""
    controller = route.controller
    if controller.standing is None or trail.served is None:
        return False
    return not controller.standing.common.issuperset(controller.reader.read(trail, trail.served)[1].labels)


def served_by(route: Route, trail: Trail) -> Routed:
    choice, standing = route.controller.choice, route.controller.standing
    return Routed(
        route.lineup.key,
        {(call.source or call).index: slot for slot, call in trail.calls.items()},
        route.lineup.names(choice.arm.slots) if choice else (),
        route.withdrawals,
        is_rare(route, trail),
        standing is not None and len(standing.common) == 1,
    )


def other_side(plan: Plan, route: Route, served: Trail, barred: frozenset[int]) -> OtherSide:
    """It reuses each call that ran to an end of its own, or failed, and makes the others."""
    evidence, controller, last = evidence_of(plan, route), route.controller, len(route.lineup.slots) - 1
    calls = {
        slot: call
        for slot, call in served.calls.items()
        if call.state == "finished" or slot == served.served or (call.state == "failed" and slot != last)
    }
    # A vote that only effort or confidence asked for is not the reference, and neither is a fragment.
    voted = last in calls and calls[last].spec.role == "strategy" and route.vote is None
    if voted or (last in calls and calls[last].state == "cancelled"):
        del calls[last]
    trail = Trail(
        calls, {slot: served.passed[slot] for slot in calls if slot in served.passed}, served.served
    )
    left_out = barred | evidence.health.left_out(controller.kind, evidence.requests)
    for tier in set(route.lineup.slots[:-1]) - left_out:
        evidence.health.retry(controller.kind, tier, evidence.requests)
    patience = {tier: MORE_PATIENT * seconds for tier, seconds in controller.patience.items()}
    patience[route.lineup.slots[last]] = REFERENCE_SECONDS
    return OtherSide(route.lineup.slots, trail, left_out, route.vote, route.lineup.check, patience)


def audited_row(
    query: Query, plan: Plan, route: Route, trail: Trail, request_id: str, weight: float
) -> Row | None:
    """None where the reference gave no reply. Its verdicts on free text are still to come."""
    controller, slots = route.controller, len(route.lineup.slots)
    row = row_of(
        trail, slots, controller.reader, query.stored_question, plan.context.features, controller.kind
    )
    if row.pattern[-1] == FAILED:
        return None
    row.weight, row.request = weight, request_hash(request_id)
    if evidence_of(plan, route).steps >= CONVERSATION:
        row.conversation = query.keyed(conversation_of(query))
    return row


def changed_in(row: Row, slot: int) -> bool | None:
    """Whether a slot's reply is not the reference's, or was judged worse. None if it is unjudged."""
    if slot not in needing_judge(row):
        return row.pattern[slot] != row.pattern[-1] or (
            slot < len(row.calls) - 1 and row.pattern[slot] in (BAD, FAILED)
        )
    judged = row.calls[slot].judged
    return None if judged is None else judged > 0


def news_of(query: Query, route: Route, served: Trail, trail: Trail, row: Row | None) -> Audited:
    """`served` is the request's own trail, and `trail` the audit's. A judge's part is left to the caller."""
    lineup, choice, last = route.lineup, route.controller.choice, len(route.lineup.slots) - 1
    made = [slot for slot, call in trail.calls.items() if call is not served.calls.get(slot)]
    news = Audited(
        time=time.time(),
        lineup=lineup,
        kind=route.controller.kind,
        row=row,
        template=query.template,
        listed=listed_labels(query),
        attempts=attempts_of(lineup, trail, made),
    )
    if row is None:
        return news
    costs = slot_costs(route, row)
    news = replace(news, cost=sum(costs.values()), reference_cost=costs[last])
    if choice is None or served.served is None or not served.trusted:
        return news
    changed = changed_in(row, served.served) is not False
    usual = choice.changed.high / choice.cheap
    return replace(news, watched=Watched(lineup.names(choice.arm.slots), usual, changed, route.withdrawals))


def slot_costs(route: Route, row: Row) -> dict[int, float]:
    tiers = [route.lineup.tiers[tier] for tier in route.lineup.slots]
    return {
        slot: tier.cost(call.prompt_tokens, call.tokens, call.cached_tokens)
        for slot, (tier, call) in enumerate(zip(tiers, row.calls, strict=True))
    }
