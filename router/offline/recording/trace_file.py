"""A recording on disk: the trace file, which is replaced whole, and the journal that feeds it."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
from msgspec.structs import replace

from thinkrate.estimators.answers.thinking import split_thinking
from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import RECORD_FORMAT, Sample, Tier
from thinkrate.router.files.text import replacing
from thinkrate.router.files.traces import Trace, traces_in
from thinkrate.router.offline.prompts.reading import digest
from thinkrate.router.offline.recording.answers import read_answers
from thinkrate.router.offline.recording.grading import Grader
from thinkrate.router.offline.recording.journal import Journal, SampleSlot, SampleSource
from thinkrate.router.offline.recording.requests import Wanted

GRADERS_AT_ONCE = 4


class RecordingFile:
    def __init__(self, out: Path, journal: Journal, wanted: Sequence[Wanted], grader: Grader | None) -> None:
        self.out, self.journal, self.grader = out, journal, grader
        self.wanted = {own.prompt.id: own for own in wanted}
        self._requests = {
            (name, source.tier): _request(own.head, own.tier(source.tier))
            for name, own in self.wanted.items()
            for source in own.counts
        }
        self._written: dict[tuple[str, SampleSource], int] = {}
        self.unanswered = 0
        self.tokens, self.cost = 0, 0.0
        """Of the samples on disk, when it was opened."""
        for trace in self._earlier():
            tiers = {tier.name: tier for tier in trace.tiers or ()}
            for source, samples in _by_source(trace).items():
                self._check(trace.id, source.tier, _request(trace, tiers.get(source.tier or "")), out)
                self._written[trace.id, source] = len(samples)
                for sample in samples:
                    self._count(tiers.get(source.tier or ""), sample.prompt_tokens, sample.tokens)
        for slot, stored in journal.stored.items():
            self._check(slot.id, slot.tier, stored.request, journal.path)
            if not self._is_written(slot):
                tier = self.wanted[slot.id].tier(slot.tier) if slot.id in self.wanted else None
                self._count(tier, stored.prompt_tokens, stored.tokens)

    def missing(self, name: str) -> list[SampleSlot]:
        slots = self.wanted[name].slots()
        return [slot for slot in slots if not self._is_written(slot) and slot not in self.journal.stored]

    def add(self, slot: SampleSlot, sample: Sample) -> None:
        self.journal.add(slot, self._requests[slot.id, slot.tier], sample)

    def grade(self, name: str, sample: Sample) -> None:
        if self.grader is not None and sample.correct is None and sample.text is not None:
            prompt = self.wanted[name].prompt
            case = {
                "id": name,
                "messages": prompt.body["messages"],
                "answer": prompt.answer,
                "row": prompt.row,
                "response": split_thinking(sample.text)[1],
            } | ({"tool_calls": sample.tool_calls} if sample.tool_calls else {})
            sample.correct = sample.end == "finished" and bool(self.grader(case))

    def publish(self) -> int:
        """Write every prompt that has all its samples, keep what the file had, and say how many it holds."""
        if not self.out.exists() and all(map(self.missing, self.wanted)):
            return 0
        count = 0
        with replacing(self.out) as file, ThreadPoolExecutor(GRADERS_AT_ONCE) as graders:
            for trace in self._traces():
                if self.grader is not None and trace.id in self.wanted:
                    samples = [sample for own in _by_source(trace).values() for sample in own]
                    list(graders.map(self.grade, [trace.id] * len(samples), samples))
                file.write(msgspec.json.encode(trace) + b"\n")
                count += 1
        if all(map(self._is_written, self.journal.stored)):
            self.journal.rewind(0)
        return count

    def _traces(self) -> Iterator[Trace]:
        new = dict(self.wanted)
        for trace in self._earlier():
            own = new.pop(trace.id, None)
            if own is not None and own.head.answer is not None:
                trace.answer = own.head.answer
            yield trace if own is None or self.missing(trace.id) else self._filled(trace, own)
        yield from (self._filled(own.head, own) for name, own in new.items() if not self.missing(name))

    def _filled(self, trace: Trace, own: Wanted) -> Trace:
        """With the journal's samples, and with the tiers' present prices."""
        runs: dict[SampleSource, list[Sample]] = {source: [] for source in own.counts}
        runs |= _by_source(trace)
        for source in own.counts:
            samples = runs[source]
            while (
                slot := SampleSlot(trace.id, source.arm, len(samples), source.tier)
            ) in self.journal.stored:
                samples.append(self.journal.sample(slot))
            self._written[trace.id, source] = len(samples)
        plain = [sample for source, samples in runs.items() if source.arm is None for sample in samples]
        read_answers(own.query.shape, plain, own.query.options.comparable)
        self.unanswered += sum(sample.end == "finished" and sample.answer is None for sample in plain)
        return replace(
            trace,
            samples=plain,
            arms={source.arm: samples for source, samples in runs.items() if source.arm} or None,
            tiers=own.head.tiers,
            request=own.head.request,
            task=own.head.task,
            format=RECORD_FORMAT,
        )

    def _earlier(self) -> Iterator[Trace]:
        return (trace for _, trace in (traces_in(self.out) if self.out.exists() else ()))

    def _is_written(self, slot: SampleSlot) -> bool:
        return slot.index < self._written.get((slot.id, slot.source), 0)

    def _count(self, tier: Tier | None, prompt_tokens: int | None, tokens: int) -> None:
        self.tokens += tokens
        self.cost += money(tier, prompt_tokens, tokens)

    def _check(self, name: str, tier: str | None, request: str, path: Path) -> None:
        if name in self.wanted and self._requests.get((name, tier)) != request:
            where = "" if tier is None else f", in the tier {tier!r}"
            raise InputError(
                f"{path} has samples of {name!r} for another prompt, model or sampling settings{where}. "
                "Resume with the same options, or record to a new file.",
                "out",
            )


def money(tier: Tier | None, prompt_tokens: int | None, tokens: int) -> float:
    return tier.cost(prompt_tokens or 0, tokens) if tier is not None and tier.priced else 0.0


def _request(trace: Trace, tier: Tier | None) -> str:
    """A digest of what the engine was asked."""
    own = [] if tier is None else [tier.model, tier.fields]
    return digest([trace.model, trace.prompt, trace.messages, trace.sampling, *own])


def _by_source(trace: Trace) -> dict[SampleSource, list[Sample]]:
    found: dict[SampleSource, list[Sample]] = {}
    for sample in trace.samples:
        found.setdefault(SampleSource(tier=sample.tier), []).append(sample)
    return found | {SampleSource(arm=arm): list(runs) for arm, runs in (trace.arms or {}).items()}
