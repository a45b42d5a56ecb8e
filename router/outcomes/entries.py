"""What the log holds of one request: its episode, and the audit and feedback that may follow.

Samples whose answers are equal in value all hold one name for that answer: the first of them as it was
written, where text is kept, and otherwise its keyed hash.

A reader passes over fields that it does not know, so a field with a default can be added within a format.
"""

from collections import Counter
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from thinkrate.estimators.records import RECORD_FORMAT, Note, Record, Sample
from thinkrate.estimators.stats.regression import Pairs
from thinkrate.policies.bandit.selection import Draw
from thinkrate.policies.cascade.news import Routed

OUTCOME_FORMAT = 3
ANSWERED, ABANDONED, FAILED = 200, 499, 502

EndpointName = Literal["chat", "completions", "embeddings"]
"""Every API that the router votes for, such as Responses and Messages, is "chat"."""
Unit = Literal["money", "tokens"]


class Shadow(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What the router would have done, on a request whose client got the reference's reply."""

    cost: float
    """What its way would have cost."""
    spent: float
    """What finding that out cost, beyond the client's reply."""
    changed: bool | None = None
    """Whether its answer differs from the client's. None where they cannot be compared."""
    answer: str | None = None
    """Named as the samples' answers are."""
    early: bool = False
    """Whether it came before any of its cascade's shadow runs had cost less than the reference."""


class CallCost(Struct, frozen=True, omit_defaults=True):
    """A line of a request's bill. The call's completion tokens are its sample's."""

    cost: float = 0.0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    written_tokens: int = 0
    """The parts of the prompt that were read from a cache, and written to one."""
    billed: bool = False
    """Whether the cost is the provider's own figure, and not worked out from prices."""


class Logged(Struct, omit_defaults=True, kw_only=True):
    """A request as it was served. Format 1 has the fields up to `disagreement`, and format 2 to `shadow`."""

    record: Record
    time: float
    """When it began, in seconds since the epoch."""
    policy: str
    strategy: str
    """What ran."""
    key: str = ""
    """The name of the caller's API key."""
    difficulty: float = 0.0
    reason: str = ""
    seconds: float = 0.0
    prompt_tokens: int = 0
    all_prompt_tokens: int = 0
    """Summed over all its calls, as a hosted engine bills them."""
    chosen: int | None = None
    """Index of the sample that was returned; None if the request failed or was abandoned."""
    notes: list[Note] = []
    control: bool = False
    """Whether it belongs to the single-sample control group."""
    names: dict[str, str] = {}
    """The name of each answer, by its keyed hash, where the two differ."""
    draw: Draw | None = None
    """None where the bandit did not choose."""
    typical: float | None = None
    """The model's mean sample length at the time."""
    disagreement: float | None = field(default=None, name="dissent")
    """How often its samples disagreed at the time, as in `QueryContext`."""
    endpoint: EndpointName = "chat"
    task: str = ""
    fingerprint: str = ""
    """What its receipt gave as its task, where that template was too rare to be a task of its own."""
    requested: str = ""
    """The strategy that was asked for."""
    effort: str = ""
    match: int | None = None
    """The size of the vote whose accuracy was wanted."""
    comparable: bool = True
    """Whether it was routed as a query whose answers can be compared."""
    full: bool = False
    """Whether its calls were fixed in advance, so that they are a fair sample."""
    tier: str | None = None
    """In a cascade, the tier that wrote the reply."""
    confidence: float | None = None
    confidence_basis: str | None = None
    fields: dict[str, float] = {}
    """Each compared field's confidence."""
    warnings: list[str] = []
    status: int = ANSWERED
    """The HTTP status of its end, even where a stream had begun; `ABANDONED` if the caller left."""
    error: str = ""
    """Why it failed. Where text is not kept, nothing that the message quotes of the request is."""
    cost: float = 0.0
    reference_cost: float | None = None
    """Where the reference ran: its own calls alone, with the cache that it would have had with no router."""
    unit: Unit | None = None
    """Of every cost here and in `shadow`. None where costs were not logged."""
    in_shadow: bool = False
    """Whether shadow mode gave it the reference's reply, with a `shadow` run after it or not."""
    shadow: Shadow | None = None
    audit_chance: float | None = None
    """The probability with which it was drawn for an audit, whether or not the draw fell on it."""
    served: Routed | None = None
    """In a cascade."""
    costs: list[CallCost] = []
    """Of each sample, in the same order."""
    reference_votes: int = 1
    """The samples that would be taken with no router."""
    reference_prompt_cost: float | None = None
    """The part of `reference_cost` that is for the prompt."""
    prompt_guess: float | None = None
    """The same, foreseen from the prompt's size alone. The report corrects it by the reference's calls."""
    reply_guess: float | None = None
    """What the reference's reply cost when it was last asked the same question."""
    format: int | None = None
    """The `OUTCOME_FORMAT` that wrote it, from 3 on."""

    def __post_init__(self) -> None:
        if self.chosen is None and self.status == ANSWERED:  # Format 1 said only that there was no reply.
            self.status = ABANDONED if self.reason == "running" else FAILED

    @property
    def failed(self) -> bool:
        return self.status not in (ANSWERED, ABANDONED)

    @property
    def answer(self) -> str | None:
        return None if self.chosen is None else self.record.samples[self.chosen].answer

    def cost_of(self, audit: "Audit") -> float:
        """An audit that has only tokens is priced as the request's own were."""
        if audit.cost is not None:
            return audit.cost
        return audit.tokens * self.cost / self.completion_tokens if self.completion_tokens else 0.0

    @property
    def returned_tokens(self) -> int:
        return 0 if self.chosen is None else self.record.samples[self.chosen].tokens

    @property
    def completion_tokens(self) -> int:
        return sum(sample.tokens for sample in self.record.samples)

    @property
    def cancelled_tokens(self) -> int:
        """A sample that a deadline cut short, and that was returned, was not wasted."""
        samples = enumerate(self.record.samples)
        return sum(
            sample.tokens for place, sample in samples if sample.end == "cancelled" and place != self.chosen
        )

    @property
    def sequential_tokens(self) -> int:
        return max((sample.start + sample.tokens for sample in self.record.samples), default=0)


class TierReply(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """One reply in a cascade's audit. Where text is not kept, its labels and fields are keyed hashes."""

    slot: int
    tier: str
    routed: bool = False
    """Whether the route returned it, or in shadow mode would have."""
    changed: bool | None = None
    """Whether it is not the reference's answer, or was judged worse. None where that is unknown."""
    labels: list[str] = []
    fields: list[str] = []
    """Those in which it differs from the reference's."""
    text: str | None = None
    """Where text is kept and the routed reply changed: of that one, and of the reference's."""


class Audit(Struct, omit_defaults=True, kw_only=True):
    """The other side of a request, run after its reply: a deep vote, or the tiers that it did not call."""

    id: str
    tokens: int
    """What it spent beyond the request's own usage."""
    samples: list[Sample] = []
    """Empty if it was broken off."""
    names: dict[str, str] = {}
    agreement: float | None = None
    """Whether the other side gave the same answer, from 0 to 1. None where it could not tell."""
    replies: list[TierReply] = []
    """In a cascade, of the tiers that replied. The reference's is last."""
    question: str = ""
    """A keyed hash of the conversation, so that a repeated one is never both trained and judged on."""
    cost: float | None = None
    """What its calls cost, a judge's included, in the request's unit."""
    changed: bool | None = None
    """Whether the reply is not the reference's answer, or was judged worse. None where that is unknown."""
    reference_prompt_cost: float | None = None
    reference_reply_cost: float | None = None
    """Where it called a reference that the request did not: the two parts of the cost with no router."""
    cheap_tokens: int | None = None
    """Where the request did call the reference: the length of a cheap reply not known to differ from it."""
    spared: Pairs | None = None
    """From the route's evidence: its cheap replies' tokens, and what the reference's would have cost."""


class RequestSummary(Struct, frozen=True):
    """What a request's id says of it: enough to learn a reward, should its episode be lost in a crash."""

    policy: str
    model: str
    draw: Draw | None
    key: str = ""
    task: str = ""


class Feedback(Struct, omit_defaults=True):
    id: str
    time: float
    """When the request began."""
    reward: float | None = None
    answer: str | None = None
    """The keyed hash of the right answer."""
    text: str | None = None
    """The right answer itself, where text is kept."""
    request: RequestSummary | None = field(default=None, name="ticket")
    others: list[str] = []
    """The hashes of other ways to write the right answer."""


class Entry(Struct):
    id: str
    episode: Logged | None
    """None only for the learner, when feedback has come first."""
    audit: Audit | None = None
    feedback: Feedback | None = None

    @property
    def right(self) -> str | None:
        """The name of the right answer, where feedback gave it."""
        if self.feedback is None or self.feedback.answer is None or self.episode is None:
            return None
        names = self.episode.names | (self.audit.names if self.audit else {})
        samples = [*self.episode.record.samples, *(self.audit.samples if self.audit else ())]
        known = {sample.answer: sample.answer for sample in samples} | names
        found = (known.get(each) for each in (self.feedback.answer, *self.feedback.others))
        return next(filter(None, found), self.feedback.text or self.feedback.answer)

    @property
    def reward(self) -> float | None:
        """As it was given, or as the right answer grades the one returned."""
        if self.episode is not None and self.right is not None:
            return float(self.right == self.episode.answer)
        return None if self.feedback is None else self.feedback.reward

    def trace(self) -> Record:
        """The deepest record of the request, with the right answer if feedback has shown it."""
        assert self.episode is not None
        right = self.right or (self.episode.answer if self.reward == 1 else None)
        record = replace(self.episode.record, answer=right, format=RECORD_FORMAT)
        if self.audit is not None and self.audit.samples:
            record.samples, record.complete = self.audit.samples, True
        if right is None and self.reward == 0:
            record.samples = _refuted(record.samples, self.episode.answer)
        return record


def _refuted(samples: list[Sample], wrong: str | None) -> list[Sample]:
    """With no label the majority stands for the truth, so where the majority is what was wrong, say so."""
    votes = Counter(sample.answer for sample in samples if sample.answer is not None)
    if not votes or votes[wrong or ""] < max(votes.values()):
        return samples
    return [replace(sample, correct=False) if sample.answer == wrong else sample for sample in samples]
