"""Each tier's chance of being right on a question, from how the tiers agree and with no labels.

Agreement with the reference is too strict a measure, since the reference errs too. With three tiers, how
often each is the odd one out tells their accuracies apart. The model is one of item response: a question
has a hidden difficulty and a tier has an ability. Wrong answers coincide as in a Chinese restaurant process,
because models share mistakes. Where the evidence cannot carry that model, the reference is taken to be right.
"""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from thinkrate.estimators.stats.frontier import Floats
from thinkrate.estimators.tiers.rows import ABSTAINS, BAD, FAILED, UNREAD

SPREAD = 2.3
"""The standard deviation of difficulty, in log odds."""
COINCIDENCE, COINCIDENCE_SD = 0.3, 0.1
"""The prior chance that two wrong answers are the same, and the standard deviation of its log odds."""
ABILITY, ABILITY_SD = 1.5, 4.0
STEP, STEP_SD = 1.0, 1.5
"""The prior of the reference's ability, and of how far below it another tier's is."""
LEVEL_SD = 0.05
"""The same, for a tier that is held at the reference's ability."""
SHARED = 0.04
"""The further mistakes that the cheap tiers are presumed to share, for each question that splits them all."""
THREE_WAY = 0.04
"""Of the questions that split the tiers, the share that must split them three ways."""
UNANSWERED = 0.03
"""The largest share of questions that a cheap tier may answer where the reference does not."""
PRESUMED, DOUBTED = 0.97, 0.01
"""Without the model, the chances of the reference's answer and of one that differs from it."""

_NODES = np.linspace(-4, 4, 41)  # With few nodes, the likelihood has false peaks.
_WEIGHTS = np.exp(-(_NODES**2) / 2)
_SILENT = {UNREAD: -1, BAD: -1, FAILED: -1, ABSTAINS: -2}
_NUDGE = 0.01


class Chances(Struct, frozen=True):
    """The first axis of each array is the pattern."""

    right: Floats
    """By tier."""
    slopes: Floats
    """How `right` moves with each of the model's parameters."""
    influence: Floats
    """How far one question of the pattern moves each parameter, times the number of questions."""
    modelled: bool
    """False where every difference from the reference counts as a mistake."""


def chances_of(patterns: Sequence[str], counts: Floats, collisions: float = 0.0) -> Chances:
    """A pattern has one reply from each tier, the reference's last.

    `collisions` is the chance that two wrong answers are the same only because there are few to give.
    """
    coincidence = COINCIDENCE + (1 - COINCIDENCE) * collisions
    groups = np.array([[_SILENT.get(each, ord(each) - ord("a")) for each in p] for p in patterns])
    model = free = _Model(groups, counts, np.zeros(groups.shape[1] - 1, bool), coincidence)
    parameters = model.fit()
    if (above := parameters[:-2] > parameters[-2]).any():
        model = _Model(groups, counts, above, coincidence)
        parameters = model.fit()
    _, right, scores = model.at(parameters)
    nudged = [model.at(parameters + step)[1] for step in _NUDGE * np.eye(len(parameters))]
    slopes = np.stack([(each - right) / _NUDGE for each in nudged], axis=-1)
    centred = counts.sum() * scores - counts @ scores
    # To hold a tier level lowers its estimate, and makes it no surer.
    influence = np.linalg.solve(free.information(scores), centred.T).T
    if modelled := _identifiable(groups, counts):
        right = _less_shared(groups, counts, right)
        # A reference that gave no answer to compare may still have done best, so no tier gains by it.
        silent = groups[:, -1] < 0
        right[silent, -1], slopes[silent] = right[silent].max(axis=1), 0
    else:
        answered, agrees = groups >= 0, groups == groups[:, -1:]
        split = ~agrees.all(axis=1)
        right[split] = (np.where(agrees, PRESUMED, DOUBTED) * answered)[split]
        right[split, -1], influence = PRESUMED, 0 * influence
    return Chances(right, slopes, influence, modelled)


def _votes(groups: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each reply, how many give its answer."""
    found: NDArray[np.int64] = (groups[:, :, None] == groups[:, None, :]).sum(axis=2) * (groups >= 0)
    return found


def _less_shared(groups: NDArray[np.int64], counts: Floats, right: Floats) -> Floats:
    """Cheap models are more like each other than like the reference, so their majority counts for less."""
    votes = _votes(groups)
    outvoted = (votes[:, -1] == 1) & (votes.max(axis=1) > 1)
    share = SHARED * (counts @ (votes == 1).all(axis=1)) / max(counts @ outvoted, 1)
    moved = np.minimum(right, share) * (votes > 1) * outvoted[:, None]
    found: Floats = right - moved
    found[:, -1] += moved.max(axis=1)
    return found


def _identifiable(groups: NDArray[np.int64], counts: Floats) -> bool:
    """Whether agreement among the cheap tiers is evidence against the reference.

    It is not with only two tiers; nor where there are only two answers to give, so that all mistakes
    coincide; nor where the reference is outvoted far more often than the best cheap tier, as it is by two
    copies of one model; nor where cheap tiers often give an answer and the reference gives none.
    """
    if counts @ ((groups[:, -1] < 0) & (groups >= 0).any(axis=1)) > UNANSWERED * counts.sum():
        return False
    whole = (groups >= 0).all(axis=1)
    groups, counts = groups[whole], counts[whole]
    distinct = groups.max(axis=1) + 1
    if not counts @ (distinct > 2) > THREE_WAY * (counts @ (distinct > 1)):
        return False
    votes = _votes(groups)
    outvoted = counts @ ((votes == 1) & (votes.max(axis=1, keepdims=True) > 1))
    return bool(outvoted[-1] <= 2 * outvoted[:-1].min() + np.sqrt(outvoted[-1]))


class _Model:
    """Its parameters are the tiers' abilities, and then the log odds against two wrong answers coinciding."""

    def __init__(
        self, groups: NDArray[np.int64], counts: Floats, level: NDArray[np.bool_], coincidence: float
    ) -> None:
        """The tiers marked `level` are held at the reference's ability, which none is believed to exceed."""
        tiers = groups.shape[1]
        # To abstain shows that a question is hard, while a reply that cannot be read shows nothing.
        self.counts, self.tried = counts, (groups != _SILENT[UNREAD]).astype(float)
        # The axes are the pattern, the group that is right (the last is that none is), and the tier.
        self.right = (groups[:, None, :] == np.arange(tiers + 1)[:, None]).astype(float)
        self.possible = self.right.any(axis=2) | (np.arange(tiers + 1) == tiers)
        self.wrong = (groups >= 0)[:, None, :] - self.right
        self.wrong_before = self.wrong.cumsum(axis=2) - self.wrong
        self.same_before = np.tril(groups[:, :, None] == groups[:, None, :], -1).sum(axis=2)[:, None, :]
        self.prior = np.array([*(ABILITY - STEP * ~level), ABILITY, np.log(1 / coincidence - 1)])
        contrasts = np.eye(tiers + 1)
        contrasts[: tiers - 1, tiers - 1] = -1
        deviations = np.array([*np.where(level, LEVEL_SD, STEP_SD), ABILITY_SD, COINCIDENCE_SD])
        self.precision: Floats = contrasts.T / deviations**2 @ contrasts

    def at(self, parameters: Floats) -> tuple[float, Floats, Floats]:
        """The log posterior; and for each pattern, each tier's chance and the likelihood's gradient."""
        novelty, logits = np.exp(parameters[-1]), parameters[:-1, None] + SPREAD * _NODES
        seats = self.wrong_before + novelty
        coincide = self.wrong * np.log(np.where(self.same_before > 0, self.same_before, novelty) / seats)
        missed = self.tried @ np.logaddexp(0, logits)
        joint = np.exp(self.right @ logits - missed[:, None, :] + coincide.sum(axis=2, keepdims=True))
        joint *= _WEIGHTS * self.possible[:, :, None]
        likelihood = joint.sum(axis=(1, 2))
        joint /= likelihood[:, None, None]
        truth = joint.sum(axis=2, keepdims=True)
        right = (truth * self.right).sum(axis=1)
        expected = self.tried * (joint.sum(axis=1) @ (1 / (1 + np.exp(-logits))).T)
        novel = (truth * self.wrong * ((self.same_before == 0) - novelty / seats)).sum(axis=(1, 2))
        moved = parameters - self.prior
        posterior = self.counts @ np.log(likelihood) - moved @ self.precision @ moved / 2
        return float(posterior), right, np.column_stack([right - expected, novel])

    def information(self, scores: Floats) -> Floats:
        return (scores.T * self.counts) @ scores + self.precision

    def fit(self) -> Floats:
        """Fisher scoring, with steps halved until they gain."""
        parameters = self.prior
        posterior, _, scores = self.at(parameters)
        for _ in range(20):
            gradient = self.counts @ scores - self.precision @ (parameters - self.prior)
            step = np.linalg.solve(self.information(scores), gradient)
            if (size := abs(step).max()) < 0.02:
                break
            step /= max(1, size)
            while (found := self.at(parameters + step))[0] < posterior + step @ gradient / 4 and size > 0.02:
                step, size = step / 2, size / 2
            parameters, (posterior, _, scores) = parameters + step, found
        return parameters
