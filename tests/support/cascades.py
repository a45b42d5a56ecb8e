"""Made-up tiers, served by the real planner, audits and reviews over the replay driver."""

import itertools
import json
from collections.abc import Mapping, Sequence
from functools import cache
from math import exp
from random import Random

from msgspec import Struct
from msgspec.structs import replace

from thinkrate.estimators.answers import ABSTAINED
from thinkrate.estimators.difficulty.prompts import FEATURE_VERSION, PROMPT_FEATURES
from thinkrate.estimators.records import Record, Sample, Tier
from thinkrate.policies.cascade.news import Graded
from thinkrate.policies.cascade.summary import summarise
from thinkrate.policies.episode import Episode
from thinkrate.policies.observation import request_hash
from thinkrate.router.audits.plans import served_by
from thinkrate.router.engines.providers import PROVIDERS
from thinkrate.router.files.policies import load_policy
from thinkrate.router.offline.audits import audit_replayed
from thinkrate.router.offline.training.cascade import fit_cascades
from thinkrate.router.planner import Planner
from thinkrate.router.query import Query
from thinkrate.router.replay.datasets import questions_from
from thinkrate.router.replay.driver import Permutation, play, play_together
from thinkrate.router.settings import RoutingSettings
from thinkrate.router.tasks.registry import TaskKey

TIERS = (
    Tier("tiny", "tiny", {}, 0.1, 0.3),
    Tier("small", "small", {}, 0.2, 0.6),
    Tier("large", "large", {}, 3, 10),
)
PAIR = (TIERS[0], TIERS[2])
TASK = "task"
FLAT = (0.0,) * len(PROMPT_FEATURES)
shipped = cache(lambda: load_policy(None))
_keys = itertools.count()


class Reply(Struct):
    group: int | None
    right: bool
    tokens: int = 100
    prompt_tokens: int = 50
    end: str = "finished"
    abstains: bool = False
    label: str | None = None
    """Its answer, where that is one of a few. Otherwise each question has answers of its own."""
    logprob: float | None = None
    invalid: bool = False
    cached_tokens: int = 0


class Asked(Struct):
    key: int
    replies: Sequence[Sequence[Reply]]
    """By tier, in the order they are replayed."""
    features: Sequence[float] = FLAT
    prompt: str = "What is it?"
    before: Sequence[dict] = ()
    """The turns before the question."""

    def messages(self):
        return [*self.before, {"role": "user", "content": f"{self.key} {self.prompt}"}]

    def samples(self, tiers):
        return [
            Sample(
                reply.tokens,
                self._answer(reply),
                reply.end,
                signals=None if reply.logprob is None else {"answer_logprob": reply.logprob},
                correct=reply.right,
                tier=tier.name,
                prompt_tokens=reply.prompt_tokens,
                invalid=reply.invalid,
                cached_tokens=reply.cached_tokens,
            )
            for tier, own in zip(tiers, self.replies, strict=True)
            for reply in own
        ]

    def _answer(self, reply):
        if reply.group is None or reply.abstains:
            return ABSTAINED if reply.abstains else None
        return reply.label or str(abs(self.key) * 10**6 + reply.group)


class Served(Struct):
    episode: Episode
    reply: Reply | None
    tiers: list[int]
    """Of the request's own calls, in order."""
    tier: int | None
    """That answered."""
    audited: bool

    @property
    def cost(self):
        """With its audit's."""
        return self.episode.cost


class Service:
    """A router with one task. Its audits and reviews end before the next request begins."""

    def __init__(self, tiers=TIERS, seed=0, policy=None, greedy=True, feedback=0.0, **settings):
        self.tiers, self.greedy, self.feedback, self.random = tuple(tiers), greedy, feedback, Random(seed)
        routing = RoutingSettings(judge="off", **settings)
        self.planner = Planner(policy or shipped(), routing, random=Random(f"router {seed}"))
        self.planner.cascades.tiers = {"main": self.tiers}
        self._requests = 0

    @property
    def task(self):
        return self.planner.tasks.find(TaskKey("local", "main", TASK))

    @property
    def events(self):
        return self.task.state.trust.events

    def summary(self, effort=None):
        return summarise(self.task.state.trust, effort)

    def serve(self, asked: Asked, barred=(), audit=True, fields=None, **options) -> Served:
        planner, self._requests = self.planner, self._requests + 1
        body = {"model": "main", "messages": asked.messages(), "temperature": 0 if self.greedy else 1}
        body["thinkrate"] = {"task": TASK, "comparable": True} | options
        query = planner.resolve(Query.parse(body | (fields or {})))
        query.features = tuple(asked.features)
        plan = planner.settle(query, planner.plan(query, PROVIDERS["vllm"], frozenset(barred)))
        replies, permutation = (
            [reply for own in asked.replies for reply in own],
            self._deal(asked, plan.context),
        )
        episode = permutation.begin(planner.strategy(query, plan), plan.context, planner.limits(query, None))
        play_together([play(episode, permutation)])
        calls, chosen, name = episode.ledger.calls, episode.outcome.call, str(self._requests)
        tiers = [call.spec.tier % len(self.tiers) for call in calls]
        reply = chosen and replies[permutation.received(calls, chosen.index)]
        planner.learn(query, plan, episode)
        if audit:
            audit_replayed(planner, query, plan, episode, permutation, name)
        if reply and self.feedback and self.random.random() < self.feedback:
            trail, reward = episode.outcome.trail, float(reply.right)
            served = served_by(plan.route, trail)
            grades = {trail.served: reward}
            plan.task.learn(
                Graded(time=0, request=request_hash(name), reward=reward, grades=grades, served=served)
            )
        plan.task.unshared.clear()
        return Served(episode, reply, tiers, chosen and tiers[chosen.index], len(calls) > len(tiers))

    def _deal(self, asked, context):
        places = itertools.count()
        *cheaper, order = ([next(places) for _ in own] * (1 if self.greedy else 8) for own in asked.replies)
        groups = [-1 if reply.abstains else reply.group for own in asked.replies for reply in own]
        return Permutation(asked.samples(self.tiers), groups, order, context, cheaper=cheaper)


class Models:
    """Questions vary in difficulty, and a wrong answer is the tempting one with the chance `shared`."""

    def __init__(self, abilities: Sequence[float], seed=0, spread=2.5, shared=0.45, draws=1) -> None:
        self.abilities, self.random = list(abilities), Random(f"models {seed}")
        self.spread, self.shared, self.draws = spread, shared, draws

    def ask(self, ease=0.0, features: Sequence[float] = FLAT) -> Asked:
        ease += self.random.gauss(0, self.spread)
        replies = [[self._reply(ability + ease) for _ in range(self.draws)] for ability in self.abilities]
        return Asked(self.random.getrandbits(30), replies, features)

    def _reply(self, logit: float) -> Reply:
        random = self.random
        if random.random() < 1 / (1 + exp(-logit)):
            return Reply(0, True)
        return Reply(1 if random.random() < self.shared else random.randrange(2, 10**6), False)


def fixed(*groups: int | None, failed: Sequence[int] = (), tokens: Mapping[int, int] | None = None) -> Asked:
    """A new question, with one reply from each tier. Group 0 is right."""
    replies = [Reply(group, group == 0, (tokens or {}).get(tier, 100)) for tier, group in enumerate(groups)]
    for tier in failed:
        replies[tier] = Reply(None, False, 0, end="failed")
    return Asked(2**30 + next(_keys), [[reply] for reply in replies])


def labelled(*labels: str, **more) -> Asked:
    """The same, where the answers are labels, and the reference's is right."""
    replies = [[Reply(labels.index(label), label == labels[-1], label=label)] for label in labels]
    return Asked(2**30 + next(_keys), replies, **more)


def recorded(asked: Sequence[Asked], tiers=TIERS, labels=False, greedy=True) -> list[Record]:
    return [
        Record(
            str(each.key),
            [replace(sample, correct=sample.correct if labels else None) for sample in each.samples(tiers)],
            features=list(each.features),
            feature_version=FEATURE_VERSION,
            model="main",
            tiers=list(tiers),
            request={"temperature": 0 if greedy else 1, "thinkrate": {"comparable": True}},
            task=TASK,
        )
        for each in asked
    ]


def trusting(models: Models, tiers=TIERS, count=500, labels=False, greedy=True):
    """The policy that training on so many of their questions gives."""
    records = recorded([models.ask() for _ in range(count)], tiers, labels, greedy)
    version = json.dumps([models.abilities, count, labels])
    return replace(shipped(), version=version, cascades=fit_cascades(questions_from(records)))
