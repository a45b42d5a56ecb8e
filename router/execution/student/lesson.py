"""What a student has learned of one prompt: its examples, and the classifier that was last fitted on them."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from thinkrate.estimators.student.classifier import Classifier, Guess
from thinkrate.estimators.student.examples import EXAMPLE_BYTES, Examples, StudentExample
from thinkrate.estimators.student.fitting import fit
from thinkrate.estimators.student.labels import Label, short_hash
from thinkrate.router.execution.student.writer import LabelWriter

REFIT_SHARE, REFIT_EXAMPLES = 0.02, 4
"""A refit is due once this share of the examples, and at least this many, have changed."""
MAX_RECENT = 1000
"""Questions that it was asked, whose vectors are kept in memory for the reference's answer or feedback."""
MAX_UNKNOWN = 16
CORRECTED_MARGIN = 2.0
"""Above any guess's."""
HOPELESS_EXAMPLES, HOPELESS_ONE_IN = 1000, 10
"""A lesson that has got nowhere with this many examples takes only one in so many more, to spare the CPU."""
SCARCE = 100
"""It still takes every example of a label that it has fewer of, if the labels are few."""
LESSON_BYTES = 64_000


class Outline(Struct, frozen=True):
    """The part that a lesson's prompts have in common, as hashes."""

    frame: str
    """Of all but the last message's text: earlier turns, schema, tools and settings; and of the encoder."""
    fixed: tuple[int, ...] = ()
    """Of the passages that every last message holds."""

    @property
    def name(self) -> str:
        return f"{short_hash(f'{self.frame} {self.fixed}'):012x}"


class Lesson:
    def __init__(self, outline: Outline, writer: LabelWriter) -> None:
        self.outline, self.name, self.writer = outline, outline.name, writer
        self.examples = Examples()
        self.classifier: Classifier | None = None
        self.why_not: str | None = "It is still learning from the reference's answers."
        self.used = time.monotonic()
        self.unsent: set[int] = set()
        """Questions whose examples the store has yet to get."""
        self.pages: int | None = None
        """How many of its pages had been sealed when the store was last read. None if it held none of it."""
        self.unreviewed = 0
        """The examples that fits have taken in, since the task's rows last took its answers."""
        self._fitted = False
        self._unfitted: set[int] = set()
        self._counts: Counter[Label | None] = Counter()
        """The examples of each label at the last fit."""
        self._twins: dict[bytes, Guess | None] = {}
        """The last fit's held-out guesses by vector, for one text under two questions' hashes."""
        self._recent: dict[int, bytes] = {}
        self._recent_bytes = 0

    @property
    def size(self) -> int:
        """In bytes of memory."""
        fitted = self.classifier.size if self.classifier else 0
        return LESSON_BYTES + self.examples.size + fitted + self._recent_bytes

    @property
    def staleness(self) -> float:
        """A refit is due from 1."""
        return len(self._unfitted) / max(REFIT_EXAMPLES, REFIT_SHARE * len(self.examples))

    def vector(self, question: int) -> bytes:
        """Empty if it is not at hand."""
        known = self.examples.by_question.get(question)
        return (known.vector if known else b"") or self._recent.get(question, b"")

    def remember(self, question: int, vector: bytes) -> None:
        self._recent[question] = vector
        if len(self._recent) > MAX_RECENT:
            del self._recent[next(iter(self._recent))]
        self._recent_bytes = len(self._recent) * (len(vector) + EXAMPLE_BYTES)

    def wants(self, question: int, label: Label | None) -> bool:
        """Whether the reference's answer is worth an example."""
        if (known := self.examples.by_question.get(question)) is not None:
            return not known.vector or not (known.corrected or known.label == label)
        if self.classifier is not None or self._counts.total() < HOPELESS_EXAMPLES:
            return True
        scarce = len(self._counts) < SCARCE and self._counts[label] < SCARCE
        return scarce or question % HOPELESS_ONE_IN == 0

    def add(self, example: StudentExample, *, stored: bool = False) -> None:
        # Feedback may have come to another replica than the one that has the question's vector.
        whole = replace(example, vector=example.vector or self.vector(example.question))
        if (kept := self.examples.add(whole)) is None:
            return
        self._unfitted.add(example.question)
        if not stored or kept != example:
            self.unsent.add(example.question)
        if len(self.unsent) + len(self._unfitted) > 4 * len(self.examples):  # Some are of dropped examples.
            self.unsent.intersection_update(self.examples.by_question)
            self._unfitted.intersection_update(self.examples.by_question)

    def correct(self, question: int, answer: str | None, when: float) -> bool:
        """False if the answer is none of its labels."""
        label = None if answer is None else self.writer.labels.read_feedback(answer)
        if label is None and answer is not None:
            return False
        self.add(StudentExample(question, label, b"", when, corrected=True))
        return True

    def corrected(self, question: int) -> Guess | None:
        known = self.examples.by_question.get(question)
        return Guess(known.label, CORRECTED_MARGIN) if known and known.corrected and known.label else None

    async def guess(self, question: int, vector: bytes) -> Guess | None:
        """It never contradicts what it was told of this very question."""
        if self.classifier is None:
            return None
        guess = await asyncio.to_thread(self.classifier.guess, vector, self._unknown())
        known = self.examples.by_question.get(question)
        return guess if guess and (known is None or known.label == guess.label) else None

    async def held_out(self, questions: Iterable[int]) -> dict[int, Guess | None]:
        """For those that it has a vector of, what it would guess if it had never seen them."""
        classifier, unknown = self.classifier, self._unknown()
        if not self._fitted:  # It may be that its examples have only just been loaded.
            return {}
        vectors = {question: vector for question in questions if (vector := self.vector(question))}
        if classifier is None:
            return dict.fromkeys(vectors)
        fitted = classifier.held_out
        twins = self._twins

        def guess(question: int, vector: bytes) -> Guess | None:
            if question in fitted or vector in twins:
                return fitted.get(question, twins.get(vector))
            return classifier.guess(vector, [other for other in unknown if other != vector])

        return await asyncio.to_thread(lambda: {each: guess(each, vectors[each]) for each in vectors})

    async def refit(self) -> None:
        taken, new = dict(self.examples.by_question), len(self._unfitted)
        try:
            fitted = await asyncio.to_thread(fit, list(taken.values()))
        finally:
            kept = self.examples.by_question
            self._unfitted = {question for question in kept if kept[question] is not taken.get(question)}
        self._counts = Counter(example.label for example in taken.values())
        self._fitted, self.unreviewed = True, self.unreviewed + new
        held_out = {} if isinstance(fitted, str) else fitted.held_out
        self._twins = {taken[question].vector: guess for question, guess in held_out.items()}
        self.classifier, self.why_not = (None, fitted) if isinstance(fitted, str) else (fitted, None)

    def _unknown(self) -> list[bytes]:
        """The vectors of the latest examples since the fit whose labels the classifier does not know."""
        if self.classifier is None:
            return []
        since = filter(None, map(self.examples.by_question.get, self._unfitted))
        unknown = [each for each in since if each.vector and not self.classifier.knows(each.label)]
        unknown.sort(key=lambda example: example.time)
        return [example.vector for example in unknown[-MAX_UNKNOWN:]]
