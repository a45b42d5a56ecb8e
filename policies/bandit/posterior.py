"""The posterior over every arm's utility in every cell, at one position of the knob.

Utility is measured from the first answer's, and is jointly Gaussian over cells and arms. Three kinds of
evidence update it, the surest first:

- Agreement. An audit scores every arm against a deep vote, and an ordinary request scores its own
  arm against its own first answer. Both are paired, so the question's difficulty cancels.
- The rate of exchange between agreement and accuracy, from feedback on requests whose samples
  disagreed. One rate serves every arm, so a little feedback goes far.
- Rewards, arm against arm. They are noisy, but assume nothing, so in the end they overrule the rest.
"""

from collections.abc import Sequence

import numpy as np

from thinkrate.policies.bandit.arms import FIRST_ANSWER, Arm
from thinkrate.policies.bandit.history import Floats, Memory
from thinkrate.policies.bandit.prior import prior
from thinkrate.policies.bandit.state import ANY, CELLS, setting
from thinkrate.policies.cost_weights import CostWeights
from thinkrate.policies.policy import Policy

EXCHANGE = 0.8
"""The accuracy that a unit of agreement is worth, until feedback says otherwise."""
EXCHANGE_ERROR = 0.25
CONTEST_NOISE = 0.5
"""The variance of what one graded disagreement shows."""
SHARED = 0.7
"""The correlation between cells of any error in the prior."""
UNEXPLAINED = 0.1
"""The share of the prior's variance that agreement cannot reveal."""
REWARD_NOISE = 0.12
PAIR_NOISE = 0.7
AUDIT_NOISE = 0.3
"""The variance of one observed gain in agreement, as a multiple of the mean gain."""
LEAST_GAIN = 0.01
AUDIT_OVERLAP = 0.9
"""The share of an audit's noise that a dearer arm has in common with a cheaper one."""
HIDDEN_ERROR = 0.02
"""How far the first sample to end may differ in accuracy from the first to start, where that is cancelled."""
PRIOR_REQUESTS = 20
WIDTHS = np.array([1, 3, 10])
WIDTH_CHANCES = np.array([0.95, 0.047, 0.003])

_CELLS = SHARED + (1 - SHARED) * np.eye(CELLS)


class Posterior:
    """Arrays are by cell and arm, and `covariance` by both, twice."""

    def __init__(self, memory: Memory, policy: Policy, arms: Sequence[Arm], weights: CostWeights) -> None:
        self._memory, self._weights = memory, weights
        self._settings = [setting(arm.name, weights) for arm in arms]
        self._replayable = np.array([arm.replayable for arm in arms])
        expected = prior(policy, arms, weights)
        requests = memory.total("requests", [ANY])[:, 0] + 1
        self.traffic: Floats = requests / requests.sum()
        """Each cell's share of the requests."""
        scale = self._scale(float(expected.tokens[0]))
        tokens, wait = np.outer(scale, expected.tokens), np.outer(scale, expected.wait)
        self.tokens, waited = self._level("tokens", tokens), self._level("wait", wait)
        self.cost = self._price(self.tokens, waited)
        self.exchange, exchange_covariance = self._exchange()

        agreement = np.outer(scale, expected.gain) / EXCHANGE
        cost = np.where(self._replayable, self._price(tokens, wait), self.cost)
        extra = cost - (weights.price + weights.wait_price) * scale[:, None]
        spread = np.kron(_CELLS * np.outer(scale, scale), expected.covariance).astype(float)
        self._mean: Floats = (self.exchange[:, None] * agreement - extra).ravel()
        self._covariance: Floats = spread
        self.play_noise = self._learn_from_pairs(agreement, extra)
        """The variance of what one more request on an arm would show of its utility."""
        self._learn_from_audits(agreement, extra, expected.efficiency)

        shown = (self.utility + extra) / np.maximum(self.exchange, EXCHANGE)[:, None]
        gains = np.maximum(shown, agreement).ravel()
        by_exchange = np.kron(exchange_covariance, np.ones((len(arms),) * 2)) * np.outer(gains, gains)
        self._covariance += by_exchange + UNEXPLAINED * spread
        self._learn_from_rewards()
        rewarded = memory.total("feedback", [ANY]).sum() / requests.sum()
        self.play_noise = 1 / (1 / self.play_noise + max(rewarded, 0) / REWARD_NOISE)

    @property
    def utility(self) -> Floats:
        return self._mean.reshape(CELLS, -1)

    @property
    def covariance(self) -> Floats:
        return self._covariance.reshape(*self.utility.shape, *self.utility.shape)

    def _total(self, name: str) -> Floats:
        return self._memory.total(name, self._settings)

    def _scale(self, usual: float) -> Floats:
        """How dear each cell's requests are, against the mean. Gains and their noise grow alike."""
        tokens, plays = self._total("tokens").sum(axis=1), self._total("plays").sum(axis=1)
        mean = (tokens.sum() + PRIOR_REQUESTS * usual) / (plays.sum() + PRIOR_REQUESTS)
        scale: Floats = np.clip((tokens / mean + PRIOR_REQUESTS) / (plays + PRIOR_REQUESTS), 0.2, 5)
        return scale

    def _level(self, name: str, expected: Floats) -> Floats:
        seen = self._total(name) + self._total(f"audit_{name}")
        return (seen + PRIOR_REQUESTS * expected) / (
            self._total("plays") + self._total("audits") + PRIOR_REQUESTS
        )

    def _exchange(self) -> tuple[Floats, Floats]:
        weight, shown = (self._memory.total(name, [ANY])[:, 0] for name in ("contest", "contest_won"))
        mean, covariance = _updated(
            np.full(CELLS, EXCHANGE),
            EXCHANGE_ERROR**2 * _CELLS,
            np.diag(np.maximum(weight, 0) / CONTEST_NOISE),
            shown / CONTEST_NOISE,
        )
        return np.clip(mean, -1, 2), covariance

    def _price(self, tokens: Floats, wait: Floats) -> Floats:
        return self._weights.price * tokens + self._weights.wait_price * wait

    def _worth(self, agreement: Floats, tokens: Floats, wait: Floats) -> Floats:
        return self.exchange[:, None] * agreement - self._price(tokens, wait)

    def _noise(self, share: float, agreement: Floats, extra: Floats) -> Floats:
        return share * EXCHANGE**2 * np.maximum(agreement, LEAST_GAIN) + extra**2

    def _learn_from_pairs(self, agreement: Floats, extra: Floats) -> Floats:
        pairs, gain = np.maximum(self._total("plays"), 0), self._total("gain")
        seen = (gain + PRIOR_REQUESTS * agreement) / (pairs + PRIOR_REQUESTS)
        hidden = (self._total("hidden").sum(axis=0) + 1) / (pairs.sum(axis=0) + 4)
        noise = self._noise(PAIR_NOISE, np.maximum(agreement, seen), extra)
        noise = np.where(self._replayable, noise + CELLS * pairs * (HIDDEN_ERROR * hidden) ** 2, 1e9)
        shown = self._worth(gain, self._total("extra_tokens"), self._total("extra_wait"))
        self._update(np.diag((pairs / noise).ravel()), (shown / noise).ravel())
        return noise

    def _learn_from_audits(self, agreement: Floats, extra: Floats, efficiency: Floats) -> None:
        settings = [*self._settings, setting(FIRST_ANSWER.name, self._weights)]
        audits = self._memory.total("audits", settings)
        means = [
            self._memory.total(f"audit_{name}", settings) / np.maximum(audits, 1e-9)
            for name in ("agreement", "tokens", "wait")
        ]
        shown = self._worth(*(mean[:, :-1] - mean[:, -1:] for mean in means))
        noise = self._noise(AUDIT_NOISE, agreement / efficiency, extra)
        overlap = np.maximum(AUDIT_OVERLAP * np.outer(efficiency, efficiency), np.eye(len(efficiency)))
        precision = np.zeros(self.utility.shape * 2)
        for cell, counts in enumerate(audits[:, :-1]):
            (seen,) = counts.nonzero()
            own, root = noise[cell, seen], np.sqrt(counts[seen])
            joint = overlap[np.ix_(seen, seen)] * np.minimum.outer(own, own)
            precision[cell, :, cell][np.ix_(seen, seen)] = np.linalg.inv(joint) * np.outer(root, root)
        flat = precision.reshape(self._covariance.shape)
        self._update(flat, flat @ shown.ravel())

    def _learn_from_rewards(self) -> None:
        """Arms are compared within an epoch and a cell, so that easier traffic is not credited to an arm."""
        counts = np.maximum(self._memory.by_epoch("rewards", self._settings), 0)
        worth = np.clip(self._memory.by_epoch("reward", self._settings), 0, counts) - counts * self.cost
        shares = counts / np.maximum(counts.sum(axis=2, keepdims=True), 1e-9)
        overlap = np.einsum("eca,ecb,cd->cadb", counts, shares, np.eye(CELLS)).reshape(self._covariance.shape)
        shown = (worth - shares * worth.sum(axis=2, keepdims=True)).sum(axis=0)
        self._update(
            (np.diag(counts.sum(axis=0).ravel()) - overlap) / REWARD_NOISE, shown.ravel() / REWARD_NOISE
        )

    def _update(self, precision: Floats, shown: Floats) -> None:
        self._mean, self._covariance = _updated(self._mean, self._covariance, precision, shown)


def _updated(mean: Floats, covariance: Floats, precision: Floats, shown: Floats) -> tuple[Floats, Floats]:
    """The mean and covariance given evidence in information form. The covariance may be singular.

    The prior is a mixture of ever wider Gaussians. So it holds firm against noise, and gives way at once
    to evidence that it could not have produced.
    """
    wider, surprise = WIDTHS[:, None, None] ** 2 * covariance, shown - precision @ mean
    systems = np.eye(len(mean)) + wider @ precision
    posteriors = np.linalg.solve(systems, wider)
    moves = posteriors @ surprise
    odds = np.log(WIDTH_CHANCES) + (moves @ surprise - np.linalg.slogdet(systems)[1]) / 2
    chances = np.exp(odds - np.logaddexp.reduce(odds))
    move = chances @ moves
    return mean + move, np.tensordot(chances, posteriors, 1) + (moves - move).T * chances @ (moves - move)
