"""The cost knob, and what its positions were measured to buy."""

from msgspec import Struct


class CostWeights(Struct, frozen=True):
    price: float
    """The accuracy (0 to 1) that a typical sample's tokens must buy."""
    wait_price: float = 0.0
    """The accuracy that waiting as long as a typical sample takes must buy."""
    ceiling: float | None = None
    """Single samples' tokens that the mean query may not exceed, however rarely a model's samples agree."""


class Spend(Struct, frozen=True, gc=False):
    """What one query spent, where its task's mean spend is held to a target."""

    account: str
    target: float
    """In samples."""
    markup: float
    """The log of the factor by which its prices were raised."""
    cost: float
    """Of all its calls, in completion tokens, with the prompt where that is billed."""
    single: float
    """What one sample of it costs, likewise."""


class Metrics(Struct, frozen=True):
    """The mean result of a way of answering. Tokens and wait are in typical samples."""

    accuracy: float
    tokens: float
    wait: float

    def worth(self, weights: CostWeights) -> float:
        return self.accuracy - weights.price * self.tokens - weights.wait_price * self.wait


CEILING = 2.9
EFFORTS = {
    "low": CostWeights(0.012, 0.06, CEILING),
    "medium": CostWeights(0.006, 0.009, CEILING),
    "high": CostWeights(0.0005, 0.0025),
}
POSITIONS = [
    *(CostWeights(price) for price in (0.045, 0.021, 0.011, 0.005, 0.0015)),
    CostWeights(0.018, 0.027),
    CostWeights(0.01, 0.02),
    CostWeights(0.008, 0.08),
    CostWeights(0.006, 0.018),
    CostWeights(0.004, 0.006),
    CostWeights(0.002, 0.01),
    CostWeights(0.0009, 0.0013),
    CostWeights(0.0005, 0.001),
    CostWeights(0.0001, 0.0008),
]
"""What training and evaluation sweep, beside the efforts."""
