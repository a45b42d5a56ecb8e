"""Train a candidate policy on the log's audits, and judge it on the newest of them."""

import itertools
from collections.abc import Sequence

from msgspec.structs import replace

from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import Record
from thinkrate.router.learning.bandit.updates import AUDITS, PROGRESS
from thinkrate.router.learning.learner.comparison import compare
from thinkrate.router.learning.learner.jobs import RETRAINED
from thinkrate.router.learning.learner.snapshots import snapshot
from thinkrate.router.learning.log.episodes import strip_text
from thinkrate.router.learning.versions import releases
from thinkrate.router.learning.versions.releases import Releases, Version
from thinkrate.router.offline.training.run import train
from thinkrate.router.outcomes.store import Filter, Store, scan
from thinkrate.router.replay.datasets import questions_from

NEWEST = 6000
"""The most audits that are read."""
HELD_OUT = 3
"""One in so many questions."""

AuditedRecord = tuple[float, Record]


def retrain(store: Store, after: int, *, promote: bool) -> str:
    """With `after` 0 the operator has asked: cascades get a snapshot too, and no new version is an error."""
    audits = store.state(PROGRESS).get(AUDITS, 0)
    if after and audits - float(store.values().get(RETRAINED, 0)) < after:
        return ""
    published = "" if after else snapshot(store)
    try:
        report = _retrain(store, promote)
    except InputError as error:
        if published and not audits:
            return published
        report = f"No candidate was trained: {error}"
        if not (after or published):
            raise InputError(f"{report} No cascade has a trusted route with a new predictor.") from None
    store.set_value(RETRAINED, str(audits))
    return f"{published}\n{report}".strip()


def _retrain(store: Store, promote: bool) -> str:
    listed = releases.read(store)
    serving = listed.find(listed.serving or "")
    audited = _questions(store)
    # The serving policy may have been trained on this log too.
    unseen = sum(time > serving.trained_until for time, _ in audited) if serving else 0
    held = min(len(audited) // HELD_OUT, unseen)
    if serving is None or not held:
        raise InputError(f"the log holds {unseen} new audited questions. Serve with --audits 0.02 or more.")
    earlier, later = ([record for _, record in part] for part in (audited[:-held], audited[-held:]))
    current = releases.load(store, serving.name)
    # Audits are of single models, so what the serving version knows of cascades is handed on.
    fitted = current.fitted if listed.frozen else {}
    candidate = replace(train(questions_from(earlier)), cascades=current.cascades, fitted=fitted)
    evidence = compare(candidate, current, questions_from(later))
    version = Version(candidate.version, "learner", evidence=evidence, trained_until=audited[-held - 1][0])
    releases.add(store, candidate, version)

    def edit(now: Releases) -> None:
        found, settled = now.find(version.name), not now.held and now.candidate is None
        if settled and now.serving == serving.name and found and not found.rolled_back:
            now.serve(version.name)
            found.promoted = True

    promoted = promote and evidence.no_worse and releases.change(store, edit).serving == version.name
    return f"Trained policy {version.name}{' and promoted it' if promoted else ''}. {evidence.verdict}"


def _questions(store: Store) -> Sequence[AuditedRecord]:
    """One audit of each question, by when that question was first asked."""
    found: dict[tuple[str | None, str], AuditedRecord] = {}
    for entry in itertools.islice(scan(store, Filter(audited=True)), NEWEST):
        if entry.episode and entry.audit and (record := entry.trace()).complete:
            strip_text(record)
            question, time = (record.model, entry.audit.question or entry.id), entry.episode.time
            first, kept = found.get(question, (time, record))
            found[question] = (min(first, time), kept if kept.answer or not record.answer else record)
    return sorted(found.values(), key=lambda audited: audited[0])
