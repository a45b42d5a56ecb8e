"""The state of a query as one row of numbers: the same for training, replay and serving."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from operator import mul

from msgspec import Struct

FEATURES = (
    "prompt_length",
    "prompt_dissent",
    "ended",
    "leader_share",
    "rival_votes",
    "margin",
    "distinct_answers",
    "unanswered",
    "trust_gap",
    "leader_unusual",
    "leader_is_choice",
    "leader_length",
    "length",
    "length_spread",
    "length_surprise",
    "running",
    "oldest_running",
    "shortest",
)
"""A row holds these, then the mean of each signal that its `FeatureModel` names, and then `TASK_FEATURE`."""
TASK_FEATURE = "task_disagreement"
USUAL_DISAGREEMENT = 0.2
"""What it is taken to be, until the task has shown it."""
MISSING = -9.0
"""Below every value that a feature with no fixed range can take in practice."""
CHOICES = frozenset("ABCDEFGHIJ")
HASHED = "hash#"
"""Opens an answer that the log has hashed, whose form says nothing."""

_USUAL = re.compile(rf"\d+|[A-J]|{HASHED}.*")
_UNRIVALLED = 3.0
_TIE = 1e-9
_FARTHEST = 4.0  # Standard deviations at which a signal is clipped.


def pair_disagreement(groups: Iterable[int | None]) -> float | None:
    """How often two of these answers differ. None where there are not two."""
    votes = Counter(group for group in groups if group is not None)
    if (count := votes.total()) < 2:
        return None
    return 1 - sum(n * (n - 1) for n in votes.values()) / (count * (count - 1))


class Linear(Struct, frozen=True):
    """A linear model with several outputs."""

    weights: list[list[float]]
    intercepts: list[float]

    def __call__(self, features: Sequence[float]) -> list[float] | None:
        """None where the features are missing, or of another version."""
        if any(len(row) != len(features) for row in self.weights):
            return None
        return [
            sum(map(mul, row, features), base)
            for row, base in zip(self.weights, self.intercepts, strict=True)
        ]


class Signal(Struct, frozen=True):
    name: str
    centre: float
    scale: float

    def of(self, signals: Mapping[str, float] | None) -> float | None:
        """A sample's signal in standard deviations, if it has it."""
        value = signals.get(self.name) if signals else None
        if value is None or not math.isfinite(value):
            return None
        return max(-_FARTHEST, min(_FARTHEST, (value - self.centre) / self.scale))


class FeatureModel(Struct, frozen=True):
    """What was learned about reading a prompt and a sample."""

    prompt: Linear | None = None
    """Gives the log of a prompt's relative length, and how often its samples disagree."""
    signals: tuple[Signal, ...] = ()
    trust: tuple[float, ...] = (0.0, 0.0)
    """What each of a sample's `traits` adds to the log of its answer's votes."""

    @property
    def names(self) -> list[str]:
        """Of a row's columns."""
        return [*FEATURES, *(signal.name for signal in self.signals), TASK_FEATURE]

    def traits(self, tokens: int, answer: str | None, signals: Mapping[str, float] | None) -> list[float]:
        """Its log length, whether its answer is other than a whole number or a choice, and its signals."""
        unusual = answer is not None and not _USUAL.fullmatch(answer)
        return [math.log(tokens or 1), unusual, *[signal.of(signals) or 0.0 for signal in self.signals]]


class _Answer(Struct, gc=False):
    unusual: float
    choice: bool
    shortest: float
    votes: int = 0
    length: float = 0.0
    trust: float = 0.0
    score: float = 0.0


class FeatureState:
    """What one query's samples have shown so far. Lengths are kept as logs."""

    __slots__ = (
        *("ended", "leader", "margin"),
        *(
            "_answers",
            "_disagreement",
            "_length",
            "_prompt",
            "_reading",
            "_shortest",
            "_signals",
            "_squares",
            "_unit",
            "_vote",
        ),
    )

    def __init__(
        self,
        reading: FeatureModel,
        features: Sequence[float],
        typical: float | None,
        disagreement: float | None = None,
    ) -> None:
        self._disagreement = USUAL_DISAGREEMENT if disagreement is None else disagreement
        self.ended = self.margin = 0
        self.leader: int | None = None
        """The group that the vote, weighted by trust, now favours."""
        self._reading, self._unit = reading, math.log(typical) if typical else None
        self._prompt = (reading.prompt and reading.prompt(features)) or (MISSING, MISSING)
        self._answers: dict[int, _Answer] = {}
        self._vote: tuple[float, ...] = (0, 0, 0, 0, 0, _UNRIVALLED, 0, 0, 0)
        self._length = self._squares = 0.0
        self._shortest = math.inf
        self._signals: list[list[float]] = [[] for _ in reading.signals]

    @property
    def mean_length(self) -> float:
        """The geometric mean, in tokens, of the samples that have ended."""
        return math.exp(self._length / self.ended)

    def add(
        self, tokens: int, group: int | None, answer: str | None, signals: Mapping[str, float] | None
    ) -> None:
        """Count a sample that ran to its end, or to its limit. It votes if it has a group."""
        reading = self._reading
        traits = reading.traits(tokens, answer, signals)
        length = traits[0]
        self.ended += 1
        self._length += length
        self._squares += length * length
        self._shortest = min(self._shortest, length)
        if signals:
            for values, signal in zip(self._signals, reading.signals, strict=True):
                if (value := signal.of(signals)) is not None:
                    values.append(value)
        if group is not None:
            own = self._answers.get(group)
            if own is None:
                own = self._answers[group] = _Answer(traits[1], answer in CHOICES, length)
            own.votes += 1
            own.length += length
            own.trust += sum(map(mul, reading.trust, traits))
            own.shortest = min(own.shortest, length)
            own.score = math.log(own.votes) + own.trust / own.votes - _TIE * own.shortest
        self._count()

    def row(self, ages: Sequence[int]) -> list[float]:
        """`ages` are the tokens so far of the samples that are still running, oldest first."""
        ended, total = self.ended, self._length
        mean = total / ended if ended else 0.0
        # A sample that has already outrun the others is evidence of length, though it has not ended.
        counted, oldest = ended, MISSING
        for age in ages:
            if age and ((reached := math.log(age)) > mean or not ended):
                counted, total = counted + 1, total + reached
        unit = mean if self._unit is None else self._unit
        spread = surprise = 0.0
        if ended:
            spread = math.sqrt(max(self._squares / ended - mean * mean, 0.0))
            surprise = 0.0 if self._prompt[0] == MISSING else mean - unit - self._prompt[0]
            oldest = math.log(ages[0]) - mean if ages and ages[0] else MISSING
        return [
            *self._prompt,
            ended,
            *self._vote,
            total / counted - unit if counted else MISSING,
            spread,
            surprise,
            len(ages),
            oldest,
            self._shortest - unit if ended else MISSING,
            *[sum(values) / len(values) if values else MISSING for values in self._signals],
            self._disagreement,
        ]

    def _count(self) -> None:
        answers, ended = self._answers, self.ended
        if not answers:
            self._vote = (0, 0, 0, 0, ended, _UNRIVALLED, 0, 0, 0)
            return
        if len(answers) == 1:
            ((self.leader, first),) = answers.items()
            rival, gap, voted = 0, _UNRIVALLED, first.votes
        else:
            (self.leader, first), *rest = sorted(answers.items(), key=lambda pair: -pair[1].score)
            votes = [other.votes for _, other in rest]
            rival, gap, voted = max(votes), first.score - rest[0][1].score, first.votes + sum(votes)
        self.margin = first.votes - rival
        self._vote = (
            first.votes / ended,
            rival,
            self.margin,
            len(answers),
            ended - voted,
            gap,
            first.unusual,
            first.choice,
            first.length / first.votes - self._length / ended,
        )
