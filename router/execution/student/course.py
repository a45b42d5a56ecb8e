"""One task's lessons, and which of them a query belongs to."""

import hashlib
import json
from collections import Counter, deque

from thinkrate.estimators.student.labels import BareLabels, Label
from thinkrate.estimators.student.passages import Passages
from thinkrate.router.execution.student.lesson import Lesson, Outline
from thinkrate.router.execution.student.writer import LabelWriter
from thinkrate.router.query import Query
from thinkrate.router.tasks.templates import FREQUENT

MAX_CANDIDATES, MAX_OUTLINES = 8, 256
WATCHED = 256
"""Replies among which bare labels must repeat. It allows for about 150 equally common labels."""
REPEATED = 0.5
MAX_WAITING = 100
KEPT_REASONS = 50
NEUTRAL_FIELDS = frozenset(
    (
        *("model", "messages", "temperature", "top_p", "top_k", "min_p", "seed", "service_tier", "store"),
        *("user", "metadata", "safety_identifier", "cache_salt", "prompt_cache_key", "session_id"),
    )
)
"""Fields that do not change which answer is right. Any other is part of a lesson's frame."""
UNSHARED = "Too few requests share all but their last message: the prompt is new, or earlier turns vary."
UNREPEATED = "The replies are not short, or do not come from a small set that repeats."


class StudentQuery:
    """A query that a student could write the reply to."""

    def __init__(self, query: Query, writer: LabelWriter, encoder: str) -> None:
        self.writer, self.question = writer, query.stored_question
        self.passages = Passages(query.turns[-1][1])
        *earlier, last = query.body["messages"]
        settings = {field: value for field, value in query.body.items() if field not in NEUTRAL_FIELDS}
        # Sorting keys loses the order of a schema's fields, on which a label's numbers depend.
        fields = [] if isinstance(writer.labels, BareLabels) else [each.path for each in writer.labels.fields]
        frame = [
            encoder,
            query.template or query.fingerprint,
            earlier,
            last | {"content": ""},
            settings,
            fields,
        ]
        self.frame = hashlib.sha256(json.dumps(frame, sort_keys=True).encode()).hexdigest()[:24]


class _Candidate:
    """The latest questions of a frame that fit no lesson. Nothing of them is embedded or stored."""

    def __init__(self, passages: Passages) -> None:
        self.fixed = passages.hashes()
        self.labels: dict[int, Label | None] = {}

    def add(self, asked: StudentQuery, label: Label | None) -> None:
        self.fixed &= asked.passages.hashes()
        self.labels[asked.question] = label
        if len(self.labels) > WATCHED:
            del self.labels[next(iter(self.labels))]

    def why_not(self, writer: LabelWriter) -> str | None:
        if len(self.labels) < FREQUENT:
            return UNSHARED
        if not isinstance(writer.labels, BareLabels):
            return None
        counts = Counter(label for label in self.labels.values() if label is not None)
        repeated = sum(count for count in counts.values() if count > 1)
        return None if repeated >= REPEATED * len(self.labels) else UNREPEATED


class Course:
    def __init__(self, erasures: int | None) -> None:
        self.erasures = erasures
        """How often the task had been erased when this began. None until the store has been read."""
        self.outlines: list[Outline] = []
        """Those of its lessons that are in the store, or are about to be."""
        self.lessons: dict[Outline, Lesson] = {}
        """Those that are in memory."""
        self.waiting: deque[tuple[int, str | None, float]] = deque(maxlen=MAX_WAITING)
        """Feedback that came while no lesson that could read it was in memory."""
        self.reasons: deque[str | None] = deque(maxlen=KEPT_REASONS)
        """For each of the latest queries, why the student stood aside, if it did."""
        self.synced = 0.0
        self.used = 0.0
        self._candidates: dict[str, _Candidate] = {}

    def outline(self, asked: StudentQuery) -> Outline | None:
        """The most specific that it fits."""
        fitting = (
            own for own in self.outlines if own.frame == asked.frame and asked.passages.holds(own.fixed)
        )
        return max(fitting, key=lambda outline: (len(outline.fixed), outline.fixed), default=None)

    def why_unfit(self, asked: StudentQuery) -> str:
        candidate = self._candidates.get(asked.frame)
        return (candidate.why_not(asked.writer) if candidate else None) or UNSHARED

    def observe(self, asked: StudentQuery, label: Label | None) -> None:
        """Count a question that fits no outline. With enough like it, there is a new outline."""
        candidates = self._candidates
        if asked.frame not in candidates:
            if len(candidates) >= MAX_CANDIDATES:
                del candidates[min(candidates, key=lambda frame: len(candidates[frame].labels))]
            candidates[asked.frame] = _Candidate(asked.passages)
        candidate = candidates[asked.frame]
        candidate.add(asked, label)
        if candidate.why_not(asked.writer) is None:
            self.outlines.append(Outline(asked.frame, tuple(sorted(candidate.fixed.elements()))))
            del candidates[asked.frame], self.outlines[:-MAX_OUTLINES]

    def open(self, outline: Outline, writer: LabelWriter) -> Lesson:
        lesson = self.lessons[outline] = Lesson(outline, writer)
        unread = [feedback for feedback in self.waiting if not lesson.correct(*feedback)]
        self.waiting = deque(unread, maxlen=MAX_WAITING)
        return lesson
