"""A recording on disk: the trace file, which is replaced whole, and the journal that feeds it."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
from msgspec.structs import replace

from thinkrate.estimators.answers.thinking import split_thinking
from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import RECORD_FORMAT, Sample
from thinkrate.router.files.text import replacing
from thinkrate.router.files.traces import Trace, traces_in
from thinkrate.router.offline.prompts.reading import Prompt, digest
from thinkrate.router.offline.recording.grading import Grader
from thinkrate.router.offline.recording.journal import Journal, Slot

GRADERS_AT_ONCE = 4


class RecordingFile:
    def __init__(
        self,
        out: Path,
        journal: Journal,
        prompts: Sequence[Prompt],
        runs: Mapping[str | None, int],
        dataset: str,
        grader: Grader | None,
    ) -> None:
        """`runs` is how many samples each prompt needs: plain ones under None, and each arm's by its name."""
        self.out, self.journal, self.runs, self.grader = out, journal, runs, grader
        self.prompts = {prompt.id: prompt for prompt in prompts}
        self._heads = {prompt.id: _head(prompt, dataset) for prompt in prompts}
        self._requests = {name: _request(head) for name, head in self._heads.items()}
        self._written: dict[tuple[str, str | None], int] = {}
        self.tokens = 0
        """What the samples on disk cost, when it was opened."""
        for trace in self._earlier():
            self._check(trace.id, _request(trace), out)
            for arm, samples in _by_arm(trace).items():
                self._written[trace.id, arm] = len(samples)
                self.tokens += sum(sample.tokens for sample in samples)
        for slot, stored in journal.stored.items():
            self._check(slot.id, stored.request, journal.path)
            self.tokens += 0 if self._is_written(slot) else stored.tokens

    def missing(self, name: str) -> list[Slot]:
        slots = (Slot(name, arm, index) for arm, count in self.runs.items() for index in range(count))
        return [slot for slot in slots if not self._is_written(slot) and slot not in self.journal.stored]

    def add(self, slot: Slot, sample: Sample) -> None:
        self.journal.add(slot, self._requests[slot.id], sample)

    def grade(self, name: str, sample: Sample) -> None:
        if self.grader is not None and sample.correct is None and sample.text is not None:
            prompt = self.prompts[name]
            case = {
                "id": name,
                "messages": prompt.body["messages"],
                "answer": prompt.answer,
                "row": prompt.row,
            }
            response = split_thinking(sample.text)[1]
            sample.correct = sample.end == "finished" and bool(self.grader(case | {"response": response}))

    def publish(self) -> int:
        """Write every prompt that has all its samples, keep what the file had, and say how many it holds."""
        if not self.out.exists() and all(map(self.missing, self.prompts)):
            return 0
        count = 0
        with replacing(self.out) as file, ThreadPoolExecutor(GRADERS_AT_ONCE) as graders:
            for trace in self._traces():
                if self.grader is not None and trace.id in self.prompts:
                    samples = [sample for own in _by_arm(trace).values() for sample in own]
                    list(graders.map(self.grade, [trace.id] * len(samples), samples))
                file.write(msgspec.json.encode(trace) + b"\n")
                count += 1
        if all(map(self._is_written, self.journal.stored)):
            self.journal.rewind(0)
        return count

    def _traces(self) -> Iterator[Trace]:
        new = dict(self._heads)
        for trace in self._earlier():
            head = new.pop(trace.id, None)
            if head is not None and head.answer is not None:
                trace.answer = head.answer
            yield trace if head is None or self.missing(trace.id) else self._filled(trace)
        yield from (self._filled(head) for name, head in new.items() if not self.missing(name))

    def _filled(self, trace: Trace) -> Trace:
        runs = {arm: list(samples) for arm, samples in _by_arm(trace).items()}
        for arm in self.runs:
            samples = runs.setdefault(arm, [])
            while (slot := Slot(trace.id, arm, len(samples))) in self.journal.stored:
                samples.append(self.journal.sample(slot))
            self._written[trace.id, arm] = len(samples)
        arms = {arm: samples for arm, samples in runs.items() if arm is not None}
        return replace(trace, samples=runs[None], arms=arms or None, format=RECORD_FORMAT)

    def _earlier(self) -> Iterator[Trace]:
        return (trace for _, trace in (traces_in(self.out) if self.out.exists() else ()))

    def _is_written(self, slot: Slot) -> bool:
        return slot.index < self._written.get((slot.id, slot.arm), 0)

    def _check(self, name: str, request: str, path: Path) -> None:
        if self._requests.get(name, request) != request:
            raise InputError(
                f"{path} has samples of {name!r} for another prompt, model or sampling settings. "
                "Resume with the same options, or record to a new file.",
                "out",
            )


def _head(prompt: Prompt, dataset: str) -> Trace:
    """A prompt's trace, with no samples yet."""
    sampling = dict(prompt.body)
    model, messages = sampling.pop("model"), sampling.pop("messages")
    head = Trace(prompt.id, [], answer=prompt.answer, model=model, sampling=sampling or None, dataset=dataset)
    text = messages[0].get("content")
    if isinstance(text, str) and messages == [{"role": "user", "content": text}]:
        return replace(head, prompt=text)
    return replace(head, messages=messages)


def _request(trace: Trace) -> str:
    return digest([trace.model, trace.prompt, trace.messages, trace.sampling])


def _by_arm(trace: Trace) -> dict[str | None, list[Sample]]:
    return {None: trace.samples} | (trace.arms or {})
