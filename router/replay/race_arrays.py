"""Fixed strategies on thousands of permutations at once. They decide as `replay` does, many times sooner."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from thinkrate.estimators.answers import ABSTAINED
from thinkrate.router.replay.driver import Permutation

Integers = NDArray[np.int64]

_NEVER = 1 << 62
_VOTE, _TOKEN = 1 << 42, 1 << 10
"""Weights that rank groups by their votes, then their shortest sample, then which came first."""


class PermutationBatch(Struct, frozen=True):
    """A row for each permutation, and a column for each of its first samples."""

    lengths: Integers
    groups: Integers
    """From 0 within a row; -1 for a sample that does not vote. A live vote lets abstentions win where
    they far outnumber the answers, which these arrays leave out."""
    finished: NDArray[np.bool_]
    counts: Integers
    """How many samples each row has."""


def batch_of(permutations: Sequence[Permutation], depth: int) -> PermutationBatch:
    rows = []
    for permutation in permutations:
        seen: dict[int | None, int] = {None: -1}
        row = [
            value
            for index in permutation.order[:depth]
            for sample in [permutation.samples[index]]
            for value in (
                sample.tokens,
                -1
                if sample.answer == ABSTAINED
                else seen.setdefault(permutation.groups[index], len(seen) - 1),
                sample.end == "finished",
            )
        ]
        rows.append(row + [0, -1, 0] * (depth - len(permutation.order)))
    lengths, groups, finished = (
        np.array(rows, np.int64).reshape(len(permutations), depth, 3).transpose(2, 0, 1)
    )
    return PermutationBatch(
        lengths,
        groups,
        finished > 0,
        np.array([min(len(permutation.order), depth) for permutation in permutations]),
    )


def race(batch: PermutationBatch, lead: int, samples: int, spare: int, *, wait: bool = False) -> Integers:
    """Each permutation's total tokens, sequential tokens, samples started, and returned call or else -1.

    With `wait`, it goes on even once the result cannot change.
    """
    size, caps = len(batch.counts), np.minimum(batch.counts, samples)
    lengths, places = batch.lengths[:, :samples], np.arange(samples)
    begins, ends = np.zeros_like(lengths), np.full_like(lengths, _NEVER)
    votes, ranks, shortest = np.zeros((3, size, batch.groups[:, :samples].max() + 3), np.int64)
    now, started, margin = np.zeros((3, size), np.int64)
    first, rows = np.full(size, -1), np.arange(size)
    for ended in range(samples):
        rows = rows[(margin[rows] < lead) & (ended < caps[rows])]
        rows = rows if wait else rows[margin[rows] <= caps[rows] - ended]
        wanted = np.clip(ended + lead - margin[rows] + spare, started[rows], caps[rows])
        row, call = np.nonzero((started[rows, None] <= places) & (places < wanted[:, None]))
        row = rows[row]
        started[rows], begins[row, call], ends[row, call] = wanted, now[row], now[row] + lengths[row, call]

        call = ends[rows].argmin(axis=1)
        now[rows], ends[rows, call] = ends[rows, call], _NEVER
        first[rows] = np.where((first[rows] < 0) & batch.finished[rows, call], call, first[rows])

        voting = batch.groups[rows, call] >= 0
        row, call = rows[voting], call[voting]
        group = batch.groups[row, call]
        new = votes[row, group] == 0
        saved = np.where(new, 0, lengths[row, shortest[row, group]]) - lengths[row, call]
        shortest[row, group] = np.where(new | (saved > 0), call, shortest[row, group])
        ranks[row, group] += _VOTE + np.where(new, saved * _TOKEN - ended, saved.clip(0) * _TOKEN)
        votes[row, group] += 1
        margin[row] = np.diff(np.sort(votes[row])[:, -2:])[:, 0]
    spent = np.where(places < started[:, None], np.minimum(lengths, now[:, None] - begins), 0).sum(axis=1)
    leader = shortest[np.arange(size), ranks.argmax(axis=1)]
    return np.stack([spent, now, started, np.where(votes.any(axis=1), leader, first)], axis=1)


def last_finish(batch: PermutationBatch, samples: int) -> Integers:
    results = race(batch, samples + 1, samples, 0, wait=True)
    lengths = np.where(batch.groups[:, :samples] >= 0, batch.lengths[:, :samples], -1)
    last = samples - 1 - lengths[:, ::-1].argmax(axis=1)
    results[:, -1] = np.where(lengths.max(axis=1) >= 0, last, results[:, -1])
    return results
