"""What the planner does for a cascade, with no I/O: the same for serving and for replay."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from hashlib import blake2b

from thinkrate.estimators.answers import Shape, labels_of
from thinkrate.estimators.errors import InputError
from thinkrate.estimators.kinds import input_kind
from thinkrate.estimators.records import Tier
from thinkrate.policies.calls import Trail
from thinkrate.policies.cascade.arms import Choice, TierArm
from thinkrate.policies.cascade.controller import Controller
from thinkrate.policies.cascade.evidence import FROZEN, LIVE, TierEvidence
from thinkrate.policies.cascade.health import TierAttempt
from thinkrate.policies.cascade.lineup import Lineup
from thinkrate.policies.cascade.news import Visited
from thinkrate.policies.cascade.replies import CallReader
from thinkrate.policies.cascade.standing import Options
from thinkrate.policies.cascade.trust import Trust
from thinkrate.policies.episode import Strategy
from thinkrate.policies.policy import fitted_name
from thinkrate.router.conversations import Depths
from thinkrate.router.plan import Plan
from thinkrate.router.query import Query
from thinkrate.router.route import Route
from thinkrate.router.settings import NO_JUDGE, RoutingSettings
from thinkrate.router.tasks.overrides import Overrides
from thinkrate.router.tasks.registry import TaskKey, is_fingerprint

NO_OPTIONS = Options()


class CascadePlanner:
    def __init__(self, settings: RoutingSettings) -> None:
        self.tiers: Mapping[str, tuple[Tier, ...]] = settings.cascades
        """By cascade. A router puts in the prices that the operator left out."""
        self.priced: Callable[[str, float | None, float | None], Tier] = _as_given
        """A model as a tier, given the operator's two prices or None. A router fills those from its list."""
        self.follow(settings, Overrides())
        self.unwatched = False
        """Whether audits have fallen so far behind that no cheap tier may serve."""
        self._depths = Depths()
        self._lineups: dict[tuple[object, ...], Lineup] = {}

    def follow(self, settings: RoutingSettings, overrides: Overrides) -> None:
        """Take up the operator's latest rules and pins."""
        self.settings, self.overrides = settings, overrides
        self.ruled = settings.rules.keys() | overrides.pins.keys()
        """The names of the tasks that have either."""

    def route(self, query: Query, plan: Plan, deeper: Strategy | None) -> Route:
        """`deeper` is the vote that takes the place of one sample of the reference, if one does."""
        trust, kind = plan.task.state.trust, kind_of(query, comparable=plan.comparable)
        trained = plan.policy.cascades.get(query.task)
        lineup = self._lineup(query, plan, trust, trained)
        evidence = trust.evidence.get(lineup.key) or TierEvidence(lineup)
        recorded = trained.evidence.get(lineup.key) if trained else None
        origin = LIVE if recorded is None else plan.policy.version
        predictor = None
        if plan.frozen:
            predictor = plan.policy.fitted.get(
                fitted_name(query.caller.name, query.model, query.task, lineup.key)
            )
            origin = origin if predictor is None else f"{plan.policy.version}{FROZEN}"
        standing = evidence.standing(origin, recorded)
        judge = self._judge_name(lineup)
        if standing is not None and standing.free_text and evidence.controls.judge != judge:
            standing = None
        options = NO_OPTIONS if standing is None else standing.options[plan.effort]

        streams = bool(query.request.stream) and (query.shape.kind == "agent" or not plan.comparable)
        streams &= not (lineup.check or query.options.min_confidence)
        choice = self._choice(query, plan, options.streamed if streams else options.choice, kind)
        arm, vouched = choice.arm if choice else None, standing is not None and standing.free_text
        if (pinned := self._pinned(query)) is not None:
            slot = lineup.slots.index(pinned)
            arm, choice, vouched = TierArm.ladder(slot) if slot < len(lineup.slots) - 1 else None, None, True
        elif lineup.check and not judge and plan.strategy is None:
            arm, choice, vouched = TierArm.ladder(*range(len(lineup.slots) - 1)), None, True
        vote = deeper if plan.strategy is None else None
        cheap = range(len(lineup.tiers) - 1)
        controller = Controller(
            slots=lineup.slots,
            arm=arm,
            choice=choice,
            standing=standing,
            kind=kind,
            reader=reader_of(query, comparable=plan.comparable),
            judge=vouched,
            left_out=plan.context.barred | evidence.health.left_out(kind, evidence.requests),
            stand_ins=self._stand_ins(lineup, options, kind),
            any_stands_in=self.settings.fallback == "any",
            vote=vote,
            check=lineup.check,
            min_confidence=query.options.min_confidence or 0.0,
            patience={tier: evidence.health.patience(tier) for tier in cheap},
            streams=vote is None and (arm is None or streams),
        )
        for slot in arm.slots if arm else ():
            if lineup.slots[slot] not in controller.left_out:
                evidence.health.retry(kind, lineup.slots[slot], evidence.requests)
        comparable = plan.comparable or bool(judge) or arm is not None
        return Route(
            lineup=lineup,
            controller=controller,
            options=options,
            origin=origin,
            recorded=recorded,
            predictor=predictor,
            withdrawals=evidence.withdrawals,
            depth=self._depths.of(query),
            vote=vote if lineup.match else None,
            audited=plan.strategy is None and comparable,
            ruled_tier=self._ruled_tier(query.task, [tier.name for tier in query.tiers]),
        )

    def visited(self, plan: Plan, route: Route, trail: Trail, *, straight: bool = False) -> None:
        """`straight` says that it went to the reference, whatever its route."""
        straight |= route.controller.arm is None and trail.served == len(route.lineup.slots) - 1
        visit = Visited(
            time=time.time(),
            lineup=route.lineup,
            kind=route.controller.kind,
            effort=plan.effort,
            judge=self._judge_name(route.lineup),
            depth=route.depth,
            straight=straight and route.audited,
            attempts=attempts_of(route.lineup, trail, trail.calls),
            ruled_tier=route.ruled_tier,
        )
        plan.task.learn(visit)

    def pin_of(self, task: TaskKey, tiers: Collection[str]) -> str | None:
        """The one of these to which an admin has pinned a task, or else its rules have."""
        if (tier := self.overrides.pin(task)) in tiers:
            return tier
        return self._ruled_tier(task.name, tiers)

    def judge_of(self, tiers: Sequence[Tier]) -> Tier | None:
        """A judge that is one of the tiers has that tier's fields and prices."""
        if (name := self.settings.judge) is None:
            return tiers[-1]
        if name.lower() == NO_JUDGE:
            return None
        own = (tier for tier in reversed(tiers) if name in (tier.name, tier.model) and not tier.student)
        return next(own, None) or self.priced(name, None, None)

    def _ruled_tier(self, task: str, tiers: Collection[str]) -> str | None:
        rules = self.settings.rules.get(task)
        return rules.tier if rules and rules.tier in tiers else None

    def _judge_name(self, lineup: Lineup) -> str:
        return "" if (judge := self.judge_of(lineup.tiers)) is None else judge.model

    def _lineup(self, query: Query, plan: Plan, *trusts: Trust | None) -> Lineup:
        """Evidence from one sample of each tier also serves a request that could take more."""
        match = plan.reference_votes if plan.reference_votes > 1 else None
        check, resample = query.options.check, resamples(query, comparable=plan.comparable)
        wanted, single = (self._cached(query, each, match, check) for each in (resample, False))
        known = {key for trust in trusts if trust for key in trust.evidence}
        return single if single.key in known and wanted.key not in known else wanted

    def _cached(self, query: Query, resample: bool, match: int | None, check: str | None) -> Lineup:
        asked = query.model, len(query.tiers), resample, match, check
        if (lineup := self._lineups.get(asked)) is None or lineup.tiers is not query.tiers:
            lineup = self._lineups[asked] = Lineup.of(
                query.tiers, resample=resample, match=match, check=check
            )
        return lineup

    def _choice(self, query: Query, plan: Plan, choice: Choice | None, kind: str) -> Choice | None:
        if choice is None or plan.strategy is not None or self.unwatched or kind not in choice.kinds:
            return None
        budget = min(filter(None, (query.options.budget, self.settings.max_budget)), default=None)
        # Cheap replies must leave the reference room for its own.
        cramped = budget is not None and budget < 2 * choice.tokens
        return None if cramped or len(choice.arm.slots) >= plan.samples else choice

    def _pinned(self, query: Query) -> int | None:
        names = [tier.name for tier in query.tiers]
        name = self.pin_of(TaskKey(query.caller.name, query.model, query.task), names)
        return None if name is None else names.index(name)

    def _stand_ins(self, lineup: Lineup, options: Options, kind: str) -> list[int]:
        if self.settings.fallback == "trusted":
            return sorted((slot for slot, kinds in options.stand_ins.items() if kind in kinds), reverse=True)
        tiers = reversed(range(len(lineup.tiers) - 1)) if self.settings.fallback == "any" else ()
        return [lineup.slots.index(tier) for tier in tiers]


def check_options(query: Query, scorers: Iterable[str]) -> None:
    if (check := query.options.check) is None:
        return
    if check not in (names := sorted(scorers)):
        listed = ", ".join(names) or "none. Add one with --scorer"
        raise InputError(f"`check` is {check!r}, and this router's scorers are: {listed}.", "thinkrate.check")
    if not query.tiers:
        raise InputError(f"`check` needs a cascade, and {query.model!r} is not one.", "thinkrate.check")


def resamples(query: Query, *, comparable: bool) -> bool:
    """Whether a second sample of a cheap tier would be another opinion."""
    return comparable and not (query.greedy or query.options.check) and query.shape.kind != "agent"


def kind_of(query: Query, *, comparable: bool) -> str:
    """The guard's name for the slice that a request is in."""
    contents = (message.content for message in query.request.messages)
    media = any(part.text is None for parts in contents if isinstance(parts, list) for part in parts)
    parts = [input_kind(query.turns, media, query.prompt_tokens)]
    if not comparable:
        parts.append("free text")
    if query.template:
        parts.append(f"template {query.template}")
    if query.lesson:  # A student that starts afresh must earn trust afresh.
        parts.append(f"lesson {query.lesson}")
    return ", ".join(parts)


def reader_of(query: Query, *, comparable: bool) -> CallReader:
    return CallReader(comparable, partial(_hashed_labels, query.shape, query.hash_key))


def listed_labels(query: Query) -> frozenset[int]:
    """Those of the request's schema, unless it shares its task with requests that have other schemas."""
    own = query.template or is_fingerprint(query.task)
    return frozenset(_hashed(label, b"") for label in query.shape.labels) if own else frozenset()


def attempts_of(lineup: Lineup, trail: Trail, slots: Iterable[int]) -> list[TierAttempt]:
    """How these slots' calls ended, for those of cheap models that did."""
    calls = ((lineup.slots[slot], trail.calls[slot]) for slot in slots if slot < len(lineup.slots) - 1)
    return [
        TierAttempt(tier, call.seconds, call.fault)
        for tier, call in calls
        if (call.state in ("finished", "cut") or call.fault) and not lineup.tiers[tier].student
    ]


def _as_given(model: str, prompt_price: float | None, completion_price: float | None) -> Tier:
    return Tier(model, model, {}, prompt_price, completion_price)


def _hashed_labels(shape: Shape, key: bytes, answer: str) -> tuple[int, ...]:
    """A label that the schema lists is the operator's. Any other is the user's text, and is keyed."""
    return tuple(_hashed(label, b"" if label in shape.labels else key) for label in labels_of(answer, shape))


def _hashed(label: str, key: bytes) -> int:
    return int.from_bytes(blake2b(label.encode(errors="replace"), digest_size=4, key=key).digest())
