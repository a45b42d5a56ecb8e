"""Which of a cascade's tiers can take a query, and the sampler that makes each one's calls."""

import logging
from collections.abc import Callable
from functools import lru_cache

from msgspec.structs import replace

from thinkrate.estimators.records import Tier
from thinkrate.policies.calls import Call
from thinkrate.router.conversations import affinity_of
from thinkrate.router.engines.client import Engine
from thinkrate.router.engines.fleet import Fleet
from thinkrate.router.execution.live import CallMaker
from thinkrate.router.execution.sampler import Sampler
from thinkrate.router.execution.student.sampler import StudentSampler
from thinkrate.router.execution.student.students import Students
from thinkrate.router.query import Query

log = logging.getLogger(__name__)

Use = Callable[[Query, str], float]
"""How full a model's engines are, as far as that counts against a query: 1 is their limit."""


def barred_tiers(query: Query, fleet: Fleet, use: Use, warnings: list[str]) -> frozenset[int]:
    """The tiers to pass over. With none left, the reference is asked anyway, and its error is the reply."""
    barred, last = set(), len(query.tiers) - 1
    for place, tier in enumerate(query.tiers):
        if tier.student:
            if not query.lesson:
                barred.add(place)
        elif fault := _fault(tier, fleet):
            warnings.append(f"The tier {tier.name!r} was passed over: {fault}.")
            _tell_operator(query.model, tier.name, fault)
            barred.add(place)
        # A request waits for a full reference, since no other tier is known to be as good.
        elif place < last and (use(query, tier.model) >= 1 or not _fits(query, tier, fleet)):
            barred.add(place)
    return frozenset(barred - {last} if len(barred) > last else barred)


class Samplers:
    """Gives each call the sampler of its tier, made when it is first needed."""

    def __init__(
        self,
        query: Query,
        reference: Sampler,
        students: Students | None = None,
        *,
        sampled: bool = False,
        probing: bool = False,
    ) -> None:
        """`sampled` says that the reference has made its first sample already.

        With `probing`, the cheap tiers are asked for logprobs.
        """
        self._query, self._reference, self._probing = query, reference, probing
        self._students = students
        self._made = {(max(0, len(query.tiers) - 1), False): reference}
        self._firsts: dict[int, Call | None] = {max(0, len(query.tiers) - 1): None} if sampled else {}

    def __call__(self, call: Call) -> CallMaker:
        query, reference = self._query, self._reference
        tier = call.spec.tier % (len(query.tiers) or 1)
        if query.tiers and query.tiers[tier].student:
            return StudentSampler(self._students, query, reference)
        extra = query.extra_temperature is not None and call is not self._firsts.setdefault(tier, call)
        if (tier, extra) not in self._made:
            own = query.for_tier(query.tiers[tier]) if query.tiers else query
            same = own.model == reference.query.model
            engine = reference.engine if same else self._engine_for(own)
            made = self._made[tier, extra] = reference.sibling(
                own.for_extra_samples() if extra else own, engine
            )
            if self._probing and tier < len(query.tiers) - 1:
                signals = made.call_options.signals | {"logprobs"}
                made.call_options = replace(made.call_options, signals=signals)
        return self._made[tier, extra]

    def _engine_for(self, query: Query) -> Engine:
        fleet = self._reference.fleet
        return fleet.pick(query.model, affinity=affinity_of(self._query, fleet)) or self._reference.engine


def _fault(tier: Tier, fleet: Fleet) -> str | None:
    if not fleet.usable(tier.model):
        return "its engines are down or resting"
    if not fleet.may_serve(tier.model):
        return "no engine lists its model"
    return None


def _fits(query: Query, tier: Tier, fleet: Fleet) -> bool:
    windows = (engine.window(tier.model) for engine in fleet.usable(tier.model))
    return any(window is None or query.prompt_tokens < window for window in windows)


@lru_cache(maxsize=256)
def _tell_operator(cascade: str, tier: str, fault: str) -> None:
    log.warning("Cascade %s passes over its tier %s: %s.", cascade, tier, fault)
