"""The prices of tokens and of the wait, the efforts that name some, and what they were measured to buy."""

from msgspec import Struct


class CostWeights(Struct, frozen=True):
    price: float
    """The accuracy (0 to 1) that a typical sample's tokens must buy."""
    wait_price: float = 0.0
    """The accuracy that waiting as long as a typical sample takes must buy."""
    ceiling: float | None = None
    """Single samples' tokens that the mean query may not exceed, however rarely a model's samples agree."""

    def times(self, factor: float) -> "CostWeights":
        return CostWeights(self.price * factor, self.wait_price * factor, self.ceiling)


class Spend(Struct, frozen=True, gc=False):
    """What one query spent, where its task's mean spend is held to a target."""

    account: str
    target: float
    """In samples."""
    markup: float
    """The log of the factor by which its prices were raised."""
    calls: int
    tokens: float
    length: float
    """Of one whole sample of this query."""
    prompt: float
    """What each call is billed for the prompt, in completion tokens."""

    def excess(self, typical: float) -> float:
        """What it cost beyond the target, in the task's typical samples."""
        allowed = self.target * (self.length + self.prompt)
        return (self.tokens + self.calls * self.prompt - allowed) / max(typical + self.prompt, 1)


class Metrics(Struct, frozen=True):
    """The mean result of a way of answering. Tokens and wait are in typical samples."""

    accuracy: float
    tokens: float
    wait: float

    def worth(self, weights: CostWeights) -> float:
        return self.accuracy - weights.price * self.tokens - weights.wait_price * self.wait


CEILING, LOW_CEILING = 2.9, 1.75
"""Short of 3 and 1.8, as a cancelled sample runs on for a moment that the ledger cannot see."""
EFFORTS = {
    "low": CostWeights(0.012, 0.06, LOW_CEILING),
    "medium": CostWeights(0.003, 0.0045, CEILING),
    "high": CostWeights(0.0003, 0.0015),
}
POSITIONS = [
    *(CostWeights(price) for price in (0.035, 0.015, 0.007, 0.003, 0.001, 0.0003)),
    CostWeights(0.01, 0.02),
    CostWeights(0.008, 0.08),
    CostWeights(0.006, 0.018),
    CostWeights(0.0025, 0.004),
    CostWeights(0.002, 0.01),
    CostWeights(0.0009, 0.0013),
    CostWeights(0.0005, 0.001),
    CostWeights(0.0001, 0.0008),
]
"""What training and evaluation sweep, beside the efforts."""
