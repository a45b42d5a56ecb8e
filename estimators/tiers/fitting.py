"""Fit a task's predictor, and find each row's risk as if that row had not been seen."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct

from thinkrate.estimators.difficulty.prompts import PROMPT_FEATURES, SHAPE_FEATURES
from thinkrate.estimators.stats.frontier import Floats
from thinkrate.estimators.tiers.logistic import fit_logistic
from thinkrate.estimators.tiers.predictor import Probe, RiskModel, TierPredictor, name_of, probe_of
from thinkrate.estimators.tiers.rows import BAD
from thinkrate.estimators.tiers.table import Flags, Places, Table

PRIORS = {"pattern": 2.0, "kind": 0.7, "length": 0.6, "doubt": 0.35, "scored": 3.0, "answer": 0.7}
"""For each family of features, how large its weights are expected to be, in log odds."""
SHAPE_PRIOR, WORDS_PRIORS = 0.15, (0.03, 0.25)
"""The same for a prompt's features, by their spread. Words tell little, or on mixed traffic much."""
FEWEST, MOST_FEATURES = 3, 160
"""The rows that must have a feature, and how many of the commonest features are kept."""
WIDE, WIDE_DEPTH = 4, 2
"""With more slots than the first, a route calls at most the second number of cheap ones."""

Called = tuple[int, ...]


class Stops(Struct, frozen=True):
    """What stopping would give on each row, once some slots have been called."""

    returned: Places
    """The reference's slot, where none of theirs is usable."""
    risks: Floats


def chains_of(slots: Sequence[int], called: Called = ()) -> Iterator[Called]:
    """Each order in which cheap slots may be asked: by price, skipping any, and one tier's in turn."""
    yield called
    if len(slots) <= WIDE or len(called) < WIDE_DEPTH:
        latest = max(called, default=-1)
        for slot in range(latest + 1, len(slots) - 1):
            if slot == latest + 1 or slots[slot] != slots[slot - 1]:
                yield from chains_of(slots, (*called, slot))


def fit_predictor(
    table: Table, kept: TierPredictor | None = None
) -> tuple[TierPredictor, dict[Called, Stops]]:
    """With a predictor to be `kept`, the risks are its own, less the flattery of having seen these rows."""
    models, stops, last = {}, {}, len(table.slots) - 1
    features = b"".join(row.features.ljust(2 * len(PROMPT_FEATURES), b"\0") for row in table.rows)
    prompts = np.frombuffer(features, "<f2").reshape(len(table.rows), -1).astype(float)
    for called in chains_of(table.slots):
        probes = list(_probes(table, called))
        returned = np.array([last if probe.slot is None else probe.slot for probe in probes])
        own = table.changed[np.arange(len(probes)), returned] | (returned == last)
        changed = own if called else table.changed.sum(axis=1) > 0
        models[name_of(called)], risks = _fit(table, prompts, probes, changed)
        if kept is not None:
            rows = list(zip(prompts.tolist(), probes, strict=True))
            theirs, ours = (
                np.array([each.risk(called, *row) for row in rows]) for each in (kept, TierPredictor(models))
            )
            risks = _unflattered(theirs, ours, risks)
        stops[called] = Stops(returned, risks)
    return kept or TierPredictor(models), stops


def _unflattered(kept: Floats, fitted: Floats, held_out: Floats) -> Floats:
    """Move each kept risk's odds as leaving its row out moves those of a new fit."""
    clipped = np.clip([kept, fitted, held_out], 1e-9, 1 - 1e-9)
    own, seen, unseen = clipped / (1 - clipped)
    return np.where(kept < 1, 1 / (1 + seen / (own * unseen)), 1.0)


def _probes(table: Table, called: Called) -> Iterator[Probe]:
    for row, usable in zip(table.rows, table.usable.tolist(), strict=True):
        replies = {slot: (row.pattern[slot] if usable[slot] else BAD, row.calls[slot]) for slot in called}
        yield probe_of(replies, row.kind)


def _fit(table: Table, prompts: Floats, probes: Sequence[Probe], changed: Flags) -> tuple[RiskModel, Floats]:
    counts = Counter(name for probe in probes for name in probe.features)
    names = [name for name, count in counts.most_common(MOST_FEATURES) if count >= FEWEST]
    inputs, fits = np.hstack([prompts, _matrix(probes, names)]), []
    for words in WORDS_PRIORS:
        priors = np.where(np.arange(len(PROMPT_FEATURES)) < len(SHAPE_FEATURES), SHAPE_PRIOR, words)
        scales = np.array(
            [*priors / (prompts.std(axis=0) + 0.02), *(PRIORS[name.split()[0]] for name in names)]
        )
        fits.append(fit_logistic(inputs, changed, table.weights, scales))
    best = min(fits, key=lambda fit: fit.loss)
    prompt_weights, own = np.split(best.weights.round(5), [len(PROMPT_FEATURES)])
    model = RiskModel(
        round(best.intercept, 5),
        prompt_weights.tolist(),
        dict(zip(names, own.tolist(), strict=True)),
        frozenset(probe.pattern for probe in probes if f"pattern {probe.pattern}" in names),
    )
    known = np.array([probe.pattern in model.patterns for probe in probes])
    return model, np.where(known, best.held_out, 1.0)


def _matrix(probes: Sequence[Probe], names: Sequence[str]) -> Floats:
    columns, matrix = {name: place for place, name in enumerate(names)}, np.zeros((len(probes), len(names)))
    for row, probe in enumerate(probes):
        for name, value in probe.features.items():
            if name in columns:
                matrix[row, columns[name]] = value
    return matrix
