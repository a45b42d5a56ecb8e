"""A policy's held-out curves: from its version's evaluation, or else from its card."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from thinkrate.policies.policy import Policy
from thinkrate.router.engines.client import Engine
from thinkrate.router.offline.evaluation.protocol import Protocol
from thinkrate.router.offline.evaluation.scorecard import Evaluation
from thinkrate.services.dashboard.card_curves import curve_of, evaluation_from_card


class Curves(Struct, frozen=True):
    policy: str
    source: str
    """Whose curves they are, in words."""
    evaluations: list[Evaluation]
    credit: str | None
    """For the recordings that these very curves come from."""
    billed_alike: bool
    """Whether the router's engines bill samples as the evaluation's did."""


def curves_of(policy: Policy, evaluation: Evaluation | None, engines: Iterable[Engine] = ()) -> Curves:
    """`evaluation` is that of this very version, if it has one."""
    credit = policy.card.credit
    if evaluation is None:
        evaluation, source = evaluation_from_card(policy), "This policy's held-out questions in training"
    elif evaluation.policy is None:
        source = "Cross-validation on this policy's training data"
        if evaluation.slices[0].tiers:  # A cascade's policy has the credit only for the shipped votes.
            credit = None
    else:
        source, credit = "This policy's evaluation", None
    replayed = Protocol(engine=evaluation.engine).provider
    alike = all(
        (bool(own.prompt_price), own.cancel_saves) == (bool(replayed.prompt_price), replayed.cancel_saves)
        for engine in engines
        for own in map(engine.provider_for, engine.models)
    )
    return Curves(policy.version, source, [with_sound_slopes(evaluation)], credit, alike)


def with_sound_slopes(evaluation: Evaluation) -> Evaluation:
    """Format 1, which has no date, took slopes between settings that nearly coincide."""
    if evaluation.date is not None:
        return evaluation
    slices = [
        replace(part, curves=[curve_of(curve.strategy, curve.points) for curve in part.curves])
        for part in evaluation.slices
    ]
    return replace(evaluation, slices=slices)
