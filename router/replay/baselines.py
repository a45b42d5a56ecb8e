"""The fixed strategies that a policy is compared with, and their replay."""

from collections.abc import Iterable, Sequence

import numpy as np

from thinkrate.policies.catalog import strategy_from
from thinkrate.policies.episode import Episode
from thinkrate.policies.ledger import Limits
from thinkrate.router.replay.driver import Permutation, replay
from thinkrate.router.replay.race_arrays import Integers, PermutationBatch, batch_of, last_finish, race

VOTES = (2, 3, 4, 6, 8, 12, 16, 24, 40)
FINISHES = (2, 4, 8)
RACES = {
    (1, 0): (4,),
    (2, 0): (3, 4, 6, 8, 12, 24),
    (2, 2): (8, 16),
    (3, 0): (8, 12, 24),
    (3, 4): (24,),
    (4, 0): (16, 40),
    (6, 0): (40,),
}
"""The most samples, by lead and spare."""

Baseline = tuple[str, dict[str, int]]
"""A strategy's name and parameters."""


def baselines(depth: int) -> list[Baseline]:
    """The settings that recordings of this many samples can replay."""

    def within(sizes: Iterable[int]) -> list[int]:
        return sorted({min(size, depth) for size in sizes})

    return [
        ("single", {}),
        *(("first_finish", {"samples": size}) for size in within(FINISHES)),
        *(("last_finish", {"samples": size}) for size in within(FINISHES)),
        *(("vote", {"samples": size, "wait": True}) for size in within(VOTES)),
        *(
            ("race", {"lead": lead, "samples": size, "spare": spare})
            for (lead, spare), sizes in RACES.items()
            for size in within(sizes)
            if lead + spare <= size
        ),
    ]


def result_of(episode: Episode) -> tuple[int, int, int, int]:
    """Total tokens, sequential tokens, samples started, and the returned call's index or else -1."""
    ledger, chosen = episode.ledger, episode.outcome and episode.outcome.call
    index = chosen.index if chosen and chosen.state == "finished" else -1
    return ledger.spent, ledger.clock, len(ledger.calls), index


def replay_baselines(depth: int, dealt: Sequence[Permutation], budget: int | None) -> list[Integers]:
    """Each baseline's `result_of` each deal. Only the ledger knows how to keep a budget."""
    if budget is None:
        batch = batch_of(dealt, depth)
        return [_at_once(batch, name, given) for name, given in baselines(depth)]
    strategies = (strategy_from({"strategy": name, **given}) for name, given in baselines(depth))
    return [np.array(list(map(result_of, replay(own, dealt, Limits(budget=budget))))) for own in strategies]


def _at_once(batch: PermutationBatch, name: str, given: dict[str, int]) -> Integers:
    samples = given.get("samples", 1)
    if name == "race":
        return race(batch, given["lead"], samples, given["spare"])
    if name == "first_finish":
        return race(batch, 1, samples, samples)
    if name == "last_finish":
        return last_finish(batch, samples)
    return race(batch, samples + 1, samples, 0, wait=True)
