"""What to record, and how far a recording is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from thinkrate.estimators.errors import InputError
from thinkrate.policies.bandit.arms import arms_from
from thinkrate.router.offline.prompts.preview import Preview

MAX_SAMPLES = MAX_CONCURRENCY = 1024


@dataclass(frozen=True, kw_only=True)
class RecordingJob:
    """What to record."""

    samples: int
    """For each prompt, and in a cascade for each tier."""
    model: str | None = None
    """An engine's model, or a cascade."""
    sampling: Mapping[str, object] = field(default_factory=dict)
    """Fields for every request, over those of a batch line."""
    system: str | None = None
    seed: int | None = None
    arms: Sequence[str] = ()
    """Other strategies to run `arm_runs` times on each prompt, named like `best_of_n:samples=4`."""
    arm_runs: int = 2
    arm_budget: int | None = None
    """The most tokens in one such run."""
    logprobs: bool = True
    concurrency: int = 32
    token_cap: int | None = None
    pilot_only: bool = False
    dry_run: bool = False
    """Read and check the prompts, and reach no engine."""

    def __post_init__(self) -> None:
        for name, most in (
            ("samples", MAX_SAMPLES),
            ("arm_runs", MAX_SAMPLES),
            ("concurrency", MAX_CONCURRENCY),
            ("arm_budget", 2**31 - 1),
            ("token_cap", 10**15),
        ):
            if (value := getattr(self, name)) is not None and not 1 <= value <= most:
                raise InputError(f"`{name}` is {value}, and must be from 1 to {most:,}.", name)
        for arm in arms_from(self.arms):
            if arm.fixed is None and arm.name in self.arms:
                raise InputError(f"{arm.name!r} need not be recorded: it replays on plain samples.", "arm")


class Status(Struct):
    """How far a recording is. Samples and tokens include those of earlier runs to the same file."""

    samples: int
    wanted: int
    tokens: int
    preview: Preview
    tiers: list[str] = []
    """The names of the tiers that are sampled, in a cascade."""
    cost: float | None = None
    """What the samples cost, where the tiers have prices."""
    estimate: int | None = None
    """Completion tokens for the whole recording, by the pilot."""
    cost_estimate: float | None = None
    seconds_left: float | None = None
    """After the pilot, at its pace."""
    questions: int = 0
    """How many the trace file holds, once it is written."""
    cut: int = 0
    """Samples of this run that reached their token limit."""
    unanswered: int = 0
    """Finished samples of these prompts in which no final answer was found."""
    capped: bool = False
    refused: dict[str, str] = {}
    """Why the engine would not take a prompt, by its id."""
