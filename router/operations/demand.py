"""The tokens a second that the engines would make if every query got its configured effort.

Engines' own load is no guide to scaling them, because the price fills whatever capacity there is.
"""

import math
import time
from collections import defaultdict

from thinkrate.router.operations.governor import FIRST_GUESS, PRIOR, Ratio
from thinkrate.router.plan import Plan
from thinkrate.router.run import Run

SECONDS = 60
"""The time over which demand is smoothed."""


class Demand:
    """Of one model."""

    def __init__(self) -> None:
        self._rate, self._then = 0.0, time.monotonic()
        self._query, self._single = Ratio(), Ratio()
        self._multiples: dict[str, Ratio] = defaultdict(Ratio)

    @property
    def tokens_per_second(self) -> float:
        return self._rate * math.exp((self._then - time.monotonic()) / SECONDS)

    def missed(self) -> None:
        """A query got no engine."""
        self._add(self._query.value(FIRST_GUESS))

    def observe(self, run: Run) -> None:
        plan, tokens = run.plan, float(run.ledger.spent)
        if not tokens:
            if not any(reply.error and reply.error.refused for reply in run.replies.values()):
                self.missed()
            return
        single = run.ledger.calls[0].tokens
        self._single.add(single, 1)
        multiple = self._multiples[plan.effort]
        if run.pressure:
            prior = PRIOR * self._single.value(FIRST_GUESS) or 1
            tokens = single * multiple.value(_trained_multiple(plan), prior)
        elif plan.adaptive:
            multiple.add(tokens, single)
        self._query.add(tokens, 1)
        self._add(tokens)

    def passed(self, tokens: int) -> None:
        """A request that is not routed made this many tokens."""
        self._add(tokens)

    def _add(self, tokens: float) -> None:
        self._rate, self._then = self.tokens_per_second + tokens / SECONDS, time.monotonic()


def _trained_multiple(plan: Plan) -> float:
    """The single samples that the plan's effort spent in training."""
    weights = plan.policy.efforts[plan.effort]
    nearest = min(
        plan.policy.card.curve,
        key=lambda p: abs(p.weights.price - weights.price) + abs(p.weights.wait_price - weights.wait_price),
        default=None,
    )
    return 1.0 if nearest is None else nearest.result.tokens
