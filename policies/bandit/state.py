"""The bandit's state: sums under string keys, which only ever have numbers added to them.

A key is `format|epoch|cell|setting|sum|model`. Adding commutes, so a store can apply an update in one
transaction, and take it back by adding its negation. Nothing is rescaled to forget: sums are filed
by epoch, old epochs weigh less on reading, and the oldest are deleted.
"""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache

from thinkrate.estimators.errors import InputError
from thinkrate.policies.cost_weights import CostWeights

STATE_FORMAT = 1
EPOCHS = 16
"""How many epochs are kept for each model."""
EPOCH_REQUESTS = 500
EPOCH_EVIDENCE = 20
LONGEST_EPOCH = 10_000
EVIDENCE = {"feedback": 1, "audited": 10}
"""What each kind of evidence is worth, in rewards."""
EDGES = (0.08, 0.18)
"""The difficulties that divide requests into cells, which are the bandit's contexts."""
CELLS = len(EDGES) + 1
ANY = ""
"""The setting of the sums that belong to no one arm."""
LOWEST_PRICE = 2**-16

Update = dict[tuple[int, str, str], float]
"""What to add to each of one model's sums, by cell, setting and the sum's name."""
History = dict[int, Update]
"""One model's sums, by epoch."""


def cell_of(difficulty: float) -> int:
    return bisect.bisect(EDGES, difficulty)


def price_bucket(price: float, steps: int = 2) -> int:
    """A price on a scale with so many steps to each doubling."""
    return round(steps * math.log2(min(max(price, LOWEST_PRICE), 1)))


@lru_cache(1024)
def setting(arm: str, weights: CostWeights) -> str:
    """`auto` is another strategy at another price, so arms are compared only at nearly equal prices."""
    return f"{arm}@{price_bucket(weights.price)},{price_bucket(weights.wait_price, 1)}"


def epoch(history: History) -> int:
    """Where new sums are filed. An epoch waits for evidence too, so that rare feedback builds up."""
    newest = max(history, default=0)
    sums = history.get(newest, {})
    requests = sum(sums.get((cell, ANY, "requests"), 0) for cell in range(CELLS))
    held = sum(
        worth * sums.get((cell, ANY, name), 0) for cell in range(CELLS) for name, worth in EVIDENCE.items()
    )
    return newest + (requests >= LONGEST_EPOCH or (requests >= EPOCH_REQUESTS and held >= EPOCH_EVIDENCE))


def increments(model: str, epoch: int, update: Update) -> dict[str, float]:
    return {
        f"{STATE_FORMAT}|{epoch}|{cell}|{where}|{name}|{model}": float(value)
        for (cell, where, name), value in update.items()
        if value
    }


def histories(state: Mapping[str, float]) -> dict[str, History]:
    found: defaultdict[str, defaultdict[int, Update]] = defaultdict(lambda: defaultdict(dict))
    for key, value in state.items():
        epoch, cell, where, name, model = _parts(key)
        found[model][int(epoch)][int(cell), where, name] = value
    return {model: dict(history) for model, history in found.items()}


def expired(keys: Iterable[str]) -> list[str]:
    """The keys that are too old to count, and may be deleted."""
    placed = [(key, parts[-1], int(parts[0])) for key in keys for parts in [_parts(key)]]
    newest: defaultdict[str, int] = defaultdict(int)
    for _, model, epoch in placed:
        newest[model] = max(newest[model], epoch)
    return [key for key, model, epoch in placed if epoch <= newest[model] - EPOCHS]


def _parts(key: str) -> list[str]:
    version, *parts = key.split("|", 5)
    if version != str(STATE_FORMAT):
        raise InputError(
            f"The bandit's state has format {version[:20]!r}, and this thinkrate reads format {STATE_FORMAT}."
            " Upgrade thinkrate, or use another store."
        )
    return parts
