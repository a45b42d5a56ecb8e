"""What a task's logged requests add up to."""

from msgspec import Struct, field

from thinkrate.estimators.records import Sample
from thinkrate.estimators.stats.interval import Interval
from thinkrate.estimators.stats.running import Ratio, RunningShare
from thinkrate.router.outcomes.entries import Entry, Logged


class TaskSums(Struct):
    """The first three fields are as the latest request had them."""

    effort: str
    match: int | None
    cascade: str | None
    """The name of its reference tier."""
    requests: int = 0
    failed: int = 0
    spent: float = 0.0
    """On clients' replies, the failed and the abandoned among them."""
    checking: float = 0.0
    """On shadow runs and audits, after the replies."""
    paired: Ratio = field(default_factory=Ratio)
    """The cost with routing over the cost without, where both are known."""
    unpaired: int = 0
    """Requests on which a cascade's reference was not called."""
    unpaired_prompts: float = 0.0
    """What their prompts would have cost there."""
    easy_replies: Ratio = field(default_factory=Ratio)
    """What the reference's reply cost, on audits where the cheapest tier agreed with it."""
    all_replies: Ratio = field(default_factory=Ratio)
    changed: RunningShare = field(default_factory=RunningShare)
    routed: RunningShare = field(default_factory=RunningShare)
    """Accuracy with routing, by feedback."""
    reference: RunningShare = field(default_factory=RunningShare)

    def add(self, entry: Entry, episode: Logged) -> None:
        self.requests += 1
        self.failed += episode.failed
        self.spent += episode.cost
        if entry.audit is not None and episode.completion_tokens:
            self.checking += entry.audit.tokens * episode.cost / episode.completion_tokens
        if episode.chosen is None:
            return
        if episode.in_shadow:
            self._add_shadowed(entry, episode)
        else:
            self._add_cost(episode)
            self._add_answers(entry, episode)

    def reference_cost(self) -> Interval | None:
        """While serving: what the same requests would have cost with no router."""
        known = self.paired.below
        if not self.unpaired:
            ratio = self.paired.interval()
            if ratio is None or not ratio.value:
                return None
            margin = known * (ratio.high - ratio.value) / ratio.value * (not self.cascade)
            return Interval(known, max(0.0, known - margin), known + margin)
        replies = self.easy_replies.interval() or self.all_replies.interval()
        if replies is None:
            return None
        means = replies.value, replies.low, replies.high
        return Interval(*(known + self.unpaired_prompts + self.unpaired * mean for mean in means))

    def _add_shadowed(self, entry: Entry, episode: Logged) -> None:
        shadow = episode.shadow
        if entry.reward is not None:
            self.reference.add(entry.reward)
        if shadow is None:
            return
        self.checking += shadow.spent
        self.paired.add(shadow.cost, episode.cost)
        self.changed.add(shadow.changed)
        if entry.reward is not None:
            self.routed.add(entry.reward if shadow.changed is False else _graded(entry, shadow.answer))

    def _add_cost(self, episode: Logged) -> None:
        tiers, samples = episode.record.tiers, episode.record.samples
        if episode.reference_cost is not None:
            self.paired.add(episode.cost, episode.reference_cost)
        elif tiers:
            self.unpaired += 1
            self.unpaired_prompts += tiers[-1].cost(episode.prompt_tokens, 0)
        if tiers and (own := _references(episode)) and own[0].end == "finished":
            self.all_replies.add(cost := tiers[-1].cost(0, own[0].tokens))
            cheapest = next((sample for sample in samples if sample.tier == tiers[0].name), None)
            if episode.full and cheapest is not None and cheapest.answer == own[0].answer:
                self.easy_replies.add(cost)

    def _add_answers(self, entry: Entry, episode: Logged) -> None:
        if entry.reward is not None:
            self.routed.add(entry.reward)
        if episode.record.tiers:
            # Only an audit calls the reference whatever the other tiers say.
            if episode.full and entry.reward is not None and (own := _references(episode)):
                self.reference.add(_graded(entry, own[0].answer))
        elif episode.match is None or episode.requested != "auto":
            same = episode.requested != "auto" or episode.chosen == 0
            first = episode.record.samples[0]
            known = same or first.end != "cancelled"
            self.changed.add(None if not known else not same and first.answer != episode.answer)
            if entry.reward is not None:
                self.reference.add(entry.reward if same else _graded(entry, first.answer) if known else None)
        elif entry.audit is not None and entry.audit.agreement is not None:
            self.changed.add(1 - entry.audit.agreement)


def _references(episode: Logged) -> list[Sample]:
    tiers = episode.record.tiers
    return [sample for sample in episode.record.samples if tiers and sample.tier == tiers[-1].name]


def _graded(entry: Entry, answer: str | None) -> float | None:
    """What feedback on the returned answer says of another. None where it does not say."""
    assert entry.episode is not None
    if answer is not None and answer == entry.episode.answer:
        return entry.reward
    if entry.right is not None:
        return float(answer == entry.right)
    return 0.0 if entry.reward == 1 else None
