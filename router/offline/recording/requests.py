"""The requests that a recording makes for each prompt, checked before anything is spent."""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import Tier
from thinkrate.router.engines.client import Json
from thinkrate.router.files.traces import Trace
from thinkrate.router.offline.prompts.reading import Prompt
from thinkrate.router.offline.recording.job import RecordingJob
from thinkrate.router.offline.recording.journal import SampleSlot, SampleSource
from thinkrate.router.planner import Planner
from thinkrate.router.query import LIMIT_FIELDS, OWN_FIELDS, Query, with_fields
from thinkrate.router.tiers import without_student

UNSENT = frozenset((*OWN_FIELDS, "seed", "user", "metadata", "store", "logprobs", "top_logprobs")) - {
    "thinkrate"
}
"""Fields of a logged request that would spoil a recording, or do not bear on it."""


class Wanted(Struct, frozen=True):
    """One prompt's part of a recording."""

    prompt: Prompt
    head: Trace
    """Its trace, with no samples yet."""
    counts: dict[SampleSource, int]
    query: Query
    """As a router would take it, with its task's rules."""

    def slots(self) -> Iterator[SampleSlot]:
        for source, count in self.counts.items():
            yield from (SampleSlot(self.prompt.id, source.arm, index, source.tier) for index in range(count))

    def tier(self, name: str | None) -> Tier | None:
        return next((tier for tier in self.head.tiers or () if tier.name == name), None)

    def body(self, tier: str | None) -> Json:
        return _for_tier(self.prompt.body, self.tier(tier))


def completed(prompt: Prompt, job: RecordingJob) -> Prompt:
    """The prompt with the job's own fields and system message."""
    overruled = LIMIT_FIELDS if job.sampling.keys() & LIMIT_FIELDS else ()
    body: Json = {key: value for key, value in prompt.body.items() if key not in overruled}
    body = {key: value for key, value in (body | dict(job.sampling)).items() if key not in UNSENT}
    if job.model is not None:
        body["model"] = job.model
    if job.system is not None:
        body["messages"] = [{"role": "system", "content": job.system}, *body["messages"]]
    try:
        Query.parse({"model": "any"} | body)
        msgspec.json.encode([body, prompt.id, prompt.answer])
    except (InputError, UnicodeError, TypeError, RecursionError) as error:
        raise InputError(f"{prompt.place}: {error}") from None
    return replace(prompt, body=body)


def wanted_of(prompts: Sequence[Prompt], job: RecordingJob, planner: Planner, dataset: str) -> list[Wanted]:
    """`prompts` are completed, and name their model."""
    queries = resolved([prompt.body for prompt in prompts], planner)
    return [
        Wanted(
            prompt,
            head_of(prompt.id, prompt.body, prompt.answer, dataset, query),
            _counts(prompt, query.tiers, job),
            query,
        )
        for prompt, query in zip(prompts, queries, strict=True)
    ]


def resolved(bodies: Sequence[Json], planner: Planner) -> list[Query]:
    """Each request with its tiers, and with the task that a router would know it by after seeing them all."""
    queries = [Query.parse(body) for body in bodies]
    for query in queries:
        planner.resolve(query)
    queries = list(map(planner.resolve, queries))
    for query in queries:
        query.tiers = without_student(query.tiers)
    return queries


def head_of(name: str, body: Json, answer: str | None, dataset: str, query: Query) -> Trace:
    request = dict(body)
    model, messages = request.pop("model"), request.pop("messages")
    sampling = {key: value for key, value in request.items() if key != "thinkrate"}
    text = messages[0].get("content")
    plain = isinstance(text, str) and messages == [{"role": "user", "content": text}]
    return Trace(
        name,
        [],
        prompt=text if plain else None,
        messages=None if plain else messages,
        answer=answer,
        model=model,
        sampling=sampling or None,
        tiers=list(query.tiers) or None,
        request=request or None,
        task=query.task,
        dataset=dataset,
    )


def _counts(prompt: Prompt, tiers: Sequence[Tier], job: RecordingJob) -> dict[SampleSource, int]:
    if not tiers:
        if is_greedy(prompt.body):
            raise InputError(
                f"{prompt.place}: at temperature 0 or top_k 1 all samples are alike. Try --temperature 0.7.",
                "temperature",
            )
        return {SampleSource(): job.samples} | {SampleSource(arm=arm): job.arm_runs for arm in job.arms}
    if job.arms:
        raise InputError("An --arm runs on one model, and cannot be recorded for a cascade.", "arm")
    return {
        SampleSource(tier=t.name): 1 if is_greedy(_for_tier(prompt.body, t)) else job.samples for t in tiers
    }


def is_greedy(body: Json) -> bool:
    return Query.parse(body).greedy is not None


def _for_tier(body: Json, tier: Tier | None) -> Json:
    return body if tier is None else with_fields(body, tier.fields | {"model": tier.model})
