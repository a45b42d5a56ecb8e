"""The replay driver: strategies run against recorded samples, on a clock that counts tokens."""

import itertools
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from heapq import heappop, heappush
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import Sample
from thinkrate.policies.calls import SAMPLE, Call
from thinkrate.policies.capabilities import Capabilities
from thinkrate.policies.episode import Episode, Model, Predict, QueryContext, Strategy
from thinkrate.policies.ledger import Limits

BATCH = 1024
"""Episodes advanced together, so that a predictor gets arrays."""

Playback = Generator[Predict, Any, None]


class Permutation(Struct, frozen=True, gc=False):
    """A question's samples, and the order in which an episode's calls receive them."""

    samples: Sequence[Sample]
    groups: Sequence[int | None]
    order: Sequence[int]
    context: QueryContext = QueryContext()
    runs: Mapping[str, tuple[Sample, int | None]] | None = None
    """By arm, the recorded run that a call to that arm receives, and its group."""
    held_out: Sequence[int] = ()
    """Samples that no call receives, whose vote stands in for a missing label."""


def replay(
    strategy: Strategy, permutations: Iterable[Permutation], limits: Limits | None = None
) -> Iterator[Episode]:
    """Yield one ended episode for each deal, in order. Call `i` received sample `deal.order[i]`."""
    limits, permutations = limits or Limits(), iter(permutations)
    bounded: dict[int, Limits] = {}
    while batch := list(itertools.islice(permutations, BATCH)):
        for depth in {len(deal.order) for deal in batch}:
            bounded[depth] = replace(limits, calls=min(limits.calls, depth))
        episodes = [Episode.begin(strategy, _context(deal), bounded[len(deal.order)]) for deal in batch]
        play_together(map(play, episodes, batch))
        yield from episodes


def _context(deal: Permutation) -> QueryContext:
    return (
        replace(deal.context, capabilities=Capabilities(runs=frozenset(deal.runs)))
        if deal.runs
        else deal.context
    )


def play_together(playbacks: Iterable[Playback]) -> None:
    """Run playbacks to their ends, answering each round of predictions in one batch for each model."""
    turns: Iterable[tuple[Playback, Any]] = [(playback, None) for playback in playbacks]
    while True:
        asked: defaultdict[Model, tuple[list[Playback], list[Any]]] = defaultdict(lambda: ([], []))
        for playback, prediction in turns:
            try:
                ask = playback.send(prediction)
            except StopIteration:
                continue
            waiting, rows = asked[ask.model]
            waiting.append(playback)
            rows.append(ask.row)
        if not asked:
            return
        turns = itertools.chain.from_iterable(
            [zip(waiting, model.predict(rows), strict=True) for model, (waiting, rows) in asked.items()]
        )


def play(episode: Episode, deal: Permutation) -> Playback:
    """Drive one episode. A call learns nothing of its sample until the clock reaches that sample's end."""
    calls, samples, order = episode.ledger.calls, deal.samples, deal.order
    ends: list[tuple[int, int]] = []
    launched = 0
    # Groups are renumbered as they appear, since a recording's own numbers may tell which is right.
    seen: dict[int, int] = {}
    while True:
        ask = episode.advance()
        while ask is not None:
            ask = episode.advance((yield ask))
        if episode.outcome is not None:
            return
        while launched < len(calls):
            call = calls[launched]
            length = samples[order[launched]].tokens if call.spec is SAMPLE else _wait(call, deal)
            heappush(
                ends, (call.start + (length if call.limit is None else min(length, call.limit)), launched)
            )
            launched += 1
        while not calls[ends[0][1]].open:
            heappop(ends)
        if (alarm := episode.alarm()) < ends[0][0]:
            episode.tick(alarm)
            continue
        clock, index = heappop(ends)
        call = calls[index]
        if call.spec.arm is None:
            sample, group, call.tokens = samples[order[index]], deal.groups[order[index]], clock - call.start
        else:
            sample, group = _run(call.spec.arm, deal)
            call.tokens = sample.tokens if call.limit is None else min(sample.tokens, call.limit)
        end = sample.end if call.tokens == sample.tokens else "cut"
        if end == "finished":
            call.answer, call.signals, call.text = sample.answer, sample.signals, sample.text or ""
            if group is not None:
                call.group = seen.setdefault(group, len(seen))
        episode.settle(call, end, clock)


def _wait(call: Call, deal: Permutation) -> int:
    spec = call.spec
    if spec.arm is not None:
        run = _run(spec.arm, deal)[0]
        return run.tokens if run.wait is None else run.wait
    if spec.task or spec.params or spec.penalty or spec.logprobs:
        raise InputError("This strategy needs more than plain samples. To replay it, record it as an arm.")
    return deal.samples[deal.order[call.index]].tokens


def _run(arm: str, deal: Permutation) -> tuple[Sample, int | None]:
    if deal.runs is None or arm not in deal.runs:
        raise InputError(f"The recording has no run of the arm {arm!r}.", "arms")
    return deal.runs[arm]
