"""What a student learns from: one example for each question, up to a limit."""

from collections import defaultdict

from msgspec import Struct
from msgspec.structs import replace

from thinkrate.estimators.student.labels import Label

MAX_EXAMPLES = 4000
"""A fit takes time as the cube of this, and memory as its square."""
SLACK = 100
"""Examples are dropped this many at a time, since choosing them takes a sort."""
RARE_SECONDS = 30 * 86400
"""How long an example may outlast newer ones for its label's sake. The label may have gone out of use."""
EXAMPLE_BYTES = 400
"""What an example takes in memory, beside its vector."""


class StudentExample(Struct, frozen=True, array_like=True, gc=False):
    question: int
    label: Label | None
    """None if the answer is one that a student cannot write, or if feedback only said that it was wrong."""
    vector: bytes
    """Empty where feedback came for a question whose vector was not at hand."""
    time: float
    corrected: bool = False
    """Whether the label is feedback's."""


class Examples:
    def __init__(self) -> None:
        self.by_question: dict[int, StudentExample] = {}
        self.size = 0
        """In bytes of memory."""

    def __len__(self) -> int:
        return len(self.by_question)

    def add(self, example: StudentExample) -> StudentExample | None:
        """Return what is now kept for its question, if that has changed.

        Feedback wins, and then the later answer, so replicas agree in whatever order they hear of them.
        """
        if (old := self.by_question.get(example.question)) is not None:
            loser, winner = sorted((example, old), key=_precedence)
            example = replace(winner, vector=winner.vector or loser.vector)
            if example == old:
                return None
            self.size -= _size(old)
        self.by_question[example.question] = example
        self.size += _size(example)
        if len(self) > MAX_EXAMPLES:
            self._trim()
        return self.by_question.get(example.question)

    def _trim(self) -> None:
        """Half of the room is shared equally among the labels, and the rest goes to the latest examples."""
        latest = sorted(self.by_question.values(), key=lambda example: example.time, reverse=True)
        by_label: defaultdict[Label | None, list[StudentExample]] = defaultdict(list)
        for example in sorted(latest, key=lambda example: not example.corrected):
            if example.time > latest[0].time - RARE_SECONDS:
                by_label[example.label].append(example)
        each = MAX_EXAMPLES // 2 // len(by_label)
        kept = {example.question: example for own in by_label.values() for example in own[:each]}
        for example in latest:
            if len(kept) >= MAX_EXAMPLES - SLACK:
                break
            kept[example.question] = example
        self.by_question, self.size = kept, sum(map(_size, kept.values()))


def _precedence(example: StudentExample) -> tuple[bool, float, Label, bytes]:
    return example.corrected, example.time, example.label or (), example.vector


def _size(example: StudentExample) -> int:
    return EXAMPLE_BYTES + len(example.vector)
