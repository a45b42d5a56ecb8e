"""From recordings of every tier to the evidence that each task starts with."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from random import Random

from thinkrate.estimators.answers.vocabulary import ABSTAINED
from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import Sample
from thinkrate.estimators.tiers.rows import FAILED, Row
from thinkrate.policies.calls import SAMPLE, Call, Trail
from thinkrate.policies.cascade.evidence import LIVE, Reviewed, TierEvidence
from thinkrate.policies.cascade.lineup import Lineup
from thinkrate.policies.cascade.replies import row_of
from thinkrate.policies.cascade.review import FIRST_REVIEW
from thinkrate.policies.cascade.summary import summarise
from thinkrate.policies.cascade.trust import Trust
from thinkrate.policies.guard.losses import MARGINS
from thinkrate.router import gate
from thinkrate.router.cascades import kind_of, listed_labels, reader_of, resamples
from thinkrate.router.conversations import Depths
from thinkrate.router.files.policies import load_policy
from thinkrate.router.offline.queries import queries_for
from thinkrate.router.query import Query
from thinkrate.router.replay.datasets import Question
from thinkrate.router.settings import RoutingSettings
from thinkrate.router.tasks.history import READABLE
from thinkrate.router.tasks.registry import OTHER

logger = logging.getLogger(__name__)


def fit_cascades(questions: Sequence[Question]) -> dict[str, Trust]:
    """By task. The questions of single models are left out."""
    tasks: defaultdict[tuple[str, str], list[Question]] = defaultdict(list)
    for question in questions:
        if question.is_cascade:
            tasks[question.record.task or OTHER, repr(question.context.tiers)].append(question)
    trusts: dict[str, Trust] = {}
    for (task, _), own in sorted(tasks.items(), key=lambda each: -len(each[1])):
        if task in trusts:
            logger.warning(
                "Left out %d records of the task %r, whose tiers are not its usual", len(own), task
            )
        elif (trust := _trust(own)).evidence:
            trusts[task] = trust
    if tasks and not trusts:
        raise InputError("No question has a reply from the reference and from a cheaper tier.")
    return trusts


def verdict(cascades: Mapping[str, Trust]) -> str:
    trusted = sum(summarise(trust).trusted for trust in cascades.values())
    tasks = "task" if len(cascades) == 1 else "tasks"
    return f"Cheaper tiers earned trust at the default effort on {trusted} of {len(cascades)} {tasks}."


def describe(cascades: Mapping[str, Trust]) -> Iterator[str]:
    """Lines for a person to read."""
    for task, trust in cascades.items():
        usual = summarise(trust)
        yield f"\nTask {task}: {usual.questions:,} questions, judged by {usual.basis}."
        if usual.questions < FIRST_REVIEW:
            yield "  Too few to fit a route. It will serve the reference, and learn from its traffic."
            continue
        yield f"  {'effort':<8}{'cost':>6}  {'points (95% interval)':<24}route"
        for effort in MARGINS:
            own = summarise(trust, effort)
            points = f"{100 * own.gap.value:+.1f} ({100 * own.gap.low:+.1f} to {100 * own.gap.high:+.1f})"
            yield f"  {effort:<8}{own.cost.value:>6.0%}  {points:<24}{own.route}"
        if not usual.trusted and usual.obstacle:
            yield f"  At the default effort, {usual.obstacle}."
        elif usual.idle:
            yield f"  Unused at the default effort: {', '.join(usual.idle)}."


def _trust(questions: Sequence[Question]) -> Trust:
    """A question counts once, with the first samples of each tier."""
    questions, settings = Random(0).sample(questions, len(questions)), RoutingSettings()
    read = sum(question.majority is not None for question in questions) > READABLE * len(questions)
    trust, depths, lineups = Trust(), Depths(), dict[bool, Lineup]()
    for question, query in zip(questions, queries_for(questions, load_policy(None), settings), strict=True):
        prior = gate.from_request(query, settings)
        unsure = query.options.comparable is None and prior in (gate.Verdict.UNLIKELY, gate.Verdict.UNCERTAIN)
        comparable = prior is gate.Verdict.COMPARABLE or (unsure and read)
        deep = Lineup.of(query.tiers, resample=True)
        enough = all(len(question.by_tier[tier]) >= count for tier, count in Counter(deep.slots).items())
        resample = enough and resamples(query, comparable=comparable)
        lineup = lineups.setdefault(resample, Lineup.of(query.tiers, resample=resample))
        if (row := _row(question, query, lineup, comparable=comparable)) is None:
            continue
        evidence = trust.evidence.setdefault(lineup.key, TierEvidence(lineup))
        evidence.count(row.kind, depths.of(query))
        evidence.listed = listed_labels(query) or evidence.listed
        if row.question not in evidence.rows:
            evidence.add(row)
            evidence.answered += 1
        trust.remember(query.template)
    trust.evidence = dict(sorted(trust.evidence.items(), key=lambda each: len(each[1].rows)))
    for evidence in trust.evidence.values():
        if len(evidence.rows) >= FIRST_REVIEW:
            evidence.keep(LIVE, Reviewed(evidence.review(LIVE, None, recording=True).run(), evidence.changes))
    return trust


def _row(question: Question, query: Query, lineup: Lineup, *, comparable: bool) -> Row | None:
    samples, slots = question.record.samples, lineup.slots
    written = [[place for place in own if samples[place].end != "failed"] for own in question.by_tier]
    places = {
        slot: written[tier][earlier]
        for slot, tier in enumerate(slots)
        if (earlier := slots[:slot].count(tier)) < len(written[tier])
    }
    trail = Trail({slot: _call(samples[place], question, place) for slot, place in places.items()})
    reader, kind = reader_of(query, comparable=comparable), kind_of(query, comparable=comparable)
    row = row_of(trail, len(slots), reader, query.stored_question, question.context.features, kind)
    for slot, place in places.items() if question.labelled else ():
        row.calls[slot].grade = float(question.correct[place])
    return None if row.pattern[-1] == FAILED or len(places) < 2 else row


def _call(sample: Sample, question: Question, place: int) -> Call:
    return Call(
        SAMPLE,
        None,
        0,
        sample.end,
        tokens=sample.tokens,
        prompt_tokens=sample.prompt_tokens or question.context.prompt_tokens,
        cached_tokens=sample.cached_tokens,
        answer=sample.answer,
        group=question.groups[place],
        abstains=sample.answer == ABSTAINED,
        invalid=sample.invalid or sample.misspelt,
        free_text=sample.free_text,
        signals=sample.signals,
    )
