"""What one task has shown of one line-up of tiers. It belongs to no policy version and no replica."""

from collections.abc import Collection, Mapping, Sequence
from itertools import islice

from msgspec import Struct, field
from msgspec.structs import replace

from thinkrate.estimators.student.rows import StudentReply, with_student
from thinkrate.estimators.tiers.rows import Row
from thinkrate.policies.cascade.health import MAX_KINDS, TierHealth
from thinkrate.policies.cascade.lineup import Lineup
from thinkrate.policies.cascade.review import FIRST_REVIEW, Review
from thinkrate.policies.cascade.standing import Standing
from thinkrate.policies.guard.controls import Controls
from thinkrate.policies.guard.watch import EVERY_KIND, FeedbackWatch, Watch

MAX_ROWS = 3000
GROWTH, LEAST_GROWTH = 0.1, 20
"""The share and the number of rows that must be new or newly graded before the next review."""
JUDGED_GROWTH = 0.02
"""That share while a judged task waits for trust. Its rows are dear, and its review fits nothing."""
RARE_NEWS = 10
"""The new rows that a missed rare answer counts for."""
MOST_STEPS, NEARBY = 100, 500
"""The most steps of a conversation that one row stands for, and how far on its next like step is sought."""
DEPTHS, DEPTH_MEMORY = 200, 20_000
FADING = 0.99
KEPT_STANDINGS = 4
"""Policy versions for which a standing is kept, so that a trial or a rollback finds its own."""
LIVE = ""
"""The origin of a standing that rests on no policy's recordings."""
FROZEN = " frozen"
"""Ends the origin of a standing that keeps to a version's own predictor."""


class Reviewed(Struct, frozen=True):
    standing: Standing
    changes: int
    """The evidence's count of them, when the review began."""


class TierEvidence(Struct, omit_defaults=True):
    lineup: Lineup
    rows: dict[int, Row] = {}
    """By question, the oldest first."""
    listed: frozenset[int] = frozenset()
    """The labels in the task's schema."""
    effort: str = "medium"
    """Of its last request."""
    audit_cost: float = 0.0
    reference_cost: float = 0.0
    """Those two are fading sums, over whole audits."""
    requests: int = 0
    answered: int = 0
    """The requests that went straight to the reference."""
    ages: dict[str, int] = {}
    """By kind of input, its requests since there was last cause to start learning."""
    depths: dict[int, int] = {}
    """How many requests were the first step of a conversation, how many the second, and so on."""
    changes: int = 0
    reviews: dict[str, Reviewed] = {}
    """By origin: the version of the policy whose recordings they also read, or `LIVE`."""
    withdrawals: int = 0
    distrusted: frozenset[str] = frozenset()
    """The kinds of input on which trust was withdrawn. No recording vouches for them again."""
    lapsed: dict[str, str] = {}
    """The kinds that lost trust in a review, with its origin. Other recordings cannot bring it back."""
    watch: Watch = field(default_factory=Watch)
    feedback: FeedbackWatch = field(default_factory=FeedbackWatch)
    controls: Controls = field(default_factory=Controls)
    health: TierHealth = field(default_factory=TierHealth)
    student_aside: str | None = None
    """Why its student stands aside from most requests, if it has one that does."""

    @property
    def steps(self) -> float:
        """The length of its mean conversation. No step is commoner than the first."""
        return sum(self.depths.values()) / max(self.depths.values()) if self.depths else 1.0

    @property
    def whole_cost(self) -> float:
        """Of every slot and the judge, as a share of the reference's. Until an audit tells, it is a guess."""
        if self.reference_cost:
            return self.audit_cost / self.reference_cost
        tiers = self.lineup.tiers
        prices = [0.0 if tiers[tier].student else tiers[tier].cost(1, 1) for tier in self.lineup.slots]
        return sum(prices) / prices[-1] if prices[-1] else len(prices)

    def spend(self, cost: float, reference_cost: float) -> None:
        self.audit_cost = FADING * self.audit_cost + cost
        self.reference_cost = FADING * self.reference_cost + reference_cost

    def count(self, kind: str, depth: int) -> None:
        self.requests += 1
        self.ages[kind] = self.ages.pop(kind, 0) + 1
        if len(self.ages) > MAX_KINDS:
            del self.ages[next(iter(self.ages))]
        depth = min(depth, DEPTHS)
        self.depths[depth] = self.depths.get(depth, 0) + 1
        if self.depths[depth] > DEPTH_MEMORY:
            self.depths = {depth: count // 2 for depth, count in self.depths.items() if count > 1}

    def standing(self, origin: str, recorded: "TierEvidence | None") -> Standing | None:
        """A recording's own standing serves only until it is reviewed here, with the task's own rows."""
        if origin in self.reviews:
            return self.reviews[origin].standing
        if recorded is not None and not (self.distrusted or self.lapsed) and len(self.rows) < FIRST_REVIEW:
            return recorded.standing(LIVE, None)
        return self.reviews[LIVE].standing if LIVE in self.reviews else None

    def due(self, origin: str, recorded: "TierEvidence | None") -> bool:
        if (last := self.reviews.get(origin)) is not None:
            waiting = last.standing.judged and not self._served_kinds(last)
            growth = JUDGED_GROWTH if waiting else GROWTH
            return self.changes - last.changes >= max(LEAST_GROWTH, growth * last.standing.rows)
        if recorded is None or EVERY_KIND in self.distrusted:
            return len(self.rows) >= FIRST_REVIEW
        return len(self.rows) + len(self._vouching(origin, recorded)) >= FIRST_REVIEW

    def review(self, origin: str, recorded: "TierEvidence | None", *, recording: bool = False) -> Review:
        rows, answered = list(self.rows.values()), self.answered
        if recorded is not None and EVERY_KIND not in self.distrusted:
            rows[:0] = self._vouching(origin, recorded)
            answered += recorded.answered
        return Review(
            rows=rows[-MAX_ROWS:],
            slots=self.lineup.slots,
            tiers=self.lineup.tiers,
            listed=self.listed,
            answered=answered,
            steps=max(self.steps, recorded.steps if recorded else 1.0),
            controls=replace(self.controls),
            before=self.standing(origin, recorded),
            recording=recording,
        )

    def keep(self, origin: str, reviewed: Reviewed) -> None:
        has = self._served_kinds(reviewed)
        self.lapsed = {kind: own for kind, own in self.lapsed.items() if kind not in has}
        if lost := self._served_kinds(self.reviews.pop(origin, None)) - has:
            self.lapsed |= dict.fromkeys(lost, origin.removesuffix(FROZEN))
            # After a rollback, no standing may serve that rests on a recording or has not seen these rows.
            current = LIVE in self.reviews and not self.due(LIVE, None)
            self.reviews = {LIVE: self.reviews[LIVE]} if current else {}
        self.reviews[origin] = reviewed
        if len(self.reviews) > KEPT_STANDINGS:
            del self.reviews[next(iter(self.reviews))]

    def unsettle(self) -> None:
        """Something beside the rows has changed, and calls for a review."""
        self.changes += MAX_ROWS

    def add(self, row: Row) -> None:
        """A question counts once. Asked again, it is news only if the tiers now do otherwise."""
        earlier = self.rows.get(row.question)
        if earlier is not None and earlier.kind and _outcome(earlier) == _outcome(row):
            self.rows[row.question] = replace(earlier, request=row.request)
            return
        self.rows.pop(row.question, None)
        self.rows[row.question] = row
        self.changes += RARE_NEWS if self._misses_rare(row) else 1
        if len(self.rows) > MAX_ROWS:
            self._drop_oldest()

    def grade(self, request: int, grades: Sequence[float | None], *, rated: bool) -> None:
        """`grades` are by slot. Those that are not known may follow from the row's pattern."""
        row = next((row for row in reversed(self.rows.values()) if row.request == request), None)
        if row is None:
            return
        known = {mark: grade for mark, grade in zip(row.pattern, grades, strict=True) if grade is not None}
        rest = 0.0 if any(mark.isalpha() and grade == 1 for mark, grade in known.items()) else None
        calls = [
            replace(call, grade=known.get(mark, rest) if mark.isalpha() else grade)
            for mark, call, grade in zip(row.pattern, row.calls, grades, strict=True)
        ]
        self.rows[row.question] = replace(row, calls=calls, rated=rated)
        self.changes += 1

    def relearn(self, replies: Mapping[int, StudentReply]) -> None:
        """Take its student's present replies, by question."""
        before = {question: self.rows[question] for question in replies if question in self.rows}
        after = {question: with_student(row, replies[question]) for question, row in before.items()}
        if after != before:
            self.rows |= after
            self.unsettle()

    def withdraw(self, kind: str) -> None:
        """Forget what was known of a kind of input, or of `EVERY_KIND`. It must earn trust anew."""
        self.rows = {key: row for key, row in self.rows.items() if kind not in (EVERY_KIND, row.kind)}
        self.distrusted |= {kind}
        self.withdrawals += 1
        self.ages = {own: age for own, age in self.ages.items() if kind not in (EVERY_KIND, own)}
        self.watch, self.feedback = Watch(), self.feedback.restarted()
        if kind == EVERY_KIND or len(self.rows) < FIRST_REVIEW:
            self.reviews, self.answered = {}, 0
        for origin, reviewed in self.reviews.items():
            self.reviews[origin] = replace(reviewed, standing=reviewed.standing.without(kind))
        self.unsettle()

    def reset(self) -> None:
        self.withdraw(EVERY_KIND)
        self.controls, self.health, self.feedback = (
            Controls(self.controls.judge),
            TierHealth(),
            FeedbackWatch(),
        )

    def _vouching(self, origin: str, recorded: "TierEvidence") -> list[Row]:
        version = origin.removesuffix(FROZEN)
        barred = self.distrusted | {kind for kind, own in self.lapsed.items() if own != version}
        return [row for row in recorded.rows.values() if row.kind not in barred]

    def _served_kinds(self, reviewed: Reviewed | None) -> frozenset[str]:
        choice = None if reviewed is None else reviewed.standing.options[self.effort].choice
        return frozenset() if choice is None else choice.kinds

    def _misses_rare(self, row: Row) -> bool:
        """Where few answers are rare, each that a cheap tier gets wrong may change the guard's verdict."""
        standings = (reviewed.standing for reviewed in self.reviews.values())
        rare = any(
            own.rare_share < 0.2 and not own.common.issuperset(row.calls[-1].labels) for own in standings
        )
        return rare and len(set(row.pattern)) > 1

    def _drop_oldest(self) -> None:
        """Long conversations need more steps than there are rows, so a like step of its own takes it in."""
        oldest = self.rows.pop(next(iter(self.rows)))
        for row in islice(self.rows.values(), NEARBY if oldest.conversation else 0):
            if row.conversation == oldest.conversation and _outcome(row) == _outcome(oldest):
                self.rows[row.question] = replace(row, steps=min(row.steps + oldest.steps, MOST_STEPS))
                return


def _outcome(row: Row) -> tuple[str, str, Collection[float | None]]:
    return row.kind, row.pattern, [call.judged for call in row.calls]
