"""Notices that what is trusted has gone bad: from audits of what is served, and from feedback."""

from math import exp, log, sqrt

from msgspec import Struct, field

EVERY_KIND = ""
ALARM = 8.0
"""The log likelihood ratio, of a route's having gone bad to its being as it was, that withdraws trust."""
WHOLE_ALARM = ALARM + 1
"""For the task as a whole it is higher, so that one kind of input that fails is withdrawn alone."""
SPOILT = 0.4
"""The further share of its answers that a route is taken to change when it has gone bad."""
AUDITS, JUDGED_AUDITS = 0.02, 0.0042
"""Audits of cheap replies for each request, which find a half-wrong tier within 300 requests, or 1,500."""
NOISE = 2.0
"""Where answers often change anyway, one audit tells less. So many more are needed, for each unit of that."""
SUSPICION = 6.0
"""How many times likelier an audit is once any answer has changed, before the sum is counted."""
MEMORY, FEWEST = 1000, 20
"""The ratings over which a share is taken, and those of the reference below which it says too little."""
SHOWN = 3.5
"""Standard errors. Feedback is looked at after each rating, so it takes more than for one look."""


def audit_rate(changed: float, *, judged: bool) -> float:
    """Audits of cheap replies for each request, where `changed` of those replies are not the reference's."""
    return (JUDGED_AUDITS if judged else AUDITS) * (1 + NOISE * changed)


def _surprise(usual: float, *, missed: bool) -> float:
    """The log likelihood ratio of one reply, where the `usual` share of them miss."""
    usual = min(usual, 0.9)
    bad = usual + (1 - usual) * SPOILT
    return log(bad / usual) if missed else log((1 - bad) / (1 - usual))


class Watch(Struct):
    sums: dict[str, float] = {}
    """By kind of input, Page's cumulative sum of the evidence that its route has gone bad."""

    @property
    def urgency(self) -> float:
        """How many times more often to audit than usual."""
        most = max(self.sums.values(), default=0.0)
        return SUSPICION * exp(most) if most else 1.0

    def add(self, kind: str, usual: float, *, changed: bool) -> str | None:
        """Count an audit of a cheap reply. Return the kind that has gone bad, if one has, or `EVERY_KIND`."""
        step = _surprise(usual, missed=changed)
        # Other kinds' sums fade too, lest one that is seldom seen keep all the audits frequent.
        for name in {*self.sums, kind, EVERY_KIND}:
            own = step if name in (kind, EVERY_KIND) else -0.02
            if (total := self.sums.pop(name, 0.0) + own) > 0:
                self.sums[name] = total
        if self.sums.get(kind, 0.0) >= ALARM:
            return kind
        return EVERY_KIND if self.sums.get(EVERY_KIND, 0.0) >= WHOLE_ALARM else None


class RecentShare(Struct, array_like=True):
    count: int = 0
    value: float = 0.0

    def add(self, value: float) -> None:
        self.count = min(self.count + 1, MEMORY)
        self.value += (value - self.value) / self.count

    def exceeds(self, other: "RecentShare", margin: float) -> bool:
        if not (self.count and other.count):
            return False
        both = (self.count * self.value + other.count * other.value + 1) / (self.count + other.count + 2)
        error = sqrt(both * (1 - both) * (1 / self.count + 1 / other.count))
        return self.value - other.value - margin > SHOWN * error


class FeedbackWatch(Struct, omit_defaults=True):
    """Compares the ratings of what a route serves with those of what the reference served alone.

    A *miss* is a wrong common answer. Among those and the right rare ones, misses bound the recall lost.
    """

    wrong: RecentShare = field(default_factory=RecentShare)
    misses: RecentShare = field(default_factory=RecentShare)
    """Those two are the reference's."""
    routed_wrong: RecentShare = field(default_factory=RecentShare)
    routed_misses: float = 0.0
    """A cumulative sum, as for audits."""

    def of_reference(self, reward: float, *, rare: bool) -> None:
        self.wrong.add(1 - reward)
        if rare == (reward >= 0.5):
            self.misses.add(not rare)

    def of_route(self, reward: float, margin: float, *, rare: bool, flag: bool) -> str | None:
        """Returns what it is shown to lose. With one common answer, a `flag`, misses need no baseline."""
        self.routed_wrong.add(1 - reward)
        if self.routed_wrong.exceeds(self.wrong, margin):
            return "Feedback shows it to be less accurate than the reference."
        if rare == (reward >= 0.5) and (flag or self.misses.count >= FEWEST):
            usual = self.misses.value + sqrt(0.25 / max(self.misses.count, FEWEST))
            self.routed_misses = max(0.0, self.routed_misses + _surprise(usual, missed=not rare))
        if self.routed_misses >= ALARM:
            return "Feedback shows it to miss more of the rare answers than the reference does."
        return None

    def restarted(self) -> "FeedbackWatch":
        return FeedbackWatch(self.wrong, self.misses)
