"""What each part of a cascade's router gains, and how its constants fare on workloads left out.

    python -m benchmarks.ablation parts
    python -m benchmarks.ablation constants

Both replay the labelled and cascade workloads, over several splits. See `benchmarks.replayed`.
"""

import argparse
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from itertools import product
from statistics import fmean, stdev
from unittest.mock import patch

import numpy as np

from benchmarks import workload
from benchmarks.replayed import Replayed, Result
from benchmarks.sets import CASCADES, LABELS
from benchmarks.tables import table
from thinkrate.estimators.tiers import fitting
from thinkrate.policies.cascade import arms, bandit, review
from thinkrate.policies.cascade.bandit import Preference

Variant = Callable[[], AbstractContextManager]
Results = dict[str, list[Result]]
"""By workload, one for each split."""

ROWS = {
    "Labels, learned": (LABELS, False),
    "Cascades, learned": (CASCADES, False),
    "Cascades, trained": (CASCADES, True),
}
"""Each has its workloads, and whether they are trained with labels."""
MOST_LOST = {"Labels, learned": 0.7, "Cascades, learned": 0.3, "Cascades, trained": 0.3}
"""The mean points that a choice of constants may lose on the workloads that choose it."""
NEGLIGIBLE = 1e-6


@contextmanager
def without(*families: str, prompt: bool = False) -> Iterator[None]:
    """Hold the weights of these families of features at zero, and those of the prompt's."""
    shape, words = (NEGLIGIBLE, (NEGLIGIBLE,)) if prompt else (fitting.SHAPE_PRIOR, fitting.WORDS_PRIORS)
    with (
        patch.dict(fitting.PRIORS, dict.fromkeys(families, NEGLIGIBLE)),
        patch.multiple(fitting, SHAPE_PRIOR=shape, WORDS_PRIORS=words),
    ):
        yield


@contextmanager
def one_arm(price: float) -> Iterator[None]:
    """A frozen policy: every cheap slot in turn, at one price. The guard still decides if it may serve."""

    def whole_chain(table, stops, costs):
        return [arms._priced_play(table, stops, costs, max(stops, key=len), price)]

    with patch.multiple(review, priced_plays=whole_chain, lone_plays=lambda *_, **__: []):
        yield


@contextmanager
def preferring(most: float, worth: float) -> Iterator[None]:
    """Scale the default effort's preferences."""

    def scaled(preferences: Mapping[str, Preference]) -> dict[str, Preference]:
        own = preferences["medium"]
        return {"medium": Preference(most * own.most, worth * own.worth, own.caution)}

    with (
        patch.dict(bandit.MEASURED, scaled(bandit.MEASURED)),
        patch.dict(bandit.MODELLED, scaled(bandit.MODELLED)),
        patch.dict(bandit.BOUNDED, scaled(bandit.BOUNDED)),
    ):
        yield


PARTS: dict[str, Variant] = {
    "Everything": nullcontext,
    "No prompt features": lambda: without(prompt=True),
    "No logprobs": lambda: without("doubt", "scored"),
    "No fit but agreement": lambda: without("kind", "length", "doubt", "scored", "answer", prompt=True),
    "No bandit, a price of 0.03": lambda: one_arm(0.03),
    "No bandit, a price of 0.1": lambda: one_arm(0.1),
    "No bandit, a price of 0.3": lambda: one_arm(0.3),
}
CONSTANTS = list(product((0.7, 1.0, 1.4), (0.5, 1.0, 2.0)))
"""Multiples of the largest loss that the bandit accepts, and of what a point is worth."""


def run(variant: Variant, workloads: Mapping[str, Replayed], splits: int, *, labels: bool) -> Results:
    with variant():
        return {
            name: [own.result(s, labels=labels) for s in range(splits)] for name, own in workloads.items()
        }


def mean(results: Results) -> Result:
    every = [each for own in results.values() for each in own]
    logs = [np.log(each.times_cheaper) for each in every]
    return Result(float(np.exp(fmean(logs))), fmean(each.points for each in every))


def cell(results: Results) -> str:
    """Times cheaper with its standard error over the splits, and points."""
    whole, by_split = mean(results), [mean({"": list(own)}) for own in zip(*results.values(), strict=True)]
    times = [each.times_cheaper for each in by_split]
    error = f" ± {stdev(times) / len(times) ** 0.5:.2f}" if len(times) > 1 else ""
    return f"{whole.times_cheaper:.2f}{error}, {whole.points:+.2f}"


def left_out(tried: list[Results], most_lost: float) -> Results:
    """Each workload's results under the constants that save the most on the others, and lose little there."""

    def merit(results: Results, name: str) -> tuple[bool, float]:
        others = mean({other: own for other, own in results.items() if other != name} or results)
        allowed = others.points >= -most_lost
        return allowed, others.times_cheaper if allowed else others.points

    return {name: max(tried, key=lambda results: merit(results, name))[name] for name in tried[0]}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=("parts", "constants"))
    parser.add_argument("--splits", type=int, default=3)
    workload.add_folder_option(parser)
    options = parser.parse_args(arguments)
    files = {name: workload.files_of(name, options.folder) for name in (*LABELS, *CASCADES)}
    found = {name: Replayed(workload.read(own)) for name, own in files.items() if own}
    if not found:
        parser.error(
            f"{options.folder} has none of the workloads. `python -m benchmarks.sources` builds them"
        )
    columns: dict[str, dict[str, str]] = {}
    for title, (names, labels) in ROWS.items():
        if not (own := {name: found[name] for name in names if name in found}):
            continue
        if options.what == "parts":
            results = {part: run(each, own, options.splits, labels=labels) for part, each in PARTS.items()}
        else:
            tried = [
                run(partial(preferring, *each), own, options.splits, labels=labels) for each in CONSTANTS
            ]
            results = {
                "As shipped": tried[CONSTANTS.index((1.0, 1.0))],
                "Chosen on the other workloads": left_out(tried, MOST_LOST[title]),
            }
        columns[title] = {name: cell(each) for name, each in results.items()}
    names = next(iter(columns.values()))
    print(table(["", *columns], [[name, *(own[name] for own in columns.values())] for name in names]))


if __name__ == "__main__":
    main()
