"""One context's sums, weighed by their age, and by whether the traffic has changed since."""

from thinkrate.policies.bandit.state import ANY, EPOCHS, SumsByEpoch, Update, epoch, evidence

DECAY = 0.6
"""What an epoch weighs, against the one after it."""
CONTEST_NOISE = 0.5
"""The variance of what one graded disagreement shows."""
CHANGE = 3.5
"""Standard errors by which agreement's worth must differ from an earlier epoch's, for that to be dropped.

A mild change needs only `DECAY`. After a sharp one, many epochs of the old traffic would outweigh the new.
"""


class DecayedSums:
    def __init__(self, history: SumsByEpoch, inherited: "DecayedSums | None" = None) -> None:
        """What is `inherited` from the model counts as older than all that a task has seen itself."""
        newest = max(history, default=0)
        self.epoch = epoch(history)
        """Where new sums are filed."""
        self._epochs: list[tuple[float, Update]] = [
            (DECAY ** (newest - each), sums)
            for each, sums in sorted(history.items(), reverse=True)
            if each > newest - EPOCHS
        ]
        if inherited is not None and newest < EPOCHS:
            self._epochs += [(weight * DECAY**newest, sums) for weight, sums in inherited._epochs]
        del self._epochs[_unchanged([sums for _, sums in self._epochs]) :]
        self.evidence = sum(weight * evidence(sums) for weight, sums in self._epochs)

    def total(self, setting: str, name: str) -> float:
        return sum(weight * sums.get((setting, name), 0) for weight, sums in self._epochs)

    def contrast(self, setting: str, against: str, name: str, count: str) -> tuple[float, float]:
        """One setting's mean less another's, and the number of observations that this is worth.

        They are compared within each epoch, so that an arm gets no credit for easier traffic.
        """
        difference = worth = 0.0
        for weight, sums in self._epochs:
            ours, theirs = sums.get((setting, count), 0), sums.get((against, count), 0)
            if ours >= 0.5 and theirs >= 0.5:
                own = weight * ours * theirs / (ours + theirs)
                gap = sums.get((setting, name), 0) / ours - sums.get((against, name), 0) / theirs
                difference, worth = difference + own * gap, worth + own
        return (difference / worth, worth) if worth else (0.0, 0.0)


def _unchanged(epochs: list[Update]) -> int:
    """How many epochs, from the newest back, agree on what agreement is worth."""
    weight = won = 0.0
    for count, sums in enumerate(epochs):
        own, own_won = max(sums.get((ANY, "contest"), 0), 0), sums.get((ANY, "contest_won"), 0)
        if min(own, weight) >= 1:
            variance = CONTEST_NOISE * (1 / own + 1 / weight)
            if (own_won / own - won / weight) ** 2 > CHANGE**2 * variance:
                return count
        weight, won = weight + own, won + own_won
    return len(epochs)
