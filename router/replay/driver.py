"""The replay driver: strategies run against recorded samples, on a clock that counts tokens."""

import itertools
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from heapq import heappop, heappush
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from thinkrate.estimators.answers import ABSTAINED
from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import Sample
from thinkrate.policies.calls import SAMPLE, Call
from thinkrate.policies.capabilities import Capabilities
from thinkrate.policies.episode import Episode, Model, Predict, QueryContext, Strategy
from thinkrate.policies.ledger import Limits

BATCH = 1024
"""Episodes advanced together, so that a predictor gets arrays."""

UNRECORDED = Sample(0, end="failed")

Playback = Generator[Predict, Any, None]


class Permutation(Struct, frozen=True, gc=False):
    """A question's samples, and the order in which an episode's calls receive them."""

    samples: Sequence[Sample]
    groups: Sequence[int | None]
    order: Sequence[int]
    """Of the reference's samples. A model that is not a cascade has no others."""
    context: QueryContext = QueryContext()
    runs: Mapping[str, tuple[Sample, int | None]] | None = None
    """By arm, the recorded run that a call to that arm receives, and its group."""
    held_out: Sequence[int] = ()
    """Samples that no call receives, whose vote stands in for a missing label."""
    cheaper: Sequence[Sequence[int]] = ()
    """In a cascade, the order of each other tier's samples."""
    repeat: int = 0

    @classmethod
    def of_calls(cls, calls: Sequence[Call], context: QueryContext) -> "Permutation":
        """Of one model's calls that ran to their ends, in the order given."""
        samples = [
            Sample(
                call.tokens,
                call.answer,
                "finished" if call.state == "finished" else "cut",
                signals=call.signals,
                prompt_tokens=call.prompt_tokens,
            )
            for call in calls
        ]
        return cls(samples, [call.group for call in calls], range(len(calls)), context)

    def received(self, calls: Sequence[Call], index: int) -> int | None:
        """The sample that the call at this index gets: the next of its tier's.

        Past the last, a greedy request gets a copy. Any other gets None, and the call fails at no cost.
        """
        if not self.cheaper:
            return self.order[index]
        orders = [*self.cheaper, self.order]
        own = orders[calls[index].spec.tier]
        place = sum(orders[call.spec.tier] is own for call in calls[:index])
        if self.context.greedy and own:
            return own[place % len(own)]
        return own[place] if place < len(own) else None

    def begin(self, strategy: Strategy, context: QueryContext, limits: Limits) -> Episode:
        """An episode that knows which arms were recorded, and starts no more calls than can be answered."""
        if not self.cheaper and limits.calls > len(self.order):
            limits = replace(limits, calls=len(self.order))
        if self.runs or context.capabilities.scorers is not None:
            recorded = Capabilities(context.capabilities.lacks, None, frozenset(self.runs or ()))
            context = replace(context, capabilities=recorded)
        return Episode.begin(strategy, context, limits)


def replay(
    strategy: Strategy, permutations: Iterable[Permutation], limits: Limits | None = None
) -> Iterator[Episode]:
    """Yield one ended episode for each permutation, in order."""
    limits, permutations = limits or Limits(), iter(permutations)
    while batch := list(itertools.islice(permutations, BATCH)):
        episodes = [permutation.begin(strategy, permutation.context, limits) for permutation in batch]
        play_together(map(play, episodes, batch))
        yield from episodes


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


def play(episode: Episode, permutation: Permutation) -> Playback:
    """Drive one episode. A call learns nothing of its sample until the clock reaches that sample's end."""
    calls = episode.ledger.calls
    ends: list[tuple[int, int]] = []
    received: list[tuple[Sample, int | None]] = []
    # Groups are renumbered as they appear, since a recording's own numbers may tell which is right.
    seen: dict[int, int] = {}
    held: dict[int | None, list[Call]] = {}  # As when serving, a misspelt answer waits for a proper one.
    while True:
        ask = episode.advance()
        while ask is not None:
            ask = episode.advance((yield ask))
        if episode.outcome is not None:
            return
        while (index := len(received)) < len(calls):
            call = calls[index]
            sample, _ = reply = _reply(permutation, calls, index)
            received.append(reply)
            if call.group is not None and reply[1] is not None:  # An audit goes on from its request's calls.
                seen[reply[1]] = call.group
            length = sample.tokens if call.spec.arm is None or sample.wait is None else sample.wait
            heappush(ends, (call.start + (length if call.limit is None else min(length, call.limit)), index))
        while not calls[ends[0][1]].open:
            heappop(ends)
        if (alarm := episode.alarm()) < ends[0][0]:
            episode.tick(alarm)
            continue
        clock, index = heappop(ends)
        call, (sample, group) = calls[index], received[index]
        call.tokens = sample.tokens if call.limit is None else min(sample.tokens, call.limit)
        call.prompt_tokens, call.cached_tokens = sample.prompt_tokens or 0, sample.cached_tokens
        end = sample.end if call.tokens == sample.tokens else "cut"
        if end == "finished":
            call.signals, call.text, call.abstains = (
                sample.signals,
                sample.text or "",
                sample.answer == ABSTAINED,
            )
            call.invalid, call.free_text = sample.invalid, sample.free_text
            if sample.misspelt and group not in seen:
                held.setdefault(group, []).append(call)
            else:
                call.answer, call.group = (
                    sample.answer,
                    None if group is None else seen.setdefault(group, len(seen)),
                )
                if group in held:
                    for earlier in held.pop(group):
                        earlier.answer, earlier.group = received[earlier.index][0].answer, call.group
                    episode.recount()
        episode.settle(call, end, clock)


def _reply(permutation: Permutation, calls: Sequence[Call], index: int) -> tuple[Sample, int | None]:
    spec = calls[index].spec
    if spec is not SAMPLE:
        if spec.arm is not None:
            return _run(spec.arm, permutation)
        if spec.task or spec.params or spec.penalty or spec.logprobs:
            raise InputError(
                "This strategy needs more than plain samples. To replay it, record it as an arm."
            )
    sample = permutation.received(calls, index)
    return (UNRECORDED, None) if sample is None else (permutation.samples[sample], permutation.groups[sample])


def _run(arm: str, permutation: Permutation) -> tuple[Sample, int | None]:
    if permutation.runs is None or arm not in permutation.runs:
        raise InputError(f"The recording has no run of the arm {arm!r}.", "arms")
    return permutation.runs[arm]
