"""The demonstration's task: find the order number in a customer's message."""

from random import Random

from msgspec import Struct

from thinkrate.router.engines.client import Json

NUMBERS = range(10, 100)
EVENTS = ("is late", "was lost", "has arrived", "is broken", "never came", "was paid")
EXAMPLE = (
    # Without a system message, the models' template adds a long one, and on a CPU every token counts.
    {"role": "system", "content": ""},
    {"role": "user", "content": "Order 7 is here."},
    {"role": "assistant", "content": "7"},
)


class DemoQuestion(Struct, frozen=True):
    text: str
    answer: str

    @property
    def messages(self) -> list[Json]:
        return [*EXAMPLE, {"role": "user", "content": self.text}]


def make_questions(seed: int, count: int) -> list[DemoQuestion]:
    """No two are alike."""
    every = [DemoQuestion(f"Order {number} {event}.", str(number)) for number in NUMBERS for event in EVENTS]
    return Random(seed).sample(every, count)
