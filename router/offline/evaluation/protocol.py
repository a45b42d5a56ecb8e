"""What to replay, and on what kind of router."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, cast

from msgspec import Struct

from thinkrate.estimators.errors import InputError
from thinkrate.policies.cost_weights import CostWeights
from thinkrate.policies.policy import Policy
from thinkrate.router.engines.providers import PROVIDERS, Provider
from thinkrate.router.offline.evaluation.scorecard import ParameterValues
from thinkrate.router.settings import MATCH, Effort, RoutingSettings

MAX_REPEATS, MAX_SETTINGS, MAX_FOLDS = 1024, 64, 50
DEFAULT_EFFORT: Effort = "medium"
MATCHES = (8, 40)
"""The votes that are matched unasked, where the recordings are that deep."""


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """With no effort, match, price or mean tokens, every effort and the usual matches are replayed.

    The fields from `engine` on mean what the options of `thinkrate serve` do.
    """

    folds: int | None = None
    repeats: int | None = None
    budget: int | None = None
    prices: Sequence[float] = ()
    wait_price: float = 0.0
    efforts: Sequence[str] = ()
    matches: Sequence[str] = ()
    mean_tokens: Sequence[float] = ()
    sweep: bool = False
    """Also replay the prices that the policy was trained at, which draw its whole curve."""
    bounds: tuple[float, float] | None = None
    workers: int | None = None
    engine: str | None = None
    vote_on: Sequence[Literal["tools", "json", "prose"]] = ()
    max_samples: int | None = None
    task: str | None = None
    cascade: str | None = None
    prompt_price: float | None = None
    completion_price: float | None = None
    currency: str = "USD"

    def __post_init__(self) -> None:
        ranges: list[tuple[str, Sequence[float | None], float, float]] = [
            ("folds", [self.folds], 2, MAX_FOLDS),
            ("repeats", [self.repeats], 1, MAX_REPEATS),
            ("budget", [self.budget], 1, math.inf),
            ("price", self.prices, 0, math.inf),
            ("wait_price", [self.wait_price], 0, math.inf),
            ("mean_tokens", self.mean_tokens, 1, math.inf),
            ("workers", [self.workers], 1, 256),
            ("max_samples", [self.max_samples], 1, math.inf),
            ("prompt_price", [self.prompt_price], 0, math.inf),
            ("completion_price", [self.completion_price], 0, math.inf),
        ]
        for name, values, least, most in ranges:
            for value in values:
                if value is not None and not (least <= value <= most and math.isfinite(value)):
                    allowed = f"at least {least}" if most == math.inf else f"from {least} to {most}"
                    raise InputError(f"`{name}` is {value}, and must be a number {allowed}.", name)
        if sum(map(len, (self.prices, self.efforts, self.matches, self.mean_tokens))) > MAX_SETTINGS:
            raise InputError(f"Give at most {MAX_SETTINGS} efforts, matches, prices and mean tokens in all.")
        if self.wait_price and not self.prices:
            raise InputError("`wait_price` goes with a `price` for tokens. Give both.", "wait_price")
        if self.bounds is not None and not 0 <= self.bounds[0] <= self.bounds[1]:
            raise InputError("`bounds` are the least and then the most tokens.", "bounds")
        for match in self.matches:
            if not (isinstance(match, str) and re.fullmatch(MATCH, match)):
                raise InputError(f"`match` is {match!r}, and must be like vote:8.", "match")
        if self.engine is not None and self.engine not in PROVIDERS:
            raise InputError(
                f"Unknown engine {self.engine!r}. Choose from: {', '.join(PROVIDERS)}.", "engine"
            )
        if unknown := set(self.vote_on) - {"tools", "json", "prose"}:
            raise InputError(f"`vote_on` takes tools, json or prose, and not {unknown.pop()!r}.", "vote_on")
        self.routing(Setting(""), 1)  # Bad tables are refused before any work.

    @property
    def provider(self) -> Provider:
        return next(own for kind, own in PROVIDERS.items() if kind == (self.engine or "vllm"))

    @property
    def names_settings(self) -> bool:
        return bool(self.efforts or self.matches or self.mean_tokens or self.prices)

    def routing(self, setting: "Setting", samples: int) -> RoutingSettings:
        return RoutingSettings(
            effort=cast(Effort, setting.effort or DEFAULT_EFFORT),
            match=setting.match,
            cascade=self.cascade,
            task=self.task,
            vote_on=list(self.vote_on),
            max_samples=samples,
            max_budget=self.budget,
        )


class Setting(Struct, frozen=True):
    """One way to run the policy, named so that each fold's policy can find its own."""

    name: str
    effort: str | None = None
    match: str | None = None
    mean_tokens: float | None = None
    weights: CostWeights | None = None

    @property
    def option(self) -> str | None:
        """What tells `serve` to run it. Prices have no such option."""
        if self.mean_tokens is not None:
            return f"--mean-tokens {self.mean_tokens:.10g}"
        return f"--match {self.match}" if self.match else self.effort and f"--effort {self.effort}"

    def parameters(self, policy: Policy) -> ParameterValues:
        if self.match is not None:
            return {"match": self.match}
        if self.mean_tokens is not None:
            return {"mean_tokens": self.mean_tokens}
        weights = self.weights or policy.efforts[self.effort or DEFAULT_EFFORT]
        prices: ParameterValues = {"price": weights.price, "wait_price": weights.wait_price}
        return prices if self.effort is None else prices | {"effort": self.effort}


def settings_for(policy: Policy, protocol: Protocol, depth: int, tiers: int) -> list[Setting]:
    """The first is the one that summaries speak of."""
    for effort in protocol.efforts:
        if effort not in policy.efforts:
            raise InputError(
                f"Unknown effort {effort!r}. Choose from: {', '.join(policy.efforts)}.", "effort"
            )
    if tiers > 1 and (protocol.matches or protocol.prices or protocol.mean_tokens or protocol.sweep):
        raise InputError("A cascade matches its last tier, and is set by its effort alone. Give `effort`.")
    efforts, matches = protocol.efforts, protocol.matches
    if not protocol.names_settings:
        efforts, matches = (
            list(policy.efforts),
            [f"vote:{size}" for size in MATCHES if size <= depth and tiers == 1],
        )
    sweep = [CostWeights(price, protocol.wait_price) for price in protocol.prices]
    sweep += [
        weights for weights in policy.sweep if protocol.sweep and weights not in policy.efforts.values()
    ]
    found = list(_settings(efforts, matches, protocol.mean_tokens, sweep))
    return sorted({each.name: each for each in found}.values(), key=lambda s: s.effort != DEFAULT_EFFORT)


def _settings(
    efforts: Sequence[str], matches: Sequence[str], mean_tokens: Sequence[float], sweep: Sequence[CostWeights]
) -> Iterator[Setting]:
    yield from (Setting(f"effort {effort}", effort=effort) for effort in efforts)
    yield from (Setting(f"match {match}", match=match) for match in matches)
    yield from (Setting(f"mean tokens {tokens:g}", mean_tokens=tokens) for tokens in mean_tokens)
    for weights in sweep:
        wait = f", wait price {weights.wait_price:.3g}" if weights.wait_price else ""
        yield Setting(f"price {weights.price:.3g}{wait}", weights=weights)
