"""What a served request, its audit and its feedback each add to the bandit's sums."""

import math
from collections import Counter
from collections.abc import Sequence
from random import Random
from statistics import fmean

from msgspec import Struct

from thinkrate.estimators.records import Record, Sample
from thinkrate.policies.bandit.arms import Arm
from thinkrate.policies.bandit.selection import Draw
from thinkrate.policies.bandit.state import ANY, Update, setting
from thinkrate.policies.episode import QueryContext
from thinkrate.policies.policy import Policy
from thinkrate.router.replay.driver import Permutation, replay

AUDIT_SAMPLES = 16
AUDIT_PERMUTATIONS = 8
LONGEST = 200.0
"""Typical samples at which a request's tokens are capped, so that one freak cannot move a mean."""
RETRY = 0.5
"""What another try is worth after one sample with no answer."""
RUNNER_UP = 1.1
"""This, over the number of answers given, is how often a losing sample is right when the winner is wrong."""
SHARPNESS = 6.0
"""The log odds between an answer with all the votes and one with none."""


class ServedRequest(Struct, frozen=True):
    """A served request. Answers that are equal in value are equal as strings, here and in `record`."""

    record: Record
    draw: Draw | None
    answer: str | None
    """The answer that was returned."""
    tokens: int
    """Completion tokens that the arm spent, an audit's left out."""
    wait: int
    """Sequential tokens before the reply."""
    typical: float
    """The model's mean sample length at the time."""
    disagreement: float | None = None


def request_update(served: ServedRequest) -> Update:
    """What the arm spent, and how it did against its own first answer."""
    update: Update = {(ANY, "requests"): 1}
    if (arm := _setting(served)) is None:
        return update
    samples = served.record.samples
    # Samples that began together are each as much the first as another, and their mean is less noisy.
    firsts = [_first_answer([*samples[n:], *samples[:n]]) for n, s in enumerate(samples) if not s.start]
    credit = _credit(samples)
    gain = credit.get(served.answer, 0) - fmean(
        [credit.get(answer, 0) for answer in firsts or [_first_answer(samples)]]
    )
    if not credit and len(samples) == 1:
        gain = -RETRY
    tokens, wait = _relative(served.tokens, served), _relative(served.wait, served)
    sums = {"plays": 1, "tokens": tokens, "wait": wait, "gain": gain}
    return update | {(arm, name): value for name, value in sums.items()}


def audit_update(served: ServedRequest, policy: Policy, arms: Sequence[Arm]) -> Update:
    """How every arm that plain samples can replay would have done on this request."""
    samples = [s for s in served.record.samples if s.role == "sample" and s.end in ("finished", "cut")]
    if not served.record.complete or len(samples) < AUDIT_SAMPLES:
        return {}
    if served.draw is None:
        return {(ANY, "audited"): 1}
    credit = _credit(samples)
    groups = [list(credit).index(vote) if (vote := _vote(sample)) else None for sample in samples]
    order = Random(served.record.id).sample(range(len(samples)), len(samples))
    context = QueryContext(
        tuple(served.record.features or ()), served.typical, disagreement=served.disagreement
    )
    starts = (turn * len(order) // AUDIT_PERMUTATIONS for turn in range(AUDIT_PERMUTATIONS))
    permutations = [Permutation(samples, groups, order[start:] + order[:start], context) for start in starts]

    weights = served.draw.weights
    update: Update = {(ANY, "audited"): 1}
    for arm in arms:
        if not arm.replayable or arm.samples > len(samples):
            continue
        episodes = list(replay(arm.strategy(policy, weights), permutations))
        answers = [e.outcome.call.answer for e in episodes if e.outcome and e.outcome.call]
        sums = {
            "audits": AUDIT_PERMUTATIONS,
            "audit_agreement": sum(credit.get(answer, 0) for answer in answers),
            "audit_tokens": sum(_relative(e.ledger.spent, served) for e in episodes),
            "audit_wait": sum(_relative(e.ledger.clock, served) for e in episodes),
        }
        update |= {
            (setting(arm.name, weights), name): value / AUDIT_PERMUTATIONS for name, value in sums.items()
        }
    return update


def feedback_update(served: ServedRequest, feedback: float | str) -> Update:
    """`feedback` is a reward for the returned answer, or the right answer, which grades every sample."""
    arm = _setting(served)
    reward = float(feedback == served.answer) if isinstance(feedback, str) else feedback
    update: Update = {(ANY, "feedback"): 1}
    if arm is not None:
        update |= {(arm, "rewards"): 1, (arm, "reward"): reward}
    # Where samples disagreed: how much more the returned answer was agreed with, and how much more right.
    credit = _credit(served.record.samples)
    rivals = [vote for s in served.record.samples if (vote := _vote(s)) and vote != served.answer]
    if rivals and served.answer in credit:
        lead = credit[served.answer] - sum(credit[rival] for rival in rivals) / len(rivals)
        if isinstance(feedback, str):
            theirs = rivals.count(feedback) / len(rivals)
        else:
            theirs = (1 - reward) * RUNNER_UP / len(credit)
        if lead > 0:
            update |= {(ANY, "contest"): lead**2, (ANY, "contest_won"): lead * (reward - theirs)}
    return update


def _first_answer(samples: Sequence[Sample]) -> str | None:
    return next(filter(None, map(_vote, samples)), None)


def _setting(served: ServedRequest) -> str | None:
    """None where the bandit drew no arm, or a low cap on samples made the arm another strategy."""
    draw = served.draw
    if draw is None or (draw.samples is not None and draw.samples < AUDIT_SAMPLES):
        return None
    return setting(draw.arm, draw.weights)


def _relative(tokens: float, served: ServedRequest) -> float:
    return min(tokens / served.typical, LONGEST)


def _vote(sample: Sample) -> str | None:
    return sample.answer if sample.end == "finished" and sample.role == "sample" else None


def _credit(samples: Sequence[Sample]) -> dict[str | None, float]:
    """How far each answer is agreed with, from 0 to 1: a softened vote.

    At this softness a unit of agreement is worth the same accuracy in a shallow vote as in a deep one.
    Taking the samples' own winner as the truth would flatter the arms that use most of them.
    """
    cast = [vote for sample in samples if (vote := _vote(sample))]
    if len(set(cast)) < 2:
        return dict.fromkeys(cast, 1.0)
    odds: dict[str | None, float] = {
        answer: math.exp(SHARPNESS * count / (len(cast) + 1)) for answer, count in Counter(cast).items()
    }
    return {answer: each / sum(odds.values()) for answer, each in odds.items()}
