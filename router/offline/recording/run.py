"""Sample prompts from an engine into traces: a pilot and then the rest, within a cap, resumably."""

import asyncio
import itertools
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import Sample
from thinkrate.policies.bandit.arms import arm_options, arms_from
from thinkrate.router.core import Router
from thinkrate.router.engines.client import LISTING_TIMEOUT, EngineError, Json
from thinkrate.router.offline.prompts.reading import Prompt, digest
from thinkrate.router.offline.recording.grading import Grader
from thinkrate.router.offline.recording.journal import Slot, open_journal
from thinkrate.router.offline.recording.patience import for_each, patiently, served_model
from thinkrate.router.offline.recording.trace_file import GRADERS_AT_ONCE, RecordingFile
from thinkrate.router.query import LIMIT_FIELDS, OWN_FIELDS, Query
from thinkrate.router.run import Run

MAX_SAMPLES = MAX_CONCURRENCY = 1024
PILOT_PROMPTS, PILOT_SAMPLES = 8, 2
SINGLE: Json = {"strategy": "single", "answer_room": 0}
"""A sample that meets its limit stays cut, with no answer forced from it."""
UNSENT = (*OWN_FIELDS, "seed", "user", "metadata", "store", "logprobs", "top_logprobs")
"""Fields of a batch line that would spoil a recording, or do not bear on it."""


@dataclass(frozen=True, kw_only=True)
class RecordingJob:
    """What to record."""

    samples: int
    model: str | None = None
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
    estimate: int | None = None
    """Completion tokens for the whole recording, by the pilot."""
    seconds_left: float | None = None
    """After the pilot, at its pace."""
    questions: int = 0
    """How many the trace file holds, once it is written."""
    cut: int = 0
    """Samples of this run that reached their token limit."""
    unanswered: int = 0
    """Finished samples of this run in which no final answer was found."""
    capped: bool = False
    refused: dict[str, str] = {}
    """Why the engine would not take a prompt, by its id."""


async def record(
    router: Router,
    prompts: Sequence[Prompt],
    out: Path,
    order: RecordingJob,
    *,
    dataset: str,
    grader: Grader | None = None,
    progress: Callable[[Status], None] = lambda _: None,
) -> Status:
    ready = [_completed(router, prompt, order) for prompt in prompts]
    await _refuse_routers(router)
    runs = {None: order.samples} | dict.fromkeys(order.arms, order.arm_runs)
    with open_journal(out) as journal:
        recorder = _Recorder(
            router, RecordingFile(out, journal, ready, runs, dataset, grader), order, progress
        )
        router.observers.append(recorder.charge)
        try:
            await recorder.run()
        finally:
            router.observers.remove(recorder.charge)
        recorder.status.questions = recorder.file.publish()
    return recorder.status


async def _refuse_routers(router: Router) -> None:
    """A router looks like the engine behind it, and each of its replies would pass for one sample."""
    for engine in router.fleet.engines:
        try:
            async with engine.request("/openapi.json", timeout=LISTING_TIMEOUT) as response:
                about = engine.decode(await response.read()).get("info")
        except EngineError:
            continue
        if isinstance(about, dict) and about.get("title") == "thinkrate":
            raise InputError(
                f"{engine.name} is a thinkrate router, whose replies are votes and not samples. "
                "Give --upstream the engine behind it.",
                "upstream",
            )


def _completed(router: Router, prompt: Prompt, order: RecordingJob) -> Prompt:
    """The prompt with its whole request, checked before anything is spent."""
    overruled = LIMIT_FIELDS if order.sampling.keys() & LIMIT_FIELDS else ()
    body: Json = {key: value for key, value in prompt.body.items() if key not in overruled}
    body |= order.sampling
    body = {key: value for key, value in body.items() if key not in UNSENT}
    body["model"] = served_model(router, order.model or body.get("model"))
    if order.system is not None:
        body["messages"] = [{"role": "system", "content": order.system}, *body["messages"]]
    try:
        request = Query.parse(body).request
        msgspec.json.encode([body, prompt.id, prompt.answer])
    except (InputError, UnicodeError, TypeError, RecursionError) as error:
        raise InputError(f"{prompt.place}: {error}") from None
    if request.temperature == 0 or request.top_k == 1:
        raise InputError(
            f"{prompt.place}: at temperature 0 or top_k 1 all samples are alike. Try --temperature 0.7.",
            "temperature",
        )
    return replace(prompt, body=body)


def _whole_run(run: Run) -> Sample:
    """An answer that a strategy forced from a cut sample counts, since a caller would have had it."""
    sample, call = run.chosen[0].sample(text=True), run.outcome.call
    answer = call and call.answer
    return replace(
        sample,
        answer=answer,
        end=sample.end if answer is None else "finished",
        tokens=run.ledger.spent,
        wait=run.ledger.clock,
        seconds=round(run.seconds, 3),
    )


class _Recorder:
    def __init__(
        self, router: Router, file: RecordingFile, order: RecordingJob, progress: Callable[[Status], None]
    ) -> None:
        self.router, self.file, self.order, self.progress = router, file, order, progress
        self.signals = frozenset(("text", "logprobs") if order.logprobs else ("text",))
        wanted = len(file.prompts) * sum(file.runs.values())
        self.status = Status(wanted - len(self._missing()), wanted, file.tokens)
        self._reserved = 0
        self._room = asyncio.Condition()
        self._graders = asyncio.Semaphore(GRADERS_AT_ONCE)

    def charge(self, run: Run) -> None:
        self.status.tokens += run.ledger.spent

    async def run(self) -> None:
        self.progress(self.status)
        await self._pilot()
        if not self.order.pilot_only:
            await for_each(self._missing(), self._fill, self.order.concurrency)

    def _missing(self) -> list[Slot]:
        return [slot for name in self.file.prompts for slot in self.file.missing(name)]

    def _pilot_slots(self) -> list[Slot]:
        unfinished = [slots for name in self.file.prompts if (slots := self.file.missing(name))]
        return [
            slot
            for slots in unfinished[:: math.ceil(len(unfinished) / PILOT_PROMPTS) or 1]
            for _, own in itertools.groupby(slots, lambda slot: slot.arm)
            for slot in itertools.islice(own, PILOT_SAMPLES)
        ]

    async def _pilot(self) -> None:
        """Take a few samples from across the file, to check the set-up and to estimate the rest."""
        journal, status = self.file.journal, self.status
        pilot = self._pilot_slots()
        size, began = journal.size, time.monotonic()
        await for_each(pilot, self._fill, self.order.concurrency)
        seconds = time.monotonic() - began
        samples = {slot: journal.sample(slot) for slot in pilot if slot in journal.stored}
        missing = self._missing()
        unbegun = Counter(slot.arm for slot in missing if slot.index == 0)
        if status.refused and len(self.file.prompts) in unbegun.values():
            why = next(iter(status.refused.values()))
            raise InputError(f"The engine refused every prompt of the pilot: {why}")
        if not samples:
            return
        if await self._repeats_itself(samples):
            journal.rewind(size)
            raise InputError(
                "Every sample of a prompt is the same, so a vote would learn nothing. Set --temperature "
                "above 0, and check that the engine samples and has no fixed seed or response cache.",
                "temperature",
            )
        lengths = defaultdict(list)
        for slot, sample in samples.items():
            lengths[slot.arm].append(sample.tokens)
        means = {arm: fmean(tokens) for arm, tokens in lengths.items()}
        left = sum(means.get(slot.arm, max(means.values())) for slot in missing)
        status.estimate = status.tokens + round(left)
        status.seconds_left = seconds * left / max(1, sum(sample.tokens for sample in samples.values()))
        self.progress(status)

    async def _repeats_itself(self, samples: Mapping[Slot, Sample]) -> bool:
        texts = defaultdict(list)
        for slot, sample in samples.items():
            if slot.arm is None:
                texts[slot.id].append(sample.text)
        if all(len(own) < 2 for own in texts.values()) or any(len(set(own)) > 1 for own in texts.values()):
            return False
        # Short, sure answers also repeat, so ask for something that cannot.
        body = self.file.prompts[next(iter(texts))].body
        limit = "max_completion_tokens" if "max_completion_tokens" in body else "max_tokens"
        body = {
            key: value
            for key, value in body.items()
            if key not in ("tools", "tool_choice", "response_format")
        }
        body |= {"messages": [{"role": "user", "content": "List ten random nouns."}], limit: 48}
        results = [await self._route(body, Slot("variety", None, index)) for index in range(3)]
        return len({run and run.chosen[0].full_text for run in results}) == 1

    async def _fill(self, slot: Slot) -> None:
        status = self.status
        if status.capped or slot.id in status.refused:
            return
        try:
            run = await self._route(self.file.prompts[slot.id].body, slot)
        except EngineError as error:
            if not error.refused:
                raise
            status.refused[slot.id] = str(error)
            return
        if run is not None:
            sample = run.chosen[0].sample(text=True) if slot.arm is None else _whole_run(run)
            self.file.add(slot, sample)
            if self.file.grader is not None:
                async with self._graders:
                    await asyncio.to_thread(self.file.grade, slot.id, sample)
                self.file.add(slot, sample)
            status.samples += 1
            status.cut += sample.end == "cut"
            status.unanswered += sample.end == "finished" and sample.answer is None
            self.progress(status)

    async def _route(self, body: Json, slot: Slot) -> Run | None:
        """None if the cap leaves no room for it."""
        options = SINGLE if slot.arm is None else arm_options(slot.arm) | {"budget": self.order.arm_budget}
        body = body | {"thinkrate": options}
        if self.order.seed is not None:
            body["seed"] = int(digest([self.order.seed, slot.id, slot.arm, slot.index]), 16) % 2**31
        return await patiently(lambda: self._within_cap(Query.parse(body), slot.arm))

    async def _within_cap(self, query: Query, arm: str | None) -> Run | None:
        """A call starts only once the most that it can spend is set aside, so the cap cuts none short."""
        cap, status = self.order.token_cap, self.status
        if cap is None:
            return await self._faultless(query)
        most = query.options.budget = self._most(query, arm, cap)
        async with self._room:
            await self._room.wait_for(
                lambda: not self._reserved or status.tokens + self._reserved + most <= cap
            )
            if status.tokens + most > cap:
                status.capped = True
                self._room.notify_all()
                return None
            self._reserved += most
        try:
            return await self._faultless(query)
        finally:
            self._reserved -= most
            async with self._room:
                self._room.notify_all()

    async def _faultless(self, query: Query) -> Run:
        """A strategy answers in spite of a failed call or scorer, but such a run would misrepresent it."""
        run = await self.router.route(query, signals=self.signals)
        for reply in run.replies.values():
            if reply.error is not None and not reply.error.refused:
                raise reply.error
        return run

    def _most(self, query: Query, arm: str | None, cap: int) -> int:
        windows = [engine.window(query.model) or 0 for engine in self.router.fleet.serving(query.model)]
        sample = query.max_tokens or max(windows)
        most, option = (sample, "--max-tokens") if arm is None else (self.order.arm_budget, "--arm-budget")
        if not most or most > cap:
            raise InputError(f"To keep the cap of {cap:,} tokens, give a {option} below it.", "token_cap")
        return most
