"""The fixed strategies that a policy is compared with, and their replay."""

import itertools
from collections.abc import Iterable

from thinkrate.policies.episode import Episode
from thinkrate.policies.policy import DEPTH
from thinkrate.router.replay.race_arrays import Integers, PermutationBatch, last_finish, race

VOTES = (2, 3, 4, 6, 8, 12, 16, 24, 40)
FINISHES = (2, 4, 8)
RACES = [
    (lead, samples, spare)
    for lead, samples, spare in itertools.product((1, 2, 3, 4), (1, 2, 3, 4, 6, 10, 16, DEPTH), (0, 1, 3))
    if lead + spare <= samples and (lead > 1 or samples <= 4)
] + [(6, DEPTH, 0)]
"""Each race's lead, most samples and spare samples in flight."""

Baseline = tuple[str, dict[str, int]]
"""A strategy's name and parameters."""


def races(depth: int) -> list[tuple[int, int, int]]:
    """The `RACES` that recordings of this many samples can replay."""
    return sorted({(lead, min(size, depth), spare) for lead, size, spare in RACES if lead + spare <= depth})


def baselines(depth: int) -> list[Baseline]:
    """The settings that recordings of this many samples can replay."""

    def within(sizes: Iterable[int]) -> list[int]:
        return sorted({min(size, depth) for size in sizes})

    return [
        ("single", {}),
        *(("first_finish", {"samples": size}) for size in within(FINISHES)),
        *(("last_finish", {"samples": size}) for size in within(FINISHES)),
        *(("vote", {"samples": size, "wait": True}) for size in within(VOTES)),
        *(("race", {"lead": lead, "samples": size, "spare": spare}) for lead, size, spare in races(depth)),
    ]


def result_of(episode: Episode) -> tuple[int, int, int, int]:
    """Total tokens, sequential tokens, samples started, and the returned call's index or else -1."""
    ledger, chosen = episode.ledger, episode.outcome and episode.outcome.call
    index = chosen.index if chosen and chosen.state == "finished" else -1
    return ledger.spent, ledger.clock, len(ledger.calls), index


def run_at_once(batch: PermutationBatch, baseline: Baseline) -> Integers:
    """The `result_of` the baseline on each of the batch's permutations."""
    name, given = baseline
    samples = given.get("samples", 1)
    if name == "race":
        return race(batch, given["lead"], samples, given["spare"])
    if name == "first_finish":
        return race(batch, 1, samples, samples)
    if name == "last_finish":
        return last_finish(batch, samples)
    return race(batch, samples + 1, samples, 0, wait=True)
