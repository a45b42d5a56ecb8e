"""The tokens a second that the engines would make if every query got its configured effort.

Engines' own load is no guide to scaling them, because the price fills whatever capacity there is.
"""

import math
import time
from collections import defaultdict

from thinkrate.policies.policy import Policy
from thinkrate.router.operations.mean_spend import PRIOR, DecayedRatio
from thinkrate.router.operations.token_rate import FIRST_GUESS
from thinkrate.router.run import Run
from thinkrate.router.settings import Effort

SECONDS = 60
"""The time over which demand is smoothed."""


class Demand:
    """Of one model."""

    def __init__(self) -> None:
        self._rate, self._then = 0.0, time.monotonic()
        self._query, self._single = DecayedRatio(), DecayedRatio()
        self._multiples: dict[str, DecayedRatio] = defaultdict(DecayedRatio)

    @property
    def tokens_per_second(self) -> float:
        return self._rate * math.exp((self._then - time.monotonic()) / SECONDS)

    def missed(self) -> None:
        """A query got no engine."""
        self._add(self._query.value(FIRST_GUESS))

    def observe(self, run: Run, tokens: float) -> None:
        """A query of this model alone made this many tokens."""
        plan = run.plan
        if not tokens:
            if not any(reply.error and reply.error.refused for reply in run.replies.values()):
                self.missed()
            return
        single = run.ledger.calls[0].tokens
        self._single.add(single, 1)
        multiple = self._multiples[plan.effort]
        if run.pressure:
            prior = PRIOR * self._single.value(FIRST_GUESS) or 1
            tokens = single * multiple.value(trained_samples(plan.policy, plan.effort), prior)
        elif plan.adaptive:
            multiple.add(tokens, single)
        self._query.add(tokens, 1)
        self._add(tokens)

    def passed(self, tokens: int) -> None:
        """Count tokens that no price would have changed: a cascade's, or an unrouted request's."""
        self._add(tokens)

    def _add(self, tokens: float) -> None:
        self._rate, self._then = self.tokens_per_second + tokens / SECONDS, time.monotonic()


def trained_samples(policy: Policy, effort: Effort) -> float:
    """The single samples that an effort spent in training."""
    weights = policy.efforts[effort]
    nearest = min(
        policy.card.curve,
        key=lambda p: abs(p.weights.price - weights.price) + abs(p.weights.wait_price - weights.wait_price),
        default=None,
    )
    return 1.0 if nearest is None else nearest.result.tokens
