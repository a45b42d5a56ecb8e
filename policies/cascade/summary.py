"""What a task's evidence shows, as plain data for reports."""

from collections.abc import Mapping, Sequence
from itertools import islice

from msgspec import Struct

from thinkrate.estimators.stats.interval import Interval
from thinkrate.policies.cascade.arms import Choice
from thinkrate.policies.cascade.events import Event
from thinkrate.policies.cascade.evidence import FROZEN, LIVE, TierEvidence
from thinkrate.policies.cascade.health import FAILURES
from thinkrate.policies.cascade.lineup import Lineup
from thinkrate.policies.cascade.standing import Standing
from thinkrate.policies.cascade.trust import Trust

IDLE = 0.01
"""A tier that a route calls on fewer than this share of questions earns nothing."""
RECENT = 30
WHOLE, NONE = Interval(1.0, 1.0, 1.0), Interval(0.0, 0.0, 0.0)


class Summary(Struct, frozen=True, kw_only=True):
    requests: int = 0
    questions: int = 0
    """Distinct questions on which every tier was run."""
    rated: int = 0
    trusted: bool = False
    """Whether anything but the reference alone is in use."""
    route: str = "the reference"
    calls: Mapping[str, float] = {}
    """By tier, its calls for the mean question. The reference is last."""
    kinds: Sequence[str] = ()
    """Of input, that the route serves."""
    waiting: Sequence[str] = ()
    """The other kinds that have come lately, which the route leaves to the reference."""
    cost: Interval = WHOLE
    gap: Interval = NONE
    changed: Interval = NONE
    """Those three are the route's, as in `Choice`."""
    possible_cost: float | None = None
    """The share of the reference's cost that more evidence may yet allow."""
    obstacle: str | None = None
    """What keeps a cheaper route from serving."""
    basis: str = "agreement with the reference"
    idle: Sequence[str] = ()
    """The cheaper tiers that the route does without."""
    failing: Sequence[str] = ()
    """The tiers that are left out, on some kind of input, for giving no reply."""
    student_aside: str | None = None
    """Why its student stands aside from most requests, in a sentence."""
    ruled_tier: str | None = None
    """The one to which the config file pins the task."""
    full_votes: Sequence[int] = ()
    """With one model, the sizes of vote that may not stop early."""
    events: Sequence[Event] = ()
    """The oldest first."""


def summarise(trust: Trust, effort: str | None = None, origin: str | None = None) -> Summary:
    """Of the line-up that was used last. By default, at its last effort and by its last review."""
    if (evidence := trust.latest) is None:
        return Summary(full_votes=trust.full_votes, events=trust.events)
    reviews = evidence.reviews
    origins = reversed(reviews) if origin is None else (origin, origin.removesuffix(FROZEN), LIVE)
    reviewed = next((reviews[name] for name in origins if name in reviews), None)
    known = Summary(
        requests=evidence.requests,
        questions=len(evidence.rows),
        failing=_failing(evidence),
        student_aside=evidence.student_aside,
        ruled_tier=trust.ruled_tier,
        events=trust.events,
    )
    return known if reviewed is None else _with_standing(known, evidence, reviewed.standing, effort)


def _with_standing(known: Summary, evidence: TierEvidence, standing: Standing, effort: str | None) -> Summary:
    options = standing.options[effort or evidence.effort]
    choice = options.choice
    calls = _calls(evidence.lineup, choice)
    return Summary(
        requests=known.requests,
        questions=standing.rows,
        rated=standing.graded,
        trusted=choice is not None,
        route=", then ".join(_step(name, share) for name, share in calls.items() if share >= IDLE),
        calls=calls,
        kinds=sorted(choice.kinds) if choice else (),
        waiting=sorted(_recent_kinds(evidence) - choice.kinds) if choice else (),
        cost=choice.cost if choice else WHOLE,
        gap=choice.gap if choice else NONE,
        changed=choice.changed if choice else NONE,
        possible_cost=options.possible_cost,
        obstacle=options.obstacle,
        basis=_basis(standing),
        idle=[name for name, share in list(calls.items())[:-1] if share < IDLE],
        failing=known.failing,
        student_aside=known.student_aside,
        ruled_tier=known.ruled_tier,
        events=known.events,
    )


def _failing(evidence: TierEvidence) -> list[str]:
    tiers = {tier for own in evidence.health.failing.values() for tier in own if own[tier].count >= FAILURES}
    return [evidence.lineup.tiers[tier].name for tier in sorted(tiers)]


def _recent_kinds(evidence: TierEvidence) -> set[str]:
    """Of the latest audits, and of the last request, which may be of a kind that is never audited."""
    audited = (row.kind for row in islice(reversed(evidence.rows.values()), RECENT))
    return {*audited, next(reversed(evidence.ages), "")} - {""}


def _calls(lineup: Lineup, choice: Choice | None) -> dict[str, float]:
    """By tier, its calls for the mean question."""
    calls = dict.fromkeys((tier.name for tier in lineup.tiers), 0.0)
    shares = choice.calls if choice else [0.0] * (len(lineup.slots) - 1) + [1.0]
    for tier, share in zip(lineup.slots, shares, strict=True):
        calls[lineup.tiers[tier].name] += share
    return calls


def _basis(standing: Standing) -> str:
    if standing.judged:
        return "a judge"
    if standing.labelled:
        return "labels"
    return "agreement among the tiers" if standing.modelled else "agreement with the reference"


def _step(name: str, calls: float) -> str:
    if calls > 1.005:
        return f"{name} ({calls:.1f} samples a request)"
    return name if calls > 0.995 else f"{name} on {calls:.0%}"
