"""The operator's settings for routing. Each field is an option, a variable and a TOML key."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import Tier
from thinkrate.router.tiers import read_cascades, read_tables

Effort = Literal["low", "medium", "high"]
MATCH = r"^vote:[1-9][0-9]{0,3}$"


Match = Annotated[str, Meta(pattern=MATCH)]
FieldNames = Annotated[
    list[Annotated[str, Meta(min_length=1, max_length=256)]], Meta(min_length=1, max_length=256)
]
ScorerName = Annotated[str, Meta(min_length=1, max_length=128)]
NO_JUDGE = "off"
Probability = Annotated[float, Meta(ge=0, le=1)]


class TaskRules(Struct, frozen=True, rename="kebab", forbid_unknown_fields=True):
    """An operator's rules for one task. A request's own options come first."""

    effort: Effort | None = None
    vote_on: FieldNames | None = None
    match: Match | None = None
    min_confidence: Probability | None = None
    comparable: bool | None = None
    temperature: Annotated[float, Meta(gt=0, le=2)] | None = None
    """For the samples after the first, where the client asks for greedy decoding."""
    batch: bool = False
    check: ScorerName | None = None
    tier: str | None = None
    """The tier of its cascade to which it is pinned."""


@dataclass(frozen=True, kw_only=True)
class RoutingSettings:
    policy: Path | None = None
    """A folder written by `thinkrate train`, in place of the shipped policy."""
    effort: Effort = "medium"
    """The effort of requests that name none."""
    match: str | None = None
    """Give the accuracy of a vote of N for as few tokens as can be, written as vote:N."""
    cascade: str | None = None
    """Cascades by name, each a list of tiers: [[cascade.NAME]] tables in the TOML file, or else JSON."""
    tiers: list[str] = field(default_factory=list)
    """Make a cascade of one model's own settings, as MODEL=effort or MODEL=thinking."""
    task: str | None = None
    """Rules for tasks by name: [task.NAME] tables in the TOML file, or else JSON."""
    shadow: float | None = None
    """Give every client the reference's reply, and on this share find out what routing would have done."""
    judge: str | None = None
    """The model that compares free text in a cascade's audits, or `off`. The default is the reference."""
    fallback: Literal["trusted", "any", "none"] = "trusted"
    """Which of a cascade's tiers may answer when its reference fails."""
    student_encoder: str | None = None
    """A student tier's sentence encoder: a model that an upstream lists, one on the hub, or a folder."""
    student_examples: list[Path] = field(default_factory=list)
    """Recordings or exported logs, with their text, for student tiers to start from."""
    vote_on: list[Literal["tools", "json", "prose"]] = field(default_factory=list)
    """Kinds of query on which `auto` may buy more than one sample, beside those with a comparable answer."""
    max_samples: int = 64
    """The most samples that a request may ask for."""
    max_budget: int | None = None
    """A hard cap on any request's completion tokens."""
    extra_tokens: int = 2_000_000
    """A request that has spent this many tokens starts no further sample."""
    scorer: list[str] = field(default_factory=list)
    """A scorer that requests may name, as NAME=KIND:TARGET. Kinds: orm, prm, judge, verifier, python."""
    scorer_key: list[str] = field(default_factory=list, repr=False)
    """A scorer's API key, as NAME=KEY."""
    auto_scorer: str | None = None
    """The scorer with which `auto` may buy more samples for a query that has no comparable answer."""

    def __post_init__(self) -> None:
        require(self, ("max_samples", "max_budget"), least=1)
        require(self, ("extra_tokens",), least=0)
        require(self, ("shadow",), least=0, most=1)
        if self.match is not None and not re.fullmatch(MATCH, self.match):
            raise InputError(f"--match is {self.match!r}, and must be like vote:8.", "match")
        names = {tier.name for tiers in self.cascades.values() for tier in tiers}
        for task, rules in self.rules.items():
            if rules.tier is not None and rules.tier not in names:
                listed = ", ".join(sorted(names)) or "none"
                fault = (
                    f"The task {task!r} is pinned to the tier {rules.tier!r}, and the tiers are: {listed}."
                )
                raise InputError(fault, "task")

    @cached_property
    def cascades(self) -> Mapping[str, tuple[Tier, ...]]:
        return read_cascades(self.cascade, self.tiers)

    @cached_property
    def rules(self) -> Mapping[str, TaskRules]:
        return read_tables("task", self.task, TaskRules)


def require(settings: object, names: tuple[str, ...], least: float, most: float = math.inf) -> None:
    for name in names:
        value = getattr(settings, name)
        if value is not None and not (least <= value <= most and value != math.inf):
            allowed = f"{least} or more" if most == math.inf else f"from {least} to {most}"
            raise InputError(f"--{name.replace('_', '-')} is {value}, and must be {allowed}.", name)
