"""The demonstration's tasks: find the order number in a customer's message, or what became of the order."""

from random import Random

from msgspec import Struct

from thinkrate.router.engines.client import Json

NUMBERS = range(10, 100)
LABELLED = ("is late", "was lost", "has arrived", "is broken", "was paid")
"""The events whose last word is their label."""
EVENTS = (*LABELLED, "never came")
Shots = tuple[tuple[str, str], ...]
OF_NUMBERS = (("Order 7 is here.", "7"),)
OF_LABELS = (("Order 7 is ready.", "ready"), ("Order 8 was sent.", "sent"))


class DemoQuestion(Struct, frozen=True):
    text: str
    answer: str
    examples: Shots = OF_NUMBERS

    @property
    def messages(self) -> list[Json]:
        # Without a system message, the models' template adds a long one, and on a CPU every token counts.
        messages = [{"role": "system", "content": ""}]
        for text, answer in self.examples:
            messages += [{"role": "user", "content": text}, {"role": "assistant", "content": answer}]
        return [*messages, {"role": "user", "content": self.text}]


def make_questions(seed: int, count: int) -> list[DemoQuestion]:
    """No two are alike."""
    every = [DemoQuestion(f"Order {number} {event}.", str(number)) for number in NUMBERS for event in EVENTS]
    return Random(seed).sample(every, count)


def make_label_questions(seed: int, count: int) -> list[DemoQuestion]:
    every = [
        DemoQuestion(f"Order {number} {event}.", event.split()[-1], OF_LABELS)
        for number in NUMBERS
        for event in LABELLED
    ]
    return Random(seed).sample(every, count)
