"""What a task's requests add up to, which is all that the report reads.

Every number is a sum, under its name. So a store adds two of these without knowing what they hold, and a new
field needs no new format.
"""

from math import inf
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from thinkrate.estimators.stats.regression import Pairs
from thinkrate.estimators.stats.running import Ratio, RunningShare
from thinkrate.estimators.stats.sampled import SampledShare, undrawn
from thinkrate.router.outcomes.comparison import audited_change, changed, graded, reference_reward
from thinkrate.router.outcomes.entries import Audit, Entry, Logged, Shadow, Unit

Mode = Literal["shadow", "serving"]
ReferenceKind = Literal["cascade", "vote", "sample", "unknown"]
TaskSpan = Literal["minute", "hour", "day"]
Amounts = dict[str, Any]
"""A `TaskSums` as JSON has it."""

TASK_SPANS: dict[TaskSpan, int] = {"minute": 60, "hour": 3600, "day": 86400}
KEPT_SECONDS: dict[TaskSpan, float] = {"minute": 6 * 3600, "hour": 35 * 86400, "day": inf}


class TaskPlace(Struct, frozen=True, array_like=True):
    """A row of the report."""

    key: str
    model: str
    task: str
    mode: Mode
    unit: Unit | None
    """None for requests that were not routed, or whose costs were not logged."""
    kind: ReferenceKind
    reference: str
    """What would run with no router, in words."""

    @classmethod
    def of(cls, episode: Logged) -> "TaskPlace":
        tiers, vote = episode.record.tiers, f"a vote of {episode.match}"
        kind: ReferenceKind
        if tiers:
            kind, reference = "cascade", f"{vote} on {tiers[-1].name}" if episode.match else tiers[-1].name
        else:
            kind, reference = ("vote", vote) if episode.match else ("sample", "one sample")
        mode: Mode = "shadow" if episode.in_shadow else "serving"
        unit = episode.unit if episode.endpoint == "chat" else None
        return cls(episode.key, episode.record.model or "", episode.task, mode, unit, kind, reference)


class TierSums(Struct, omit_defaults=True):
    answers: int = 0
    spent: float = 0.0
    """On its calls within requests."""


class ShadowSums(Struct, omit_defaults=True):
    cost: Ratio = field(default_factory=Ratio)
    """The router's way, over the reference's."""
    changed: RunningShare = field(default_factory=RunningShare)
    accuracy: RunningShare = field(default_factory=RunningShare)


class CostPart(Struct, omit_defaults=True):
    """The reference's prompts or its replies. Each pair is what was known beforehand, and then the cost."""

    unseen: int = 0
    known: float = 0.0
    """The requests on which the reference never ran, and the sum of what was known of them."""
    drawn: Pairs = field(default_factory=Pairs)
    """From audits of such requests."""
    similar: Pairs = field(default_factory=Pairs)
    """From the reference's other calls."""

    def add_unseen(self, known: float, count: int = 1) -> None:
        self.unseen += count
        self.known += count * known

    def add_audit(self, known: float, cost: float, chance: float | None) -> None:
        self.add_unseen(known, -1)
        if weight := undrawn(chance):
            self.drawn.add(known, cost, weight)
        else:
            self.similar.add(known, cost)


class ReferenceSums(Struct, omit_defaults=True):
    seen: int = 0
    cost: float = 0.0
    """Of the requests on which it ran, at once or in an audit."""
    scaled: Ratio = field(default_factory=Ratio)
    """Those of them where one sample stands for a vote: that cost, over the request's."""
    prompts: CostPart = field(default_factory=CostPart)
    """Paired with the guess from each one's size."""
    replies: CostPart = field(default_factory=CostPart)
    """Paired with the length of a cheaper tier's reply."""
    spared: Pairs = field(default_factory=Pairs)
    spared_copies: int = 0
    """Such pairs from the route's own evidence, and how many audits brought them."""
    any_replies: Pairs = field(default_factory=Pairs)
    """Paired with nothing, for where no cheaper tier's reply is beside any."""
    repeats: float = 0.0
    """The unseen replies to questions that it had answered before, at what they cost then."""
    repeated: Ratio = field(default_factory=Ratio)
    """The seen ones: their cost, over that."""

    def add_request(self, episode: Logged) -> None:
        if episode.reference_cost is None:
            self.prompts.add_unseen(episode.prompt_guess or 0.0)
            if episode.reply_guess is None:
                self.replies.add_unseen(episode.returned_tokens)
            else:
                self.repeats += episode.reply_guess
            return
        self.seen += 1
        self.cost += episode.reference_cost
        if episode.reference_votes > 1:
            self.scaled.add(episode.reference_cost, episode.cost)
        if (prompt := episode.reference_prompt_cost) is None or episode.requested != "auto":
            return
        if episode.prompt_guess is not None:
            self.prompts.similar.add(episode.prompt_guess, prompt)
        if episode.reply_guess is None:
            self.any_replies.add(0, episode.reference_cost - prompt)
        else:
            self.repeated.add(episode.reference_cost - prompt, episode.reply_guess)

    def add_audit(self, episode: Logged, audit: Audit) -> None:
        if episode.reference_cost is not None:
            prompt = episode.reference_prompt_cost
            if audit.cheap_tokens is not None and prompt is not None and episode.reply_guess is None:
                self.replies.similar.add(audit.cheap_tokens, episode.reference_cost - prompt)
        elif (reply := audit.reference_reply_cost) is not None:
            guess = episode.prompt_guess or 0.0
            prompt = guess if audit.reference_prompt_cost is None else audit.reference_prompt_cost
            self.seen += 1
            self.cost += prompt + reply
            self.prompts.add_audit(guess, prompt, episode.audit_chance)
            if episode.reply_guess is None:
                self.replies.add_audit(episode.returned_tokens, reply, episode.audit_chance)
                self.spared.merge(audit.spared or Pairs())
                self.spared_copies += audit.spared is not None
            else:
                self.repeats -= episode.reply_guess
                self.repeated.add(reply, episode.reply_guess)


class TaskSums(Struct, omit_defaults=True):
    requests: int = 0
    failed: int = 0
    old: int = 0
    """Requests that were logged before cached prompts had prices."""
    automatic: int = 0
    times: float = 0.0
    """The requests that left the strategy to the router, and the sum of when they began."""
    efforts: dict[str, int] = {}
    spent: float = 0.0
    """On clients' replies, the failed and the abandoned among them."""
    checking: float = 0.0
    """On shadow runs and audits, after the replies."""
    audits: int = 0
    tiers: dict[str, TierSums] = {}
    reference: ReferenceSums = field(default_factory=ReferenceSums)
    changed: SampledShare = field(default_factory=SampledShare)
    accuracy: RunningShare = field(default_factory=RunningShare)
    """Of the replies that clients got, by feedback."""
    won: SampledShare = field(default_factory=SampledShare)
    lost: SampledShare = field(default_factory=SampledShare)
    """Of the same requests: by how much the reply was better than the reference's, and worse."""
    early_shadows: ShadowSums = field(default_factory=ShadowSums)
    shadows: ShadowSums = field(default_factory=ShadowSums)

    def add_request(self, episode: Logged) -> None:
        self.requests += 1
        self.failed += episode.failed
        self.old += episode.format is None
        self.spent += episode.cost
        if episode.requested == "auto":
            self.automatic += 1
            self.times += episode.time
            self.efforts[episode.effort] = self.efforts.get(episode.effort, 0) + 1
        if episode.record.tiers:
            self._add_tiers(episode)
        if episode.chosen is None:
            self.reference.cost += episode.reference_cost or 0.0
        elif not episode.in_shadow:
            self.reference.add_request(episode)
            self.changed.add(changed(episode), episode.audit_chance)
        elif (shadow := episode.shadow) is not None:
            self.checking += shadow.spent
            self._shadows(shadow).cost.add(shadow.cost, episode.cost)
            self._shadows(shadow).changed.add(shadow.changed)

    def add_audit(self, episode: Logged, audit: Audit) -> None:
        self.audits += 1
        self.checking += episode.cost_of(audit)
        if episode.chosen is not None and not episode.in_shadow:
            self.reference.add_audit(episode, audit)
            if changed(episode) is None:
                self.changed.drawn(audited_change(episode, audit), episode.audit_chance)

    def add_feedback(self, entry: Entry) -> None:
        if (episode := entry.episode) is None or episode.chosen is None or (reward := entry.reward) is None:
            return
        self.accuracy.add(reward)
        if not episode.in_shadow:
            self._compare(entry, episode, reward)
        elif (shadow := episode.shadow) is not None:
            same = shadow.changed is False
            self._shadows(shadow).accuracy.add(reward if same else graded(entry, shadow.answer))

    def _compare(self, entry: Entry, episode: Logged, reward: float) -> None:
        change, audit = changed(episode), entry.audit
        drawn = change is None and audit is not None
        theirs = reference_reward(entry, audited_change(episode, audit) if drawn and audit else change)
        for share, sign, possible in ((self.won, 1, reward > 0), (self.lost, -1, reward < 1)):
            by = None if theirs is None else max(0.0, sign * (reward - theirs))
            if not possible:
                share.add(0.0, None)
            elif change is None:
                share.add(None, episode.audit_chance)
                if drawn:
                    share.drawn(by, episode.audit_chance)
            else:
                share.add(by, 1.0)
                if by is None:  # No audit could say more.
                    share.drawn(None, 1.0)

    def _add_tiers(self, episode: Logged) -> None:
        for sample, call in zip(episode.record.samples, episode.costs, strict=False):
            self._tier(sample.tier or "").spent += call.cost
        if episode.tier is not None:
            self._tier(episode.tier).answers += 1

    def _tier(self, name: str) -> TierSums:
        return self.tiers.get(name) or self.tiers.setdefault(name, TierSums())

    def _shadows(self, shadow: Shadow) -> ShadowSums:
        return self.early_shadows if shadow.early else self.shadows


class TaskTotal(Struct, frozen=True):
    """As a store has it."""

    start: int
    place: TaskPlace
    amounts: Amounts

    @classmethod
    def decode(cls, start: int, place: str, amounts: str) -> "TaskTotal":
        return cls(int(start), msgspec.json.decode(place, type=TaskPlace), msgspec.json.decode(amounts))


def add_amounts(amounts: Amounts, more: Amounts, sign: int = 1) -> Amounts:
    """Add in place, and return the first."""
    for name, value in more.items():
        if not isinstance(value, dict):
            amounts[name] = amounts.get(name, 0) + sign * value
        elif value:
            add_amounts(amounts.setdefault(name, {}), value, sign)
    return amounts


def sums_of(amounts: Amounts) -> TaskSums:
    return msgspec.convert(amounts, TaskSums)
