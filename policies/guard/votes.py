"""The guard over a vote that stops early. Its reference is the same vote, finished."""

from collections import Counter
from collections.abc import Iterable
from math import ceil

import numpy as np
from msgspec import Struct, field

from thinkrate.estimators.answers.vocabulary import ABSTAINED
from thinkrate.policies.calls import Call
from thinkrate.policies.guard.losses import Losses
from thinkrate.policies.guard.watch import EVERY_KIND, Watch

AUDITED_SAMPLES = 0.2
"""The chance of an audit, times the size of the vote. Audits then add 1 to 2% to the tokens."""
LONE = 0.25
"""The share of that chance for a task that takes one sample, and so has less to pay for audits with."""
CHANGED, USUAL = 0.25, 0.05
"""The loss from which the watch counts an answer as changed, and the share of those that is no alarm."""
KEPT = 1000


def audit_chance(size: int, *, lone: bool) -> float:
    return AUDITED_SAMPLES / size * (LONE if lone else 1.0)


def lead_of(served: Call, finished: Iterable[Call]) -> int:
    """The served answer's votes, less those of its strongest rival. An abstention is no rival."""
    votes = Counter(call.group for call in finished if call.answer != ABSTAINED or call.group == served.group)
    votes.pop(None, 0)
    own = votes.pop(served.group, 0)
    return own - max(votes.values(), default=0)


def still_needed(lead: int, left: int) -> int:
    """The fewest of the samples that are `left` after which the served answer could not be overturned."""
    return min(max(ceil((left - lead) / 2), 0), left)


def loss_of(lead: int, samples: int) -> float:
    """From 0 to 1. An answer that is outvoted by half of the samples, as by 6 to 2, is wholly lost.

    The winner of a close vote is hardly more often right than its runner-up, so 5 to 3 counts for a quarter.
    On the recorded votes the mean of this is 0.1 to 0.9 points, much as their true loss is.
    """
    return min(1.0, (2 * min(lead, 0) / samples) ** 2)


class VoteWatch(Struct, omit_defaults=True):
    """What one task's early stops have lost against a vote of one size."""

    withdrawn: bool = False
    losses: list[float] = []
    """The latest, since there was last a verdict."""
    watch: Watch = field(default_factory=Watch)

    def add(self, loss: float, margin: float) -> None:
        self.losses = [*self.losses, round(loss, 3)][-KEPT:]
        losses = Losses(np.array(self.losses))
        alarm = self.watch.add(EVERY_KIND, max(USUAL, margin), changed=loss >= CHANGED) is not None
        if alarm or losses.exceeds(margin):
            self._restart(withdrawn=True)
        elif self.withdrawn and losses.earns(margin):
            self._restart(withdrawn=False)

    def _restart(self, *, withdrawn: bool) -> None:
        self.withdrawn, self.losses, self.watch = withdrawn, [], Watch()
