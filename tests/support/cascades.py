"""Made-up tiers, and a driver that serves their replies through a `Trust`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import exp
from random import Random

from msgspec import Struct

from thinkrate.estimators.records import Tier
from thinkrate.policies.cascade.evidence import TierEvidence
from thinkrate.policies.cascade.trust import Trust, row_of, slots_of
from thinkrate.policies.episode import Episode, QueryContext
from thinkrate.policies.ledger import Limits
from thinkrate.policies.observation import Observation, ObservedCall
from thinkrate.policies.strategies.race import Race

TIERS = (
    Tier("tiny", "tiny", {}, 0.1, 0.3),
    Tier("small", "small", {}, 0.2, 0.6),
    Tier("large", "large", {}, 3, 10),
)
VOTE = Race(lead=2, samples=5, spare=0)


class Reply(Struct):
    group: int | None
    right: bool
    tokens: int = 100
    prompt_tokens: int = 50
    end: str = "finished"
    abstains: bool = False


class Asked(Struct):
    key: int
    replies: Sequence[Sequence[Reply]]
    """By tier, in the order they are replayed."""
    features: Sequence[float] = ()


class Served(Struct):
    episode: Episode
    observation: Observation
    reply: Reply | None

    @property
    def tiers(self) -> list[int]:
        return [call.tier for call in self.observation.calls]


def play(
    strategy, asked: Asked, context: QueryContext, limits: Limits | None = None, comparable=True
) -> Served:
    episode, taken, replies = Episode.begin(strategy, context, limits or Limits(), noted=True), Counter(), {}
    calls, count = episode.ledger.calls, len(context.tiers)
    while episode.advance() is None and episode.outcome is None:
        for call in calls[len(replies) :]:
            own = asked.replies[tier := call.spec.tier % count]
            replies[call] = own[taken[tier] % len(own)]
            call.prompt_tokens, taken[tier] = replies[call].prompt_tokens, taken[tier] + 1
        call = min((call for call in calls if call.open), key=lambda call: call.start + replies[call].tokens)
        reply = replies[call]
        call.tokens = min(reply.tokens, call.limit or reply.tokens)
        end = reply.end if call.tokens == reply.tokens else "cut"
        if end == "finished":
            call.group, call.abstains = reply.group, reply.abstains
        episode.settle(call, end)
    chosen = episode.outcome.call
    observation = Observation(
        calls=[
            ObservedCall(
                c.spec.tier % count, c.group, c.tokens, c.prompt_tokens, c.state, c.start, c.abstains
            )
            for c in calls
        ],
        chosen=calls.index(chosen) if chosen else None,
        tiers=context.tiers,
        features=context.features,
        id=asked.key,
        question=asked.key,
        comparable=comparable,
        audit=episode.outcome.audit,
    )
    return Served(episode, observation, replies.get(chosen))


class Service:
    def __init__(self, tiers=TIERS, seed=0, trust: Trust | None = None, greedy=True, feedback=0.0) -> None:
        self.tiers, self.random, self.trust = tiers, Random(seed), trust or Trust()
        self.greedy, self.feedback = greedy, feedback

    def serve(
        self, asked: Asked, effort="medium", barred=(), limits=None, comparable=True, **options
    ) -> Served:
        context = QueryContext(asked.features, tiers=self.tiers, barred=frozenset(barred), greedy=self.greedy)
        strategy = self.trust.strategy(
            context, effort, self.random, comparable=comparable, vote=VOTE, **options
        )
        served = play(strategy, asked, context, limits, comparable)
        self.trust.observe(served.observation)
        if self.feedback and served.reply and self.random.random() < self.feedback:
            self.trust.rate(served.observation, float(served.reply.right), None)
        return served


class Models:
    """Questions vary in difficulty, and a wrong answer is the tempting one with the chance `shared`."""

    def __init__(self, abilities: Sequence[float], seed=0, spread=2.5, shared=0.45, draws=1) -> None:
        self.abilities, self.random = list(abilities), Random(f"models {seed}")
        self.spread, self.shared, self.draws = spread, shared, draws

    def ask(self, ease=0.0, features: Sequence[float] = ()) -> Asked:
        ease += self.random.gauss(0, self.spread)
        replies = [[self._reply(ability + ease) for _ in range(self.draws)] for ability in self.abilities]
        return Asked(self.random.getrandbits(40), replies, features)

    def _reply(self, logit: float) -> Reply:
        random = self.random
        if random.random() < 1 / (1 + exp(-logit)):
            return Reply(0, True)
        return Reply(1 if random.random() < self.shared else random.randrange(2, 10**6), False)


def fixed(*groups: int | None, failed: Sequence[int] = (), tokens: Mapping[int, int] | None = None) -> Asked:
    """One reply from each tier. Group 0 is right."""
    replies = [Reply(group, group == 0, (tokens or {}).get(tier, 100)) for tier, group in enumerate(groups)]
    for tier in failed:
        replies[tier] = Reply(None, False, 0, end="failed")
    return Asked(-1, [[reply] for reply in replies])


def trusting(models: Models, tiers=TIERS, count=500, labels=False, greedy=True) -> Trust:
    """What training on so many of their questions gives."""
    slots, rows = slots_of(len(tiers), (), greedy=greedy), []
    for asked in (models.ask() for _ in range(count)):
        replies = [asked.replies[tier][slots[:slot].count(tier)] for slot, tier in enumerate(slots)]
        calls = [ObservedCall(0, r.group, r.tokens, r.prompt_tokens, "finished", 0) for r in replies]
        rows.append(row_of(calls, asked.features, asked.key))
        rows[-1].verdicts = [float(reply.right) for reply in replies] if labels else None
    return Trust(tiers=list(tiers), evidence=[TierEvidence.recorded(slots, rows, tiers)])
