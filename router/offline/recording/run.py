"""Sample prompts from engines into traces: a pilot and then the rest, within a cap, resumably."""

import asyncio
import itertools
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import fmean

from msgspec.structs import replace

from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import Sample
from thinkrate.policies.bandit.arms import arm_options
from thinkrate.router.core import Router
from thinkrate.router.engines.client import EngineError, Json
from thinkrate.router.engines.endpoint import LISTING_TIMEOUT
from thinkrate.router.offline.prompts.names import TOOLS
from thinkrate.router.offline.prompts.preview import preview
from thinkrate.router.offline.prompts.reading import Prompt, digest
from thinkrate.router.offline.recording.answers import sample_of
from thinkrate.router.offline.recording.cap import Cap
from thinkrate.router.offline.recording.grading import Grader
from thinkrate.router.offline.recording.job import RecordingJob, Status
from thinkrate.router.offline.recording.journal import SampleSlot, SampleSource, open_journal
from thinkrate.router.offline.recording.patience import for_each, patiently, served_model
from thinkrate.router.offline.recording.requests import Wanted, wanted_of
from thinkrate.router.offline.recording.trace_file import GRADERS_AT_ONCE, RecordingFile, money
from thinkrate.router.planner import Planner
from thinkrate.router.query import Query
from thinkrate.router.run import Run
from thinkrate.router.settings import RoutingSettings
from thinkrate.router.tiers import check_listed

PILOT_PROMPTS, PILOT_SAMPLES = 8, 2
SINGLE: Json = {"strategy": "single", "answer_room": 0}
"""A sample that meets its limit stays cut, with no answer forced from it."""


async def record(
    router: Router,
    prompts: Sequence[Prompt],
    out: Path,
    job: RecordingJob,
    *,
    routing: RoutingSettings,
    dataset: str,
    grader: Grader | None = None,
    progress: Callable[[Status], None] = lambda _: None,
) -> Status:
    """`routing` has the cascades and the tasks' rules. `router` has none, as each call goes to one tier."""
    asked = {prompt.body.get("model") for prompt in prompts}
    models = {name: served_model(router, name, routing.cascades) for name in asked}
    cascades = {name: tiers for name, tiers in routing.cascades.items() if name in models.values()}
    check_listed(cascades, {model["id"] for model in router.fleet.models()})
    named = [replace(p, body=p.body | {"model": models[p.body.get("model")]}) for p in prompts]
    wanted = wanted_of(named, job, Planner(router.policy, routing), dataset)
    await _refuse_routers(router)
    with open_journal(out) as journal:
        recorder = _Recorder(router, RecordingFile(out, journal, wanted, grader), job, progress)
        router.observers.append(recorder.charge)
        try:
            await recorder.run()
        finally:
            router.observers.remove(recorder.charge)
        recorder.status.questions = recorder.file.publish()
        recorder.status.unanswered = recorder.file.unanswered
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


def _sample(run: Run, slot: SampleSlot) -> Sample:
    reply, call = run.chosen[0], run.outcome.call
    sample = replace(
        sample_of(reply),
        tier=slot.tier,
        prompt_tokens=run.prompt_tokens if reply.usage else run.query.prompt_tokens,
    )
    if slot.arm is None:
        return sample
    # An answer that a strategy forced from a cut sample counts, since a caller would have had it.
    answer = call and call.answer
    return replace(
        sample,
        answer=answer,
        invalid=bool(call and call.invalid),
        free_text=bool(call and call.free_text),
        end=sample.end if answer is None else "finished",
        tokens=run.ledger.spent,
        wait=run.ledger.clock,
        seconds=round(run.seconds, 3),
    )


class _Recorder:
    def __init__(
        self, router: Router, file: RecordingFile, job: RecordingJob, progress: Callable[[Status], None]
    ) -> None:
        self.router, self.file, self.job, self.progress = router, file, job, progress
        self.signals = frozenset(("text", "logprobs") if job.logprobs else ("text",))
        everything = list(file.wanted.values())
        wanted = sum(sum(own.counts.values()) for own in everything)
        tiers = [tier for own in everything for tier in own.head.tiers or ()]
        self.status = Status(
            wanted - len(self._missing()),
            wanted,
            file.tokens,
            preview([own.prompt for own in everything]),
            tiers=list(dict.fromkeys(tier.name for tier in tiers)),
            cost=file.cost if any(tier.priced for tier in tiers) else None,
        )
        self._cap = None if job.token_cap is None else Cap(job.token_cap, self.status)
        self._graders = asyncio.Semaphore(GRADERS_AT_ONCE)

    def charge(self, run: Run) -> None:
        self.status.tokens += run.ledger.spent

    async def run(self) -> None:
        self.progress(self.status)
        await self._pilot()
        if not self.job.pilot_only:
            await for_each(self._missing(), self._fill, self.job.concurrency)

    def _missing(self) -> list[SampleSlot]:
        return [slot for name in self.file.wanted for slot in self.file.missing(name)]

    def _pilot_slots(self) -> list[SampleSlot]:
        unfinished = [slots for name in self.file.wanted if (slots := self.file.missing(name))]
        return [
            slot
            for slots in unfinished[:: math.ceil(len(unfinished) / PILOT_PROMPTS) or 1]
            for _, own in itertools.groupby(slots, lambda slot: slot.source)
            for slot in itertools.islice(own, PILOT_SAMPLES)
        ]

    async def _pilot(self) -> None:
        """Take a few samples from across the file, to check the set-up and to estimate the rest."""
        journal, status = self.file.journal, self.status
        pilot = self._pilot_slots()
        size, began = journal.size, time.monotonic()
        await for_each(pilot, self._fill, self.job.concurrency)
        seconds = time.monotonic() - began
        samples = {slot: journal.sample(slot) for slot in pilot if slot in journal.stored}
        missing = self._missing()
        unbegun = Counter(slot.source for slot in missing if slot.index == 0)
        if status.refused and len(self.file.wanted) in unbegun.values():
            why = next(iter(status.refused.values()))
            raise InputError(f"The engine refused every prompt of the pilot: {why}")
        for tier in dict.fromkeys(slot.tier for slot in samples):
            if await self._repeats_itself(samples, tier):
                journal.rewind(size)
                where = "" if tier is None else f" in the tier {tier!r}"
                raise InputError(
                    f"Every sample of a prompt is the same{where}, so a vote would learn nothing. Set "
                    "--temperature above 0, and check that the engine has no fixed seed or response cache.",
                    "temperature",
                )
        if samples:
            tokens = _extrapolated({slot: sample.tokens for slot, sample in samples.items()}, missing)
            status.estimate = status.tokens + round(tokens)
            status.seconds_left = seconds * tokens / max(1, sum(sample.tokens for sample in samples.values()))
            if status.cost is not None:
                costs = {slot: self._cost(slot, sample) for slot, sample in samples.items()}
                status.cost_estimate = status.cost + _extrapolated(costs, missing)
            self.progress(status)

    async def _repeats_itself(self, samples: Mapping[SampleSlot, Sample], tier: str | None) -> bool:
        said = defaultdict(list)
        for slot, sample in samples.items():
            if slot.source == SampleSource(tier=tier):
                calls = [call.get("function") for call in sample.tool_calls or ()]
                said[slot.id].append(digest([sample.text, calls]))
        several = [name for name, own in said.items() if len(own) > 1]
        if not several or any(len(set(own)) > 1 for own in said.values()):
            return False
        # Short, sure answers also repeat, so ask for something that cannot.
        body = self.file.wanted[several[0]].body(tier)
        limit = "max_completion_tokens" if "max_completion_tokens" in body else "max_tokens"
        body = {key: value for key, value in body.items() if key not in TOOLS}
        body |= {"messages": [{"role": "user", "content": "List ten random nouns."}], limit: 48}
        try:
            runs = [await self._route(body, SINGLE, SampleSlot("variety", None, index)) for index in range(3)]
        except EngineError as error:
            if not error.refused:
                raise
            return False
        # A model that hides its thinking shows nothing in so few tokens.
        texts = {run and run.chosen[0].full_text for run in runs}
        return len(texts) == 1 and all(texts)

    async def _fill(self, slot: SampleSlot) -> None:
        status, wanted = self.status, self.file.wanted[slot.id]
        if status.capped or slot.id in status.refused:
            return
        try:
            run = await self._route(wanted.body(slot.tier), self._options(wanted, slot.arm), slot)
        except EngineError as error:
            if not error.refused:
                raise
            status.refused[slot.id] = str(error) if slot.tier is None else f"{slot.tier}: {error}"
            return
        if run is not None:
            sample = _sample(run, slot)
            self.file.add(slot, sample)
            if self.file.grader is not None:
                async with self._graders:
                    await asyncio.to_thread(self.file.grade, slot.id, sample)
                self.file.add(slot, sample)
            status.samples += 1
            if sample.end == "cut":
                status.cut += 1
            if status.cost is not None:
                status.cost += self._cost(slot, sample)
            self.progress(status)

    def _options(self, wanted: Wanted, arm: str | None) -> Json:
        options = SINGLE if arm is None else arm_options(arm) | {"budget": self.job.arm_budget}
        return options | {"vote_on": wanted.query.options.vote_on}

    def _cost(self, slot: SampleSlot, sample: Sample) -> float:
        return money(self.file.wanted[slot.id].tier(slot.tier), sample.prompt_tokens, sample.tokens)

    async def _route(self, body: Json, options: Json, slot: SampleSlot) -> Run | None:
        """None if the cap leaves no room for it."""
        body = body | {"thinkrate": options}
        if self.job.seed is not None:
            body["seed"] = int(digest([self.job.seed, slot.id, slot.arm, slot.index]), 16) % 2**31
        return await patiently(lambda: self._within_cap(Query.parse(body), slot.arm))

    async def _within_cap(self, query: Query, arm: str | None) -> Run | None:
        if self._cap is None:
            return await self._faultless(query)
        most = query.options.budget = self._most(query, arm, self._cap.tokens)
        async with self._cap.reserving(most) as fits:
            return await self._faultless(query) if fits else None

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
        most, option = (sample, "--max-tokens") if arm is None else (self.job.arm_budget, "--arm-budget")
        if not most or most > cap:
            raise InputError(f"To keep the cap of {cap:,} tokens, give a {option} below it.", "token_cap")
        return most


def _extrapolated(spent: Mapping[SampleSlot, float], missing: Sequence[SampleSlot]) -> float:
    """What the missing samples will take, if each is like the mean of its kind."""
    by_source = defaultdict(list)
    for slot, amount in spent.items():
        by_source[slot.source].append(amount)
    means = {source: fmean(amounts) for source, amounts in by_source.items()}
    most = max(means.values())
    return sum(means.get(slot.source, most) for slot in missing)
