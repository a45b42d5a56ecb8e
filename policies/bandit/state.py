"""The bandit's state: sums under string keys, which only ever have numbers added to them.

A key is `format|epoch|setting|sum|context`. Adding commutes, so a store can apply an update in one
transaction, and take it back by adding its negation. Nothing is rescaled to forget: sums are filed
by epoch, old epochs weigh less on reading, and the oldest are deleted.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache

from thinkrate.estimators.errors import InputError
from thinkrate.policies.cost_weights import CostWeights

STATE_FORMAT = 2
EPOCHS = 6
"""How many epochs are kept for each context."""
EPOCH_REQUESTS = 2000
EPOCH_EVIDENCE = 200
LONGEST_EPOCH = 100_000
EVIDENCE = {"feedback": 1, "audited": 10}
"""What each kind of evidence is worth, in rewards."""
CONTEXTS = 256
"""The most that one API key has. Past it, the half with less evidence goes, which gives new ones time."""
ANY = ""
"""The setting of the sums that belong to no one arm."""
LOWEST_PRICE = 2**-16
_OLD_EPOCHS = 4
"""How many of format 1's epochs make one of these."""

Update = dict[tuple[str, str], float]
"""What to add to each of one context's sums, by setting and the sum's name."""
SumsByEpoch = dict[int, Update]
"""One context's sums, by epoch."""


def context_of(model: str, key: str = "", task: str = "") -> str:
    """What the bandit learns apart: an API key's task. With no task, it is the model as a whole."""
    return f"{model}\t{key}\t{task}" if task else model


def context_parts(context: str) -> tuple[str, str, str]:
    """Its model, key and task."""
    model, key, task = context.rsplit("\t", 2) if context.count("\t") > 1 else (context, "", "")
    return model, key, task


def price_bucket(price: float, steps: int = 2) -> int:
    """A price on a scale with so many steps to each doubling."""
    return round(steps * math.log2(min(max(price, LOWEST_PRICE), 1)))


@lru_cache(1024)
def setting(arm: str, weights: CostWeights) -> str:
    """`auto` is another strategy at another price, so arms are compared only at nearly equal prices."""
    return f"{arm}@{price_bucket(weights.price)},{price_bucket(weights.wait_price, 1)}"


def evidence(sums: Update) -> float:
    return sum(worth * sums.get((ANY, name), 0) for name, worth in EVIDENCE.items())


def epoch(history: SumsByEpoch) -> int:
    """Where new sums are filed. An epoch waits for evidence too, so that rare feedback builds up."""
    newest = max(history, default=0)
    sums = history.get(newest, {})
    requests = sums.get((ANY, "requests"), 0)
    return newest + (
        requests >= LONGEST_EPOCH or (requests >= EPOCH_REQUESTS and evidence(sums) >= EPOCH_EVIDENCE)
    )


def increments(context: str, epoch: int, update: Update) -> dict[str, float]:
    return {
        f"{STATE_FORMAT}|{epoch}|{where}|{name}|{context}": float(value)
        for (where, name), value in update.items()
        if value
    }


def histories(state: Mapping[str, float]) -> dict[str, SumsByEpoch]:
    found: defaultdict[str, defaultdict[int, Update]] = defaultdict(lambda: defaultdict(dict))
    for key, value in state.items():
        context, epoch, place = _parts(key)
        sums = found[context][epoch]
        sums[place] = sums.get(place, 0) + value
    return {context: dict(history) for context, history in found.items()}


def expired(state: Mapping[str, float]) -> list[str]:
    """The keys that are too old to count, or of one context too many, and may be deleted."""
    known = histories(state)
    by_key = defaultdict(list)
    for context in sorted(known, key=lambda context: -sum(map(evidence, known[context].values()))):
        by_key[context_parts(context)[1]].append(context)
    kept = (own if len(own) <= CONTEXTS else own[: CONTEXTS // 2] for own in by_key.values())
    oldest = {context: max(known[context]) - EPOCHS + 1 for own in kept for context in own}
    return [
        key for key in state for context, epoch, _ in [_parts(key)] if epoch < oldest.get(context, math.inf)
    ]


def _parts(key: str) -> tuple[str, int, tuple[str, str]]:
    version, _, rest = key.partition("|")
    if version == "1":  # It was kept by model, and by a band of difficulty.
        epoch, _, where, name, model = rest.split("|", 4)
        return model, int(epoch) // _OLD_EPOCHS, (where, name)
    if version != str(STATE_FORMAT):
        raise InputError(
            f"The bandit's state has format {version[:20]!r}, and this thinkrate reads format {STATE_FORMAT}."
            " Upgrade thinkrate, or use another store."
        )
    epoch, where, name, context = rest.split("|", 3)
    return context, int(epoch), (where, name)
