"""Sums that outlive the log's retention: totals of traffic and of each task, and the bandit's state."""

import math
import time
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Literal, get_args

import msgspec
from msgspec import Struct

from thinkrate.router.outcomes.entries import ANSWERED, Audit, Entry, Logged
from thinkrate.router.outcomes.task_sums import (
    KEPT_SECONDS,
    TASK_SPANS,
    Amounts,
    TaskPlace,
    TaskSpan,
    TaskSums,
    add_amounts,
    sums_of,
)

Span = Literal["minute", "day"]
Dimension = Literal[
    "start", "key", "model", "policy", "strategy", "band", "control", "task", "requested", "endpoint", "unit"
]
"""The last four are empty in what format 1 counted."""

SPANS: dict[Span, int] = {"minute": 60, "day": 86400}
MINUTES_KEPT_SECONDS = KEPT_SECONDS["minute"]
BANDS = 5
"""Difficulty is cut into this many equal bands, from 0, the easiest."""
LATENCY_BOUNDS = (0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300, 600)
"""Upper bounds in seconds. The histogram's last bin is for everything slower."""
DIMENSIONS: tuple[Dimension, ...] = get_args(Dimension)


class Total(Struct):
    """Sums over requests, dated by when each began. A dimension that was summed over is None.

    Requests that failed or were abandoned are in the measures that say so, and in no others.
    """

    start: int | None = None
    """The first second of the minute or the day (UTC)."""
    key: str | None = None
    model: str | None = None
    policy: str | None = None
    strategy: str | None = None
    band: int | None = None
    control: bool | None = None
    task: str | None = None
    requested: str | None = None
    endpoint: str | None = None
    unit: str | None = None
    """Of the costs: "money" or "tokens". Group by it before adding them up."""
    requests: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    """As in `usage`: cancelled samples included, audits not."""
    cancelled_tokens: int = 0
    returned_tokens: int = 0
    audit_tokens: int = 0
    feedback: int = 0
    audits: int = 0
    """Those that had an answer to compare."""
    reward: float = 0.0
    agreement: float = 0.0
    seconds: float = 0.0
    all_prompt_tokens: int = 0
    latency: list[int] = []
    failures: int = 0
    abandoned: int = 0
    unanswered_tokens: int = 0
    unanswered_prompt_tokens: int = 0
    unanswered_cost: float = 0.0
    """What the requests that failed or were abandoned spent."""
    cost: float = 0.0
    shadows: int = 0
    shadowed_cost: float = 0.0
    shadow_cost: float = 0.0
    """What the requests with a shadow run cost, and what the router's way would have."""
    shadow_spent: float = 0.0
    shadow_compared: int = 0
    shadow_changed: int = 0
    audit_cost: float = 0.0
    """From format 3 on."""

    @classmethod
    def of(cls, by: Sequence[Dimension], place: Sequence[object], sums: Sequence[float]) -> "Total":
        row = _padded([max(0, amount) for amount in sums])  # Taking feedback back may leave a rounding error.
        fields = dict(zip(by, place, strict=True)) | {name: row[column] for name, column in _COLUMN.items()}
        total = msgspec.convert(fields | {"latency": row[_LATENCY : _LATENCY + _BINS]}, cls, strict=False)
        if total.endpoint == "":
            total.endpoint = "chat"
        # Format 1 counted a reply that was cut by its deadline as both cancelled and returned.
        total.cancelled_tokens = max(
            0, min(total.cancelled_tokens, total.completion_tokens - total.returned_tokens)
        )
        return total


_FIELDS = Total.__struct_fields__[len(DIMENSIONS) :]
_LATENCY, _BINS = _FIELDS.index("latency"), len(LATENCY_BOUNDS) + 1
_RETIRED = 3
"""Columns after `cost`, where format 2 summed a reference's cost that was wrong for cascades."""
_GAPS = {_LATENCY: _BINS - 1, _FIELDS.index("cost"): _RETIRED}
_COLUMN = {
    name: place + sum(gap for after, gap in _GAPS.items() if place > after)
    for place, name in enumerate(_FIELDS)
    if place != _LATENCY
}
MEASURES = tuple(_COLUMN)
WIDTH = len(MEASURES) + _BINS + _RETIRED


def _padded(row: list[float]) -> list[float]:
    """Earlier formats' rows are shorter."""
    return row + [0] * (WIDTH - len(row))


class Sums(Struct, omit_defaults=True):
    """Increments, which a store adds all at once or not at all."""

    totals: dict[str, list[float]] = {}
    """Rows of `WIDTH` numbers, by their span and `DIMENSIONS` as a JSON array."""
    states: dict[str, dict[str, float]] = {}
    """Named numbers, by the name of the state that they belong to."""
    tasks: dict[str, TaskSums] = {}
    """By their minute's start and their `TaskPlace`, as a JSON array."""

    def add(self, other: "Sums", sign: int = 1) -> None:
        for place, row in other.totals.items():
            if len(row) < WIDTH:  # What an entry added under an earlier format, now being taken back.
                known = msgspec.json.decode(place)
                place, row = _place([*known, *[""] * (1 + len(DIMENSIONS) - len(known))]), _padded(row)
            mine = self.totals.get(place) or [0] * WIDTH
            self.totals[place] = [old + sign * new for old, new in zip(mine, row, strict=True)]
        for name, state in other.states.items():
            self.add_state(name, state, sign)
        for place, own in other.tasks.items():
            amounts = msgspec.to_builtins(self.tasks.get(place, {}))
            self.tasks[place] = sums_of(add_amounts(amounts, msgspec.to_builtins(own), sign))

    def task(self, began: float, place: TaskPlace) -> TaskSums:
        name = _place((int(began // 60) * 60, place))
        return self.tasks.get(name) or self.tasks.setdefault(name, TaskSums())

    def task_rows(self) -> list[tuple[TaskSpan, int, str, Amounts]]:
        """What `tasks` adds to each span that is still kept: its start, the place, and the amounts."""
        rows: dict[tuple[TaskSpan, int, str], Amounts] = {}
        now = time.time()
        for name, own in self.tasks.items():
            (minute, place), amounts = msgspec.json.decode(name), msgspec.to_builtins(own)
            for span, seconds in TASK_SPANS.items():
                if (start := minute // seconds * seconds) >= now - KEPT_SECONDS[span]:
                    add_amounts(rows.setdefault((span, start, _place(place)), {}), amounts)
        return [(*where, amounts) for where, amounts in rows.items()]

    def add_state(self, name: str, increments: Mapping[str, float], sign: int = 1) -> None:
        state = self.states.setdefault(name, {})
        for field, amount in increments.items():
            if math.isfinite(amount):
                state[field] = state.get(field, 0.0) + sign * amount

    def add_request(self, episode: Logged) -> None:
        self._task_of(episode).add_request(episode)
        if episode.status == ANSWERED:
            amounts = {_COLUMN[name]: amount for name, amount in _answered(episode).items()}
            self._count(episode, amounts | {_LATENCY + bisect_left(LATENCY_BOUNDS, episode.seconds): 1})
            return
        spent = {
            "failures" if episode.failed else "abandoned": 1,
            "unanswered_tokens": episode.completion_tokens,
            "unanswered_prompt_tokens": episode.all_prompt_tokens,
            "unanswered_cost": episode.cost,
        }
        self._count(episode, {_COLUMN[name]: amount for name, amount in spent.items()})

    def add_audit(self, episode: Logged, audit: Audit) -> None:
        """It is counted as it is written, and so needs no learner, nor its request to be in the log."""
        self._task_of(episode).add_audit(episode, audit)
        amounts = _audited(audit) | {"audit_cost": episode.cost_of(audit)}
        self._count(episode, {_COLUMN[name]: amount for name, amount in amounts.items()})

    def add_verdicts(self, entry: Entry) -> None:
        """Count what feedback has said of a request, which later feedback may take back."""
        if (episode := entry.episode) is None:
            return
        # Earlier formats counted audits here too, and what they added is taken back with the rest.
        amounts = _audited(entry.audit) if entry.audit is not None and episode.format is None else {}
        if (reward := entry.reward) is not None:
            amounts |= {"feedback": 1, "reward": reward}
            if episode.format is not None:
                self._task_of(episode).add_feedback(entry)
        if amounts:
            self._count(episode, {_COLUMN[name]: amount for name, amount in amounts.items()})

    def add_old_entry(self, entry: Entry) -> None:
        """Count by task an entry of an earlier format, which is in the other totals already."""
        assert entry.episode is not None
        own = self._task_of(entry.episode)
        own.add_request(entry.episode)
        if entry.audit is not None:
            own.add_audit(entry.episode, entry.audit)
        own.add_feedback(entry)

    def _task_of(self, episode: Logged) -> TaskSums:
        return self.task(episode.time, TaskPlace.of(episode))

    def _count(self, episode: Logged, amounts: Mapping[int, float]) -> None:
        band = min(int(episode.difficulty * BANDS), BANDS - 1)
        who = (episode.key, episode.record.model or "", episode.policy, episode.strategy)
        endpoint = "" if episode.endpoint == "chat" else episode.endpoint
        what = (band, int(episode.control), episode.task, episode.requested, endpoint, episode.unit or "")
        for span, seconds in SPANS.items():
            start = int(episode.time // seconds) * seconds
            row = self.totals.setdefault(_place((span, start, *who, *what)), [0] * WIDTH)
            for column, amount in amounts.items():
                row[column] += amount


def _place(values: Sequence[object]) -> str:
    return msgspec.json.encode(values).decode()


def _audited(audit: Audit) -> dict[str, float]:
    voted = {} if audit.agreement is None else {"audits": 1, "agreement": audit.agreement}
    return voted | {"audit_tokens": audit.tokens}


def _answered(episode: Logged) -> dict[str, float]:
    amounts = {
        "requests": 1,
        "prompt_tokens": episode.prompt_tokens,
        "all_prompt_tokens": episode.all_prompt_tokens,
        "completion_tokens": episode.completion_tokens,
        "cancelled_tokens": episode.cancelled_tokens,
        "returned_tokens": episode.returned_tokens,
        "seconds": episode.seconds,
        "cost": episode.cost,
    }
    if (shadow := episode.shadow) is not None:
        amounts |= {
            "shadows": 1,
            "shadowed_cost": episode.cost,
            "shadow_cost": shadow.cost,
            "shadow_spent": shadow.spent,
            "shadow_compared": shadow.changed is not None,
            "shadow_changed": bool(shadow.changed),
        }
    return amounts
