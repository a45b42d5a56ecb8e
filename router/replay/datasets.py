"""Records made ready to replay: answers grouped and graded, samples shuffled, questions split into folds."""

import itertools
import logging
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from thinkrate.estimators.answers import read_label, shape_of
from thinkrate.estimators.difficulty.features import HASHED, pair_disagreement
from thinkrate.estimators.difficulty.prompts import FEATURE_VERSION, placeholders, prompt_features
from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import Record, Sample, Tier
from thinkrate.policies.card import UNNAMED
from thinkrate.policies.episode import QueryContext
from thinkrate.router.files.traces import Trace
from thinkrate.router.grouping import group_answers
from thinkrate.router.query import CHARACTERS_A_TOKEN
from thinkrate.router.replay.driver import Permutation
from thinkrate.router.replay.identity import identify, kept

READ_BY_SHAPE = 2
"""The first record format whose answers were read by their request's shape."""
FEWEST_UNMATCHED, MOST_UNMATCHED = 5, 0.8
"""The count and the share of labels that must match no sample before they are doubted."""

logger = logging.getLogger(__name__)


class ArmRun(Struct, frozen=True, gc=False):
    """One recorded run of an arm, from its first call to its answer."""

    tokens: int
    wait: int
    agrees: bool
    correct: bool
    group: int | None = None


class Question(Struct, frozen=True):
    """One model's samples of one question. Only `context` and what replay reveals may reach a policy."""

    record: Record
    model: str
    dataset: str
    key: int
    """Shared by the records of one question, under any model."""
    groups: Sequence[int | None]
    majority: int | None
    """The group that wins a vote of all the reference's samples."""
    right: int | None
    """The label's group, which no sample need be in. None with no label."""
    labelled: bool
    """Whether a label or a grader says which samples are right."""
    correct: Sequence[bool]
    """For each sample, whether it is right; where not `labelled`, whether it agrees with `majority`."""
    context: QueryContext
    arms: Mapping[str, Sequence[ArmRun]] = {}
    """The recorded runs of other strategies, by arm name."""
    fingerprint: int = 0
    unit: float = 1.0
    """The model's mean sample length over all the questions given. Reports use it; no policy sees it."""
    by_tier: Sequence[Sequence[int]] = ()
    """For each of `context.tiers`, the places of its samples. One model is one tier."""

    @property
    def reference(self) -> Sequence[int]:
        """The places of the last tier's samples."""
        return self.by_tier[-1]

    @property
    def is_cascade(self) -> bool:
        return len(self.by_tier) > 1

    @property
    def servable(self) -> int:
        """How many of the reference's samples calls may receive, if the rest must stand in for a label."""
        return len(self.reference) if self.labelled else (len(self.reference) + 1) // 2

    @property
    def has_text(self) -> bool:
        """False where the prompt is missing or, in traces from elsewhere, is only a placeholder."""
        return bool(self.record.turns) and bool(self.context.features or self.record.format)

    @property
    def agrees(self) -> list[bool]:
        return [group is not None and group == self.majority for group in self.groups]


def questions_from(records: Iterable[Record]) -> list[Question]:
    """Prepare the complete records. The others were stopped early, so their samples cannot be reshuffled."""
    given = list(records)
    complete = [record for record in given if record.complete and record.samples]
    if given and not complete:
        raise InputError(
            f"All {len(given)} records were stopped early, so none can be replayed. "
            "Use recordings from `thinkrate record`, or audits."
        )
    if len(complete) < len(given):
        logger.warning("Left out %d records that were stopped early", len(given) - len(complete))
    # The label comes last, so that it has no say in how the samples are grouped.
    grouped = group_answers(
        [*(s.answer if s.end == "finished" else None for s in _all_samples(record)), _label(record)]
        for record in complete
    )
    identities = identify(complete, list(map(_dataset, complete)))
    withheld = placeholders([record.turns for record in complete])
    questions = [
        _question(record, groups, _context(record, blank), *identity)
        for record, groups, blank, identity in zip(complete, grouped, withheld, identities, strict=True)
    ]
    if warning := unmatched_labels(questions):
        logger.warning("%s", warning)
    return [replace(q, unit=q.context.typical or 1.0) for q in _knowing_models(questions, questions)]


def fingerprints(questions: Iterable[Question]) -> list[int]:
    """What a policy keeps of its training questions, to know them again under any name."""
    return kept(question.fingerprint for question in questions)


def unmatched_labels(questions: Sequence[Question]) -> str | None:
    """A warning, if so few labels match any sample that they are probably not in the answers' form."""
    labelled = [question for question in questions if question.labelled]
    unmatched = [question for question in labelled if not any(question.correct)]
    if len(unmatched) < FEWEST_UNMATCHED or len(unmatched) < MOST_UNMATCHED * len(labelled):
        return None
    record = unmatched[0].record
    answer = next((sample.answer for sample in record.samples if sample.answer is not None), None)
    return (
        f"In {len(unmatched):,} of the {len(labelled):,} labelled questions no sample matches the label. "
        f"Check that the labels are in the form of the answers: question {record.id!r:.60} has the label "
        f"{record.answer!r:.60}, and " + ("no answer." if answer is None else f"the answer {answer!r:.60}.")
    )


def typical_lengths(questions: Iterable[Question]) -> dict[str, float]:
    """Each model's mean sample length."""
    lengths = defaultdict(list)
    for question in questions:
        lengths[question.model].append(_mean_length(question))
    return {model: max(1.0, fmean(means)) for model, means in lengths.items()}


def with_typical(questions: Iterable[Question], lengths: dict[str, float]) -> list[Question]:
    return [replace(q, context=replace(q.context, typical=lengths.get(q.model))) for q in questions]


def _knowing_models(questions: Sequence[Question], seen: Sequence[Question]) -> list[Question]:
    """With the length and disagreement that a router would have measured on the `seen` questions."""
    shares = defaultdict(list)
    for question in seen:
        if (share := pair_disagreement(question.groups[index] for index in question.reference)) is not None:
            shares[question.model].append(share)
    disagreement = {model: fmean(own) for model, own in shares.items()}
    return [
        replace(q, context=replace(q.context, disagreement=disagreement.get(q.model)))
        for q in with_typical(questions, typical_lengths(seen))
    ]


def _mean_length(question: Question) -> float:
    return fmean(question.record.samples[index].tokens for index in question.reference)


def permutations(
    questions: Iterable[Question], repeats: int, *, first: int = 0, hold_out: bool = False
) -> Iterator[Permutation]:
    """Each question's orders in turn, from repeat `first`. An order depends only on the id and the repeat.

    With `hold_out`, a question with no label keeps half of the reference's samples back, to judge answers by.
    """
    for question in questions:
        samples, seed = question.record.samples, zlib.crc32(question.record.id.encode())
        served = question.servable if hold_out else len(question.reference)
        for repeat in range(first, first + repeats):
            order = np.random.default_rng([repeat, seed]).permutation(len(samples)).tolist()
            cheaper: list[list[int]] = []
            if question.is_cascade:
                *cheaper, order = ([index for index in order if index in own] for own in question.by_tier)
            runs = {
                name: ((question.record.arms or {})[name][repeat % len(own)], own[repeat % len(own)].group)
                for name, own in question.arms.items()
            }
            yield Permutation(
                samples,
                question.groups,
                order[:served],
                question.context,
                runs or None,
                order[served:],
                cheaper,
                repeat,
            )


def folds(questions: Sequence[Question], count: int) -> Iterator[tuple[list[Question], list[Question]]]:
    """Split by question into (training, held-out) pairs. A model's figures come from training."""
    from sklearn.model_selection import GroupKFold

    keys = [question.key for question in questions]
    if not 2 <= count <= len(set(keys)):
        raise InputError(
            f"Cannot split {len(set(keys))} questions into {count} folds: "
            "there must be at least 2 folds, and a question for each.",
            "folds",
        )
    for seen, held in GroupKFold(count, shuffle=True, random_state=0).split(keys, groups=keys):
        training = [questions[index] for index in seen]
        yield _knowing_models(training, training), _knowing_models([questions[i] for i in held], training)


def _context(record: Record, withheld: bool) -> QueryContext:
    tiers = tuple(record.tiers or [Tier(record.model or UNNAMED, record.model or UNNAMED)])
    counted = [sample.prompt_tokens for sample in record.samples if sample.prompt_tokens]
    estimate = sum(len(text) for _, text in record.turns) // CHARACTERS_A_TOKEN
    asked = (record.sampling or {}) | (record.request or {})
    return QueryContext(
        () if withheld else _features(record),
        tiers=tiers,
        barred=frozenset(place for place, own in enumerate(_by_tier(record)) if not own),
        prompt_tokens=counted[-1] if counted else estimate,
        greedy=asked.get("temperature") == 0 or asked.get("top_k") == 1,
    )


def _label(record: Record) -> str | None:
    """In the form of the samples' answers, where the router's own reader gave those."""
    label, conversation = record.answer, record.turns
    if label is None or not conversation or (record.format or 1) < READ_BY_SHAPE or label.startswith(HASHED):
        return label
    body = record.request or {}
    options = body.get("thinkrate")
    return read_label(
        label, shape_of(body, conversation, options.get("vote_on") if isinstance(options, dict) else None)
    )


def _by_tier(record: Record) -> list[Sequence[int]]:
    if not record.tiers or len(record.tiers) == 1:
        return [range(len(record.samples))]
    places: dict[str | None, list[int]] = {tier.name: [] for tier in record.tiers}
    for place, sample in enumerate(record.samples):
        if sample.tier not in places:
            names = ", ".join(tier.name for tier in record.tiers)
            raise InputError(
                f"Question {record.id!r} has a sample of the tier {sample.tier!r}, and its tiers are {names}."
            )
        places[sample.tier].append(place)
    if not places[record.tiers[-1].name]:
        raise InputError(f"Question {record.id!r} has no sample of its last tier, {record.tiers[-1].name!r}.")
    return list(places.values())


def _features(record: Record) -> tuple[float, ...]:
    if conversation := record.turns:
        return prompt_features(conversation)
    return tuple(record.features or ()) if record.feature_version == FEATURE_VERSION else ()


def _all_samples(record: Record) -> list[Sample]:
    return [*record.samples, *(run for runs in (record.arms or {}).values() for run in runs)]


def _question(
    record: Record, grouped: list[int | None], context: QueryContext, key: int, fingerprint: int
) -> Question:
    samples, count, right = _all_samples(record), len(record.samples), grouped[-1]
    groups = grouped[:count]
    by_tier = _by_tier(record)
    majority = _majority([(record.samples[index], groups[index]) for index in by_tier[-1]])
    labelled = right is not None or any(sample.correct is not None for sample in samples)
    target = right if labelled else majority
    correct = [
        group is not None and group == target if sample.correct is None else sample.correct
        for sample, group in zip(samples, grouped, strict=False)
    ]
    runs = (
        ArmRun(run.tokens, run.wait or run.tokens, group is not None and group == majority, verdict, group)
        for run, group, verdict in zip(samples[count:], grouped[count:], correct[count:], strict=False)
    )
    arms = {name: list(itertools.islice(runs, len(own))) for name, own in (record.arms or {}).items() if own}
    return Question(
        record,
        record.model or UNNAMED,
        _dataset(record),
        key,
        groups,
        majority,
        right,
        labelled,
        correct[:count],
        context,
        arms,
        fingerprint=fingerprint,
        by_tier=by_tier,
    )


def _dataset(record: Record) -> str:
    return (record.dataset if isinstance(record, Trace) else None) or UNNAMED


def _majority(votes_cast: Sequence[tuple[Sample, int | None]]) -> int | None:
    """A tie goes to the group with the shortest sample, as in a live vote."""
    by_length = sorted(votes_cast, key=lambda pair: pair[0].tokens)
    votes = Counter(group for _, group in by_length if group is not None)
    return votes.most_common(1)[0][0] if votes else None
