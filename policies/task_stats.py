"""What a task's traffic has shown: how long its samples run, how often they differ, and what it has spent."""

import math
from collections import Counter
from collections.abc import Sequence

from msgspec import Struct, field

from thinkrate.estimators.difficulty.confidence import Consensus, Votes
from thinkrate.estimators.difficulty.features import USUAL_DISAGREEMENT, pair_disagreement
from thinkrate.policies.cost_weights import Spend
from thinkrate.policies.observation import Observation

MEMORY = 500
"""Requests over which the means are taken."""
EVIDENCE = 10
"""Requests that an assumed figure is worth."""
RATINGS = 20
"""Ratings of votes that stood alike, from which they set the confidence of the next."""
SHORT = 0.5
"""Standard deviations below the task's mean at which a sample is unusually short."""
OVERTURNED = 0.025
"""How often two samples are assumed to agree on an answer that a deep vote rejects."""
DEEP = 8
"""Answers that an audit needs, to stand for a deep vote."""
SETTLING = 50
"""Requests over which an account's markup follows what they spent."""
CREDIT = (-2000.0, 100.0)
"""The most samples that an account may owe, and may save."""
RESERVE, SAVING = 40, 0.3
"""The credit that an account keeps for its hardest queries, and what a query saves while it has none."""
MAX_ACCOUNTS = 16


class Mean(Struct, array_like=True, gc=False):
    count: float = 0
    value: float = 0.0

    def add(self, value: float) -> None:
        self.count = min(self.count + 1, MEMORY)
        self.value += (value - self.value) / self.count

    def towards(self, assumed: float, worth: float = EVIDENCE) -> float:
        return (self.count * self.value + worth * assumed) / (self.count + worth)


class SpendAccount(Struct, array_like=True, gc=False):
    """Holds the mean spend of a task's queries to a target."""

    credit: float = 0.0
    """Typical samples that the target allowed, less those spent."""
    markup: float = 0.0
    """The log of the factor on prices at which the target would be met."""

    def charge(self, spend: Spend, typical: float) -> None:
        excess = spend.excess(typical)
        self.credit = min(max(self.credit - excess, CREDIT[0]), CREDIT[1])
        saving = SAVING * min(max(1 - self.credit / RESERVE, 0), 1)
        # From the markup that the query ran at, so that many queries in flight do not correct it many times.
        self.markup += (spend.markup + excess + saving - self.markup) / SETTLING


class TaskStats(Struct):
    """Of the queries that `auto` routes."""

    length: Mean = field(default_factory=Mean)
    log_length: Mean = field(default_factory=Mean)
    """Of the first sample to finish, as is the next."""
    log_length_squared: Mean = field(default_factory=Mean)
    differing: Mean = field(default_factory=Mean)
    overturned: Mean = field(default_factory=Mean)
    """In audits, how often two samples agreed on an answer that the whole vote rejected."""
    ratings: dict[Consensus, Mean] = {}
    accounts: dict[str, SpendAccount] = {}

    @property
    def typical(self) -> float | None:
        return self.length.value or None

    @property
    def disagreement(self) -> float:
        """How often two samples of one query give different answers."""
        return self.differing.towards(USUAL_DISAGREEMENT)

    @property
    def risk(self) -> float:
        """How often more samples would correct two that agree, which is at most how often those are wrong."""
        rated = self.ratings.get("unanimous", Mean())
        return min(self.overturned.towards(OVERTURNED), 1 - rated.towards(0, worth=1))

    def is_short(self, tokens: int) -> bool:
        """Whether a first sample to finish is unusually short for this task."""
        mean = self.log_length.value
        spread = math.sqrt(max(self.log_length_squared.value - mean * mean, 0))
        return self.log_length.count >= EVIDENCE and tokens + 1 < math.exp(mean - SHORT * spread)

    def rated_chance(self, votes: Votes, forecast: float) -> float | None:
        """The chance of being right, where feedback has rated enough votes that stood like this one."""
        rated = self.ratings.get(votes.standing)
        return None if rated is None or rated.count < RATINGS else rated.towards(forecast, RATINGS / 4)

    def borrowed(self) -> "TaskStats":
        """What a new task starts from, where these are its model's figures. Its own soon outweigh them."""
        return TaskStats(
            length=Mean(0, self.length.value),
            differing=Mean(min(self.differing.count, EVIDENCE), self.differing.value),
        )

    def observe(self, observation: Observation) -> None:
        """Count a request once, however many samples it took, or hard queries would weigh more."""
        finished = [call for call in observation.calls if call.end == "finished" and call.tokens]
        finished.sort(key=lambda call: call.start + call.tokens)
        answers = [call.group for call in finished if call.group is not None and not call.abstains]
        if finished:
            self.length.add(sum(call.tokens for call in finished) / len(finished))
            self.log_length.add(first := math.log(finished[0].tokens))
            self.log_length_squared.add(first * first)
        if observation.audit and len(answers) >= DEEP:
            self._audit(answers)
        elif len(answers) > 1:
            self.differing.add(answers[0] != answers[1])
        else:  # Old evidence fades, or a task that takes one sample could never show that it needs more.
            self.differing.count *= 1 - 1 / MEMORY
        if observation.spend is not None:
            self.charge(observation.spend)

    def charge(self, spend: Spend) -> None:
        account = self.accounts.pop(spend.account, SpendAccount())
        self.accounts[spend.account] = account
        account.charge(spend, self.typical or spend.length)
        if len(self.accounts) > MAX_ACCOUNTS:
            del self.accounts[next(iter(self.accounts))]

    def rate(self, observation: Observation, reward: float, right_group: int | None) -> None:
        calls, chosen = observation.calls, observation.chosen
        if chosen is not None and calls[chosen].group is not None:
            votes = Votes.of([call.group for call in calls if call.end == "finished"], calls[chosen].group)
            self.ratings.setdefault(votes.standing, Mean()).add(min(max(reward, 0), 1))

    def _audit(self, answers: Sequence[int]) -> None:
        if (differing := pair_disagreement(answers)) is not None:
            _, *losers = sorted(Counter(answers).values(), reverse=True)
            self.overturned.add(sum(n * (n - 1) for n in losers) / (len(answers) * (len(answers) - 1)))
            self.differing.add(differing)
